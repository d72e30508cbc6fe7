#include "clients/lpsctl/load/load.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "clients/lpsctl/base/errors.h"
#include "clients/lpsctl/base/waiting.h"
#include "clients/lpsctl/output/screen.h"

#define KNOWN_TOKENS 64 /* that a client works out ahead; its offsets then repeat */
#define MAX_WARM_UP_NS (200 * NS_PER_MS)
#define WARM_UP_SHARE 10

struct report {
    struct fault fault;
    bool ready;
    uint64_t ended;
    uint64_t wrong_tokens;
    struct latency latency;
};

struct load_board {
    _Atomic uint64_t measure_from;
    struct report reports[];
};

struct load_client {
    const struct load *load;
    uint32_t index;
    struct report *report;
    lpsd_sampler *sampler;
    lpsd_batch batch;
    uint32_t offsets;
    int32_t *expected; /* [offsets, batch] */
};

struct load_plan load_default_plan(void)
{
    return (struct load_plan){.clients = 1,
                              .batch = 1,
                              .vocab = LOAD_DEFAULT_VOCAB,
                              .shape = SHAPE_PROSE,
                              .type = LPSD_F32,
                              .temperature = 1,
                              .top_p = 1,
                              .duration_ns = 3 * NS_PER_S};
}

/* ---- In each client's process ---- */

static lpsd_code client_make_batch(struct load_client *client, struct fault *fault)
{
    const struct load_plan *plan = &client->load->plan;
    lpsd_batch *batch = &client->batch;
    *batch = LPSD_BATCH_INIT;
    batch->logits = lpsd_table(NULL, plan->type, plan->batch, plan->vocab);
    batch->tokens = lpsd_column(NULL, LPSD_I32, plan->batch);
    lpsd_array *shared[] = {&batch->logits, &batch->tokens};
    for (size_t i = 0; i < COUNT_OF(shared); i++)
        TRY(fault_from_library(fault, lpsd_alloc(client->sampler, plan->batch * shared[i]->stride,
                                                 LPSD_DEVICE_HOST, &shared[i]->data)));
    batch->temperature = lpsd_real(plan->temperature);
    batch->top_k = lpsd_integer(plan->top_k);
    batch->top_p = lpsd_real(plan->top_p);
    batch->min_p = lpsd_real(plan->min_p);
    batch->order = lpsd_integer(plan->order);
    batch->seed = lpsd_integer(client->index);
    return synthetic_fill(&batch->logits, plan->shape, (uint64_t)client->index * plan->batch,
                          fault);
}

static lpsd_code client_foresee(struct load_client *client, struct fault *fault)
{
    uint32_t rows = client->load->plan.batch;
    client->offsets = rows < KNOWN_TOKENS / 2 ? KNOWN_TOKENS / rows : 2;
    client->expected = calloc((size_t)client->offsets * rows, sizeof *client->expected);
    if (!client->expected)
        return out_of_memory(fault);
    lpsd_sampler *reference;
    TRY(fault_from_library(fault, lpsd_embedded(NULL, &reference)));
    lpsd_code code = LPSD_OK;
    lpsd_batch batch = client->batch;
    for (uint32_t offset = 0; offset < client->offsets && code == LPSD_OK; offset++) {
        batch.offset = lpsd_integer(offset);
        batch.tokens.data = client->expected + (size_t)offset * rows;
        code = fault_from_library(fault, lpsd_sample(reference, &batch));
    }
    lpsd_close(reference);
    if (code == LPSD_OK && client->expected[0] < 0)
        return refuse(fault,
                      "no row can be sampled: --top-p must be at least 0, --min-p at most 1, and "
                      "--temperature within float32's range");
    return code;
}

static lpsd_code client_measure(struct load_client *client, struct fault *fault)
{
    const struct load_plan *plan = &client->load->plan;
    struct report *report = client->report;
    uint64_t from = client->load->board->measure_from;
    const int32_t *tokens = client->batch.tokens.data;
    sleep_for(plan->gap_ns / plan->clients * client->index); /* decoders are not in step */
    for (uint32_t offset = 0;; offset = offset + 1 < client->offsets ? offset + 1 : 0) {
        client->batch.offset = lpsd_integer(offset);
        uint64_t start = clock_now();
        lpsd_code code = lpsd_sample(client->sampler, &client->batch);
        uint64_t end = clock_now();
        TRY(fault_from_library(fault, code));
        for (uint32_t row = 0; row < plan->batch; row++)
            report->wrong_tokens +=
                tokens[row] != client->expected[(size_t)offset * plan->batch + row];
        if (end >= from)
            latency_add(&report->latency, end - start);
        if (end >= from + plan->duration_ns) {
            report->ended = end;
            return LPSD_OK;
        }
        sleep_for(plan->gap_ns);
    }
}

static lpsd_code client_run(struct load_client *client, int ready_fd, struct fault *fault)
{
    struct sampler_choice choice = client->load->plan.sampler;
    choice.options.name = "lpsctl bench";
    TRY(choice_open(&choice, &client->sampler, fault));
    TRY(client_make_batch(client, fault));
    TRY(client_foresee(client, fault));
    client->report->ready = true;
    close(ready_fd);
    char go;
    if (read(client->load->gate[0], &go, 1) != 1)
        return fault_errno(fault, LPSD_INTERNAL_ERROR, "was never started");
    return client_measure(client, fault);
}

