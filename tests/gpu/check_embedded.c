/* The embedded sampler on the caller's streams. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/clock.h"
#include "kernels/cuda/host/stage.h"
#include "tests/gpu/checks.h"

#define THREADS (STAGE_LIMIT + 2)
#define ROUNDS 4
#define BRIEF_NS (20 * NS_PER_MS)

static lpsd_sampler *sampler;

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
    step_make(&twin, TWIN_DEVICE, rig.stream);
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
    sampler = step_open_sampler();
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
    sampler = step_open_sampler();
    struct twin twin;
    step_make(&twin, TWIN_DEVICE, rig.stream);
    /* Loading code and allocating a stage may wait for the gate, so they come first. */
    struct twin warm_up;
    step_make(&warm_up, TWIN_HOST, rig.stream);
    sample_and_check(&warm_up, &warm_up.task.args);
    twin_free(&warm_up);

    time_out_for_host_results(twin.task.args);
    time_out_for_several_launches(twin.task.args);
    time_out_for_a_stage(twin.task.args, twin.expected.args.bitmask);
    sample_and_check(&twin, &twin.task.args);
    twin_free(&twin);
    lpsd_close(sampler);
}

static size_t workspace_size(const lpsd_batch *batch)
{
    size_t bytes = 1;
    CHECK_LPSD(lpsd_workspace_size(sampler, LPSD_OP_SAMPLE, batch, &bytes));
    return bytes;
}

/* The call must use the workspace, whatever that holds, and nothing past its end. */
static void sample_in_workspace(size_t bytes, bool host_mask)
{
    struct twin twin;
    step_make(&twin, TWIN_DEVICE, rig.stream);
    unsigned char *junk = memset(rig_host_alloc(2 * bytes), 0xa5, 2 * bytes);
    lpsd_batch batch = twin.task.args;
    if (host_mask)
        batch.bitmask = twin.expected.args.bitmask;
    batch.workspace = lpsd_workspace(rig_device_alloc(2 * bytes), bytes);
    rig_copy(batch.workspace.data, junk, 2 * bytes);
    sample_and_check(&twin, &batch);

    unsigned char *after = rig_host_alloc(2 * bytes);
    rig_copy(after, batch.workspace.data, 2 * bytes);
    CHECK(memcmp(after, junk, bytes) != 0 && memcmp(after + bytes, junk, bytes) == 0);
    rig_device_free(batch.workspace.data);
    free(after);
    free(junk);
    twin_free(&twin);
}

void check_workspace(void)
{
    sampler = step_open_sampler();
    struct twin twin;
    step_make(&twin, TWIN_DEVICE, rig.stream);
    lpsd_batch batch = twin.task.args;
    lpsd_batch one = batch;
    one.logits.rows = one.bitmask.rows = one.offset.rows = one.tokens.rows = one.status.rows = 1;
    size_t least = workspace_size(&one);
    CHECK(least > 0 && workspace_size(&batch) == SMALL_ROWS * least);
    CHECK(workspace_size(&twin.expected.args) == 0);
    for (int host_mask = 0; host_mask < 2; host_mask++) {
        sample_in_workspace(SMALL_ROWS * least, host_mask);
        sample_in_workspace(2 * least + 1, host_mask);
        sample_in_workspace(least, host_mask);
    }

    char *memory = rig_device_alloc(2 * least);
    batch.workspace = lpsd_workspace(memory, least - 1);
    CHECK_REFUSED(lpsd_sample(sampler, &batch), "but one output needs");
    batch.workspace = lpsd_workspace(memory + 4, least);
    CHECK_REFUSED(lpsd_sample(sampler, &batch), "aligned to 16");
    batch.workspace = lpsd_table(&least, LPSD_U8, 1, sizeof least);
    CHECK_REFUSED(lpsd_sample(sampler, &batch), "workspace must");
    batch.workspace = lpsd_workspace(NULL, 0);
    sample_and_check(&twin, &batch);
    rig_device_free(memory);
    twin_free(&twin);
    lpsd_close(sampler);
}

/* A thread that has no context must be left with none. */
static void *sample_rounds(void *rounds)
{
    for (struct twin *twin = rounds; twin < (struct twin *)rounds + ROUNDS; twin++)
        CHECK_LPSD(lpsd_sample(sampler, &twin->task.args));
    CUcontext context;
    CHECK_CUDA(driver.cuCtxGetCurrent(&context));
    CHECK(context == NULL);
    return NULL;
}

void check_threads(void)
{
    static struct twin twins[THREADS][ROUNDS];
    pthread_t threads[THREADS];
    sampler = step_open_sampler();
    for (int i = 0; i < THREADS; i++) {
        CUstream stream = rig_stream_new();
        for (int round = 0; round < ROUNDS; round++)
            step_make(&twins[i][round], round % 2 ? TWIN_DEVICE : TWIN_MIXED, stream);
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

/* Each of these would be a fatal error, if it reached the kernel. */
void check_misplaced(void)
{
    sampler = step_open_sampler();
    struct twin twin;
    step_make(&twin, TWIN_DEVICE, NULL);
    lpsd_batch batch = twin.task.args;
    batch.bitmask.data = twin.expected.args.bitmask.data;
    CHECK_REFUSED(lpsd_sample(sampler, &batch), "bitmask is marked LPSD_CUDA");

    int gpus = 0;
    CHECK_CUDA(driver.cuDeviceGetCount(&gpus));
    if (gpus > 1) {
        CHECK_LPSD(lpsd_alloc(sampler, array_span(&batch.bitmask), 1, &batch.bitmask.data));
        CHECK_REFUSED(lpsd_sample(sampler, &batch), "bitmask lies on GPU 1, but logits on GPU 0");
        /* Both allocations are known by now. */
        CHECK_REFUSED(lpsd_sample(sampler, &batch), "bitmask lies on GPU 1, but logits on GPU 0");
    }
    sample_and_check(&twin, &twin.task.args);
    twin_free(&twin);
    lpsd_close(sampler);
}
