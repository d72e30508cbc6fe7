/* Finds a GPU by index or UUID, and opens and closes it. */
#include <stdlib.h>
#include <string.h>

#include "core/base/thread.h"
#include "kernels/cuda/host/module.h"
#include "kernels/cuda/host/stage.h"

#define MAX_GPUS 64
#define UUID_PREFIX_SIZE 4

static struct gpu *_Atomic shared[MAX_GPUS];

static lpsd_code identify(struct gpu *gpu, int index, struct fault *fault)
{
    int count = 0;
    lpsd_code code = DEVICE_CALL(gpu, fault, cuDeviceGetCount, &count);
    if (code)
        return code;
    if (index < 0 || index >= count)
        return fault_set(fault, LPSD_INVALID_ARGUMENT, "there is no GPU %d; this process sees %d",
                         index, count);
    struct gpu_info *info = &gpu->info;
    CUuuid uuid;
    if (DEVICE_CALL(gpu, fault, cuDeviceGet, &gpu->device, index) ||
        DEVICE_CALL(gpu, fault, cuDeviceGetUuid_v2, &uuid, gpu->device) ||
        DEVICE_CALL(gpu, fault, cuDeviceGetName, info->name, GPU_NAME_SIZE - 1, gpu->device) ||
        DEVICE_CALL(gpu, fault, cuDriverGetVersion, &info->driver_version))
        return fault->code;
    info->index = index;
    info->major = device_attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
    info->minor = device_attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    memcpy(info->uuid, uuid.bytes, GPU_UUID_SIZE);
    device_format_uuid(info->uuid, info->uuid_text);
    return LPSD_OK;
}

static lpsd_code find_by_uuid(const char *name, int *index, struct fault *fault)
{
    const char *digits = name + UUID_PREFIX_SIZE;
    struct gpu candidate = {0};
    int matches = 0;
    for (int i = 0; !identify(&candidate, i, fault); i++) {
        if (strncasecmp(candidate.info.uuid_text + UUID_PREFIX_SIZE, digits, strlen(digits)) == 0) {
            *index = i;
            matches++;
        }
    }
    if (matches != 1)
        return fault_set(fault, LPSD_INVALID_ARGUMENT,
                         "%s GPU has the UUID %s; nvidia-smi -L lists them",
                         matches ? "more than one" : "no", name);
    return LPSD_OK;
}

static lpsd_code find_by_name(const char *name, int *index, struct fault *fault)
{
    if (strncasecmp(name, "GPU-", UUID_PREFIX_SIZE) == 0 ||
        strncasecmp(name, "MIG-", UUID_PREFIX_SIZE) == 0)
        return driver_load(fault) ? fault->code : find_by_uuid(name, index, fault);
    char *end = NULL;
    unsigned long number = strtoul(name, &end, 10);
    if (*name < '0' || *name > '9' || *end || number >= MAX_GPUS)
        return fault_set(
            fault, LPSD_INVALID_ARGUMENT,
            "device is \"%s\"; give an index below %d, or a UUID that starts with GPU-", name,
            MAX_GPUS);
    *index = (int)number;
    return LPSD_OK;
}

static lpsd_code start(struct gpu *gpu, struct fault *fault)
{
    CUcontext context;
    CUresult result = driver.cuDevicePrimaryCtxRetain(&context, gpu->device);
    if (result) {
        struct fault cause;
        driver_fault(&cause, LPSD_UNSUPPORTED, "cuDevicePrimaryCtxRetain", result);
        return fault_set(fault, LPSD_UNSUPPORTED,
                         "cannot use GPU %d, which may be full or in an exclusive compute mode: %s",
                         gpu->info.index, cause.message);
    }
    gpu->context = context;

    struct visit visit;
    lpsd_code code = device_enter(gpu, &visit, fault);
    if (code)
        return code;
    int least = 0;
    int greatest = 0;
    CUstream stream = NULL;
    code = DEVICE_CALL(gpu, fault, cuCtxGetStreamPriorityRange, &least, &greatest);
    if (!code)
        code = DEVICE_CALL(gpu, fault, cuStreamCreateWithPriority, &stream, CU_STREAM_NON_BLOCKING,
                           greatest);
    if (!code)
        gpu->stream = stream;
    device_leave(&visit);
    return code;
}

