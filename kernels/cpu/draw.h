/* Drawing a token from a view. */
#ifndef LPSD_CPU_DRAW_H
#define LPSD_CPU_DRAW_H

#include "kernels/cpu/total.h"

/* What a draw gives if the row changed under it, or if an estimate cannot decide it. */
#define NO_TOKEN (-1)

int32_t draw_token(struct cpu_worker *worker, const struct view *view,
                   const struct weigher *weigher, uint64_t random);

/* What the filters keep. */
struct kept {
    const struct view *view;
    /* `low` is the view's weight, or 0 if that is unknown. Tokens outside the view that weigh up to
     * `error` may be kept as well. */
    struct total weight;
};

static inline struct kept kept_unknown(const struct cpu_worker *worker)
{
    return (struct kept){&worker->row, TOTAL_UNKNOWN};
}

/* Gives NO_TOKEN if weight within the error bound could change the token. */
int32_t draw_kept(struct cpu_worker *worker, struct kept kept, const struct weigher *weigher,
                  uint64_t random);

#endif
