#include "daemon/scheduler/queue.h"

#include "daemon/scheduler/cost.h"
#include "daemon/scheduler/job.h"

/* What the job adds to cpu_slices, which must not change while the job is queued. */
static uint64_t slices_left(const struct job *job)
{
    if (job->queue != QUEUE_CPU)
        return 0;
    if (job->stage != JOB_READY)
        return 1;
    return (job->request.task.count - job->next + job->slice - 1) / job->slice;
}

/* The node is element `queue` of its session's array. */
static struct session *session_at(struct list_node *turn, enum backend_queue queue)
{
    return LIST_ITEM(turn - queue, struct session, turn);
}

/* Puts the session behind those that have been charged no more. Where clients are alike that is the
 * end, so the search starts there. */
static void turn_place(struct session *session, enum backend_queue queue)
{
    struct list_node *turns = &session->scheduler->turns[queue];
    struct list_node *next = turns;
    list_remove(&session->turn[queue]);
    while (next->previous != turns &&
           session_at(next->previous, queue)->charged[queue] > session->charged[queue])
        next = next->previous;
    list_append(next, &session->turn[queue]);
}

void queue_charge(struct session *session, enum backend_queue queue, uint64_t cost)
{
    session->charged[queue] += cost;
    if (list_is_linked(&session->turn[queue]))
        turn_place(session, queue);
}

void queue_add(struct job *job, enum backend_queue queue)
{
    struct session *session = job->session;
    job->queue = queue;
    list_append(&session->queue[queue], &job->turn);
    if (!list_is_linked(&session->turn[queue])) {
        /* A session saves nothing up while it has no work. */
        if (session->charged[queue] < session->scheduler->level[queue])
            session->charged[queue] = session->scheduler->level[queue];
        turn_place(session, queue);
    }
    session->scheduler->cpu_slices += slices_left(job);
}

void queue_remove(struct job *job)
{
    if (!list_is_linked(&job->turn))
        return;
    struct session *session = job->session;
    list_remove(&job->turn);
    if (list_is_empty(&session->queue[job->queue]))
        list_remove(&session->turn[job->queue]);
    session->scheduler->cpu_slices -= slices_left(job);
}

struct job *queue_take(struct scheduler *scheduler, enum backend_queue queue)
{
    struct list_node *turns = &scheduler->turns[queue];
    if (list_is_empty(turns))
        return NULL;
    struct session *session = session_at(turns->next, queue);
    struct job *job = LIST_ITEM(session->queue[queue].next, struct job, turn);
    scheduler->level[queue] = session->charged[queue];
    queue_remove(job);
    queue_charge(session, queue, BRIEF_COST);
    job->holders++;
    return job;
}
