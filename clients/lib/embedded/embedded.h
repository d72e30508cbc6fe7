/* The sampler that runs the kernels in the caller's process. */
#ifndef LPSD_EMBEDDED_H
#define LPSD_EMBEDDED_H

#include "clients/lib/core.h"

extern const struct sampler_ops embedded_ops;

/* Whether the sampler's embedded side, if it has one, would run the task on a GPU. */
bool embedded_uses_gpu(const lpsd_sampler *sampler, const struct task *task);

#endif
