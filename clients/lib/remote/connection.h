/* A connected sampler's current session: its settings, and its replacement when the daemon goes. */
#ifndef LPSD_CONNECTION_H
#define LPSD_CONNECTION_H

#include "clients/lib/remote/session.h"

struct remote {
    struct session_settings settings;

    /* Under the sampler's lock. */
    struct remote_session *session; /* NULL while the daemon is away */
    uint32_t epoch;                 /* of the last attempt to connect */
    struct shortage shortage;
    bool connecting;
    pthread_cond_t connected;
};

/* The open, stop, destroy and grammar_epoch of remote_ops. */
lpsd_code connection_open(lpsd_sampler *sampler, const char *path, const lpsd_options *options,
                          struct fault *fault);
void connection_stop(lpsd_sampler *sampler);
void connection_destroy(lpsd_sampler *sampler);
lpsd_code connection_epoch(lpsd_sampler *sampler, uint64_t deadline, uint32_t *epoch,
                           struct fault *fault);

/* A working session with one more user. An `epoch` other than 0 says which it must be. Without a
 * fallback, it connects if need be. */
lpsd_code session_get(lpsd_sampler *sampler, uint32_t epoch, uint64_t deadline,
                      struct remote_session **session, struct fault *fault);

/* As session_get, for a caller who must not wait for a new session. NULL if there is none. */
struct remote_session *session_if_any(lpsd_sampler *sampler);

/* ---- With options->fallback, no call connects. The fallback does, through these. ---- */

/* Replaces the connection with one to a daemon that is not stuck, and registers every buffer.
 * It fails if the daemon has no room for those, or for a copy that it has lately refused. */
lpsd_code connection_renew(lpsd_sampler *sampler, uint64_t deadline, uint32_t *epoch,
                           struct fault *fault);

/* Ends the connection for `cause`, which the calls in flight then fail with. Needs the lock. */
void connection_abort(lpsd_sampler *sampler, const struct fault *cause);

/* Whether the daemon of the last connection is still there. */
bool connection_is_alive(lpsd_sampler *sampler);

#endif
