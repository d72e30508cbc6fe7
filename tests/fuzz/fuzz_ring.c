/* A ring's entry, the request that it names, and that request's run on the CPU.
 *
 * The input is one `struct submission`, then the bytes of the client's memory, which is region 1
 * and, read-only, region 2. */
#include "daemon/resolve.h"
#include "kernels/cpu/cpu.h"
#include "proto/ring.h"
#include "tests/fuzz/fuzz.h"

/* A stride of 0 lets a few bytes ask for any amount of honest work. */
#define MAX_OUTPUTS_RUN 4

static struct ring ring;

static void run_plain_and_vector(const struct task *task)
{
    static const char *const PATHS[] = {"scalar", NULL};
    for (size_t i = 0; i < sizeof PATHS / sizeof *PATHS; i++) {
        const struct cpu_ops *path;
        struct fault fault;
        REQUIRE(cpu_ops_find(PATHS[i], &path, &fault) == LPSD_OK);
        struct cpu_worker *worker = cpu_worker_new(path);
        uint32_t end = task->count < MAX_OUTPUTS_RUN ? task->count : MAX_OUTPUTS_RUN;
        REQUIRE(worker && cpu_run(worker, task, 0, end, &fault) == LPSD_OK);
        cpu_worker_free(worker);
    }
}

static void serve(const struct submission *entry, uint8_t *memory, size_t size)
{
    struct region regions[] = {
        {.key = 1, .place = LPSD_HOST, .data = memory, .size = size, .writable = true},
        {.key = 2, .place = LPSD_HOST, .data = memory, .size = size},
    };
    struct sorted table = {0};
    REQUIRE(sorted_insert(&table, 1, &regions[0]) && sorted_insert(&table, 2, &regions[1]));

    struct fault fault = {0};
    struct lease lease = {0};
    struct resolved request;
    uint64_t deadline;
    if (accepted(request_resolve(&table, entry->region, entry->offset, &lease, &request, &deadline,
                                 &fault),
                 &fault) &&
        accepted(task_check(&request.task, &fault), &fault) && !request.task.on_device)
        run_plain_and_vector(&request.task);
    bytes_free(&table.entries);
}

/* The client, for its part, reads a completion and a message that may lack an end. */
static void reap(const uint8_t *data, size_t size)
{
    struct completion entry;
    memcpy(&ring.completions[0].entry, data, sizeof entry);
    memset(ring.messages[0], 'x', RING_MESSAGE_SIZE);
    memcpy(ring.messages[0], data, size < RING_MESSAGE_SIZE ? size : RING_MESSAGE_SIZE);
    ring.completions[0].sequence = 1;

    uint32_t count = 0;
    struct fault fault = {0};
    REQUIRE(ring_reap(&ring, &count, &entry, &fault));
    REQUIRE(memchr(fault.message, '\0', sizeof fault.message));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct submission entry;
    if (size <= sizeof entry)
        return 0;
    reap(data, size);

    uint32_t count = 0;
    memcpy(&ring.submissions[0].entry, data, sizeof entry);
    ring.submissions[0].sequence = 1;
    REQUIRE(ring_take(&ring, &count, &entry));

    /* Of just this size, so that ASan sees any access past a region's end. */
    size -= sizeof entry;
    uint8_t *memory = malloc(size);
    REQUIRE(memory);
    memcpy(memory, data + sizeof entry, size);
    serve(&entry, memory, size);
    free(memory);
    return 0;
}
