/* Shorthands for the faults that lpsctl raises. */
#ifndef LPSCTL_ERRORS_H
#define LPSCTL_ERRORS_H

#include "core/base/bytes.h"
#include "core/base/fault.h"

#define refuse(fault, ...) fault_set(fault, LPSD_INVALID_ARGUMENT, __VA_ARGS__)
#define out_of_memory(fault) fault_set(fault, LPSD_NO_MEMORY, "out of memory")

/* Returns from the caller if a step fails. For functions that have nothing to release. */
#define TRY(step)                     \
    do {                              \
        lpsd_code step_code = (step); \
        if (step_code != LPSD_OK)     \
            return step_code;         \
    } while (0)

static inline lpsd_code append_or_fail(struct bytes *bytes, const void *data, size_t size,
                                       struct fault *fault)
{
    return bytes_append(bytes, data, size) ? LPSD_OK : out_of_memory(fault);
}

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Passes `code` on. If it is a failure, the message gains the prefix and ": ". */
lpsd_code fault_within(struct fault *fault, lpsd_code code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Passes on what a liblpsd function returned, with its message. */
lpsd_code fault_from_library(struct fault *fault, lpsd_code code);

#endif
