/* A connected sampler that runs its calls embedded while the daemon cannot. */
#ifndef LPSD_FALLBACK_H
#define LPSD_FALLBACK_H

#include "clients/lib/core.h"

extern const struct sampler_ops fallback_ops;

#endif
