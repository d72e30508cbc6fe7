/* Order on a caller's streams: events that cross processes, copies and waits. */
#include <stdlib.h>
#include <string.h>

#include "kernels/cuda/host/device.h"

/* Evaluates the expression in the GPU's context, and returns its code from the function. */
#define RETURN_VISIT(gpu, fault, expression)  \
    do {                                      \
        struct visit visit;                   \
        if (device_enter(gpu, &visit, fault)) \
            return (fault)->code;             \
        lpsd_code outcome = (expression);     \
        device_leave(&visit);                 \
        return outcome;                       \
    } while (0)

_Static_assert(sizeof(CUipcEventHandle) == GPU_HANDLE_SIZE, "a handle fills its field");

struct gpu_event {
    struct gpu *gpu;
    CUevent event;
    CUipcEventHandle handle;
};

/* ---- Events ---- */

static lpsd_code create(struct gpu_event *event, struct fault *fault)
{
    if (DEVICE_CALL(event->gpu, fault, cuEventCreate, &event->event,
                    CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING))
        return fault->code;
    lpsd_code code =
        DEVICE_CALL(event->gpu, fault, cuIpcGetEventHandle, &event->handle, event->event);
    if (code)
        driver.cuEventDestroy(event->event);
    return code;
}

static lpsd_code import(struct gpu_event *event, const uint8_t *handle, struct fault *fault)
{
    memcpy(&event->handle, handle, GPU_HANDLE_SIZE);
    struct fault cause;
    lpsd_code code =
        DEVICE_CALL(event->gpu, &cause, cuIpcOpenEventHandle, &event->event, event->handle);
    if (!code)
        return LPSD_OK;
    code = code == LPSD_INTERNAL_ERROR ? LPSD_INVALID_ARGUMENT : code;
    return fault_set(fault, code, "the CUDA event's handle cannot be opened: %s", cause.message);
}

static lpsd_code fill(struct gpu_event *event, const uint8_t *handle, struct fault *fault)
{
    RETURN_VISIT(event->gpu, fault, handle ? import(event, handle, fault) : create(event, fault));
}

/* Imports `handle`, or creates an event if there is none. */
static lpsd_code acquire(struct gpu *gpu, const uint8_t *handle, struct gpu_event **acquired,
                         struct fault *fault)
{
    struct gpu_event *event = calloc(1, sizeof *event);
    if (!event)
        return fault_set(fault, LPSD_NO_MEMORY, "no memory for a CUDA event");
    event->gpu = gpu;
    lpsd_code code = fill(event, handle, fault);
    if (code)
        free(event);
    else
        *acquired = event;
    return code;
}

lpsd_code gpu_event_new(struct gpu *gpu, struct gpu_event **event, struct fault *fault)
{
    return acquire(gpu, NULL, event, fault);
}

lpsd_code gpu_event_import(struct gpu *gpu, const uint8_t *handle, struct gpu_event **event,
                           struct fault *fault)
{
    return acquire(gpu, handle, event, fault);
}

const uint8_t *gpu_event_handle(const struct gpu_event *event)
{
    return (const uint8_t *)&event->handle;
}

lpsd_code gpu_event_record(struct gpu_event *event, void *stream, struct fault *fault)
{
    RETURN_VISIT(event->gpu, fault,
                 DEVICE_CALL(event->gpu, fault, cuEventRecord, event->event, stream));
}

static lpsd_code query(struct gpu_event *event, struct fault *fault)
{
    CUresult result = driver.cuEventQuery(event->event);
    if (result == CUDA_ERROR_NOT_READY)
        return LPSD_PENDING;
    return device_check(event->gpu, "cuEventQuery", result, fault);
}

lpsd_code gpu_event_poll(struct gpu_event *event, struct fault *fault)
{
    RETURN_VISIT(event->gpu, fault, query(event, fault));
}

