/* The CUDA driver's functions, found at run time, so that one binary serves any machine. */
#ifndef LPSD_DRIVER_H
#define LPSD_DRIVER_H

#include <cuda.h>

#include "core/base/fault.h"

#define DRIVER_LIBRARY "libcuda.so.1"
#define DRIVER_MIN_VERSION 12000

#define DRIVER_FUNCTIONS(X)               \
    X(cuInit)                             \
    X(cuDriverGetVersion)                 \
    X(cuGetErrorName)                     \
    X(cuGetErrorString)                   \
    X(cuDeviceGetCount)                   \
    X(cuDeviceGet)                        \
    X(cuDeviceGetName)                    \
    X(cuDeviceGetUuid_v2)                 \
    X(cuDeviceGetAttribute)               \
    X(cuDevicePrimaryCtxRetain)           \
    X(cuDevicePrimaryCtxRelease)          \
    X(cuCtxPushCurrent)                   \
    X(cuCtxPopCurrent)                    \
    X(cuCtxGetCurrent)                    \
    X(cuCtxGetDevice)                     \
    X(cuCtxGetStreamPriorityRange)        \
    X(cuCtxSynchronize)                   \
    X(cuThreadExchangeStreamCaptureMode)  \
    X(cuModuleLoadData)                   \
    X(cuModuleUnload)                     \
    X(cuModuleGetFunction)                \
    X(cuFuncGetAttribute)                 \
    X(cuOccupancyMaxPotentialClusterSize) \
    X(cuMemPoolCreate)                    \
    X(cuMemPoolDestroy)                   \
    X(cuMemPoolSetAttribute)              \
    X(cuMemAllocFromPoolAsync)            \
    X(cuMemFreeAsync)                     \
    X(cuLaunchKernelEx)                   \
    X(cuStreamCreateWithPriority)         \
    X(cuStreamDestroy)                    \
    X(cuStreamQuery)                      \
    X(cuStreamGetCtx)                     \
    X(cuStreamIsCapturing)                \
    X(cuStreamWaitEvent)                  \
    X(cuEventCreate)                      \
    X(cuEventDestroy)                     \
    X(cuEventRecord)                      \
    X(cuEventQuery)                       \
    X(cuIpcGetEventHandle)                \
    X(cuIpcOpenEventHandle)               \
    X(cuIpcGetMemHandle)                  \
    X(cuIpcOpenMemHandle)                 \
    X(cuIpcCloseMemHandle)                \
    X(cuPointerGetAttributes)             \
    X(cuMemAlloc)                         \
    X(cuMemFree)                          \
    X(cuMemHostAlloc)                     \
    X(cuMemFreeHost)                      \
    X(cuMemHostGetDevicePointer)          \
    X(cuMemGetAddressRange)               \
    X(cuMemGetAllocationGranularity)      \
    X(cuMemCreate)                        \
    X(cuMemRelease)                       \
    X(cuMemAddressReserve)                \
    X(cuMemAddressFree)                   \
    X(cuMemMap)                           \
    X(cuMemUnmap)                         \
    X(cuMemSetAccess)                     \
    X(cuMemExportToShareableHandle)       \
    X(cuMemImportFromShareableHandle)     \
    X(cuMemcpyAsync)                      \
    X(cuMemcpy2DAsync)

/* cuda.h renames functions to their current versions by macro. That renames a field, its uses and
 * the symbol's name alike, since the name is quoted only after it has been expanded. */
#define DRIVER_QUOTE(name) #name
#define DRIVER_FIELD(name) __typeof__(name) *(name);

struct driver {
    DRIVER_FUNCTIONS(DRIVER_FIELD)
};

/* Usable once driver_load has succeeded. */
extern struct driver driver;

/* Loads and starts the driver, once. Later calls give the first one's answer. */
lpsd_code driver_load(struct fault *fault);

/* Describes a failed call, and yields `code`. */
lpsd_code driver_fault(struct fault *fault, lpsd_code code, const char *call, CUresult result);

static inline CUdeviceptr driver_address(const void *data)
{
    return (CUdeviceptr)(uintptr_t)data;
}

static inline void *driver_pointer(CUdeviceptr address)
{
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

#endif
