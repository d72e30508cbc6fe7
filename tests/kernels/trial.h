/* A random task with all of its memory. Equal seeds give equal trials, so two back ends can each
 * run their own and then be compared. */
#ifndef LPSD_TEST_TRIAL_H
#define LPSD_TEST_TRIAL_H

#include "core/batch/task.h"
#include "tests/kernels/dice.h"

#define TRIAL_BLOCKS 200

struct trial {
    struct task task;
    struct dice dice;
    uint32_t *best;             /* for each row of logits, an id among its best */
    void *blocks[TRIAL_BLOCKS]; /* each ends where its array does, for the sanitizers */
    size_t block_count;
};

/* A checked task in host memory, with every parameter per row and its results poisoned. */
void trial_make(struct trial *trial, uint64_t seed, lpsd_op op, uint32_t outputs, uint32_t vocab);
void trial_free(struct trial *trial);

/* Checks the task again after its arguments have changed, and aborts if it is no valid call. */
void trial_check(struct trial *trial);

/* False if any byte that the tasks may write differs, with the first such place in `why`. */
bool trials_agree(const struct trial *got, const struct trial *expected, struct fault *why);

/* Folds every result into a hash. */
uint64_t trial_hash(const struct trial *trial, uint64_t hash);

#endif
