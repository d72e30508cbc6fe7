/* The rules by their definitions, in quadratic time. */
#ifndef LPSD_TEST_REFERENCE_RULES_H
#define LPSD_TEST_REFERENCE_RULES_H

#include "kernels/rules.h"

/* Turns a row's rules into a grammar mask, stop ids and terms, which last until the next call.
 * False if the row is BAD_PARAM. */
bool reference_rules(const struct task *task, struct row *row);

#endif