void gpu_event_free(struct gpu_event *event)
{
    struct visit visit;
    struct fault ignored;
    if (event && !device_enter(event->gpu, &visit, &ignored)) {
        driver.cuEventDestroy(event->event);
        device_leave(&visit);
    }
    free(event);
}

/* ---- Copies ---- */

static lpsd_code copy_pitched(struct gpu *gpu, const lpsd_array *to, const lpsd_array *from,
                              size_t width, CUstream stream, struct fault *fault)
{
    CUDA_MEMCPY2D copy = {
        .srcMemoryType = from->place == LPSD_CUDA ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST,
        .srcHost = from->data,
        .srcDevice = driver_address(from->data),
        .srcPitch = from->stride,
        .dstMemoryType = to->place == LPSD_CUDA ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST,
        .dstHost = to->data,
        .dstDevice = driver_address(to->data),
        .dstPitch = to->stride,
        .WidthInBytes = width,
        .Height = from->rows,
    };
    CUresult result = driver.cuMemcpy2DAsync(&copy, stream);
    /* The driver may refuse any pitch that it did not choose itself. */
    if (result == CUDA_ERROR_INVALID_VALUE)
        return LPSD_UNSUPPORTED;
    return device_check(gpu, "cuMemcpy2DAsync", result, fault);
}

static lpsd_code copy_rows(struct gpu *gpu, const lpsd_array *to, const lpsd_array *from,
                           CUstream stream, struct fault *fault)
{
    size_t width = from->cols * lpsd_type_size(from->type);
    uint32_t rows = from->rows;
    if (!width || !rows)
        return LPSD_OK;
    if (to->stride == width && from->stride == width) {
        width *= rows;
        rows = 1;
    } else if (!to->stride && !from->stride) {
        rows = 1;
    } else if (rows > 1 && to->stride >= width && from->stride >= width) {
        lpsd_code code = copy_pitched(gpu, to, from, width, stream, fault);
        if (code != LPSD_UNSUPPORTED)
            return code;
    }
    for (uint32_t row = 0; row < rows; row++)
        if (DEVICE_CALL(gpu, fault, cuMemcpyAsync, driver_address(to->data) + row * to->stride,
                        driver_address(from->data) + row * from->stride, width, stream))
            return fault->code;
    return LPSD_OK;
}

lpsd_code gpu_copy(struct gpu *gpu, const lpsd_array *to, const lpsd_array *from, void *stream,
                   struct fault *fault)
{
    RETURN_VISIT(gpu, fault, copy_rows(gpu, to, from, stream, fault));
}

/* ---- Streams ---- */

lpsd_code gpu_stream_follow(struct gpu_event *event, void *stream, struct fault *fault)
{
    RETURN_VISIT(event->gpu, fault,
                 DEVICE_CALL(event->gpu, fault, cuStreamWaitEvent, stream, event->event, 0));
}

lpsd_code gpu_stream_finish(struct gpu *gpu, void *stream, uint64_t deadline, struct fault *fault)
{
    RETURN_VISIT(gpu, fault, device_wait_stream(gpu, stream, deadline, fault));
}

lpsd_code device_is_capturing(struct gpu *gpu, CUstream stream, bool *capturing,
                              struct fault *fault)
{
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    CUresult result = driver.cuStreamIsCapturing(stream, &status);
    /* Work on the default stream would join, and so ruin, another stream's capture. */
    if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)
        return fault_set(fault, LPSD_INVALID_ARGUMENT,
                         "cuda_stream is the default stream, but another is capturing a graph");
    *capturing = status != CU_STREAM_CAPTURE_STATUS_NONE;
    return device_check(gpu, "cuStreamIsCapturing", result, fault);
}

lpsd_code gpu_stream_is_capturing(struct gpu *gpu, void *stream, bool *capturing,
                                  struct fault *fault)
{
    RETURN_VISIT(gpu, fault, device_is_capturing(gpu, stream, capturing, fault));
}