static _Noreturn void client_main(const struct load *load, uint32_t index, int ready_fd,
                                  pid_t parent)
{
    struct load_client client = {
        .load = load, .index = index, .report = &load->board->reports[index]};
    struct fault fault;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() == parent && client_run(&client, ready_fd, &fault) != LPSD_OK)
        client.report->fault = fault;
    lpsd_close(client.sampler);
    _exit(0);
}

/* ---- In the parent ---- */

static size_t board_size(const struct load *load)
{
    return sizeof *load->board + load->plan.clients * sizeof(struct report);
}

static void load_reap(struct load *load)
{
    for (uint32_t i = 0; load->pids && i < load->plan.clients; i++) {
        while (load->pids[i] > 0 && waitpid(load->pids[i], NULL, 0) < 0 && errno == EINTR)
            continue;
        load->pids[i] = 0;
    }
}

void load_abandon(struct load *load)
{
    for (uint32_t i = 0; load->pids && i < load->plan.clients; i++)
        if (load->pids[i] > 0)
            kill(load->pids[i], SIGKILL);
    load_reap(load);
    free(load->pids);
    if (load->board != MAP_FAILED)
        munmap(load->board, board_size(load));
    for (size_t i = 0; i < COUNT_OF(load->gate); i++)
        if (load->gate[i] >= 0)
            close(load->gate[i]);
}

/* A client that neither got there nor left a message was killed. */
static lpsd_code report_check(const struct load *load, uint32_t index, bool got_there,
                              struct fault *fault)
{
    const struct fault *failure = &load->board->reports[index].fault;
    if (got_there)
        return LPSD_OK;
    if (failure->code == LPSD_OK)
        return fault_set(fault, LPSD_INTERNAL_ERROR, "client %" PRIu32 " was killed", index);
    *fault = *failure;
    return index ? fault_within(fault, fault->code, "client %" PRIu32, index) : fault->code;
}

/* Each client closes the pipe when it is ready, or by ending. */
static lpsd_code load_spawn(struct load *load, struct fault *fault)
{
    int ready[2];
    if (pipe2(load->gate, O_CLOEXEC) != 0 || pipe2(ready, O_CLOEXEC) != 0)
        return fault_errno(fault, LPSD_INTERNAL_ERROR, "cannot make a pipe");
    lpsd_code code = LPSD_OK;
    pid_t parent = getpid();
    for (uint32_t i = 0; i < load->plan.clients && code == LPSD_OK; i++) {
        load->pids[i] = fork();
        if (load->pids[i] == 0)
            client_main(load, i, ready[1], parent);
        if (load->pids[i] < 0)
            code = fault_errno(fault, LPSD_INTERNAL_ERROR, "cannot start client %" PRIu32, i);
    }
    close(ready[1]);
    char nothing;
    while (code == LPSD_OK && read(ready[0], &nothing, 1) < 0 && errno == EINTR)
        continue;
    close(ready[0]);
    for (uint32_t i = 0; i < load->plan.clients && code == LPSD_OK; i++)
        code = report_check(load, i, load->board->reports[i].ready, fault);
    return code;
}

static lpsd_code plan_check_memory(const struct load_plan *plan, struct fault *fault)
{
    double wanted =
        (double)plan->clients * plan->batch * plan->vocab * (double)lpsd_type_size(plan->type);
    double present = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    if (wanted > present / 2)
        return refuse(fault, "the logits would take %s, over half of this machine's %s",
                      show_bytes(wanted).text, show_bytes(present).text);
    return LPSD_OK;
}

lpsd_code load_prepare(struct load *load, const struct load_plan *plan, struct fault *fault)
{
    TRY(plan_check_memory(plan, fault));
    *load = (struct load){.plan = *plan, .gate = {-1, -1}};
    load->pids = calloc(plan->clients, sizeof *load->pids);
    load->board =
        mmap(NULL, board_size(load), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    lpsd_code code =
        load->pids && load->board != MAP_FAILED ? load_spawn(load, fault) : out_of_memory(fault);
    if (code != LPSD_OK)
        load_abandon(load);
    return code;
}

void load_release(struct load *load)
{
    static const char go[LOAD_MAX_CLIENTS];
    uint64_t warm_up = load->plan.duration_ns / WARM_UP_SHARE;
    load->board->measure_from = clock_after(warm_up < MAX_WARM_UP_NS ? warm_up : MAX_WARM_UP_NS);
    while (write(load->gate[1], go, load->plan.clients) < 0 && errno == EINTR)
        continue;
}

lpsd_code load_finish(struct load *load, struct load_result *result, struct fault *fault)
{
    load_reap(load);
    lpsd_code code = LPSD_OK;
    uint64_t from = load->board->measure_from;
    uint64_t last = from;
    for (uint32_t i = 0; i < load->plan.clients && code == LPSD_OK; i++) {
        const struct report *report = &load->board->reports[i];
        code = report_check(load, i, report->ended != 0, fault);
        latency_merge(&result->latency, &report->latency);
        result->rows += report->latency.count * load->plan.batch;
        result->wrong_tokens += report->wrong_tokens;
        last = report->ended > last ? report->ended : last;
    }
    result->seconds += (double)(last - from) / NS_PER_S;
    load_abandon(load);
    return code;
}

lpsd_code load_run(const struct load_plan *plan, struct load_result *result, struct fault *fault)
{
    struct load load;
    TRY(load_prepare(&load, plan, fault));
    load_release(&load);
    return load_finish(&load, result, fault);
}
