/* gpu-time: times lpsd alone. A cell's tokens must match the CPU's before it is timed. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/clock.h"
#include "tests/gpu/model.h"
#include "tests/gpu/probe.h"
#include "tests/gpu/twin.h"
#include "tests/support/support.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define PROBE_FILE "probe.ptx" /* in the folder that the program runs in */
#define PROBE_FILE_SIZE 65536
#define PROBE_THREADS 256
#define PROBE_BLOCKS_EACH 8 /* for a multiprocessor */
#define FLUSH_CACHES 4      /* the flush reads this many times the L2 */
#define USAGE_STATUS 2
#define KERNEL_RUNS 21
#define TRIP_RUNS 201
#define REHEARSAL_RUNS 1
#define BUSY_DEPTH 16 /* kernels that the busy client keeps queued */

#define TARGET_VOCAB 128256
#define TARGET_MICROSECONDS 10.0
#define TARGET_READS 1.5

static const uint32_t vocabs[] = {32000, TARGET_VOCAB, 262144};
static const uint32_t batches[] = {1, 32, 256};

static struct {
    CUfunction probe;
    uint32_t most_blocks;
    void *flush;
    size_t flush_size;
    CUevent start, end;
    lpsd_sampler *embedded;
    atomic_bool busy;
} bench;

/* The stand-in gets the same cells in miniature. */
static uint32_t scaled_rows(uint32_t rows)
{
    return rig.stand_in ? 1 + rows / 128 : rows;
}

static uint32_t scaled_vocab(uint32_t vocab)
{
    return rig.stand_in ? vocab / 1000 : vocab;
}

static size_t attribute(CUdevice_attribute name)
{
    CUdevice device;
    int value = 0;
    CHECK_CUDA(driver.cuCtxGetDevice(&device));
    CHECK_CUDA(driver.cuDeviceGetAttribute(&value, name, device));
    return (size_t)value;
}

static void bench_open(void)
{
    static char text[PROBE_FILE_SIZE];
    FILE *file = fopen(PROBE_FILE, "re");
    if (!file)
        FAIL("cannot open " PROBE_FILE "; run this from the bundle's folder");
    CHECK(fread(text, 1, sizeof text, file) < sizeof text);
    fclose(file);

    rig_open();
    CUmodule module;
    CHECK_CUDA(driver.cuModuleLoadData(&module, text));
    CHECK_CUDA(driver.cuModuleGetFunction(&bench.probe, module, PROBE_NAME));
    bench.most_blocks = PROBE_BLOCKS_EACH * attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    bench.flush_size = FLUSH_CACHES * attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
    bench.flush = rig_device_alloc(bench.flush_size);
    CHECK_CUDA(driver.cuEventCreate(&bench.start, 0));
    CHECK_CUDA(driver.cuEventCreate(&bench.end, 0));
    CHECK_LPSD(lpsd_embedded(NULL, &bench.embedded));
    if (rig.stand_in)
        puts("A rehearsal in miniature: these are not a GPU's times.");
}

static void read_plainly(const void *data, size_t bytes, CUstream stream)
{
    struct probe_params params = {data, bytes / PROBE_VECTOR_SIZE, bench.flush};
    size_t blocks = params.vectors / PROBE_THREADS + 1;
    CUlaunchConfig config = {
        .gridDimX = blocks < bench.most_blocks ? (unsigned)blocks : bench.most_blocks,
        .gridDimY = 1,
        .gridDimZ = 1,
        .blockDimX = PROBE_THREADS,
        .blockDimY = 1,
        .blockDimZ = 1,
        .hStream = stream,
    };
    CHECK_CUDA(driver.cuLaunchKernelEx(&config, bench.probe, (void *[]){&params}, NULL));
}

