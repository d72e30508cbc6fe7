#include "daemon/region.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "proto/memfd.h"

lpsd_code region_map_host(struct region *region, int fd, uint64_t size, bool writable,
                          struct fault *fault)
{
    lpsd_code code = memfd_map(fd, size, writable, &region->data, fault);
    if (code)
        return code;
    /* A core dump must not hold clients' data, nor fill the holes of a sparse file. */
    (void)madvise(region->data, size, MADV_DONTDUMP);
    region->place = LPSD_HOST;
    region->size = size;
    region->writable = writable;
    return LPSD_OK;
}

lpsd_code region_map_device(struct region *region, struct gpu *gpu, const struct gpu_share *share,
                            bool writable, struct fault *fault)
{
    lpsd_code code = gpu_memory_import(gpu, share, &region->memory, fault);
    if (code)
        return code;
    region->data = gpu_memory_data(region->memory);
    region->place = LPSD_CUDA;
    region->size = share->size;
    region->writable = writable;
    return LPSD_OK;
}

void region_free(struct region *region)
{
    if (!region)
        return;
    if (region->place == LPSD_HOST)
        munmap(region->data, region->size);
    gpu_memory_free(region->memory);
    gpu_event_free(region->event);
    free(region);
}
