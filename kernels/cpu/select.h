/* Finds a cutoff in a view, without sorting it and mostly without copying it. */
#ifndef LPSD_CPU_SELECT_H
#define LPSD_CPU_SELECT_H

#include "kernels/cpu/search.h"
#include "kernels/cpu/worker.h"

/* `weight` is the view's own, and only steers the search. A view that falls short of the goal is
 * kept whole. Its sums do not survive. */
struct cutoff select_cutoff(struct cpu_worker *worker, const struct view *view, struct goal goal,
                            uint64_t weight);

#endif
