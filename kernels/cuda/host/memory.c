/* Device memory that two processes share, by a legacy handle or by a descriptor. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cuda/host/device.h"

/* The driver packs smaller allocations together, and a legacy handle would expose them all. */
#define HANDLE_STEP ((size_t)2 << 20)
#define MAX_SIZE ((size_t)1 << 46)

_Static_assert(sizeof(CUipcMemHandle) == GPU_HANDLE_SIZE, "a handle fills its field");

struct gpu_memory {
    struct gpu *gpu;
    struct gpu_memory *next; /* among the retired */
    enum gpu_share_kind kind;
    bool imported;
    CUdeviceptr address;
    size_t size;

    /* GPU_SHARE_DESCRIPTOR: what has been acquired so far. */
    CUmemGenericAllocationHandle allocation;
    bool allocated, mapped;
};

static size_t round_up(size_t size, size_t step)
{
    return (size + step - 1) / step * step;
}

static CUmemAllocationProp shareable_on(const struct gpu *gpu)
{
    return (CUmemAllocationProp){
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = gpu->info.index},
    };
}

static lpsd_code round_to_granularity(struct gpu_memory *memory, struct fault *fault)
{
    CUmemAllocationProp properties = shareable_on(memory->gpu);
    size_t step = 1;
    lpsd_code code = DEVICE_CALL(memory->gpu, fault, cuMemGetAllocationGranularity, &step,
                                 &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    if (!code)
        memory->size = round_up(memory->size, step);
    return code;
}

/* The driver refuses to map more than the allocation holds, which checks an importer's size. */
static lpsd_code map_allocation(struct gpu_memory *memory, struct fault *fault)
{
    struct gpu *gpu = memory->gpu;
    CUdeviceptr address = 0;
    if (DEVICE_CALL(gpu, fault, cuMemAddressReserve, &address, memory->size, 0, 0, 0))
        return fault->code;
    memory->address = address;
    if (DEVICE_CALL(gpu, fault, cuMemMap, address, memory->size, 0, memory->allocation, 0))
        return fault->code;
    memory->mapped = true;
    CUmemAccessDesc access = {shareable_on(gpu).location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return DEVICE_CALL(gpu, fault, cuMemSetAccess, address, memory->size, &access, 1);
}

static void release(struct gpu_memory *memory)
{
    if (memory->kind == GPU_SHARE_HANDLE) {
        if (memory->address && memory->imported)
            driver.cuIpcCloseMemHandle(memory->address);
        else if (memory->address)
            driver.cuMemFree(memory->address);
        return;
    }
    if (memory->mapped)
        driver.cuMemUnmap(memory->address, memory->size);
    if (memory->address)
        driver.cuMemAddressFree(memory->address, memory->size);
    if (memory->allocated)
        driver.cuMemRelease(memory->allocation);
}

/* ---- The owner's side ---- */

static lpsd_code choose_kind(const struct gpu *gpu, enum gpu_share_kind *kind, struct fault *fault)
{
    const char *choice = getenv("LPSD_CUDA_IPC");
    if (!choice || !*choice) {
        bool able =
            device_attribute(gpu, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) &&
            device_attribute(gpu, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED);
        *kind = able ? GPU_SHARE_DESCRIPTOR : GPU_SHARE_HANDLE;
    } else if (strcmp(choice, "descriptor") == 0) {
        *kind = GPU_SHARE_DESCRIPTOR;
    } else if (strcmp(choice, "handle") == 0) {
        *kind = GPU_SHARE_HANDLE;
    } else {
        return fault_set(fault, LPSD_INVALID_ARGUMENT,
                         "LPSD_CUDA_IPC is \"%s\"; give descriptor or handle", choice);
    }
    return LPSD_OK;
}

static lpsd_code create(struct gpu_memory *memory, struct fault *fault)
{
    struct gpu *gpu = memory->gpu;
    if (memory->kind == GPU_SHARE_HANDLE) {
        memory->size = round_up(memory->size, HANDLE_STEP);
        return DEVICE_CALL(gpu, fault, cuMemAlloc, &memory->address, memory->size);
    }
    CUmemAllocationProp properties = shareable_on(gpu);
    if (round_to_granularity(memory, fault) ||
        DEVICE_CALL(gpu, fault, cuMemCreate, &memory->allocation, memory->size, &properties, 0))
        return fault->code;
    memory->allocated = true;
    return map_allocation(memory, fault);
}

/* Unmapping does not wait for the owner's kernels, and waiting for the device ruins any thread's
 * capture. The driver cannot be asked whether there is one, so a free, which a garbage collector
 * may start at any time, only puts the memory on this list. */
static void retire(struct gpu_memory *memory)
{
    struct gpu *gpu = memory->gpu;
    pthread_mutex_lock(&gpu->lock);
    memory->next = gpu->retired;
    gpu->retired = memory;
    gpu->retired_bytes += memory->size;
    pthread_mutex_unlock(&gpu->lock);
}

lpsd_code device_release_retired(struct gpu *gpu, struct fault *fault)
{
    pthread_mutex_lock(&gpu->lock);
    struct gpu_memory *memory = gpu->retired;
    gpu->retired = NULL;
    gpu->retired_bytes = 0;
    pthread_mutex_unlock(&gpu->lock);

    lpsd_code code =
        memory ? device_check(gpu, "cuCtxSynchronize", driver.cuCtxSynchronize(), fault) : LPSD_OK;
    for (struct gpu_memory *next; memory; memory = next) {
        next = memory->next;
        if (code) {
            retire(memory);
        } else {
            release(memory);
            free(memory);
        }
    }
    return code;
}

static lpsd_code allocate(struct gpu_memory *memory, struct fault *fault)
{
    struct gpu *gpu = memory->gpu;
    pthread_mutex_lock(&gpu->lock);
    size_t retired_bytes = gpu->retired_bytes;
    pthread_mutex_unlock(&gpu->lock);
    if (retired_bytes < GPU_RETIRED_LIMIT) {
        lpsd_code code = create(memory, fault);
        if (code != LPSD_NO_MEMORY || !retired_bytes || memory->allocated)
            return code;
    }
    return device_release_retired(gpu, fault) ? fault->code : create(memory, fault);
}

lpsd_code gpu_memory_export(struct gpu_memory *memory, struct gpu_share *share, struct fault *fault)
{
    struct gpu *gpu = memory->gpu;
    *share = (struct gpu_share){.kind = memory->kind, .size = memory->size, .fd = -1};
    memcpy(share->uuid, gpu->info.uuid, GPU_UUID_SIZE);
    struct visit visit;
    lpsd_code code = device_enter(gpu, &visit, fault);
    if (code)
        return code;
    if (memory->kind == GPU_SHARE_HANDLE) {
        CUipcMemHandle handle = {{0}};
        code = DEVICE_CALL(gpu, fault, cuIpcGetMemHandle, &handle, memory->address);
        memcpy(share->handle, &handle, GPU_HANDLE_SIZE);
    } else {
        code = DEVICE_CALL(gpu, fault, cuMemExportToShareableHandle, &share->fd, memory->allocation,
                           CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
        if (!code)
            fcntl(share->fd, F_SETFD, FD_CLOEXEC);
    }
    device_leave(&visit);
    return code;
}

/* ---- The importer's side ---- */

/* A failure that leaves the GPU working is the fault of what was offered. */
static lpsd_code refuse(const struct gpu_share *share, const char *reason, struct fault *fault)
{
    if (fault->code != LPSD_INTERNAL_ERROR)
        return fault->code;
    struct fault cause = *fault;
    return fault_set(fault, LPSD_INVALID_ARGUMENT, "the CUDA region of size %" PRIu64 " %s: %s",
                     share->size, reason, cause.message);
}

/* This asks about the mapped address, as about any other of this process. No document says whose
 * numbering of the GPUs an imported allocation's own properties use. */
static lpsd_code check_holder(const struct gpu_memory *memory, const struct gpu_share *share,
                              struct fault *fault)
{
    struct gpu *gpu = memory->gpu;
    int index = -1;
    CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL;
    void *value = &index;
    if (DEVICE_CALL(gpu, fault, cuPointerGetAttributes, 1, &attribute, &value, memory->address))
        return refuse(share, "cannot be located", fault);
    if (index == gpu->info.index)
        return LPSD_OK;
    return fault_set(fault, LPSD_INVALID_ARGUMENT, "the CUDA region does not lie on %s",
                     gpu->info.uuid_text);
}

static lpsd_code import_handle(struct gpu_memory *memory, const struct gpu_share *share,
                               struct fault *fault)
{
    struct gpu *gpu = memory->gpu;
    CUipcMemHandle handle;
    memcpy(&handle, share->handle, sizeof handle);
    CUdeviceptr address = 0;
    if (DEVICE_CALL(gpu, fault, cuIpcOpenMemHandle, &address, handle,
                    CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS))
        return refuse(share, "has a handle that cannot be opened", fault);
    memory->address = address;

    CUdeviceptr base = 0;
    size_t size = 0;
    if (DEVICE_CALL(gpu, fault, cuMemGetAddressRange, &base, &size, address))
        return refuse(share, "cannot be measured", fault);
    size -= address - base;
    if (size < share->size)
        return fault_set(fault, LPSD_INVALID_ARGUMENT,
                         "the CUDA region's size is given as %" PRIu64 ", but it holds %zu bytes",
                         share->size, size);
    return check_holder(memory, share, fault);
}

static lpsd_code import_descriptor(struct gpu_memory *memory, const struct gpu_share *share,
                                   struct fault *fault)
{
    struct gpu *gpu = memory->gpu;
    if (share->fd < 0)
        return fault_set(fault, LPSD_INVALID_ARGUMENT, "the CUDA region came with no descriptor");
    /* The driver takes the descriptor's number in place of a pointer. */
    if (DEVICE_CALL(gpu, fault, cuMemImportFromShareableHandle, &memory->allocation,
                    driver_pointer((CUdeviceptr)share->fd),
                    CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR))
        return refuse(share, "has a descriptor that is not of GPU memory", fault);
    memory->allocated = true;

    if (round_to_granularity(memory, fault))
        return fault->code;
    if (map_allocation(memory, fault))
        return refuse(share, "does not match its allocation", fault);
    return check_holder(memory, share, fault);
}

/* ---- Both ---- */

/* Completes `wanted`: by allocating it, or by importing `share` if there is one. */
static lpsd_code acquire(struct gpu_memory wanted, const struct gpu_share *share,
                         struct gpu_memory **acquired, struct fault *fault)
{
    struct gpu_memory *memory = malloc(sizeof *memory);
    if (!memory)
        return fault_set(fault, LPSD_NO_MEMORY, "no memory to describe a CUDA region");
    *memory = wanted;
    struct visit visit;
    lpsd_code code = device_enter(memory->gpu, &visit, fault);
    if (!code) {
        if (!share)
            code = allocate(memory, fault);
        else if (share->kind == GPU_SHARE_HANDLE)
            code = import_handle(memory, share, fault);
        else
            code = import_descriptor(memory, share, fault);
        if (code)
            release(memory);
        device_leave(&visit);
    }
    if (code)
        free(memory);
    else
        *acquired = memory;
    return code;
}

lpsd_code gpu_memory_new(struct gpu *gpu, size_t bytes, struct gpu_memory **memory,
                         struct fault *fault)
{
    if (bytes > MAX_SIZE)
        return fault_set(fault, LPSD_NO_MEMORY, "no GPU holds %zu bytes", bytes);
    struct gpu_memory wanted = {.gpu = gpu, .size = bytes ? bytes : 1};
    lpsd_code code = choose_kind(gpu, &wanted.kind, fault);
    return code ? code : acquire(wanted, NULL, memory, fault);
}

lpsd_code gpu_memory_import(struct gpu *gpu, const struct gpu_share *share,
                            struct gpu_memory **memory, struct fault *fault)
{
    if (share->kind != GPU_SHARE_HANDLE && share->kind != GPU_SHARE_DESCRIPTOR)
        return fault_set(fault, LPSD_INVALID_ARGUMENT, "the CUDA region's kind is %d",
                         (int)share->kind);
    if (!share->size || share->size > MAX_SIZE)
        return fault_set(fault, LPSD_INVALID_ARGUMENT, "the CUDA region's size is %" PRIu64,
                         share->size);
    if (memcmp(share->uuid, gpu->info.uuid, GPU_UUID_SIZE) != 0) {
        char text[GPU_UUID_TEXT_SIZE];
        device_format_uuid(share->uuid, text);
        return fault_set(fault, LPSD_INVALID_ARGUMENT,
                         "the CUDA region lies on %s, but the daemon serves %s", text,
                         gpu->info.uuid_text);
    }
    struct gpu_memory wanted = {
        .gpu = gpu, .kind = share->kind, .imported = true, .size = share->size};
    return acquire(wanted, share, memory, fault);
}

void *gpu_memory_data(const struct gpu_memory *memory)
{
    return driver_pointer(memory->address);
}

void gpu_memory_free(struct gpu_memory *memory)
{
    if (memory && !memory->imported) {
        retire(memory);
        return;
    }
    struct visit visit;
    struct fault ignored;
    if (memory && !device_enter(memory->gpu, &visit, &ignored)) {
        release(memory);
        device_leave(&visit);
    }
    free(memory);
}
