/* One connection's regions, ring and jobs. scheduler.h declares what the event loop does to it. */
#ifndef LPSD_SCHEDULER_SESSION_H
#define LPSD_SCHEDULER_SESSION_H

#include "daemon/scheduler/core.h"

struct session {
    struct scheduler *scheduler;
    struct outbox *outbox;
    void *context;
    struct grammar_owner *grammars;
    struct list_node member;
    struct list_node changed;
    bool closed;

    struct ring_link link;
    uint64_t window; /* the last in which it sent a request */

    struct sorted table;            /* its regions, by region_key */
    struct list_node unused;        /* regions to unmap */
    uint64_t regions, mapped_bytes; /* until they are unmapped */

    struct list_node jobs, spares;
    uint32_t in_flight;
    uint32_t limited;   /* those of them that count against max_requests */
    uint32_t busy_jobs; /* in flight, or with an answer that is still being sent */
    struct list_node queue[QUEUE_COUNT];
    struct list_node turn[QUEUE_COUNT]; /* in the scheduler's turns, while the queue has a job */
    uint64_t charged[QUEUE_COUNT];
    struct request_tally tally;
};

void session_cancel_all(struct session *session, const char *cause);

#endif
