/* The parameter of the kernel in probe.cu. */
#ifndef LPSD_PROBE_H
#define LPSD_PROBE_H

#include <stddef.h>

#define PROBE_NAME "plain_read"
#define PROBE_VECTOR_SIZE 16

struct probe_params {
    const void *data;
    size_t vectors;
    unsigned *sink;
};

#endif