static int compare_times(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double percentile(double *times, size_t count, size_t percent)
{
    qsort(times, count, sizeof *times, compare_times);
    return times[(count - 1) * percent / 100];
}

/* `batch` is the twin's, though its arrays may have moved. */
static void sample_and_check(lpsd_sampler *sampler, const struct twin *twin,
                             const lpsd_batch *batch)
{
    size_t bytes = array_span(&batch->tokens);
    void *poison = memset(rig_host_alloc(bytes), 0x5a, bytes);
    rig_copy(batch->tokens.data, poison, bytes);
    free(poison);
    CHECK_LPSD(lpsd_sample(sampler, batch));
    CHECK_CUDA(rig.cuStreamSynchronize(rig.stream));
    struct twin results = *twin;
    results.task.args = *batch;
    results.task.args.logits.rows = results.task.args.bitmask.rows = 0; /* not worth fetching */
    twin_check(&results);
}

/* ---- Kernels ---- */

/* Microseconds to sample the batch, or with `plain` only to read its logits. The flush before each
 * run empties the L2, and keeps the GPU busy while the host queues the launch. */
static double time_on_device(const lpsd_batch *batch, bool plain)
{
    double times[KERNEL_RUNS];
    size_t runs = rig.stand_in ? REHEARSAL_RUNS : KERNEL_RUNS;
    for (size_t run = 0; run < runs; run++) {
        read_plainly(bench.flush, bench.flush_size, rig.stream);
        CHECK_CUDA(driver.cuEventRecord(bench.start, rig.stream));
        if (plain)
            read_plainly(batch->logits.data, array_span(&batch->logits), rig.stream);
        else
            CHECK_LPSD(lpsd_sample(bench.embedded, batch));
        CHECK_CUDA(driver.cuEventRecord(bench.end, rig.stream));
        CHECK_CUDA(rig.cuStreamSynchronize(rig.stream));
        float milliseconds = 0;
        CHECK_CUDA(rig.cuEventElapsedTime(&milliseconds, bench.start, bench.end));
        times[run] = 1000.0 * milliseconds;
    }
    return percentile(times, runs, 50);
}

static void narrow(struct task *task, uint32_t rows, bool masked,
                   const struct model_setting *setting)
{
    lpsd_batch *args = &task->args;
    task->count = args->logits.rows = args->bitmask.rows = rows;
    args->tokens.rows = args->status.rows = rows;
    if (!masked)
        args->bitmask = (lpsd_array){0};
    model_apply(args, setting);
}

/* Times the twin's first rows under a setting. */
static double time_setting(const struct twin *twin, uint32_t rows, bool masked,
                           const struct model_setting *setting)
{
    struct twin cell = *twin;
    narrow(&cell.expected, rows, masked, setting);
    narrow(&cell.task, rows, masked, setting);
    twin_run_cpu(&cell);
    sample_and_check(bench.embedded, &cell, &cell.task.args);
    return time_on_device(&cell.task.args, false);
}

static void time_line(struct twin *twin, uint32_t rows, bool masked, enum model_shape shape)
{
    lpsd_batch plain = twin->task.args;
    plain.logits.rows = rows;
    double read = time_on_device(&plain, true);
    printf("%7u %4u %-5s %-6s %-5s %9.1f", plain.logits.cols, rows, type_name(plain.logits.type),
           model_shape_names[shape], masked ? "mask" : "none", read);
    double first = 0;
    for (size_t i = 0; i < MODEL_SETTINGS; i++) {
        double time = time_setting(twin, rows, masked, &model_settings[i]);
        first = i ? first : time;
        printf(" %10.1f", time);
    }
    printf(" %6.2f", first / read);
    if (plain.logits.cols == TARGET_VOCAB && plain.logits.type == LPSD_BF16 && masked) {
        if (rows == batches[0])
            printf("  target on an H100: %.0f us", TARGET_MICROSECONDS);
        else if (rows == batches[COUNT(batches) - 1])
            printf("  target on an H100: %.1f reads", TARGET_READS);
    }
    printf("\n");
}

static void time_model(uint32_t vocab, lpsd_type type, enum model_shape shape)
{
    lpsd_batch model = model_new(scaled_rows(batches[COUNT(batches) - 1]), vocab, type, shape);
    model.cuda_stream = rig.stream;
    struct twin twin;
    twin_of_batch(&twin, LPSD_OP_SAMPLE, &model, TWIN_DEVICE);
    model_free(&model);
    for (size_t i = 0; i < 2 * COUNT(batches); i++)
        time_line(&twin, scaled_rows(batches[i / 2]), i % 2, shape);
    twin_free(&twin);
}

static void time_kernels(void)
{
    bench_open();
    printf(
        "Median microseconds between device events, with a cold L2. Reading nothing takes %.1f.\n"
        "The last column is the first setting's time in plain reads.\n",
        time_on_device(&(lpsd_batch){0}, true));
    printf("%7s %4s %-5s %-6s %-5s %9s", "V", "B", "type", "shape", "mask", "read");
    for (size_t i = 0; i < MODEL_SETTINGS; i++)
        printf(" %10s", model_settings[i].name);
    printf(" %6s\n", "reads");
    for (size_t i = 0; i < COUNT(vocabs); i++) {
        for (int shape = 0; shape < MODEL_SHAPES; shape++) {
            time_model(scaled_vocab(vocabs[i]), LPSD_BF16, shape);
            time_model(scaled_vocab(vocabs[i]), LPSD_F32, shape);
        }
    }
    lpsd_close(bench.embedded);
}

/* ---- Round trips ---- */

static void *keep_busy(void *stream)
{
    CHECK_CUDA(driver.cuCtxPushCurrent(rig.context));
    while (bench.busy) {
        for (int i = 0; i < (rig.stand_in ? 1 : BUSY_DEPTH); i++)
            read_plainly(bench.flush, bench.flush_size, stream);
        CHECK_CUDA(rig.cuStreamSynchronize(stream));
    }
    return NULL;
}

/* Prints the median and the 99th percentile of the call's time on the host. */
static void time_call(lpsd_sampler *sampler, const struct twin *twin, const lpsd_batch *batch)
{
    double times[TRIP_RUNS];
    size_t runs = rig.stand_in ? REHEARSAL_RUNS : TRIP_RUNS;
    sample_and_check(sampler, twin, batch);
    for (size_t run = 0; run < runs; run++) {
        uint64_t start = clock_now();
        CHECK_LPSD(lpsd_sample(sampler, batch));
        times[run] = (double)(clock_now() - start) / NS_PER_US;
        CHECK_CUDA(rig.cuStreamSynchronize(rig.stream));
    }
    printf(" %9.1f %9.1f", percentile(times, runs, 50), percentile(times, runs, 99));
}

static void share_array(lpsd_sampler *sampler, lpsd_array *array)
{
    const void *source = array->data;
    CHECK_LPSD(lpsd_alloc(sampler, array_span(array), 0, &array->data));
    rig_copy(array->data, source, array_span(array));
}

static void time_trip(lpsd_sampler *connected, uint32_t rows, bool busy)
{
    lpsd_batch model = model_new(rows, scaled_vocab(TARGET_VOCAB), LPSD_BF16, MODEL_PROSE);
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
    bench.busy = busy;
    CHECK(pthread_create(&thread, NULL, keep_busy, rig_stream_new()) == 0);
    printf("%4u %-4s", rows, busy ? "busy" : "idle");
    time_call(bench.embedded, &twin, &twin.task.args);
    time_call(bench.embedded, &twin, &to_host);
    time_call(connected, &twin, &shared);
    time_call(connected, &twin, &to_host);
    printf("\n");
    bench.busy = false;
    pthread_join(thread, NULL);

    CHECK_LPSD(lpsd_free(connected, shared.logits.data));
    CHECK_LPSD(lpsd_free(connected, shared.bitmask.data));
    twin_free(&twin);
    model_free(&model);
}

static void time_round_trips(void)
{
    struct test_daemon server;
    lpsd_sampler *connected;
    test_daemon_init(&server);
    test_daemon_start(&server, (const char *[]){"--backend", "cuda", NULL});
    bench_open();
    CHECK_LPSD(lpsd_connect(server.socket, NULL, &connected));
    printf("Microseconds for a call on the host, median and 99th percentile: V=%u, bf16, prose, a "
           "mask, %s.\nThe first pair only queues the launch; the others bring tokens to the "
           "host.\nWhen busy, the client keeps the GPU reading memory on another stream.\n",
           scaled_vocab(TARGET_VOCAB), model_settings[0].name);
    printf("%4s %-4s %19s %19s %19s %19s\n", "B", "GPU", "embedded, launch", "embedded",
           "daemon, in place", "daemon, one copy");
    for (size_t i = 0; i < 2 * COUNT(batches); i++)
        time_trip(connected, scaled_rows(batches[i / 2]), i % 2);
    lpsd_close(connected);
    lpsd_close(bench.embedded);
    test_daemon_destroy(&server);
}

int main(int argc, char **argv)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    const char *name = argc == 2 ? argv[1] : "";
    if (strcmp(name, "kernels") == 0) {
        time_kernels();
    } else if (strcmp(name, "round-trips") == 0) {
        time_round_trips();
    } else {
        fputs("usage: gpu-time kernels | round-trips\n", stderr);
        return USAGE_STATUS;
    }
    return EXIT_SUCCESS;
}
