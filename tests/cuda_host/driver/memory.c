/* The stand-in's memory. A device address is a host address that faults while the device rests. */
#include <sanitizer/asan_interface.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/cuda_host/driver/standin.h"

#define GUARD ((size_t)1 << 16) /* a multiple of any page size */
#define DEVICE_BYTES ((size_t)16 << 30)
#define JUNK 0xa5
#define JUNK_BYTES ((size_t)1 << 20)

static struct memory *memories;

static size_t padded(size_t size)
{
    return (size + GUARD - 1) / GUARD * GUARD;
}

int memory_file(const char *kind, int index, size_t size)
{
    char name[64];
    snprintf(name, sizeof name, STANDIN_PREFIX "-%s-%d", kind, index);
    int fd = size <= DEVICE_BYTES ? memfd_create(name, MFD_CLOEXEC) : -1;
    if (fd >= 0 && ftruncate(fd, (off_t)size)) {
        close(fd);
        return -1;
    }
    return fd;
}

struct memory *memory_add(enum memory_kind kind, size_t size, int index, int fd)
{
    char *area = mmap(NULL, padded(size) + 2 * GUARD, PROT_NONE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (area == MAP_FAILED)
        return NULL;
    struct memory *memory = standin_zeroed(sizeof *memory);
    *memory = (struct memory){.next = memories,
                              .kind = kind,
                              .base = area + GUARD,
                              .size = size,
                              .index = index,
                              .fd = fd,
                              .accessible = fd >= 0};
    int protection = kind == MEMORY_PINNED ? PROT_READ | PROT_WRITE : PROT_NONE;
    if (fd >= 0 &&
        mmap(memory->base, size, protection, MAP_SHARED | MAP_FIXED, fd, 0) == MAP_FAILED)
        standin_misuse("cannot map device memory");
    ASAN_POISON_MEMORY_REGION(memory->base + size, padded(size) - size);
    memories = memory;
    return memory;
}

void memory_remove(struct memory *memory)
{
    queue_wait_idle();
    struct memory **link = &memories;
    while (*link != memory)
        link = &(*link)->next;
    *link = memory->next;
    ASAN_UNPOISON_MEMORY_REGION(memory->base + memory->size, padded(memory->size) - memory->size);
    munmap(memory->base - GUARD, padded(memory->size) + 2 * GUARD);
    if (memory->fd >= 0)
        close(memory->fd);
    free(memory);
}

struct memory *memory_find(CUdeviceptr address)
{
    for (struct memory *memory = memories; memory; memory = memory->next)
        if (address - (uintptr_t)memory->base < memory->size)
            return memory;
    return NULL;
}

struct memory *memory_at(CUdeviceptr base, enum memory_kind kind)
{
    struct memory *memory = memory_find(base);
    return memory && memory->base == standin_pointer(base) && memory->kind == kind ? memory : NULL;
}

void memory_expose(bool exposed)
{
    for (struct memory *memory = memories; memory; memory = memory->next)
        if (memory->accessible && memory->kind != MEMORY_PINNED)
            mprotect(memory->base, memory->size, exposed ? PROT_READ | PROT_WRITE : PROT_NONE);
}

/* ---- Allocations ---- */

/* Fresh memory holds junk, as on a GPU. Only its start does, to keep large ones cheap. */
static CUresult allocate(CUdeviceptr *address, size_t size, enum memory_kind kind)
{
    static char junk[JUNK_BYTES];
    if (!size)
        return CUDA_ERROR_INVALID_VALUE;
    int index = standin_context()->index;
    int fd = memory_file(kind == MEMORY_PINNED ? "pinned" : "memory", index, size);
    if (fd < 0)
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (!junk[0])
        memset(junk, JUNK, sizeof junk);
    struct memory *memory = memory_add(kind, size, index, fd);
    if (!memory || write(fd, junk, size < sizeof junk ? size : sizeof junk) < 0)
        standin_misuse("cannot fill device memory");
    *address = (uintptr_t)memory->base;
    return CUDA_SUCCESS;
}

/* Like the real ones, these wait for the device. */
static CUresult deallocate(CUdeviceptr address, enum memory_kind kind)
{
    stream_drain(NULL);
    struct memory *memory = memory_at(address, kind);
    if (!memory)
        standin_misuse("memory was freed twice, or by the wrong function");
    memory_remove(memory);
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size)
{
    ENTER(NEED_CONTEXT | NEED_NO_CAPTURE);
    return allocate(address, size, MEMORY_ALLOCATED);
}

CUresult cuMemFree(CUdeviceptr address)
{
    ENTER(NEED_CONTEXT | NEED_NO_CAPTURE);
    return deallocate(address, MEMORY_ALLOCATED);
}

CUresult cuMemHostAlloc(void **data, size_t size, unsigned flags)
{
    ENTER(NEED_CONTEXT | NEED_NO_CAPTURE);
    (void)flags;
    CUdeviceptr address = 0;
    CUresult result = allocate(&address, size, MEMORY_PINNED);
    *data = standin_pointer(address);
    return result;
}

CUresult cuMemFreeHost(void *data)
{
    ENTER(NEED_CONTEXT | NEED_NO_CAPTURE);
    return deallocate((uintptr_t)data, MEMORY_PINNED);
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *data, unsigned flags)
{
    ENTER(NEED_CONTEXT);
    *address = (uintptr_t)data;
    const struct memory *memory = memory_find(*address);
    return memory && memory->kind == MEMORY_PINNED && !flags ? CUDA_SUCCESS
                                                             : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *size, CUdeviceptr address)
{
    ENTER(NEED_CONTEXT);
    const struct memory *memory = memory_find(address);
    if (!memory || memory->kind == MEMORY_RESERVED)
        return CUDA_ERROR_NOT_FOUND;
    *base = (uintptr_t)memory->base;
    *size = memory->size;
    return CUDA_SUCCESS;
}

/* NOLINTNEXTLINE(readability-non-const-parameter) */
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **values,
                                CUdeviceptr address)
{
    ENTER(NEED_INIT);
    const struct memory *memory = memory_find(address);
    bool known = memory && memory->kind != MEMORY_RESERVED && !memory->of_graph;
    int type = known && memory->kind == MEMORY_PINNED ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
    for (unsigned i = 0; i < count; i++) {
        if (attributes[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
            *(int *)values[i] = known ? type : 0;
        else if (attributes[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
            *(int *)values[i] = known ? memory->index : CU_DEVICE_INVALID;
        else if (attributes[i] == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR)
            *(CUdeviceptr *)values[i] = known ? (uintptr_t)memory->base : 0;
        else if (attributes[i] == CU_POINTER_ATTRIBUTE_RANGE_SIZE)
            *(size_t *)values[i] = known ? memory->size : 0;
        else
            return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address)
{
    int type = 0;
    CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, attribute};
    CUresult result = cuPointerGetAttributes(2, attributes, (void *[]){&type, value}, address);
    return result || type ? result : CUDA_ERROR_INVALID_VALUE;
}

/* ---- Pools ---- */

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties)
{
    ENTER(NEED_CONTEXT | NEED_NO_CAPTURE);
    if (properties->allocType != CU_MEM_ALLOCATION_TYPE_PINNED ||
        properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE)
        return CUDA_ERROR_INVALID_VALUE;
    *pool = standin_zeroed(1);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolDestroy(CUmemoryPool pool)
{
    free(pool);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
    ENTER(NEED_CONTEXT | NEED_NO_CAPTURE);
    (void)attribute;
    return pool && value ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t size, CUmemoryPool pool,
                                 CUstream stream)
{
    ENTER(NEED_CONTEXT);
    CUresult result = pool ? stream_resolve(&stream) : CUDA_ERROR_INVALID_VALUE;
    result = result ? result : allocate(address, size, MEMORY_POOLED);
    if (!result && stream->capture)
        memory_find(*address)->of_graph = stream->capture->allocates = true;
    return result;
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream)
{
    static char default_pool;
    return cuMemAllocFromPoolAsync(address, size, (CUmemoryPool)&default_pool, stream);
}

static void retire_pooled(struct op *op)
{
    memory_remove(op->pooled);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream)
{
    ENTER(NEED_CONTEXT);
    struct op op = {.retire = retire_pooled, .pooled = memory_at(address, MEMORY_POOLED)};
    return op.pooled ? stream_submit(stream, &op) : CUDA_ERROR_INVALID_VALUE;
}

/* ---- Legacy IPC ---- */

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address)
{
    ENTER(NEED_CONTEXT);
    const struct memory *memory = memory_at(address, MEMORY_ALLOCATED);
    if (!memory)
        return CUDA_ERROR_INVALID_VALUE;
    ticket_write(handle, memory->fd, standin_machine_index(memory->index));
    return CUDA_SUCCESS;
}

static struct memory *find_import(ino_t inode)
{
    struct memory *memory = memories;
    while (memory && !(memory->kind == MEMORY_IMPORTED && memory->inode == inode))
        memory = memory->next;
    return memory;
}

/* Another GPU's memory opens too, as it does between peers. */
CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags)
{
    ENTER(NEED_CONTEXT | NEED_NO_CAPTURE);
    if (flags != CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)
        return CUDA_ERROR_INVALID_VALUE;
    int index = 0;
    int fd = ticket_open(&handle, &index);
    struct stat status;
    if (fd < 0)
        return CUDA_ERROR_INVALID_HANDLE;
    if (index == TICKET_EVENT || fstat(fd, &status)) {
        close(fd);
        return CUDA_ERROR_INVALID_HANDLE;
    }
    struct memory *memory = find_import(status.st_ino);
    if (memory)
        close(fd);
    else
        memory = memory_add(MEMORY_IMPORTED, (size_t)status.st_size, standin_own_index(index), fd);
    if (!memory)
        return CUDA_ERROR_MAP_FAILED;
    memory->inode = status.st_ino;
    memory->opened++;
    *address = (uintptr_t)memory->base;
    return CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address)
{
    ENTER(NEED_CONTEXT);
    struct memory *memory = memory_at(address, MEMORY_IMPORTED);
    if (!memory)
        standin_misuse("memory that was not opened was closed");
    if (!--memory->opened)
        memory_remove(memory);
    return CUDA_SUCCESS;
}
