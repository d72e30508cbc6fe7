/* The two ways to drop tokens from a view. Few tokens are copied to worker->list. Many stay where
 * they lie, and the view is trimmed, as worker->trimmed unless it is the list. A view that is one
 * of those two does not survive. */
#ifndef LPSD_CPU_COMPACT_H
#define LPSD_CPU_COMPACT_H

#include "kernels/cpu/search.h"
#include "kernels/cpu/worker.h"

/* These choose the cheaper way. */
const struct view *compact_to_threshold(struct cpu_worker *worker, const struct view *view,
                                        float threshold);
const struct view *compact_to_cutoff(struct cpu_worker *worker, const struct view *view,
                                     struct cutoff cutoff);

/* This always trims: it hides the values below `threshold`, and those equal to it from the index
 * `ties_end` on. */
const struct view *compact_by_trim(struct cpu_worker *worker, const struct view *view,
                                   float threshold, uint32_t ties_end);

/* These always list: the tokens from `threshold` up, and the first of the best. */
const struct view *list_from(struct cpu_worker *worker, const struct view *view, float threshold);
const struct view *list_best(struct cpu_worker *worker, const struct view *view);

#endif
