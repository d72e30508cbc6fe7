/* Random batches of every operation, with tables that they use only parts of. */
#ifndef LPSD_TEST_CLIENT_CASES_H
#define LPSD_TEST_CLIENT_CASES_H

#include "core/batch/task.h"
#include "tests/client/fixture.h"

/* Its arrays are padded, and lie in plain host memory. */
lpsd_batch case_new(lpsd_op op);

/* Gives its inputs odd strides and shapes, and its skipped outputs garbage. It may become invalid.
 */
void case_bend(lpsd_op op, lpsd_batch *batch);

/* A copy whose written arrays are copies too. */
lpsd_batch case_clone(lpsd_op op, const lpsd_batch *batch);

/* Asserts that the written arrays are the same, padding included. */
void case_compare(lpsd_op op, const lpsd_batch *batch, const lpsd_batch *expected);

/* Runs it by a blocking call or a ticket, with a deadline or without. */
lpsd_code case_try(lpsd_sampler *on, lpsd_op op, lpsd_batch batch);
void case_run(lpsd_sampler *on, lpsd_op op, lpsd_batch batch);

#endif
