/* The embedded sampler inside CUDA graphs, and beside their capture. */
#include "tests/gpu/checks.h"

#define REPLAYS 3
#define BUFFER_SIZE 64

static void capture_begin(CUstream stream)
{
    CHECK_CUDA(rig.cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
}

/* Ends the capture on the rig's stream, and replays it at later and later offsets. All of the
 * graph's instances exist at once. */
static void capture_replay(struct twin *twin, int instances)
{
    CUgraph graph;
    CUgraphExec replays[REPLAYS];
    CHECK_CUDA(rig.cuStreamEndCapture(rig.stream, &graph));
    for (int i = 0; i < instances; i++)
        CHECK_CUDA(rig.cuGraphInstantiateWithFlags(&replays[i], graph, 0));

    int64_t *offsets = twin->expected.args.offset.data;
    for (int step = 0; step < REPLAYS; step++) {
        for (int row = 0; row < SMALL_ROWS; row++)
            offsets[row]++;
        rig_copy(twin->task.args.offset.data, offsets, SMALL_ROWS * sizeof *offsets);
        twin_run_cpu(twin);
        CHECK_CUDA(rig.cuGraphLaunch(replays[step % instances], rig.stream));
        CHECK_CUDA(rig.cuStreamSynchronize(rig.stream));
        twin_check(twin);
    }
    for (int i = 0; i < instances; i++)
        CHECK_CUDA(rig.cuGraphExecDestroy(replays[i]));
    CHECK_CUDA(rig.cuGraphDestroy(graph));
}

/* The capture holds the process's first launch, so the kernels are loaded and the self-check runs
 * in the middle of it. */
void check_graph(void)
{
    lpsd_sampler *sampler = step_open_sampler();
    struct twin twin;
    step_make(&twin, TWIN_DEVICE, rig.stream);
    lpsd_batch host_mask = twin.task.args;
    host_mask.bitmask = twin.expected.args.bitmask;
    lpsd_batch unseeded = twin.task.args;
    unseeded.seed = (lpsd_array){0};

    capture_begin(rig.stream);
    CHECK_LPSD(lpsd_sample(sampler, &twin.task.args));
    CHECK_REFUSED(lpsd_sample(sampler, &host_mask), "bitmask lies in host memory");
    CHECK_REFUSED(lpsd_sample(sampler, &unseeded), "seed is absent");
    capture_replay(&twin, 1);
    twin_free(&twin);
    lpsd_close(sampler);
}

/* With a workspace the graph has no allocation node, which would limit it to one instance. */
void check_graph_instances(void)
{
    lpsd_sampler *sampler = step_open_sampler();
    struct twin twin;
    step_make(&twin, TWIN_DEVICE, rig.stream);
    lpsd_batch batch = twin.task.args;
    size_t bytes;
    CHECK_LPSD(lpsd_warm_up(sampler, 0));
    CHECK_LPSD(lpsd_workspace_size(sampler, LPSD_OP_SAMPLE, &batch, &bytes));
    batch.workspace = lpsd_workspace(rig_device_alloc(bytes), bytes);

    capture_begin(rig.stream);
    CHECK_LPSD(lpsd_sample(sampler, &batch));
    capture_replay(&twin, REPLAYS);
    rig_device_free(batch.workspace.data);
    twin_free(&twin);
    lpsd_close(sampler);
}

static void copy_later(const lpsd_array *to, const lpsd_array *from)
{
    CHECK_CUDA(driver.cuMemcpyAsync(driver_address(to->data), driver_address(from->data),
                                    array_span(from), rig.stream));
}

/* Every array is allocated inside the capture, as under PyTorch's cudaMallocAsync allocator. */
void check_graph_allocations(void)
{
    lpsd_sampler *sampler = step_open_sampler();
    struct twin twin;
    step_make(&twin, TWIN_DEVICE, rig.stream);
    lpsd_batch batch = twin.task.args;

    capture_begin(rig.stream);
    for (size_t id = 0; id < ARGUMENT_COUNT; id++) {
        lpsd_array *array = batch_argument(&batch, id);
        CUdeviceptr address;
        if (array->place != LPSD_CUDA)
            continue;
        CHECK_CUDA(rig.cuMemAllocAsync(&address, array_span(array), rig.stream));
        array->data = driver_pointer(address);
        copy_later(array, batch_argument(&twin.task.args, id));
    }
    CHECK_LPSD(lpsd_sample(sampler, &batch));
    for (size_t id = 0; id < ARGUMENT_COUNT; id++) {
        const lpsd_array *array = batch_argument(&batch, id);
        if (array->place != LPSD_CUDA)
            continue;
        copy_later(batch_argument(&twin.task.args, id), array);
        CHECK_CUDA(driver.cuMemFreeAsync(driver_address(array->data), rig.stream));
    }
    capture_replay(&twin, 1);
    twin_free(&twin);
    lpsd_close(sampler);
}

static bool is_mapped(const void *data)
{
    unsigned type = 0;
    CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    CHECK_CUDA(
        driver.cuPointerGetAttributes(1, &attribute, (void *[]){&type}, driver_address(data)));
    return type != 0;
}

/* Freeing and closing leave a capture valid, and the memory in place for a queued copy. */
static void *free_beside_capture(void)
{
    lpsd_sampler *sampler;
    void *freed;
    void *closed;
    CHECK_LPSD(lpsd_embedded(NULL, &sampler));
    CHECK_LPSD(lpsd_alloc(sampler, BUFFER_SIZE, 0, &freed));
    CHECK_LPSD(lpsd_alloc(sampler, BUFFER_SIZE, 0, &closed));
    CUstream capturing = rig_stream_new();
    uint32_t *gate = rig_gate_shut(rig.stream);
    CHECK_CUDA(driver.cuMemcpyAsync(driver_address(closed), driver_address(freed), BUFFER_SIZE,
                                    rig.stream));

    CUgraph graph;
    capture_begin(capturing);
    CHECK_LPSD(lpsd_free(sampler, freed));
    lpsd_close(sampler);
    CHECK_CUDA(rig.cuStreamEndCapture(capturing, &graph));
    rig_gate_open(gate);
    CHECK_CUDA(rig.cuStreamSynchronize(rig.stream));
    CHECK_CUDA(rig.cuGraphDestroy(graph));
    return freed;
}

void check_free_during_capture(void)
{
    lpsd_sampler *sampler = step_open_sampler();
    void *freed = free_beside_capture();
    CHECK(is_mapped(freed));
    CHECK_LPSD(lpsd_empty_cache());
    CHECK(!is_mapped(freed));

    /* Unasked, the next allocation releases it, once there is enough. It may reuse the address. */
    void *large;
    void *next;
    CHECK_LPSD(lpsd_alloc(sampler, GPU_RETIRED_LIMIT, 0, &large));
    CHECK_LPSD(lpsd_free(sampler, large));
    CHECK_LPSD(lpsd_alloc(sampler, BUFFER_SIZE, 0, &next));
    CHECK(!is_mapped(large) || !is_mapped((char *)large + GPU_RETIRED_LIMIT - 1));
    lpsd_close(sampler);
}
