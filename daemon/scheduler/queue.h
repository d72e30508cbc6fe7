/* The two back ends' queues. Each is a round robin of the sessions that have work for it, and each
 * session's jobs take turns too, so that no client and no large batch can starve another. */
#ifndef LPSD_SCHEDULER_QUEUE_H
#define LPSD_SCHEDULER_QUEUE_H

struct job;
struct scheduler;

enum backend_queue {
    QUEUE_CPU,
    QUEUE_GPU,
    QUEUE_COUNT
};

void queue_add(struct job *job, enum backend_queue queue);
void queue_remove(struct job *job); /* harmless if it is not queued */

/* Removes the job whose turn it is, and holds it. NULL if there is none. */
struct job *queue_take(struct scheduler *scheduler, enum backend_queue queue);

#endif
