/* The plain definition of every result: sort the row, then read the answer off. It shares the
 * arithmetic with the back ends and none of their search. */
#ifndef LPSD_TEST_REFERENCE_H
#define LPSD_TEST_REFERENCE_H

#include "core/batch/task.h"

void reference_run(const struct task *task);

#endif
