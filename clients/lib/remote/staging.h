/* Regions through which a link copies what the daemon cannot read in place. They are lent to one
 * request at a time and then kept, so that the steady state makes none. */
#ifndef LPSD_STAGING_H
#define LPSD_STAGING_H

#include "clients/lib/remote/region.h"

struct staging_area {
    LIST_ENTRY(staging_area) entry;
    struct remote_region region;
    uint64_t lent_at;
    struct gpu_event *copied; /* on a GPU: follows the last copy in or out, on whatever stream */
};

/* The stages that nobody uses, under the sampler's lock. */
LIST_HEAD(stages, staging_area);

/* Lends a registered stage of at least `bytes`: on `gpu`, or on the host if that is NULL. */
lpsd_code staging_borrow(struct stages *idle, struct link *link, size_t bytes, struct gpu *gpu,
                         uint64_t deadline, struct staging_area **stage, struct fault *fault);

/* Takes `*stage` back, unless it is NULL. Needs the sampler's lock. */
void staging_return(struct stages *idle, struct staging_area **stage);

/* As region_join, but idle stages make way if the daemon's limits are reached. */
lpsd_code staging_admit(struct stages *idle, struct link *link, struct remote_region *region,
                        uint64_t deadline, uint32_t *id, struct fault *fault);

/* Frees the stages of a link that has ended. */
void staging_destroy(struct stages *idle);

#endif
