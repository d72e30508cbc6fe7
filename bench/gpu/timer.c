#include "bench/gpu/timer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/gpu/probe.h"

#define PROBE_FILE "probe.ptx" /* in the folder that the program runs in */
#define PROBE_FILE_SIZE 65536
#define PROBE_THREADS 256
#define PROBE_BLOCKS_EACH 8 /* for a multiprocessor */
#define FLUSH_CACHES 4      /* the flush reads this many times the L2 */
#define KERNEL_RUNS 21

struct timer timer;

uint32_t timer_rows(uint32_t rows)
{
    return rig.stand_in ? 1 + rows / 128 : rows;
}

uint32_t timer_vocab(uint32_t vocab)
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

void timer_open(void)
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
    CHECK_CUDA(driver.cuModuleGetFunction(&timer.probe, module, PROBE_NAME));
    timer.most_blocks = PROBE_BLOCKS_EACH * attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    timer.flush_size = FLUSH_CACHES * attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
    timer.flush = rig_device_alloc(timer.flush_size);
    CHECK_CUDA(driver.cuEventCreate(&timer.start, 0));
    CHECK_CUDA(driver.cuEventCreate(&timer.end, 0));
    CHECK_LPSD(lpsd_embedded(NULL, &timer.embedded));
    if (rig.stand_in)
        puts("A rehearsal in miniature: these are not a GPU's times.");
}

void timer_read(const void *data, size_t bytes, CUstream stream)
{
    struct probe_params params = {data, bytes / PROBE_VECTOR_SIZE, timer.flush};
    size_t blocks = params.vectors / PROBE_THREADS + 1;
    CUlaunchConfig config = {
        .gridDimX = blocks < timer.most_blocks ? (unsigned)blocks : timer.most_blocks,
        .gridDimY = 1,
        .gridDimZ = 1,
        .blockDimX = PROBE_THREADS,
        .blockDimY = 1,
        .blockDimZ = 1,
        .hStream = stream,
    };
    CHECK_CUDA(driver.cuLaunchKernelEx(&config, timer.probe, (void *[]){&params}, NULL));
}

static int compare_times(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double timer_percentile(double *times, size_t count, size_t percent)
{
    qsort(times, count, sizeof *times, compare_times);
    return times[(count - 1) * percent / 100];
}

static void call(lpsd_sampler *sampler, const lpsd_batch *batch)
{
    bool has_drafts = batch->draft_tokens.place != LPSD_ABSENT;
    CHECK_LPSD(has_drafts ? lpsd_verify(sampler, batch) : lpsd_sample(sampler, batch));
}

void timer_check(lpsd_sampler *sampler, const struct twin *twin, const lpsd_batch *batch)
{
    size_t bytes = array_span(&batch->tokens);
    void *poison = memset(rig_host_alloc(bytes), 0x5a, bytes);
    rig_copy(batch->tokens.data, poison, bytes);
    free(poison);
    call(sampler, batch);
    CHECK_CUDA(rig.cuStreamSynchronize(rig.stream));
    struct twin results = *twin;
    results.task.args = *batch;
    results.task.args.logits.rows = results.task.args.bitmask.rows = 0; /* not worth fetching */
    results.task.args.workspace.rows = 0;
    twin_check(&results);
}

static CUgraphExec capture(const lpsd_batch *batch)
{
    CUgraph graph;
    CUgraphExec replay;
    CHECK_CUDA(rig.cuStreamBeginCapture(rig.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    call(timer.embedded, batch);
    CHECK_CUDA(rig.cuStreamEndCapture(rig.stream, &graph));
    CHECK_CUDA(rig.cuGraphInstantiateWithFlags(&replay, graph, 0));
    CHECK_CUDA(rig.cuGraphDestroy(graph));
    return replay;
}

/* The flush before each run also keeps the GPU busy while the host queues the launches. */
double timer_measure(const lpsd_batch *batch, enum timer_mode mode)
{
    double times[KERNEL_RUNS];
    size_t runs = rig.stand_in ? REHEARSAL_RUNS : KERNEL_RUNS;
    CUgraphExec replay = mode == TIMER_GRAPH ? capture(batch) : NULL;
    for (size_t run = 0; run < runs; run++) {
        timer_read(timer.flush, timer.flush_size, rig.stream);
        if (mode == TIMER_WARM)
            call(timer.embedded, batch);
        CHECK_CUDA(driver.cuEventRecord(timer.start, rig.stream));
        if (mode == TIMER_READ)
            timer_read(batch->logits.data, array_span(&batch->logits), rig.stream);
        else if (replay)
            CHECK_CUDA(rig.cuGraphLaunch(replay, rig.stream));
        else
            call(timer.embedded, batch);
        CHECK_CUDA(driver.cuEventRecord(timer.end, rig.stream));
        CHECK_CUDA(rig.cuStreamSynchronize(rig.stream));
        float milliseconds = 0;
        CHECK_CUDA(rig.cuEventElapsedTime(&milliseconds, timer.start, timer.end));
        times[run] = 1000.0 * milliseconds;
    }
    if (replay)
        CHECK_CUDA(rig.cuGraphExecDestroy(replay));
    return timer_percentile(times, runs, 50);
}
