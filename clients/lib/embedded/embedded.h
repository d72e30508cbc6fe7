/* The sampler that runs the kernels in the caller's process. */
#ifndef LPSD_EMBEDDED_H
#define LPSD_EMBEDDED_H

#include "clients/lib/core.h"

extern const struct sampler_ops embedded_ops;

#endif
