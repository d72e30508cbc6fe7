/* Waiting for the daemon's replies on a link. No thread is set aside for that: whichever caller
 * waits reads the socket and the ring for all. */
#ifndef LPSD_LINK_WAIT_H
#define LPSD_LINK_WAIT_H

#include "clients/lib/remote/link.h"

/* How long to wait for the daemon to let go of memory and events. */
#define LINK_PARTING_NS (2 * NS_PER_S)

/* Sends `message`, with `fd` unless it is NO_FD, and awaits the reply. `reply_fd` may be NULL. */
lpsd_code link_ask(struct link *link, lpsdpb_Call *message, int fd, int *reply_fd,
                   uint64_t deadline, struct fault *fault);

/* Fails unless the daemon answers, and no thread of it has been stuck for stall_ns. */
lpsd_code link_ping(struct link *link, uint64_t deadline, struct fault *fault);

/* Shakes hands on a link that has just opened, and fills its `welcome`. */
lpsd_code link_greet(struct link *link, const char *name, uint64_t deadline, struct fault *fault);

/* Comes before link_close. It waits for the daemon to let go of any GPU memory and events. */
void link_part(struct link *link);

/* Why a yielding wait gave up. */
lpsd_code link_gave_up(const struct link *link, struct fault *fault);

/* ---- These need the sampler's lock, which they release meanwhile ---- */

/* Takes replies until `*done`, and returns false if the clock reaches `until` first. With
 * `yielding` it also gives up soon after the sampler is shut down. */
bool link_wait(struct link *link, const bool *done, uint64_t until, bool yielding);

/* As link_wait, for an exchange from link_submit: on the ring it spins and dozes first. */
bool link_wait_submitted(struct link *link, const struct exchange *exchange, uint64_t until,
                         bool yielding);

/* Sleeps until link_wake_sleepers, or `until` at the latest. */
void link_sleep(struct link *link, uint64_t until);

#endif
