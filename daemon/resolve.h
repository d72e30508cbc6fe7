/* Turns the places that a client names into addresses. Each value is copied out of shared memory
 * once, and only the copy is checked and used. */
#ifndef LPSD_RESOLVE_H
#define LPSD_RESOLVE_H

#include "daemon/region.h"
#include "lpsd.pb.h"
#include "proto/request.h"

/* The regions that a request uses. Each counts the lease among its users, also after a failure. */
struct lease {
    size_t count;
    struct region *regions[ARGUMENT_COUNT + 2]; /* with the request's own, and its event */
};

struct resolved {
    struct task task; /* every array lies within its region, but task_check is still to come */
    struct gpu_event *event; /* may be NULL */
};

lpsd_code request_resolve(const struct sorted *table, uint32_t region, uint64_t offset,
                          struct lease *lease, struct resolved *resolved, uint64_t *deadline,
                          struct fault *fault);

/* `*data` is NULL for a range of region 0. `name` is what an error calls the range. */
lpsd_code range_resolve(const struct sorted *table, const char *name, const lpsdpb_Range *range,
                        bool written, struct lease *lease, void **data, struct fault *fault);

#endif
