/* Log-probabilities, ranks, the top entries and the entropy. */
#ifndef LPSD_CPU_LOGPROBS_H
#define LPSD_CPU_LOGPROBS_H

#include "kernels/cpu/draw.h"
#include "kernels/cpu/open.h"

/* Writes the results of a position that has no token. */
void logprobs_clear(struct position pos);

/* Writes the results for `token`, or when scoring for the task's ids. worker->row must be the
 * adjusted row, and `kept` what the filters keep; neither survives. */
void logprobs_write(struct cpu_worker *worker, struct position pos, struct row *row,
                    struct kept *kept, int32_t token);

#endif
