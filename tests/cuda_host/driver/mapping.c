/* The stand-in's virtual memory management. An allocation's handle is a memfd's number. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/cuda_host/driver/standin.h"

#define SHAREABLE "shareable"
#define SHAREABLE_LINK "/memfd:" STANDIN_PREFIX "-" SHAREABLE "-"

/* The machine's index of an allocation's GPU, which its memfd's name holds, or -1 for any other
 * descriptor. */
static int holder_of(int fd)
{
    char path[64];
    char link[128] = "";
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    if (readlink(path, link, sizeof link - 1) < 0 ||
        strncmp(link, SHAREABLE_LINK, strlen(SHAREABLE_LINK)) != 0)
        return -1;
    return link[strlen(SHAREABLE_LINK)] - '0';
}

static bool is_supported(const CUmemAllocationProp *properties)
{
    return properties->type == CU_MEM_ALLOCATION_TYPE_PINNED &&
           properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
           properties->location.id >= 0 && properties->location.id < standin.gpu_count &&
           properties->requestedHandleTypes == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags option)
{
    ENTER(NEED_INIT);
    (void)option;
    *granularity = STANDIN_GRANULARITY;
    return is_supported(properties) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *properties, unsigned long long flags)
{
    ENTER(NEED_CONTEXT | NEED_NO_CAPTURE);
    if (!is_supported(properties) || !size || size % STANDIN_GRANULARITY || flags)
        return CUDA_ERROR_INVALID_VALUE;
    int fd = memory_file(SHAREABLE, standin_machine_index(properties->location.id), size);
    *handle = (CUmemGenericAllocationHandle)fd;
    return fd < 0 ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    ENTER(NEED_INIT);
    if (holder_of((int)handle) < 0)
        standin_misuse("an allocation was released twice");
    close((int)handle);
    return CUDA_SUCCESS;
}

static CUresult duplicate(int fd, CUmemAllocationHandleType type, int *copy)
{
    if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR || holder_of(fd) < 0)
        return CUDA_ERROR_INVALID_VALUE;
    *copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return *copy < 0 ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void *shared, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags)
{
    ENTER(NEED_INIT);
    return flags ? CUDA_ERROR_INVALID_VALUE : duplicate((int)handle, type, shared);
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *shared,
                                        CUmemAllocationHandleType type)
{
    ENTER(NEED_CONTEXT);
    int fd = -1;
    CUresult result = duplicate((int)(intptr_t)shared, type, &fd);
    *handle = (CUmemGenericAllocationHandle)fd;
    return result;
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags)
{
    ENTER(NEED_INIT);
    if (!size || size % STANDIN_GRANULARITY || alignment || hint || flags)
        return CUDA_ERROR_INVALID_VALUE;
    const struct memory *memory = memory_add(MEMORY_RESERVED, size, 0, -1);
    if (!memory)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *address = (uintptr_t)memory->base;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size)
{
    ENTER(NEED_INIT);
    struct memory *memory = memory_at(address, MEMORY_RESERVED);
    if (!memory || memory->size != size)
        standin_misuse("addresses were freed in part, or while mapped");
    memory_remove(memory);
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    ENTER(NEED_INIT);
    struct memory *memory = memory_at(address, MEMORY_RESERVED);
    int fd = (int)handle;
    struct stat status;
    if (!memory || memory->size != size || offset || flags || holder_of(fd) < 0 ||
        fstat(fd, &status) || size > (size_t)status.st_size)
        return CUDA_ERROR_INVALID_VALUE;
    if (size < (size_t)status.st_size)
        return CUDA_ERROR_NOT_SUPPORTED;
    if (mmap(memory->base, size, PROT_NONE, MAP_SHARED | MAP_FIXED, fd, 0) == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    memory->kind = MEMORY_MAPPED;
    memory->index = standin_own_index(holder_of(fd));
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access,
                        size_t count)
{
    ENTER(NEED_INIT);
    struct memory *memory = memory_at(address, MEMORY_MAPPED);
    if (!memory || memory->size != size || count != 1 ||
        access->location.type != CU_MEM_LOCATION_TYPE_DEVICE)
        return CUDA_ERROR_INVALID_VALUE;
    memory->accessible = access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    return CUDA_SUCCESS;
}

/* It does not wait for queued work, which then faults. */
CUresult cuMemUnmap(CUdeviceptr address, size_t size)
{
    ENTER(NEED_INIT);
    queue_wait_idle();
    struct memory *memory = memory_at(address, MEMORY_MAPPED);
    if (!memory || memory->size != size)
        standin_misuse("memory was unmapped in part, or twice");
    memory->kind = MEMORY_RESERVED;
    memory->accessible = false;
    void *mapped = mmap(memory->base, size, PROT_NONE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
    return mapped == MAP_FAILED ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}
