/* The embedded sampler on the caller's streams. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/clock.h"
#include "kernels/cuda/host/stage.h"
#include "tests/gpu/checks.h"

#define THREADS (STAGE_LIMIT + 2)
#define ROUNDS 4
#define REPLAYS 3
#define BUFFER_SIZE 64
#define BRIEF_NS (20 * NS_PER_MS)

static lpsd_sampler *sampler;

static void open_sampler(void)
{
    rig_open();
    CHECK_LPSD(lpsd_embedded(NULL, &sampler));
}

/* A small batch with penalties, which need scratch memory, and an offset for each row. */
static void make_step(struct twin *twin, enum twin_place place, CUstream stream)
{
    static const int32_t history[] = {7, 500, 7, 1002};
    static const int64_t offsets[SMALL_ROWS] = {0, 1, 2, 3, 4};
    lpsd_batch model = model_new(SMALL_ROWS, SMALL_VOCAB, LPSD_BF16, MODEL_FLAT);
    model.history = lpsd_table(history, LPSD_I32, 1, sizeof history / sizeof *history);
    model.frequency_penalty = lpsd_real(-2);
    model.offset = lpsd_column(offsets, LPSD_I64, SMALL_ROWS);
    model.cuda_stream = stream;
    twin_of_batch(twin, LPSD_OP_SAMPLE, &model, place);
    model_free(&model);
}

static void sample_and_check(const struct twin *twin, const lpsd_batch *batch)
{
    CHECK_LPSD(lpsd_sample(sampler, batch));
    CHECK_CUDA(rig.cuStreamSynchronize(batch->cuda_stream));
    twin_check(twin);
}

/* The logits arrive only after the call has returned, so it cannot have waited or run early. */
static void launch_behind_gate(bool host_mask)
{
    struct twin twin;
    make_step(&twin, TWIN_DEVICE, rig.stream);
    lpsd_batch batch = twin.task.args;
    if (host_mask)
        batch.bitmask = twin.expected.args.bitmask;
    size_t bytes = array_span(&batch.logits);
    void *late = batch.logits.data = rig_device_alloc(bytes);
    CHECK_LPSD(lpsd_sample(sampler, &batch)); /* the first call loads code, which may wait */
    CHECK_CUDA(rig.cuStreamSynchronize(rig.stream));

    uint32_t *gate = rig_gate_shut(rig.stream);
    CHECK_CUDA(driver.cuMemcpyAsync(driver_address(late),
                                    driver_address(twin.task.args.logits.data), bytes, rig.stream));
    CHECK_LPSD(lpsd_sample(sampler, &batch));
    CHECK(driver.cuStreamQuery(rig.stream) == CUDA_ERROR_NOT_READY);
    rig_gate_open(gate);
    CHECK_CUDA(rig.cuStreamSynchronize(rig.stream));
    twin_check(&twin);
    rig_device_free(late);
    twin_free(&twin);
}

void check_stream_order(void)
{
    open_sampler();
    launch_behind_gate(false);
    launch_behind_gate(true);
    lpsd_close(sampler);
}

/* The batch's status lies on the device, and is still poisoned if nothing was launched. */
static void expect_timeout(lpsd_batch batch)
{
    batch.timeout_ns = BRIEF_NS;
    uint32_t *gate = rig_gate_shut(rig.stream);
    CHECK(lpsd_sample(sampler, &batch) == LPSD_TIMEOUT);
    rig_gate_open(gate);
    CHECK_CUDA(rig.cuStreamSynchronize(rig.stream));
    int32_t status;
    rig_copy(&status, batch.status.data, sizeof status);
    CHECK(status != LPSD_ROW_OK);
}

static void time_out_for_host_results(lpsd_batch batch)
{
    int32_t tokens[SMALL_ROWS] = {-7};
    batch.tokens = lpsd_column(tokens, LPSD_I32, SMALL_ROWS);
    expect_timeout(batch);
    CHECK(tokens[0] == -7);
}

static void time_out_for_several_launches(lpsd_batch batch)
{
    const size_t row_bytes = sizeof(float) * LPSD_MAX_VOCAB;
    batch.logits =
        lpsd_table(rig_host_alloc(SMALL_ROWS * row_bytes), LPSD_F32, SMALL_ROWS, LPSD_MAX_VOCAB);
    CHECK(array_span(&batch.logits) > GPU_STAGE_SIZE);
    expect_timeout(batch);
    free(batch.logits.data);
}

/* As if other threads, whose streams are stalled, held them all. */
static void time_out_for_a_stage(lpsd_batch batch, lpsd_array host_mask)
{
    struct gpu_stage *stages[STAGE_LIMIT];
    for (int i = 0; i < STAGE_LIMIT; i++)
        CHECK_GPU(stage_borrow(rig.gpu, GPU_STAGE_SIZE, NO_DEADLINE, &stages[i], &rig.fault));
    batch.bitmask = host_mask;
    expect_timeout(batch);
    for (int i = 0; i < STAGE_LIMIT; i++)
        stage_return(rig.gpu, stages[i]);
}

/* Each reason for which the host waits. */
void check_timeouts(void)
{
    open_sampler();
    struct twin twin;
    make_step(&twin, TWIN_DEVICE, rig.stream);
    /* Loading code and allocating a stage may wait for the gate, so they come first. */
    struct twin warm_up;
    make_step(&warm_up, TWIN_HOST, rig.stream);
    sample_and_check(&warm_up, &warm_up.task.args);
    twin_free(&warm_up);

    time_out_for_host_results(twin.task.args);
    time_out_for_several_launches(twin.task.args);
    time_out_for_a_stage(twin.task.args, twin.expected.args.bitmask);
    sample_and_check(&twin, &twin.task.args);
    twin_free(&twin);
    lpsd_close(sampler);
}

