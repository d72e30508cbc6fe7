/* The sampler that hands its calls to the daemon. */
#ifndef LPSD_REMOTE_H
#define LPSD_REMOTE_H

#include "clients/lib/core.h"

extern const struct sampler_ops remote_ops;

/* ---- With options->fallback, no call connects. The fallback does, through these. ---- */

/* Replaces the connection with one to a daemon that is not stuck, and registers every buffer.
 * It fails if the daemon has no room for those, or for a copy that it has lately refused. */
lpsd_code remote_connect(lpsd_sampler *sampler, uint64_t deadline, uint32_t *epoch,
                         struct fault *fault);

/* Ends the connection for `cause`, which the calls in flight then fail with. Needs the lock. */
void remote_disconnect(lpsd_sampler *sampler, const struct fault *cause);

/* Whether the daemon of the last connection is still there. */
bool remote_is_connected(lpsd_sampler *sampler);

#endif
