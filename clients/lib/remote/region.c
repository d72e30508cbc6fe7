#include "clients/lib/remote/region.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "proto/memfd.h"

lpsd_code region_open(struct remote_region *region, size_t size, struct gpu *gpu,
                      struct fault *fault)
{
    void *data = NULL;
    lpsd_code code = gpu != NULL ? gpu_memory_new(gpu, size, &region->memory, fault)
                                 : memfd_new(size, &region->fd, &data, fault);
    if (code != LPSD_OK)
        return code;
    region->data = gpu != NULL ? gpu_memory_data(region->memory) : data;
    region->size = size;
    region->gpu = gpu;
    return LPSD_OK;
}

static void removal_send(struct link *link, uint32_t id)
{
    sampler_lock(link->sampler);
    link_remove_region(link, id);
    link_pump(link, false);
    sampler_unlock(link->sampler);
}

/* Whether the daemon has let go. A request that was abandoned may still be reading. */
static bool removal_await(struct link *link, uint32_t id)
{
    struct fault fault;
    lpsdpb_Call message = {.which_body = lpsdpb_Call_remove_region_tag,
                           .body.remove_region.id = id};
    uint64_t deadline = clock_after(LINK_PARTING_NS);
    sampler_lock(link->sampler);
    bool settled = link_wait(link, &link->settled, deadline, false);
    sampler_unlock(link->sampler);
    return link_ask(link, &message, NO_FD, NULL, deadline, &fault) != LPSD_TIMEOUT && settled;
}

void region_close(struct remote_region *region, struct link *link)
{
    uint32_t id = link != NULL ? region_id(region, link) : 0;
    if (id != 0 && !region->by_handle)
        removal_send(link, id);
    else if (id != 0 && !removal_await(link, id))
        return; /* Better a leak than a fault in a daemon that others share. */

    if (region->gpu != NULL) {
        gpu_memory_free(region->memory);
    } else if (region->data != NULL) {
        munmap(region->data, region->size);
        close(region->fd);
    }
}

lpsd_code region_check_gpu(const struct gpu *gpu, const struct link *link, struct fault *fault)
{
    const struct gpu_info *info = gpu_info(gpu);
    if (link->welcome.device_uuid.size != GPU_UUID_SIZE)
        return fault_set(fault, LPSD_UNSUPPORTED, "the daemon at %s cannot read CUDA memory: %s",
                         link->path, link->welcome.no_device);
    if (memcmp(link->welcome.device_uuid.bytes, info->uuid, GPU_UUID_SIZE) != 0)
        return fault_set(fault,
                         link->sampler->fallback != NULL ? LPSD_UNSUPPORTED : LPSD_INVALID_ARGUMENT,
                         "the memory lies on GPU %d (%s), and the daemon at %s serves another",
                         info->index, info->uuid_text, link->path);
    return LPSD_OK;
}

static lpsd_code gpu_region_offer(struct remote_region *region, struct link *link,
                                  lpsdpb_Call *message, uint64_t deadline, struct fault *fault)
{
    struct gpu_share share;
    lpsd_code code = region_check_gpu(region->gpu, link, fault);
    if (code == LPSD_OK)
        code = gpu_memory_export(region->memory, &share, fault);
    if (code != LPSD_OK)
        return code;

    lpsdpb_AddRegion *add = &message->body.add_region;
    region->by_handle = share.kind == GPU_SHARE_HANDLE;
    add->kind = region->by_handle ? lpsdpb_REGION_CUDA_IPC : lpsdpb_REGION_CUDA_FD;
    add->size = share.size;
    add->device_uuid.size = GPU_UUID_SIZE;
    memcpy(add->device_uuid.bytes, share.uuid, GPU_UUID_SIZE);
    add->handle.size = region->by_handle ? GPU_HANDLE_SIZE : 0;
    memcpy(add->handle.bytes, share.handle, add->handle.size);

    atomic_store(&link->shares_gpu, true);
    code = link_ask(link, message, share.fd, NULL, deadline, fault);
    if (share.fd != NO_FD)
        close(share.fd);
    return code;
}

lpsd_code region_join(struct remote_region *region, struct link *link, uint64_t deadline,
                      uint32_t *id, struct fault *fault)
{
    uint64_t known = atomic_load(&region->name);
    *id = region_id(region, link);
    if (*id != 0)
        return LPSD_OK;

    uint32_t own = link_new_name(link);
    lpsdpb_Call message = {.which_body = lpsdpb_Call_add_region_tag,
                           .body.add_region = {.id = own, .size = region->size}};
    lpsd_code code = region->gpu != NULL
                         ? gpu_region_offer(region, link, &message, deadline, fault)
                         : link_ask(link, &message, region->fd, NULL, deadline, fault);
    if (code == LPSD_TIMEOUT)
        removal_send(link, own);
    /* A region past the daemon's whole limit is one more thing that it has no room for. */
    if (code == LPSD_INVALID_ARGUMENT && link->sampler->fallback != NULL)
        code = fault->code = LPSD_BUSY;
    if (code != LPSD_OK)
        return code;

    *id = own;
    while (known >> 32U < link->epoch) {
        if (atomic_compare_exchange_weak(&region->name, &known, (uint64_t)link->epoch << 32U | own))
            return LPSD_OK;
    }
    if (known >> 32U == link->epoch) { /* another thread was faster */
        removal_send(link, own);
        *id = (uint32_t)known;
    }
    return LPSD_OK;
}
