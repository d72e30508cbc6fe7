#include "daemon/scheduler/queue.h"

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

void queue_add(struct job *job, enum backend_queue queue)
{
    struct session *session = job->session;
    job->queue = queue;
    list_append(&session->queue[queue], &job->turn);
    if (!list_is_linked(&session->turn[queue]))
        list_append(&session->scheduler->turns[queue], &session->turn[queue]);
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
    /* The node is element `queue` of its session's array. */
    struct session *session = LIST_ITEM(turns->next - queue, struct session, turn);
    list_append(turns, &session->turn[queue]);
    struct job *job = LIST_ITEM(session->queue[queue].next, struct job, turn);
    queue_remove(job);
    job->holders++;
    return job;
}
