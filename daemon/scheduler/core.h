/* The scheduler's state and its lock.
 *
 * One lock guards the scheduler, its sessions and their jobs. A function of this folder needs it
 * held unless it says otherwise, and one whose name ends in _unlocking drops it for a while.
 * Nothing slow happens under the lock: scheduler_unlock sends the packets and the wake-ups. */
#ifndef LPSD_SCHEDULER_CORE_H
#define LPSD_SCHEDULER_CORE_H

#include "core/base/clock.h"
#include "daemon/resolve.h"
#include "daemon/scheduler/poller.h"
#include "daemon/scheduler/queue.h"
#include "daemon/scheduler/scheduler.h"

struct sampling_thread {
    struct scheduler *scheduler;
    pthread_t thread;
    struct cpu_worker *scratch;
    uint64_t busy_since; /* 0 between slices */
};

struct scheduler {
    pthread_mutex_t lock;
    const struct backends *backends;
    struct limits limits;
    scheduler_alert *alert;
    void *context;
    bool draining, stopping;

    struct list_node sessions, changed;
    struct list_node turns[QUEUE_COUNT]; /* of sessions, the least charged first */
    uint64_t level[QUEUE_COUNT];         /* what the last session to take a turn had been charged */
    struct list_node answered;           /* jobs for scheduler_unlock to deliver */
    uint64_t cpu_slices;                 /* queued */
    uint32_t cpu_busy;
    bool gpu_busy;
    struct gpu_launcher *gpu_launcher;

    struct sampling_thread *workers;
    uint32_t worker_count;
    struct poller poller;

    /* Clients that sent a request in this window of time, and in the last. */
    uint64_t window;
    uint32_t active, active_before;

    uint64_t in_flight, regions, mapped_bytes;
    struct stats stats;
};

static inline bool gpu_has_turn(const struct scheduler *scheduler)
{
    return !scheduler->gpu_busy && !list_is_empty(&scheduler->turns[QUEUE_GPU]);
}

static inline bool scheduler_wakes_ahead(const struct scheduler *scheduler, uint64_t now)
{
    return scheduler->limits.wake_ahead && !pacer_is_resting(&scheduler->poller.pacer, now);
}

void scheduler_lock(struct scheduler *scheduler);

/* Also wakes threads for the queued work, and delivers the answers. That takes job_deliver and
 * job_recycle, the only calls from core.c to a file above it. */
void scheduler_unlock(struct scheduler *scheduler);

/* For a thread that is back in a moment, and so wakes no other for a little work. */
void scheduler_unlock_briefly(struct scheduler *scheduler);

/* For a turn that had no other reason to unlock, so that no flood of requests keeps the lock. */
void scheduler_yield_unlocking(struct scheduler *scheduler);

/* Counts the session among the clients that are active at `now`. */
void scheduler_note_activity(struct session *session, uint64_t now);

/* Whether there is a core for each active client and each thread that serves one, so that spinning
 * takes none that somebody needs. */
bool scheduler_has_cores(const struct scheduler *scheduler, uint32_t threads_wanted);

/* Asks the event loop to look at the session. */
void session_mark_changed(struct session *session);

/* These take a user from regions. The event loop unmaps a region that has none left. */
void session_release_region(struct session *session, struct region *region);
void session_release_lease(struct session *session, struct lease *lease);

#endif
