/* The two back ends' queues, which are fair queues of the sessions that have work. The next turn
 * goes to the session that has been charged least, and a session's own jobs go round in a circle.
 * So a client gets no more of the threads by sending larger batches or dearer rows. */
#ifndef LPSD_SCHEDULER_QUEUE_H
#define LPSD_SCHEDULER_QUEUE_H

#include <stdint.h>

struct job;
struct scheduler;
struct session;

enum backend_queue {
    QUEUE_CPU,
    QUEUE_GPU,
    QUEUE_COUNT
};

void queue_add(struct job *job, enum backend_queue queue);
void queue_remove(struct job *job); /* harmless if it is not queued */

/* Removes the job whose turn it is, and holds it. NULL if there is none. */
struct job *queue_take(struct scheduler *scheduler, enum backend_queue queue);

/* Adds work to what the session has had. Each turn is charged BRIEF_COST without this. */
void queue_charge(struct session *session, enum backend_queue queue, uint64_t cost);

#endif
