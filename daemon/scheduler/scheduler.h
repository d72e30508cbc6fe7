/* Takes requests from every connection, runs them on its threads, and answers them.
 *
 * One thread, the event loop, calls the functions here. None of them waits for a request. */
#ifndef LPSD_SCHEDULER_H
#define LPSD_SCHEDULER_H

#include "core/base/clock.h"
#include "daemon/backends.h"
#include "daemon/outbox.h"
#include "daemon/region.h"
#include "daemon/stats.h"

struct scheduler;

/* One connection's regions, ring and requests. */
struct session;

/* Called from any thread, with the scheduler locked, when scheduler_next_changed has a session or
 * the GPU was lost. */
typedef void scheduler_alert(void *context);

/* `backends` must outlive it. */
lpsd_code scheduler_new(const struct backends *backends, const struct limits *limits,
                        scheduler_alert *alert, void *context, struct scheduler **out,
                        struct fault *fault);

/* Free the sessions first. NULL is allowed. */
void scheduler_free(struct scheduler *scheduler);

void scheduler_set_limits(struct scheduler *scheduler, const struct limits *limits);

/* Accepts what the rings hold now, and answers every later request with LPSD_UNAVAILABLE. */
void scheduler_drain(struct scheduler *scheduler);

/* Ends every request in flight with LPSD_UNAVAILABLE. `cause` must stay valid. */
void scheduler_abort(struct scheduler *scheduler, const char *cause);

/* The context of a session that needs session_collect or outbox_flush, or NULL. */
void *scheduler_next_changed(struct scheduler *scheduler);

struct scheduler_report {
    struct stats stats;
    uint64_t in_flight;
    uint64_t regions, mapped_bytes;
    uint64_t longest_slice_ns; /* of those that run now */
};

void scheduler_report(struct scheduler *scheduler, struct scheduler_report *report);

/* False while some slice has run for longer than stall_ms. */
static inline bool report_is_healthy(const struct scheduler_report *report,
                                     const struct config *config)
{
    return report->longest_slice_ns <= config->stall_ms * NS_PER_MS;
}

/* ---- Sessions ---- */

/* `outbox` must outlive it. NULL without memory. */
struct session *session_new(struct scheduler *scheduler, struct outbox *outbox, void *context);

/* Cancels its requests and gives up its regions. It is over once session_collect says so. */
void session_close(struct session *session);

/* Unmaps the regions that nothing uses any more, and answers the calls that removed them. True if
 * the session is closed and nothing refers to it. */
bool session_collect(struct session *session);

/* Only once it is over. */
void session_free(struct session *session);

/* These three are answered through the outbox, now or later. A cancel has no answer of its own. */
void session_submit(struct session *session, uint64_t id, const lpsdpb_Submit *submit);
void session_grammar(struct session *session, uint64_t id, const lpsdpb_Grammar *call);
void session_cancel(struct session *session, uint64_t id);

/* Says whether session_add_region may follow, before anything is mapped. */
lpsd_code session_check_region(struct session *session, uint64_t key, uint64_t size,
                               struct fault *fault);

/* On success the session owns the region. */
lpsd_code session_add_region(struct session *session, struct region *region, struct fault *fault);

/* On success call `id` is answered later, once the region is unmapped. */
lpsd_code session_remove_region(struct session *session, uint64_t id, uint64_t key,
                                struct fault *fault);

/* The session keeps `*doorbell` open for its whole life. */
lpsd_code session_open_ring(struct session *session, uint32_t region, int *doorbell,
                            struct fault *fault);

/* Copies `bytes` to the start of `range` if they fit. */
lpsd_code session_write(struct session *session, const lpsdpb_Range *range, const void *bytes,
                        size_t size, struct fault *fault);

struct session_report {
    struct request_tally tally;
    uint64_t in_flight;
    uint64_t unsent; /* answers on their way to the outbox */
    uint64_t regions, mapped_bytes;
    bool has_ring;
};

void session_report(struct session *session, struct session_report *report);

#endif