static lpsd_code open_by_index(int index, struct gpu **opened, struct fault *fault)
{
    if (driver_load(fault))
        return fault->code;
    struct gpu *gpu = calloc(1, sizeof *gpu);
    if (!gpu)
        return fault_set(fault, LPSD_NO_MEMORY, "no memory to open a GPU");
    pthread_mutex_init(&gpu->check_lock, NULL);
    pthread_mutex_init(&gpu->lock, NULL);
    thread_cond_init(&gpu->stage_returned);
    lpsd_code code = identify(gpu, index, fault);
    if (!code)
        code = start(gpu, fault);
    if (code)
        gpu_close(gpu);
    else
        *opened = gpu;
    return code;
}

lpsd_code gpu_open(const char *device, struct gpu **gpu, struct fault *fault)
{
    int index = 0;
    struct gpu *opened = NULL;
    struct visit visit;
    lpsd_code code = device ? find_by_name(device, &index, fault) : LPSD_OK;
    if (!code)
        code = open_by_index(index, &opened, fault);
    if (!code)
        code = module_enter(opened, &visit, fault);
    if (code) {
        gpu_close(opened);
        return code;
    }
    device_leave(&visit);
    *gpu = opened;
    return LPSD_OK;
}

void gpu_close(struct gpu *gpu)
{
    if (!gpu)
        return;
    bool entered = gpu->context && !driver.cuCtxPushCurrent(gpu->context);
    device_release_retired(gpu, &(struct fault){0});
    stage_free_all(gpu);
    module_free(gpu->module);
    if (gpu->stream)
        driver.cuStreamDestroy(gpu->stream);
    if (entered)
        driver.cuCtxPopCurrent(&(CUcontext){NULL});
    if (gpu->context)
        driver.cuDevicePrimaryCtxRelease(gpu->device);
    pthread_cond_destroy(&gpu->stage_returned);
    pthread_mutex_destroy(&gpu->lock);
    pthread_mutex_destroy(&gpu->check_lock);
    free(gpu);
}

lpsd_code gpu_shared(int index, struct gpu **gpu, struct fault *fault)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

    if (index < 0 || index >= MAX_GPUS)
        return fault_set(fault, LPSD_INVALID_ARGUMENT, "there is no GPU %d", index);
    *gpu = shared[index];
    if (*gpu)
        return LPSD_OK;
    pthread_mutex_lock(&lock);
    *gpu = shared[index];
    lpsd_code code = *gpu ? LPSD_OK : open_by_index(index, gpu, fault);
    shared[index] = *gpu;
    pthread_mutex_unlock(&lock);
    return code;
}

struct gpu *device_of_context(CUcontext context)
{
    for (int index = 0; index < MAX_GPUS; index++)
        if (shared[index] && shared[index]->context == context)
            return shared[index];
    return NULL;
}

lpsd_code gpu_empty_cache(struct fault *fault)
{
    lpsd_code code = LPSD_OK;
    for (int index = 0; index < MAX_GPUS && !code; index++) {
        struct gpu *gpu = shared[index];
        struct visit visit;
        if (!gpu)
            continue;
        if (device_enter(gpu, &visit, fault))
            return fault->code;
        code = device_release_retired(gpu, fault);
        device_leave(&visit);
    }
    return code;
}

const struct gpu_info *gpu_info(const struct gpu *gpu)
{
    return &gpu->info;
}

void gpu_force_shape(struct gpu *gpu, uint32_t threads, uint32_t cluster)
{
    gpu->force_threads = threads;
    gpu->force_cluster = cluster;
}
