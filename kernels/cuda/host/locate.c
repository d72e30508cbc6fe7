/* Finds the GPU on which a task's arrays lie. */
#include "kernels/cuda/host/device.h"

#define NO_GPU (-1)
#define KNOWN_RANGES 256 /* more than a batch has arrays */

/* The allocations that earlier calls named, so that a step need not ask the driver about each of
 * its arrays. An entry may be stale, since lpsd does not see memory being freed. So it never
 * chooses a GPU and never refuses an array: it only confirms the GPU that the driver has named. */
static struct {
    pthread_mutex_t lock;
    struct known_range {
        CUdeviceptr start;
        size_t size;
        int index;
    } ranges[KNOWN_RANGES];
    size_t added; /* ever; once the table is full, each replaces the oldest */
} known = {.lock = PTHREAD_MUTEX_INITIALIZER};

static struct known_range *range_find(CUdeviceptr address)
{
    for (size_t i = 0; i < known.added && i < KNOWN_RANGES; i++)
        if (address - known.ranges[i].start < known.ranges[i].size)
            return &known.ranges[i];
    return NULL;
}

/* With the lock: the index of the GPU that holds the address, or NO_GPU. Pinned host memory has a
 * GPU too, and kernels can read it. */
static int holder_of(CUdeviceptr address, int expected)
{
    struct known_range *range = range_find(address);
    if (range && range->index == expected)
        return expected;

    unsigned type = 0;
    struct known_range found = {0};
    CUpointer_attribute attributes[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    void *values[] = {&type, &found.index, &found.start, &found.size};
    if (driver.cuPointerGetAttributes(sizeof values / sizeof *values, attributes, values,
                                      address) ||
        !type)
        return NO_GPU;
    *(range ? range : &known.ranges[known.added++ % KNOWN_RANGES]) = found;
    return found.index;
}

/* The index of the GPU of a stream, or of the thread's context for a default stream. */
static int owner_of(CUstream stream)
{
    CUcontext context;
    if (driver.cuStreamGetCtx(stream, &context))
        return NO_GPU;
    const struct gpu *opened = device_of_context(context);
    if (opened)
        return opened->info.index;
    if (driver.cuCtxPushCurrent(context))
        return NO_GPU;
    CUdevice device;
    CUresult result = driver.cuCtxGetDevice(&device);
    driver.cuCtxPopCurrent(&context);
    CUdevice candidate;
    for (int index = 0; !result && !driver.cuDeviceGet(&candidate, index); index++)
        if (candidate == device)
            return index;
    return NO_GPU;
}

static bool is_capturing(CUstream stream)
{
    CUstreamCaptureStatus status;
    return !driver.cuStreamIsCapturing(stream, &status) && status != CU_STREAM_CAPTURE_STATUS_NONE;
}

/* With the lock. `owner` is the stream's GPU, if that is known. */
static lpsd_code locate_arrays(const lpsd_batch *args, int owner, int *index, struct fault *fault)
{
    size_t first = 0;
    for (size_t id = 0; id < ARGUMENT_COUNT; id++) {
        const lpsd_array *array = batch_argument(args, id);
        if (array->place != LPSD_CUDA || !array->rows || !array->cols)
            continue;
        int holder = holder_of(driver_address(array->data), *index == NO_GPU ? owner : *index);
        /* What a capture allocates, as under cudaMallocAsync, has an address but no memory yet. */
        if (holder < 0 && is_capturing(args->cuda_stream))
            continue;
        if (holder < 0)
            return fault_set(fault, LPSD_INVALID_ARGUMENT,
                             "%s is marked LPSD_CUDA, but %p is not in CUDA memory",
                             argument_name(id), array->data);
        if (*index == NO_GPU) {
            *index = holder;
            first = id;
        } else if (holder != *index) {
            return fault_set(fault, LPSD_INVALID_ARGUMENT, "%s lies on GPU %d, but %s on GPU %d",
                             argument_name(id), holder, argument_name(first), *index);
        }
    }
    return LPSD_OK;
}

static bool is_default(CUstream stream)
{
    return !stream || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

lpsd_code gpu_of_task(const struct task *task, struct gpu **gpu, struct fault *fault)
{
    if (driver_load(fault))
        return fault->code;
    /* Every GPU has a default stream, so that one follows the arrays. */
    CUstream stream = task->args.cuda_stream;
    int owner = is_default(stream) ? NO_GPU : owner_of(stream);
    int index = NO_GPU;
    pthread_mutex_lock(&known.lock);
    lpsd_code code = locate_arrays(&task->args, owner, &index, fault);
    pthread_mutex_unlock(&known.lock);
    if (code)
        return code;
    if (index == NO_GPU)
        index = owner_of(stream);
    else if (owner != NO_GPU && owner != index)
        return fault_set(fault, LPSD_INVALID_ARGUMENT,
                         "cuda_stream belongs to GPU %d, but the arrays lie on GPU %d", owner,
                         index);
    return gpu_shared(index == NO_GPU ? 0 : index, gpu, fault);
}
