/* Turns a row into a view, with its masks, penalties and tile maxima, and finds if it fails. */
#ifndef LPSD_CPU_LOAD_H
#define LPSD_CPU_LOAD_H

#include "kernels/cpu/worker.h"

/* Each of these three replaces worker->row. This one may leave out tokens that no result needs. */
lpsd_status load_adjusted(struct cpu_worker *worker, const struct task *task,
                          const struct row *row);

/* These two follow a load_adjusted that succeeded. */
lpsd_status load_masked(struct cpu_worker *worker, const struct row *row);
lpsd_status load_raw(struct cpu_worker *worker, const struct row *row);

/* Fills worker->draft from a row of the task's draft_probs. False if it is no distribution. */
bool load_draft(struct cpu_worker *worker, const lpsd_array *probs, uint64_t index);

/* The two bitmasks as one, or NULL. It may lie in worker->mask. */
const uint32_t *load_mask(struct cpu_worker *worker, const struct row *row);

#endif
