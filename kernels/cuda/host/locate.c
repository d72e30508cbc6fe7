/* Finds the GPU on which a task's arrays lie. */
#include "kernels/cuda/host/device.h"

#define NO_GPU (-1)

/* The index of the GPU that holds the address, or NO_GPU. Pinned host memory has a GPU too, and
 * kernels can read it. */
static int holder_of(const void *data)
{
    unsigned type = 0;
    int index = NO_GPU;
    CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    void *values[] = {&type, &index};
    if (driver.cuPointerGetAttributes(2, attributes, values, driver_address(data)) || !type)
        return NO_GPU;
    return index;
}

/* The index of the GPU of a stream, or of the thread's context for a default stream. */
static int owner_of(CUstream stream)
{
    CUcontext context;
    CUdevice device;
    if (driver.cuStreamGetCtx(stream, &context) || driver.cuCtxPushCurrent(context))
        return NO_GPU;
    CUresult result = driver.cuCtxGetDevice(&device);
    driver.cuCtxPopCurrent(&context);
    CUdevice candidate;
    for (int index = 0; !result && !driver.cuDeviceGet(&candidate, index); index++)
        if (candidate == device)
            return index;
    return NO_GPU;
}

static lpsd_code locate_arrays(const lpsd_batch *args, int *index, struct fault *fault)
{
    size_t first = 0;
    for (size_t id = 0; id < ARGUMENT_COUNT; id++) {
        const lpsd_array *array = batch_argument(args, id);
        if (array->place != LPSD_CUDA || !array->rows || !array->cols)
            continue;
        int holder = holder_of(array->data);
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
    int index = NO_GPU;
    if (driver_load(fault) || locate_arrays(&task->args, &index, fault))
        return fault->code;
    CUstream stream = task->args.cuda_stream;
    if (index == NO_GPU) {
        index = owner_of(stream);
    } else if (!is_default(stream)) {
        int owner = owner_of(stream);
        if (owner != NO_GPU && owner != index)
            return fault_set(fault, LPSD_INVALID_ARGUMENT,
                             "cuda_stream belongs to GPU %d, but the arrays lie on GPU %d", owner,
                             index);
    }
    return gpu_shared(index == NO_GPU ? 0 : index, gpu, fault);
}
