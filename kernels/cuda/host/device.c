#include "kernels/cuda/host/device.h"

#include <stdio.h>

#include "core/base/clock.h"

/* A wait spins for as long as a large batch takes, and then sleeps between looks. */
#define SPIN_NS (200 * NS_PER_US)
#define MAX_NAP_NS NS_PER_MS
#define NAP_SHARE 16 /* of the time waited so far */

/* After a fatal error every call in the context repeats it. Asking is surer than a list of codes,
 * since a client's bad handle and a broken GPU can both give CUDA_ERROR_UNKNOWN. */
static bool context_is_broken(const struct gpu *gpu)
{
    if (!gpu->stream)
        return false;
    struct visit query = {0};
    device_relax(&query);
    CUresult result = driver.cuStreamQuery(gpu->stream);
    device_leave(&query);
    return result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY;
}

bool gpu_is_lost(const struct gpu *gpu)
{
    return gpu->lost;
}

const char *gpu_loss(const struct gpu *gpu)
{
    return gpu->lost ? gpu->loss.message : "";
}

static lpsd_code report_loss(const struct fault *cause, struct fault *fault)
{
    return fault_set(fault, LPSD_UNAVAILABLE, "the GPU is lost to this process: %s",
                     cause->message);
}

lpsd_code device_check(struct gpu *gpu, const char *call, CUresult result, struct fault *fault)
{
    if (result == CUDA_SUCCESS)
        return LPSD_OK;
    if (!context_is_broken(gpu)) {
        lpsd_code code = result == CUDA_ERROR_OUT_OF_MEMORY ? LPSD_NO_MEMORY : LPSD_INTERNAL_ERROR;
        return driver_fault(fault, code, call, result);
    }
    struct fault cause;
    driver_fault(&cause, LPSD_UNAVAILABLE, call, result);
    if (!atomic_flag_test_and_set(&gpu->loss_claimed)) {
        gpu->loss = cause;
        gpu->lost = true;
    }
    return report_loss(&cause, fault);
}

lpsd_code device_enter_to_launch(struct gpu *gpu, struct visit *visit, struct fault *fault)
{
    if (gpu->lost)
        return report_loss(&gpu->loss, fault);
    CUcontext current = NULL;
    driver.cuCtxGetCurrent(&current);
    *visit = (struct visit){.pushed = current != gpu->context};
    return visit->pushed ? DEVICE_CALL(gpu, fault, cuCtxPushCurrent, gpu->context) : LPSD_OK;
}

void device_relax(struct visit *visit)
{
    visit->relaxed = true;
    visit->capture_mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    driver.cuThreadExchangeStreamCaptureMode(&visit->capture_mode);
}

lpsd_code device_enter(struct gpu *gpu, struct visit *visit, struct fault *fault)
{
    lpsd_code code = device_enter_to_launch(gpu, visit, fault);
    if (!code)
        device_relax(visit);
    return code;
}

void device_leave(struct visit *visit)
{
    if (visit->relaxed)
        driver.cuThreadExchangeStreamCaptureMode(&visit->capture_mode);
    if (visit->pushed)
        driver.cuCtxPopCurrent(&(CUcontext){NULL});
}

int device_attribute(const struct gpu *gpu, CUdevice_attribute attribute)
{
    int value = 0;
    return driver.cuDeviceGetAttribute(&value, attribute, gpu->device) ? 0 : value;
}

void device_format_uuid(const uint8_t *uuid, char text[GPU_UUID_TEXT_SIZE])
{
    int used = snprintf(text, GPU_UUID_TEXT_SIZE, "GPU");
    for (int i = 0; i < GPU_UUID_SIZE; i++) {
        bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
        used += snprintf(text + used, (size_t)(GPU_UUID_TEXT_SIZE - used), "%s%02x",
                         starts_group ? "-" : "", uuid[i]);
    }
}

/* Waits for the event if there is one, and else for the stream. */
static lpsd_code wait_for(struct gpu *gpu, CUevent event, CUstream stream, uint64_t deadline,
                          struct fault *fault)
{
    uint64_t start = clock_now();
    for (;;) {
        CUresult result = event ? driver.cuEventQuery(event) : driver.cuStreamQuery(stream);
        if (result != CUDA_ERROR_NOT_READY)
            return device_check(gpu, "waiting for the GPU", result, fault);
        uint64_t now = clock_now();
        if (now >= deadline)
            return fault_set(fault, LPSD_TIMEOUT, "the CUDA stream's earlier work did not finish");
        if (now - start < SPIN_NS) {
            clock_relax();
            continue;
        }
        uint64_t nap = (now - start) / NAP_SHARE;
        struct timespec time = clock_timespec(nap < MAX_NAP_NS ? nap : MAX_NAP_NS);
        nanosleep(&time, NULL);
    }
}

lpsd_code device_wait_stream(struct gpu *gpu, CUstream stream, uint64_t deadline,
                             struct fault *fault)
{
    return wait_for(gpu, NULL, stream, deadline, fault);
}

lpsd_code device_wait_event(struct gpu *gpu, CUevent event, uint64_t deadline, struct fault *fault)
{
    return wait_for(gpu, event, NULL, deadline, fault);
}
