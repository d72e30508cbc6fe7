/* What the usual rows cost on the harness, which sees barriers but no instructions. */
#ifndef LPSD_TEST_COUNTS_H
#define LPSD_TEST_COUNTS_H

#include "tests/cuda/rounds.h"

/* `run` launches on the harness. False, with the reason in `why`, if a count is over its limit. */
bool counts_hold(round_runner *run, struct fault *why);

#endif
