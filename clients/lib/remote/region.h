/* Host or CUDA memory that a daemon can map, and its registration on a link. */
#ifndef LPSD_REMOTE_REGION_H
#define LPSD_REMOTE_REGION_H

#include "clients/lib/remote/link_wait.h"
#include "kernels/cuda/gpu.h"

struct remote_region {
    char *data;
    size_t size;
    int fd;                    /* on the host */
    struct gpu *gpu;           /* NULL on the host */
    struct gpu_memory *memory; /* likewise */
    atomic_bool by_handle;     /* the daemon must let go of it before it is freed */
    _Atomic uint64_t name;     /* the epoch of the last link that it joined, over its id there */
};

/* What lpsd_alloc hands out for a connected sampler. */
struct remote_buffer {
    struct buffer buffer;
    struct remote_region region;
};

static inline struct remote_region *buffer_region(struct buffer *buffer)
{
    return &((struct remote_buffer *)buffer)->region;
}

/* Allocates a zeroed region's memory: on `gpu`, or on the host if that is NULL. */
lpsd_code region_open(struct remote_region *region, size_t size, struct gpu *gpu,
                      struct fault *fault);

/* Frees it, after telling `link`, which may be NULL. */
void region_close(struct remote_region *region, struct link *link);

/* Its id on the link, or 0 if it has not joined. */
static inline uint32_t region_id(struct remote_region *region, const struct link *link)
{
    uint64_t name = atomic_load_explicit(&region->name, memory_order_acquire);
    return name >> 32U == link->epoch ? (uint32_t)name : 0;
}

/* Registers it with the daemon. Several threads may try at once. */
lpsd_code region_join(struct remote_region *region, struct link *link, uint64_t deadline,
                      uint32_t *id, struct fault *fault);

/* Refuses a GPU that is not the daemon's. */
lpsd_code region_check_gpu(const struct gpu *gpu, const struct link *link, struct fault *fault);

#endif
