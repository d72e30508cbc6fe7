/* The daemon, driven from another process with arrays in CUDA memory. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/base/clock.h"
#include "tests/gpu/checks.h"
#include "tests/support/support.h"

#define PATIENCE_NS (TEST_PATIENCE_S * NS_PER_S)
#define MIXED_ROUNDS 6
#define HEAD_START_MS 50
#define KILLS 3

static struct test_daemon server;

static void start_daemon(void)
{
    test_daemon_start(&server, (const char *[]){"--backend", "cuda", "--threads", "1", NULL});
}

static void open_daemon(void)
{
    test_daemon_init(&server);
    start_daemon();
}

static lpsd_sampler *connect_by(lpsd_transport transport)
{
    lpsd_options options = {
        .size = sizeof options, .transport = transport, .timeout_ns = PATIENCE_NS};
    lpsd_sampler *sampler;
    CHECK_LPSD(lpsd_connect(server.socket, &options, &sampler));
    return sampler;
}

/* The logits' rows have gaps between them. */
static void make_step(struct twin *twin, lpsd_op op, enum twin_place place, CUstream stream)
{
    lpsd_batch model = model_new(SMALL_ROWS, SMALL_VOCAB, LPSD_F32, MODEL_FLAT);
    lpsd_batch batch = model;
    batch.logits.cols -= 2;
    batch.cuda_stream = stream;
    if (op != LPSD_OP_SAMPLE)
        batch.tokens = (lpsd_array){0};
    twin_of_batch(twin, op, &batch, place);
    model_free(&model);
}

static void finish_step(struct twin *twin)
{
    CHECK_CUDA(rig.cuStreamSynchronize(twin->task.args.cuda_stream));
    twin_check(twin);
    twin_free(twin);
}

static void sample_step(lpsd_sampler *sampler, enum twin_place place)
{
    struct twin twin;
    make_step(&twin, LPSD_OP_SAMPLE, place, rig.stream);
    CHECK_LPSD(lpsd_sample(sampler, &twin.task.args));
    finish_step(&twin);
}

static void filter_step(lpsd_sampler *sampler, enum twin_place place)
{
    struct twin twin;
    make_step(&twin, LPSD_OP_FILTER, place, rig.stream);
    CHECK_LPSD(lpsd_filter(sampler, &twin.task.args));
    finish_step(&twin);
}

/* A request whose logits, in a buffer of the sampler's, arrive only once its gate is opened. */
struct held {
    struct twin twin;
    lpsd_batch batch;
    uint32_t *gate;
    lpsd_ticket ticket;
};

/* It takes all of its memory now, since allocating may wait for a stream that is held back. */
static void held_prepare(struct held *held, lpsd_sampler *sampler, CUstream stream)
{
    make_step(&held->twin, LPSD_OP_SAMPLE, TWIN_DEVICE, stream);
    held->batch = held->twin.task.args;
    CHECK_LPSD(lpsd_alloc(sampler, array_span(&held->batch.logits), 0, &held->batch.logits.data));
    CHECK_LPSD(lpsd_sample(sampler, &held->batch));
    CHECK_CUDA(rig.cuStreamSynchronize(stream));
}

static void held_queue(struct held *held)
{
    const lpsd_array *logits = &held->twin.task.args.logits;
    held->gate = rig_gate_shut(held->batch.cuda_stream);
    CHECK_CUDA(driver.cuMemcpyAsync(driver_address(held->batch.logits.data),
                                    driver_address(logits->data), array_span(logits),
                                    held->batch.cuda_stream));
}

static void held_submit(struct held *held, lpsd_sampler *sampler)
{
    held_queue(held);
    CHECK_LPSD(lpsd_submit(sampler, LPSD_OP_SAMPLE, &held->batch, &held->ticket));
    test_sleep_ms(HEAD_START_MS);
}

static void held_finish(struct held *held, lpsd_sampler *sampler)
{
    CHECK(lpsd_poll(sampler, held->ticket) == LPSD_PENDING);
    rig_gate_open(held->gate);
    CHECK_LPSD(lpsd_wait(sampler, held->ticket));
    finish_step(&held->twin);
    CHECK_LPSD(lpsd_free(sampler, held->batch.logits.data));
}

void check_ipc(void)
{
    open_daemon();
    rig_open();
    for (int transport = LPSD_TRANSPORT_RING; transport <= LPSD_TRANSPORT_SOCKET; transport++) {
        lpsd_sampler *sampler = connect_by(transport);
        struct held held;
        held_prepare(&held, sampler, rig.stream);
        held_submit(&held, sampler);
        held_finish(&held, sampler);
        for (int round = 0; round < MIXED_ROUNDS; round++) {
            enum twin_place place = round < TWIN_MIXED ? round : TWIN_MIXED;
            sample_step(sampler, place);
            filter_step(sampler, place);
        }
        lpsd_close(sampler);
    }
    test_daemon_destroy(&server);
}

