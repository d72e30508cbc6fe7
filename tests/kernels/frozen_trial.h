/* The trials that the pinned hashes run, and the parts from which later arguments are added. */
#ifndef LPSD_TEST_FROZEN_TRIAL_H
#define LPSD_TEST_FROZEN_TRIAL_H

#include "core/batch/array.h"
#include "tests/kernels/trial.h"

/* Like trial_make, with only the arguments of release 0.1.0. */
void frozen_trial_make(struct trial *trial, uint64_t seed, lpsd_op op, uint32_t outputs,
                       uint32_t vocab);

/* A poisoned table that the trial owns: strided and unaligned, as often as not. */
lpsd_array trial_table(struct trial *trial, lpsd_type type, uint32_t rows, uint32_t cols);
lpsd_array trial_integers(struct trial *trial, uint32_t rows, uint32_t cols);

/* For each output, ids that are its best, or elsewhere, and now and then outside the row. Column j
 * takes the best of position j * step. */
lpsd_array trial_ids(struct trial *trial, uint32_t step, uint32_t cols, uint32_t stray_one_in);

/* A column whose every value is one of those listed. */
#define INTEGER_COLUMN(trial, field, outputs, ...)                                       \
    for (uint32_t i = ((trial)->task.args.field = trial_integers(trial, outputs, 1), 0); \
         i < (outputs); i++)                                                             \
    array_store_integer(&(trial)->task.args.field, i, 0,                                 \
                        (int64_t)DICE_PICK(&(trial)->dice, __VA_ARGS__))

#define REAL_COLUMN(trial, field, outputs, ...)                                                 \
    for (uint32_t i = ((trial)->task.args.field = trial_table(trial, LPSD_F32, outputs, 1), 0); \
         i < (outputs); i++)                                                                    \
    array_store_real(&(trial)->task.args.field, i, 0, (float)DICE_PICK(&(trial)->dice, __VA_ARGS__))

#endif
