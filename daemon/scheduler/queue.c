#include "daemon/scheduler/state.h"

/* It must not change while the job is queued. */
static uint64_t slices_left(const struct job *job)
{
    if (job->lane != LANE_CPU)
        return 0;
    if (job->stage != JOB_READY)
        return 1;
    return (job->request.task.count - job->next + job->slice - 1) / job->slice;
}

void queue_add(struct job *job, enum lane lane)
{
    struct session *session = job->session;
    job->lane = lane;
    list_append(&session->queue[lane], &job->turn);
    if (!list_is_linked(&session->turn[lane]))
        list_append(&session->scheduler->turns[lane], &session->turn[lane]);
    session->scheduler->cpu_slices += slices_left(job);
}

void queue_remove(struct job *job)
{
    if (!list_is_linked(&job->turn))
        return;
    struct session *session = job->session;
    list_remove(&job->turn);
    if (list_is_empty(&session->queue[job->lane]))
        list_remove(&session->turn[job->lane]);
    session->scheduler->cpu_slices -= slices_left(job);
}

struct job *queue_take(struct scheduler *scheduler, enum lane lane)
{
    struct list_node *turns = &scheduler->turns[lane];
    if (list_is_empty(turns))
        return NULL;
    /* The node is element `lane` of its session's array. */
    struct session *session = LIST_ITEM(turns->next - lane, struct session, turn);
    list_append(turns, &session->turn[lane]);
    struct job *job = LIST_ITEM(session->queue[lane].next, struct job, turn);
    queue_remove(job);
    job->holders++;
    return job;
}
