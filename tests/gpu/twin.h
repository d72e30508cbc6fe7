/* Two copies of a task: one that the CPU runs, and one for the GPU to match byte for byte. */
#ifndef LPSD_TWIN_H
#define LPSD_TWIN_H

#include "tests/gpu/rig.h"

enum twin_place {
    TWIN_HOST,
    TWIN_DEVICE,
    TWIN_MIXED /* each array by a draw of its own */
};

struct twin {
    struct task expected;
    struct task task;
};

/* Copies the model's arrays, and runs the CPU's copy. The model lies in host memory. */
void twin_make(struct twin *twin, const struct task *model, enum twin_place place);
void twin_of_batch(struct twin *twin, lpsd_op op, const lpsd_batch *model, enum twin_place place);

/* Runs the CPU's copy again, after the caller has changed it. */
void twin_run_cpu(struct twin *twin);

/* Compares every array, inputs and the gaps between rows too. The GPU must have finished. */
void twin_check(const struct twin *twin);
void twin_free(struct twin *twin);

#endif
