/* Opens a position: reads its parameters, applies its rules and its chain, and loads its row. */
#ifndef LPSD_CPU_OPEN_H
#define LPSD_CPU_OPEN_H

#include "kernels/cpu/worker.h"

/* One position of one output. */
struct position {
    const struct task *task;
    uint32_t output;
    uint32_t index; /* of its logits and masks */
    uint32_t depth; /* of its results; less than `index` only in a tree */
};

/* Replaces worker->row. For a chain, `*row` is its tail, which has no filter left. */
lpsd_status open_row(struct cpu_worker *worker, struct position pos, struct row *row);

/* Reloads the caller's row in the place of a chain's tail, if the log-probabilities need it. */
lpsd_status open_for_logprobs(struct cpu_worker *worker, const struct task *task, struct row *row);

#endif
