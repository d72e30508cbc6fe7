/* Fits a prepared batch to one run, which may have fewer outputs and fewer arguments. */
#ifndef LPSD_NATIVE_SHRINK_H
#define LPSD_NATIVE_SHRINK_H

#include "clients/python/native/native.h"

/* Removes an argument, and those that mean nothing without it. */
void batch_drop(lpsd_op op, lpsd_batch *batch, size_t id);

/* Cuts each array that has a row for every output to its first `count` rows. A negative `count`
 * takes the outputs that cu_rows, rows or logits give. An array that is too short is left for the
 * library to refuse. Returns -1, with an exception set, if the call has fewer than `count` outputs.
 */
int batch_shrink(lpsd_batch *batch, Py_ssize_t count);

#endif
