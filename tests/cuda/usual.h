/* Trials that the kernel's fast path takes. */
#ifndef LPSD_TEST_USUAL_H
#define LPSD_TEST_USUAL_H

#include "tests/kernels/trial.h"

/* Turns a frozen trial of sample or verify, whose V is a multiple of 8, into a call such as a
 * server makes. Most of its rows suit the fast path, and the others must be left to the general
 * one. */
void trial_make_usual(struct trial *trial);

#endif
