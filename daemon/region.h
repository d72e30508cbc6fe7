/* What a client has registered: host memory, GPU memory and CUDA events. Nothing here locks. */
#ifndef LPSD_REGION_H
#define LPSD_REGION_H

#include "core/base/sorted.h"
#include "daemon/list.h"
#include "kernels/cuda/gpu.h"

/* Linux gives a process 65,530 mappings, and the daemon needs some for itself. */
#define REGIONS_IN_ALL 49152

struct region {
    uint64_t key;
    lpsd_place place; /* LPSD_ABSENT for an event */
    bool writable;
    void *data;
    uint64_t size;
    struct gpu_memory *memory;
    struct gpu_event *event;

    uint32_t users;        /* its table, and each request that names it */
    uint64_t removal;      /* the id of the call to answer once it is unmapped; 0 for none */
    struct list_node node; /* in its session's unused regions */
};

/* Memory and events are numbered apart. */
static inline uint64_t region_key(uint32_t id, bool is_event)
{
    return (uint64_t)is_event << 32 | id;
}

/* These fill in a zeroed region. The caller still closes any descriptor. */
lpsd_code region_map_host(struct region *region, int fd, uint64_t size, bool writable,
                          struct fault *fault);
lpsd_code region_map_device(struct region *region, struct gpu *gpu, const struct gpu_share *share,
                            bool writable, struct fault *fault);

/* Unmaps and frees it. NULL is allowed. */
void region_free(struct region *region);

#endif