/* Only the stand-in heeds the variable. A real daemon is apart under another user. */
void check_daemon_apart(void)
{
    setenv("STANDIN_APART", "1", 1);
    open_daemon();
    rig_open();
    lpsd_sampler *sampler = connect_by(LPSD_TRANSPORT_DEFAULT);
    struct held held;
    held_prepare(&held, sampler, rig.stream);
    held_queue(&held);
    lpsd_batch brief = held.batch;
    brief.timeout_ns = HEAD_START_MS * NS_PER_MS;
    CHECK(lpsd_sample(sampler, &brief) == LPSD_TIMEOUT);
    CHECK(!rig.stand_in || strstr(lpsd_error_message(), "stream's earlier work"));
    rig_gate_open(held.gate);
    CHECK_LPSD(lpsd_sample(sampler, &held.batch));
    finish_step(&held.twin);
    filter_step(sampler, TWIN_DEVICE);
    lpsd_close(sampler);
    test_daemon_destroy(&server);
}

void check_stalled_client(void)
{
    open_daemon();
    rig_open();
    lpsd_sampler *stalled = connect_by(LPSD_TRANSPORT_DEFAULT);
    lpsd_sampler *healthy = connect_by(LPSD_TRANSPORT_DEFAULT);
    struct held held;
    struct twin twin;
    held_prepare(&held, stalled, rig_stream_new());
    make_step(&twin, LPSD_OP_SAMPLE, TWIN_HOST, NULL);
    held_submit(&held, stalled);
    CHECK_LPSD(lpsd_sample(healthy, &twin.task.args));
    twin_check(&twin);
    held_finish(&held, stalled);
    twin_free(&twin);
    lpsd_close(stalled);
    lpsd_close(healthy);
    test_daemon_destroy(&server);
}

static _Noreturn void die_in_mid_request(void)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    rig_open();
    lpsd_sampler *sampler = connect_by(LPSD_TRANSPORT_DEFAULT);
    struct held held;
    held_prepare(&held, sampler, rig.stream);
    held_submit(&held, sampler);
    raise(SIGKILL);
    FAIL("still alive");
}

static void kill_a_client(void)
{
    int status = 0;
    pid_t client = fork();
    CHECK(client >= 0);
    if (!client)
        die_in_mid_request();
    CHECK(waitpid(client, &status, 0) == client && WIFSIGNALED(status));
    CHECK(WTERMSIG(status) == SIGKILL);
}

/* Its descriptors, and its mappings of a driver's memory and events or of clients' regions. */
static int count_handles(void)
{
    char line[1024];
    snprintf(line, sizeof line, "/proc/%d/maps", (int)server.pid);
    FILE *maps = fopen(line, "re");
    CHECK(maps);
    int count = test_count_entries(server.pid, "fd");
    while (fgets(line, sizeof line, maps))
        count += strstr(line, "/dev/nvidia") || strstr(line, "/dev/shm") || strstr(line, "/memfd:");
    fclose(maps);
    return count;
}

static int count_settled_handles(void)
{
    for (int count = count_handles();;) {
        test_sleep_ms(4 * HEAD_START_MS);
        int before = count;
        count = count_handles();
        if (count == before)
            return count;
    }
}

void check_killed_client(void)
{
    open_daemon();
    /* A real driver may keep some of what the first import makes it open. */
    kill_a_client();
    int baseline = count_settled_handles();
    for (int i = 1; i < KILLS; i++)
        kill_a_client();
    for (uint64_t deadline = clock_after(PATIENCE_NS); count_handles() > baseline;) {
        if (clock_now() > deadline)
            FAIL("the daemon holds %d handles, and held %d before", count_handles(), baseline);
        test_sleep_ms(HEAD_START_MS);
    }
    rig_open();
    lpsd_sampler *sampler = connect_by(LPSD_TRANSPORT_DEFAULT);
    sample_step(sampler, TWIN_DEVICE);
    lpsd_close(sampler);
    test_daemon_destroy(&server);
}

void check_restart(void)
{
    open_daemon();
    rig_open();
    lpsd_sampler *sampler = connect_by(LPSD_TRANSPORT_DEFAULT);
    struct held held;
    held_prepare(&held, sampler, rig.stream);
    test_daemon_end(&server, SIGKILL);
    CHECK(lpsd_sample(sampler, &held.batch) == LPSD_UNAVAILABLE);
    start_daemon();
    for (uint64_t deadline = clock_after(PATIENCE_NS); lpsd_sample(sampler, &held.batch);) {
        if (clock_now() > deadline)
            FAIL("no reconnection: %s", lpsd_error_message());
        test_sleep_ms(HEAD_START_MS);
    }
    held_submit(&held, sampler);
    held_finish(&held, sampler);
    lpsd_close(sampler);
    test_daemon_destroy(&server);
}
