/* How idle threads learn of requests. A ring is either watched, so that threads poll it and its
 * client makes no system call, or its client rings a doorbell that sleeping threads hear. */
#ifndef LPSD_SCHEDULER_POLLER_H
#define LPSD_SCHEDULER_POLLER_H

#include "daemon/region.h"
#include "daemon/scheduler/pacer.h"
#include "proto/ring.h"

struct scheduler;
struct session;

/* A session's ring. */
struct ring_link {
    struct ring *ring; /* may be NULL */
    struct region *region;
    int doorbell;
    uint32_t taken, completed; /* the daemon's counts of submissions and completions */
    struct list_node watch;    /* in the poller's watched rings */
    struct expectation next;
};

/* At most one idle thread spins. The others sleep in epoll, on the clients' doorbells and on the
 * alarms, by which one thread wakes another. Both are edge-triggered eventfds that are never read,
 * so a client cannot make a thread block. */
struct poller {
    int epoll;
    struct sorted by_doorbell; /* the sessions */
    struct list_node watched;
    size_t watched_count, ring_count;
    uint64_t next_check; /* of the doorbells, by threads that are too busy to sleep */
    uint64_t next_scan;  /* of the watched rings, by threads that have work already */

    bool spinning;
    _Atomic uint32_t changes; /* counts the reasons for the spinner to come back */
    struct bytes cursors;     /* the spinner's copy of `watched` */

    struct pacer pacer;

    uint32_t sleepers;
    int *alarms; /* one for each thread; the first `quiet` are free, and the rest have been rung */
    uint32_t alarm_count, quiet;
};

/* Makes the spinner come back and look. */
static inline void poller_interrupt(struct poller *poller)
{
    if (poller->spinning)
        atomic_fetch_add_explicit(&poller->changes, 1, memory_order_relaxed);
}

/* Call poller_close whatever it returns. */
lpsd_code poller_open(struct poller *poller, uint32_t threads, struct fault *fault);
void poller_close(struct poller *poller);

lpsd_code poller_add_ring(struct session *session, struct region *region, struct fault *fault);
void poller_remove_ring(struct session *session);

/* Admits at most `limit` of the submissions in a session's ring, if it has one. */
void poller_admit(struct session *session, uint32_t limit);

/* The rest is for the sampling threads. */
void poller_watch(struct session *session);
void poller_scan(struct scheduler *scheduler, uint64_t now);

/* Before a long slice: leaves the rings to the sleepers, if there are any. */
void poller_hand_over(struct scheduler *scheduler);

/* Spins and then sleeps, without the lock, until there may be work. */
void poller_wait_unlocking(struct scheduler *scheduler, uint64_t now);

#endif