/* The capture holds the process's first launch, so the kernel is loaded in the middle of it. */
void check_graph(void)
{
    open_sampler();
    struct twin twin;
    make_step(&twin, TWIN_DEVICE, rig.stream);
    lpsd_batch refused = twin.task.args;
    refused.bitmask = twin.expected.args.bitmask;

    CUgraph graph;
    CUgraphExec replay;
    CHECK_CUDA(rig.cuStreamBeginCapture(rig.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK_LPSD(lpsd_sample(sampler, &twin.task.args));
    CHECK(lpsd_sample(sampler, &refused) == LPSD_INVALID_ARGUMENT);
    CHECK(strstr(lpsd_error_message(), "bitmask"));
    CHECK_CUDA(rig.cuStreamEndCapture(rig.stream, &graph));
    CHECK_CUDA(rig.cuGraphInstantiateWithFlags(&replay, graph, 0));

    int64_t *offsets = twin.expected.args.offset.data;
    for (int step = 0; step < REPLAYS; step++) {
        for (int row = 0; row < SMALL_ROWS; row++)
            offsets[row]++;
        rig_copy(twin.task.args.offset.data, offsets, SMALL_ROWS * sizeof *offsets);
        twin_run_cpu(&twin);
        CHECK_CUDA(rig.cuGraphLaunch(replay, rig.stream));
        CHECK_CUDA(rig.cuStreamSynchronize(rig.stream));
        twin_check(&twin);
    }
    CHECK_CUDA(rig.cuGraphExecDestroy(replay));
    CHECK_CUDA(rig.cuGraphDestroy(graph));
    twin_free(&twin);
    lpsd_close(sampler);
}

/* No one can wait for the device during a capture, and a queued copy still needs the buffer. */
void check_free_during_capture(void)
{
    open_sampler();
    void *buffer;
    void *target = rig_device_alloc(BUFFER_SIZE);
    CUstream capturing = rig_stream_new();
    CHECK_LPSD(lpsd_alloc(sampler, BUFFER_SIZE, 0, &buffer));
    uint32_t *gate = rig_gate_shut(rig.stream);
    CHECK_CUDA(driver.cuMemcpyAsync(driver_address(target), driver_address(buffer), BUFFER_SIZE,
                                    rig.stream));

    CUgraph graph;
    CHECK_CUDA(rig.cuStreamBeginCapture(capturing, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK_LPSD(lpsd_free(sampler, buffer));
    CHECK(rig.cuStreamEndCapture(capturing, &graph) == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    rig_gate_open(gate);
    CHECK_CUDA(rig.cuStreamSynchronize(rig.stream));
    rig_device_free(target);
    lpsd_close(sampler);
}

/* A thread that has no context must be left with none. */
static void *sample_rounds(void *rounds)
{
    for (struct twin *twin = rounds; twin < (struct twin *)rounds + ROUNDS; twin++)
        CHECK_LPSD(lpsd_sample(sampler, &twin->task.args));
    CUcontext context;
    CHECK_CUDA(rig.cuCtxGetCurrent(&context));
    CHECK(context == NULL);
    return NULL;
}

void check_threads(void)
{
    static struct twin twins[THREADS][ROUNDS];
    pthread_t threads[THREADS];
    open_sampler();
    for (int i = 0; i < THREADS; i++) {
        CUstream stream = rig_stream_new();
        for (int round = 0; round < ROUNDS; round++)
            make_step(&twins[i][round], round % 2 ? TWIN_DEVICE : TWIN_MIXED, stream);
    }
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_create(&threads[i], NULL, sample_rounds, twins[i]) == 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    CHECK_CUDA(driver.cuCtxSynchronize());
    for (int i = 0; i < THREADS * ROUNDS; i++) {
        twin_check(&twins[i / ROUNDS][i % ROUNDS]);
        twin_free(&twins[i / ROUNDS][i % ROUNDS]);
    }
    lpsd_close(sampler);
}

static void expect_refusal(const lpsd_batch *batch, const char *cause)
{
    CHECK(lpsd_sample(sampler, batch) == LPSD_INVALID_ARGUMENT);
    if (!strstr(lpsd_error_message(), cause))
        FAIL("\"%s\" is not in: %s", cause, lpsd_error_message());
}

/* Each of these would be a fatal error, if it reached the kernel. */
void check_misplaced(void)
{
    open_sampler();
    struct twin twin;
    make_step(&twin, TWIN_DEVICE, NULL);
    lpsd_batch batch = twin.task.args;
    batch.bitmask.data = twin.expected.args.bitmask.data;
    expect_refusal(&batch, "bitmask is marked LPSD_CUDA");

    int gpus = 0;
    CHECK_CUDA(driver.cuDeviceGetCount(&gpus));
    if (gpus > 1) {
        CHECK_LPSD(lpsd_alloc(sampler, array_span(&batch.bitmask), 1, &batch.bitmask.data));
        expect_refusal(&batch, "bitmask lies on GPU 1, but logits on GPU 0");
    }
    sample_and_check(&twin, &twin.task.args);
    twin_free(&twin);
    lpsd_close(sampler);
}
