#include "daemon/scheduler/worker.h"

#include "daemon/scheduler/constraint.h"
#include "daemon/scheduler/cost.h"
#include "daemon/scheduler/gpu_queue.h"
#include "daemon/scheduler/slice.h"

/* What a thread found while it had no lock. */
struct slice {
    uint32_t begin, end;
    lpsd_code code;
    const char *cause;
    uint32_t statuses[STATUS_COUNT];
};

static void lock_drop(struct scheduler *scheduler, const struct job *job)
{
    if (task_is_brief(&job->request.task)) {
        scheduler_unlock_briefly(scheduler);
    } else {
        poller_hand_over(scheduler);
        scheduler_unlock(scheduler);
    }
}

static void slice_run(struct sampling_thread *worker, const struct job *job, struct slice *slice)
{
    struct fault fault;
    slice->code = cpu_run(worker->scratch, &job->request.task, slice->begin, slice->end, &fault);
    slice->cause = "the daemon has no memory for a row this wide";
    if (slice->code == LPSD_OK)
        slice_count(job, slice->begin, slice->end, slice->statuses);
}

static void slice_finish_unlocking(struct job *job, const struct slice *slice)
{
    if (slice->code)
        job_fail(job, slice->code, slice->cause);
    slice_end_unlocking(job, slice->end - slice->begin, slice->statuses);
}

static void ready_turn_unlocking(struct sampling_thread *worker, struct job *job)
{
    uint32_t left = job->request.task.count - job->next;
    struct slice slice = {.begin = job->next};
    job->next += left < job->slice ? left : job->slice;
    slice.end = job->next;
    queue_charge(job->session, QUEUE_CPU, (slice.end - slice.begin) * job->output_cost);
    if (left > job->slice)
        queue_add(job, QUEUE_CPU);
    lock_drop(worker->scheduler, job);
    slice_run(worker, job, &slice);
    scheduler_lock(worker->scheduler);
    slice_finish_unlocking(job, &slice);
}

/* Sends a checked job on to whatever it needs next, and lets go of it. */
static void job_route_unlocking(struct job *job, enum backend_queue queue)
{
    const struct task *task = &job->request.task;
    if (job->code != LPSD_OK || task->count == 0) {
        job_release(job);
    } else if (job_has_constraints(job) && task->args.draft_tokens.place != LPSD_CUDA) {
        job->queue = queue;
        constraint_prepare_unlocking(job);
    } else {
        job->stage = job_has_constraints(job) ? JOB_UNMASKED : JOB_READY;
        queue_add(job, queue);
        job_release(job);
    }
}

/* Checks the job, and runs it in the same turn if one slice is all that it needs. */
static void first_turn_unlocking(struct sampling_thread *worker, struct job *job)
{
    const struct task *task = &job->request.task;
    lock_drop(worker->scheduler, job);
    enum backend_queue queue = QUEUE_CPU;
    uint32_t outputs = 0;
    struct slice slice = {.code = slice_plan(job, &queue, &outputs), .cause = job->fault.message};
    if (slice.code == LPSD_OK && queue == QUEUE_CPU && task->count <= outputs &&
        !job_has_constraints(job))
        slice.end = task->count;
    if (slice.end > 0)
        slice_run(worker, job, &slice);
    scheduler_lock(worker->scheduler);

    job->slice = outputs;
    job->next = slice.end;
    queue_charge(job->session, QUEUE_CPU, slice.end * job->output_cost);
    if (slice.code || slice.end > 0)
        slice_finish_unlocking(job, &slice);
    else
        job_route_unlocking(job, queue);
}

static void cpu_turn_unlocking(struct sampling_thread *worker, uint64_t now)
{
    struct scheduler *scheduler = worker->scheduler;
    struct job *job = queue_take(scheduler, QUEUE_CPU);
    scheduler->cpu_busy++;
    if (!job_is_live(job, now)) {
        job_release(job);
        scheduler_yield_unlocking(scheduler);
    } else if (job->stage == JOB_UNCHECKED) {
        first_turn_unlocking(worker, job);
    } else {
        ready_turn_unlocking(worker, job);
    }
    scheduler->cpu_busy--;
}

static bool cpu_has_turn(const struct scheduler *scheduler)
{
    return scheduler->cpu_slices > 0 && scheduler->cpu_busy < scheduler->backends->threads;
}

void *worker_main(void *context)
{
    struct sampling_thread *worker = context;
    struct scheduler *scheduler = worker->scheduler;
    scheduler_lock(scheduler);
    while (!scheduler->stopping) {
        uint64_t now = clock_now();
        bool has_work = gpu_has_turn(scheduler) || cpu_has_turn(scheduler);
        if (!has_work || now >= scheduler->poller.next_scan)
            poller_scan(scheduler, now);
        worker->busy_since = now;
        if (gpu_has_turn(scheduler)) {
            gpu_queue_turn_unlocking(scheduler);
        } else if (cpu_has_turn(scheduler)) {
            cpu_turn_unlocking(worker, now);
        } else {
            worker->busy_since = 0;
            poller_wait_unlocking(scheduler, now);
        }
        worker->busy_since = 0;
    }
    scheduler_unlock(scheduler);
    return NULL;
}
