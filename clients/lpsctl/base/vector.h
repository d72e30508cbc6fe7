/* An array that grows. */
#ifndef LPSCTL_VECTOR_H
#define LPSCTL_VECTOR_H

#include "core/base/fault.h"

/* Starts zeroed. Release `data` with free(). */
struct vector {
    void *data;
    size_t size; /* in bytes */
    size_t capacity;
};

/* Makes room for `size` more bytes. */
lpsd_code vector_reserve(struct vector *vector, size_t size, struct fault *fault);
lpsd_code vector_append(struct vector *vector, const void *data, size_t size, struct fault *fault);

#endif
