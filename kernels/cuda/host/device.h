/* An open GPU, and the way in which the back end's files call the driver for it. */
#ifndef LPSD_DEVICE_H
#define LPSD_DEVICE_H

#include <pthread.h>
#include <stdatomic.h>

#include "kernels/cuda/gpu.h"
#include "kernels/cuda/host/driver.h"

struct gpu {
    struct gpu_info info;
    CUdevice device;
    CUcontext context;
    CUstream stream;          /* gpu_run's */
    atomic_flag loss_claimed; /* by the thread that writes `loss`, and then sets `lost` */
    atomic_bool lost;
    struct fault loss;
    uint32_t force_threads, force_cluster;

    pthread_mutex_t check_lock; /* held during gpu_warm_up's self-check, and over its verdict */
    atomic_bool checked;        /* the self-check has passed */
    struct fault verdict;       /* set if the GPU has failed it */

    pthread_mutex_t lock;          /* guards what follows */
    struct module *_Atomic module; /* loaded at first use */
    struct gpu_stage *stages;      /* the idle ones */
    unsigned stage_count;          /* idle or not */
    pthread_cond_t stage_returned;
    struct gpu_memory *retired; /* freed, but perhaps still in use by queued work */
    size_t retired_bytes;
};

/* What a thread had before it entered a GPU's context. */
struct visit {
    bool pushed;  /* another context was current, or none */
    bool relaxed; /* capture_mode must be put back */
    CUstreamCaptureMode capture_mode;
};

/* Makes the GPU's context current until device_leave, which follows only on success. */
lpsd_code device_enter(struct gpu *gpu, struct visit *visit, struct fault *fault);
void device_leave(struct visit *visit);

/* As device_enter, in fewer driver calls, for a visit that neither allocates nor waits. */
lpsd_code device_enter_to_launch(struct gpu *gpu, struct visit *visit, struct fault *fault);

/* Until device_leave, lets this thread allocate and query without ruining any thread's capture. */
void device_relax(struct visit *visit);

/* The shared GPU whose primary context this is, if it has been opened. */
struct gpu *device_of_context(CUcontext context);

/* Inside a visit: waits for the device, and then releases the memory that has been freed. */
lpsd_code device_release_retired(struct gpu *gpu, struct fault *fault);

/* Inside a visit, as gpu_stream_is_capturing. */
lpsd_code device_is_capturing(struct gpu *gpu, CUstream stream, bool *capturing,
                              struct fault *fault);

/* Turns a driver's result into a code, and notices when the GPU is lost. */
lpsd_code device_check(struct gpu *gpu, const char *call, CUresult result, struct fault *fault);

#define DEVICE_CALL(gpu, fault, function, ...) \
    device_check(gpu, #function, driver.function(__VA_ARGS__), fault)

/* The attribute's value, or 0 if the driver does not know it. */
int device_attribute(const struct gpu *gpu, CUdevice_attribute attribute);

void device_format_uuid(const uint8_t *uuid, char text[GPU_UUID_TEXT_SIZE]);

/* Wait inside a visit, by polling: that ends on a lost GPU too, which a host callback would not. */
lpsd_code device_wait_stream(struct gpu *gpu, CUstream stream, uint64_t deadline,
                             struct fault *fault);
lpsd_code device_wait_event(struct gpu *gpu, CUevent event, uint64_t deadline, struct fault *fault);

#endif
