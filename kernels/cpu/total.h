/* A view's weight, exactly or between bounds. */
#ifndef LPSD_CPU_TOTAL_H
#define LPSD_CPU_TOTAL_H

#include "kernels/cpu/worker.h"

/* A weight that lies in [low, low + error]. */
struct total {
    uint64_t low;
    uint64_t error;
};

#define TOTAL_UNKNOWN ((struct total){0, WEIGHT_OF_BEST * LPSD_MAX_VOCAB})

/* These fill view->sums. The estimate gives low-mass tiles a lower bound, if that saves much. Its
 * caller must show that no total within the bounds changes the result, or else weigh exactly. */
uint64_t total_exact(struct cpu_worker *worker, const struct view *view,
                     const struct weigher *weigher);
struct total total_estimate(struct cpu_worker *worker, const struct view *view,
                            const struct weigher *weigher);

/* Wide bounds for an untrimmed view, or none if it is flat. Its few heaviest tiles are weighed, and
 * for each other:  maximum's weight <= tile's weight <= TILE * maximum's weight. */
struct total total_of_peak(struct cpu_worker *worker, const struct view *view,
                           const struct weigher *weigher);

/* About the value that weighs 2^-bits_below of the best. No result rests on its accuracy. */
float value_below_best(const struct weigher *weigher, int bits_below);

#endif
