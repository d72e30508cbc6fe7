/* Adds to a frozen trial what servers ask for: rules, chains, slots, ragged drafts, trees and more
 * results. */
#ifndef LPSD_TEST_TRIAL_SERVING_H
#define LPSD_TEST_TRIAL_SERVING_H

#include "tests/kernels/trial.h"

void trial_add_serving(struct trial *trial);

#endif
