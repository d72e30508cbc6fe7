/* The host's time for a whole call, embedded and through the daemon. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#include "bench/gpu/timer.h"
#include "core/base/clock.h"
#include "tests/support/support.h"

#define TRIP_RUNS 201
#define BUSY_DEPTH 16 /* kernels that the busy client keeps queued */

static const uint32_t batches[] = {1, 32, 256};

static atomic_bool keeps_busy;

static void *keep_busy(void *stream)
{
    CHECK_CUDA(driver.cuCtxPushCurrent(rig.context));
    while (keeps_busy) {
        for (int i = 0; i < (rig.stand_in ? 1 : BUSY_DEPTH); i++)
            timer_read(timer.flush, timer.flush_size, stream);
        CHECK_CUDA(rig.cuStreamSynchronize(stream));
    }
    return NULL;
}

/* Prints the median and the 99th percentile of the call's time on the host. */
static void time_call(lpsd_sampler *sampler, const struct twin *twin, const lpsd_batch *batch)
{
    double times[TRIP_RUNS];
    size_t runs = rig.stand_in ? REHEARSAL_RUNS : TRIP_RUNS;
    timer_check(sampler, twin, batch);
    for (size_t run = 0; run < runs; run++) {
        uint64_t start = clock_now();
        CHECK_LPSD(lpsd_sample(sampler, batch));
        times[run] = (double)(clock_now() - start) / NS_PER_US;
        CHECK_CUDA(rig.cuStreamSynchronize(rig.stream));
    }
    printf(" %9.1f %9.1f", timer_percentile(times, runs, 50), timer_percentile(times, runs, 99));
}

static void share_array(lpsd_sampler *sampler, lpsd_array *array)
{
    const void *source = array->data;
    CHECK_LPSD(lpsd_alloc(sampler, array_span(array), 0, &array->data));
    rig_copy(array->data, source, array_span(array));
}

static void time_trip(lpsd_sampler *connected, uint32_t rows, bool busy)
{
    lpsd_batch model = model_new(rows, timer_vocab(TARGET_VOCAB), LPSD_BF16, MODEL_PROSE);
    model.cuda_stream = rig.stream;
    struct twin twin;
    twin_of_batch(&twin, LPSD_OP_SAMPLE, &model, TWIN_DEVICE);
    lpsd_batch to_host = twin.task.args;
    to_host.tokens = model.tokens;
    to_host.status = model.status;
    lpsd_batch shared = to_host;
    share_array(connected, &shared.logits);
    share_array(connected, &shared.bitmask);

    pthread_t thread;
    keeps_busy = busy;
    CHECK(pthread_create(&thread, NULL, keep_busy, rig_stream_new()) == 0);
    printf("%4u %-4s", rows, busy ? "busy" : "idle");
    time_call(timer.embedded, &twin, &twin.task.args);
    time_call(timer.embedded, &twin, &to_host);
    time_call(connected, &twin, &shared);
    time_call(connected, &twin, &to_host);
    printf("\n");
    keeps_busy = false;
    pthread_join(thread, NULL);

    CHECK_LPSD(lpsd_free(connected, shared.logits.data));
    CHECK_LPSD(lpsd_free(connected, shared.bitmask.data));
    twin_free(&twin);
    model_free(&model);
}

void time_round_trips(void)
{
    struct test_daemon server;
    lpsd_sampler *connected;
    test_daemon_init(&server);
    test_daemon_start(&server, (const char *[]){"--backend", "cuda", NULL});
    timer_open();
    CHECK_LPSD(lpsd_connect(server.socket, NULL, &connected));
    printf("Microseconds for a call on the host, median and 99th percentile: V=%u, bf16, prose, a "
           "mask, %s.\nThe first pair only queues the launch; the others bring tokens to the "
           "host.\nWhen busy, the client keeps the GPU reading memory on another stream.\n",
           timer_vocab(TARGET_VOCAB), model_settings[0].name);
    printf("%4s %-4s %19s %19s %19s %19s\n", "B", "GPU", "embedded, launch", "embedded",
           "daemon, in place", "daemon, one copy");
    for (size_t i = 0; i < 2 * COUNT(batches); i++)
        time_trip(connected, timer_rows(batches[i / 2]), i % 2);
    lpsd_close(connected);
    lpsd_close(timer.embedded);
    test_daemon_destroy(&server);
}
