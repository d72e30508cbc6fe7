/* Checks and copies of what callers pass in. */
#ifndef LPSD_INPUT_H
#define LPSD_INPUT_H

#include "core/base/fault.h"

/* A copy from malloc, or NULL without memory. `data` may be NULL if `size` is 0. */
void *memory_copy(const void *data, size_t size);

/* The size of a struct when `field` was its last. */
#define SIZE_THROUGH(type, field) (offsetof(type, field) + sizeof(((type *)NULL)->field))

/* Checks a struct that starts with its size, and that any release may have laid out. The first had
 * `first_size` bytes. */
lpsd_code sized_check(const void *given, size_t first_size, const char *name, struct fault *fault);

/* As sized_check, and copies it into `size` bytes at `copy`. */
lpsd_code sized_copy(void *copy, size_t size, const void *given, size_t first_size,
                     const char *name, struct fault *fault);

static inline lpsd_code fault_null(struct fault *fault, const char *name)
{
    return fault_set(fault, LPSD_INVALID_ARGUMENT, "%s is NULL", name);
}

#endif
