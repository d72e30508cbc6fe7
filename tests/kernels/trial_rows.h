/* Rows and masks of the shapes that send a sampler down its different paths. They are frozen:
 * the pinned hashes depend on them. */
#ifndef LPSD_TEST_TRIAL_ROWS_H
#define LPSD_TEST_TRIAL_ROWS_H

#include "tests/kernels/dice.h"

/* Returns an id that is among the row's best, if the shape has any. */
uint32_t fill_row(struct dice *dice, void *row, lpsd_type type, uint32_t vocab, bool probs);
void fill_mask(struct dice *dice, uint32_t *mask, uint32_t words);

/* Rounds toward zero. */
void store_logit(void *row, lpsd_type type, uint32_t index, float value);

#endif
