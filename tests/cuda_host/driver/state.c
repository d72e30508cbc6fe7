/* The stand-in's devices, contexts and errors. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/cuda_host/driver/standin.h"

#define CONTEXT_DEPTH 16
#define MULTIPROCESSORS 4
#define L2_BYTES (1 << 16)

struct standin standin = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

static _Thread_local CUcontext stack[CONTEXT_DEPTH];
static _Thread_local int depth;
static _Thread_local CUstreamCaptureMode capture_mode;
static _Thread_local unsigned long call_count;

static bool is_child(void)
{
    return standin.pid && standin.pid != getpid();
}

CUresult standin_enter(unsigned needs)
{
    call_count++;
    if (is_child())
        return CUDA_ERROR_NOT_INITIALIZED;
    pthread_mutex_lock(&standin.lock);
    if (needs && !standin.pid)
        return CUDA_ERROR_NOT_INITIALIZED;
    if (needs & NEED_CONTEXT) {
        if (!depth)
            return CUDA_ERROR_INVALID_CONTEXT;
        if (!standin_context()->retained)
            return CUDA_ERROR_CONTEXT_IS_DESTROYED;
        if (standin.fatal)
            return standin.fatal;
    }
    if (needs & NEED_NO_CAPTURE && capture_forbids(capture_mode))
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    return CUDA_SUCCESS;
}

void standin_leave(CUresult *entered) /* NOLINT(readability-non-const-parameter) */
{
    (void)entered;
    if (!is_child())
        pthread_mutex_unlock(&standin.lock);
}

CUcontext standin_context(void)
{
    return depth ? stack[depth - 1] : NULL;
}

int standin_machine_index(int index)
{
    return (index + standin.first_gpu) % standin.gpu_count;
}

int standin_own_index(int machine_index)
{
    return (machine_index + standin.gpu_count - standin.first_gpu) % standin.gpu_count;
}

unsigned long cuStandinCallCount(void)
{
    return call_count;
}

void standin_misuse(const char *what)
{
    fprintf(stderr, "stand-in CUDA driver: %s\n", what);
    abort();
}

void *standin_zeroed(size_t size)
{
    void *data = calloc(1, size);
    if (!data)
        standin_misuse("out of memory");
    return data;
}

void ticket_write(void *handle, int fd, int index)
{
    struct stat status;
    fstat(fd, &status);
    struct ticket ticket = {getpid(), fd, status.st_ino, index};
    memset(handle, 0, CU_IPC_HANDLE_SIZE);
    memcpy(handle, &ticket, sizeof ticket);
}

int ticket_open(const void *handle, int *index)
{
    struct ticket ticket;
    memcpy(&ticket, handle, sizeof ticket);
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)ticket.pid, ticket.fd);
    struct stat status;
    if (ticket.pid == getpid() || stat(path, &status) || status.st_ino != ticket.inode)
        return -1;
    *index = ticket.index;
    return open(path, O_RDWR | O_CLOEXEC);
}

static int setting(const char *name, int otherwise)
{
    const char *text = getenv(name);
    return text ? (int)strtol(text, NULL, 10) : otherwise;
}

CUresult cuInit(unsigned flags)
{
    ENTER(0);
    if (flags)
        return CUDA_ERROR_INVALID_VALUE;
    if (standin.pid)
        return CUDA_SUCCESS;
    standin.gpu_count = setting("STANDIN_GPUS", 2);
    standin.first_gpu = setting("STANDIN_FIRST", 0);
    standin.sm = setting("STANDIN_SM", 90);
    if (standin.gpu_count < 1 || standin.gpu_count > STANDIN_MAX_GPUS)
        return CUDA_ERROR_NO_DEVICE;
    for (int i = 0; i < standin.gpu_count; i++)
        standin.contexts[i].index = i;
    standin.pid = getpid();
    queue_start();
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version)
{
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **name)
{
#define NAME(code)                   \
    case CUDA_ERROR_##code:          \
        *name = "CUDA_ERROR_" #code; \
        return CUDA_SUCCESS
    switch (error) {
        NAME(INVALID_VALUE);
        NAME(INVALID_HANDLE);
        NAME(INVALID_CONTEXT);
        NAME(OUT_OF_MEMORY);
        NAME(NOT_INITIALIZED);
        NAME(NOT_SUPPORTED);
        NAME(ILLEGAL_ADDRESS);
        NAME(LAUNCH_FAILED);
    default:
        *name = NULL;
        return CUDA_ERROR_INVALID_VALUE;
    }
#undef NAME
}

CUresult cuGetErrorString(CUresult error, const char **text)
{
    (void)error;
    *text = "from the stand-in driver";
    return CUDA_SUCCESS;
}

/* ---- Devices ---- */

#define ENTER_DEVICE(device)                           \
    ENTER(NEED_INIT);                                  \
    if ((device) < 0 || (device) >= standin.gpu_count) \
    return CUDA_ERROR_INVALID_DEVICE

CUresult cuDeviceGetCount(int *count)
{
    ENTER(NEED_INIT);
    *count = standin.gpu_count;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int index)
{
    ENTER_DEVICE(index);
    *device = index;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device)
{
    ENTER_DEVICE(device);
    snprintf(name, (size_t)size, "stand-in on the CPU, not a GPU");
    return CUDA_SUCCESS;
}

/* The machine's GPU 0 is GPU-a0a0a0a0-..., GPU 1 is GPU-a1a1a1a1-..., and so on. */
CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device)
{
    ENTER_DEVICE(device);
    memset(uuid, 0xa0 + standin_machine_index(device), sizeof *uuid);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    ENTER_DEVICE(device);
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        *value = standin.sm / 10;
        break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
        *value = standin.sm % 10;
        break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
        *value = MULTIPROCESSORS;
        break;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE:
        *value = L2_BYTES;
        break;
    case CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH:
        *value = standin.sm >= 90;
        break;
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
        *value = 1;
        break;
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}

/* ---- Contexts ---- */

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    ENTER_DEVICE(device);
    *context = &standin.contexts[device];
    (*context)->retained++;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    ENTER_DEVICE(device);
    if (!standin.contexts[device].retained)
        return CUDA_ERROR_INVALID_CONTEXT;
    standin.contexts[device].retained--;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context)
{
    ENTER(NEED_INIT);
    if (!context || !context->retained)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (depth == CONTEXT_DEPTH)
        standin_misuse("contexts are pushed and not popped");
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context)
{
    ENTER(NEED_INIT);
    if (!depth)
        return CUDA_ERROR_INVALID_CONTEXT;
    *context = stack[--depth];
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    ENTER(NEED_INIT);
    *context = standin_context();
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    ENTER(NEED_CONTEXT);
    *device = standin_context()->index;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest)
{
    ENTER(NEED_CONTEXT);
    *least = 0;
    *greatest = -5;
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void)
{
    ENTER(NEED_CONTEXT);
    return captures_ruin(standin_context()) ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED
                                            : stream_drain(NULL);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    ENTER(0);
    CUstreamCaptureMode previous = capture_mode;
    capture_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}
