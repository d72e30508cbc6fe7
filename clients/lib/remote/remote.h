/* The sampler that hands its calls to the daemon. */
#ifndef LPSD_REMOTE_H
#define LPSD_REMOTE_H

#include "clients/lib/core.h"

extern const struct sampler_ops remote_ops;

#endif
