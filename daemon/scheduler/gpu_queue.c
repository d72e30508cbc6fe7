#include "daemon/scheduler/gpu_queue.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/scheduler/constraint.h"
#include "daemon/scheduler/slice.h"

#define LAUNCH_JOBS 256
#define LAUNCH_SLICES 4 /* full ones, so that a launch stays short */

/* An event gives no wake-up. It is polled closely at first, and then between naps. */
#define CLOSE_POLL_NS NS_PER_MS
#define NAP_NS (50 * NS_PER_US)
#define PATIENT_AFTER_NS NS_PER_S
#define PATIENT_NAP_NS NS_PER_MS

struct launch_entry {
    struct job *job;
    uint32_t begin, end; /* empty for a job that waits for its drafts */
    lpsd_code code;
    struct fault fault;
    uint32_t statuses[STATUS_COUNT];
};

struct gpu_launcher {
    size_t count;
    struct launch_entry entries[LAUNCH_JOBS];
    struct gpu_job launch[LAUNCH_JOBS];
    struct launch_entry *launched[LAUNCH_JOBS];
    uint64_t progress_at;
};

struct gpu_launcher *gpu_launcher_new(void)
{
    return calloc(1, sizeof(struct gpu_launcher));
}

static void launcher_gather(struct scheduler *scheduler, struct gpu_launcher *launcher,
                            uint64_t now)
{
    double slices = 0;
    struct job *job;
    launcher->count = 0;
    while (launcher->count < LAUNCH_JOBS && slices < LAUNCH_SLICES &&
           (job = queue_take(scheduler, QUEUE_GPU))) {
        if (!job_is_live(job, now)) {
            job_release(job);
            continue;
        }
        uint32_t left = job->stage == JOB_READY ? job->request.task.count - job->next : 0;
        struct launch_entry *entry = &launcher->entries[launcher->count++];
        entry->job = job;
        entry->begin = job->next;
        entry->end = job->next + (left < job->slice ? left : job->slice);
        memset(entry->statuses, 0, sizeof entry->statuses);
        slices += (double)(entry->end - entry->begin) / job->slice;
        if (job->admitted_at > launcher->progress_at)
            launcher->progress_at = job->admitted_at;
    }
}

/* LPSD_OK once the job's producer is done. Its event is polled, since a wait on the stream would
 * let a client whose work never ends hold up everyone. */
static lpsd_code entry_poll(struct launch_entry *entry)
{
    struct resolved *request = &entry->job->request;
    lpsd_code code = request->event ? gpu_event_poll(request->event, &entry->fault) : LPSD_OK;
    if (code == LPSD_OK)
        request->event = NULL;
    return code;
}

/* False if every job is still waiting for its event. */
static bool launcher_run(struct gpu *gpu, struct gpu_launcher *launcher)
{
    size_t count = 0;
    bool progress = false;
    for (struct launch_entry *entry = launcher->entries;
         entry < launcher->entries + launcher->count; entry++) {
        entry->code = entry_poll(entry);
        progress |= entry->code != LPSD_PENDING;
        if (entry->code != LPSD_OK || entry->begin == entry->end)
            continue;
        launcher->launched[count] = entry;
        launcher->launch[count++] = (struct gpu_job){.task = &entry->job->request.task,
                                                     .begin = entry->begin,
                                                     .end = entry->end,
                                                     .fault = &entry->fault};
    }
    if (count > 0)
        gpu_run(gpu, launcher->launch, count);
    for (size_t i = 0; i < count; i++) {
        struct launch_entry *entry = launcher->launched[i];
        entry->code = launcher->launch[i].code;
        if (entry->code == LPSD_OK)
            slice_count(entry->job, entry->begin, entry->end, entry->statuses);
    }
    return progress;
}

static void launcher_pause(uint64_t waited_ns, bool polling)
{
    if (waited_ns < CLOSE_POLL_NS || polling) {
        sched_yield();
        return;
    }
    struct timespec nap = clock_timespec(waited_ns < PATIENT_AFTER_NS ? NAP_NS : PATIENT_NAP_NS);
    (void)nanosleep(&nap, NULL);
}

static void entry_finish_unlocking(struct launch_entry *entry)
{
    struct job *job = entry->job;
    if (entry->code == LPSD_OK && job->code == LPSD_OK && job->stage == JOB_UNMASKED) {
        constraint_prepare_unlocking(job);
        return;
    }
    if (entry->code == LPSD_OK) {
        job->next = entry->end;
    } else if (entry->code != LPSD_PENDING && job->code == LPSD_OK) {
        job->fault = entry->fault;
        job_fail(job, entry->code, job->fault.message);
    }
    if (job->code == LPSD_OK && job->next < job->request.task.count)
        queue_add(job, QUEUE_GPU);
    slice_end_unlocking(job, job->next - entry->begin, entry->statuses);
}

void gpu_queue_turn_unlocking(struct scheduler *scheduler)
{
    struct gpu_launcher *launcher = scheduler->gpu_launcher;
    struct gpu *gpu = scheduler->backends->gpu;
    bool polling = scheduler->limits.poll;
    uint64_t now = clock_now();
    scheduler->gpu_busy = true;
    launcher_gather(scheduler, launcher, now);
    poller_hand_over(scheduler);
    scheduler_unlock(scheduler);

    if (launcher_run(gpu, launcher))
        launcher->progress_at = now;
    else if (launcher->count > 0)
        launcher_pause(clock_now() - launcher->progress_at, polling);

    scheduler_lock(scheduler);
    for (size_t i = 0; i < launcher->count; i++)
        entry_finish_unlocking(&launcher->entries[i]);
    scheduler->gpu_busy = false;
    if (gpu_is_lost(gpu))
        scheduler->alert(scheduler->context);
}
