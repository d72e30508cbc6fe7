#include "daemon/scheduler/scheduler.h"

#include <errno.h>
#include <stdlib.h>

#include "core/base/thread.h"
#include "daemon/scheduler/gpu_queue.h"
#include "daemon/scheduler/session.h"
#include "daemon/scheduler/worker.h"

static lpsd_code worker_start(struct scheduler *scheduler, struct fault *fault)
{
    struct sampling_thread *worker = &scheduler->workers[scheduler->worker_count];
    worker->scheduler = scheduler;
    worker->scratch = cpu_worker_new(scheduler->backends->cpu);
    if (!worker->scratch)
        return fault_set(fault, LPSD_NO_MEMORY, "no memory for a sampling thread");
    int error = thread_spawn(&worker->thread, worker_main, worker);
    if (error) {
        cpu_worker_free(worker->scratch);
        errno = error;
        return fault_errno(fault, LPSD_INTERNAL_ERROR, "cannot start a sampling thread");
    }
    (void)pthread_setname_np(worker->thread, "lpsd-sample");
    scheduler->worker_count++;
    return LPSD_OK;
}

static lpsd_code scheduler_start(struct scheduler *scheduler, struct fault *fault)
{
    /* Any thread may serve either queue; the extra one keeps a launch from delaying the CPU's. */
    bool has_gpu = scheduler->backends->gpu;
    uint32_t count = scheduler->backends->threads + has_gpu;
    lpsd_code code = poller_open(&scheduler->poller, count, fault);
    if (code)
        return code;
    scheduler->workers = calloc(count, sizeof *scheduler->workers);
    scheduler->gpu_launcher = has_gpu ? gpu_launcher_new() : NULL;
    if (!scheduler->workers || (has_gpu && !scheduler->gpu_launcher))
        return fault_set(fault, LPSD_NO_MEMORY, "no memory for the sampling threads");
    scheduler_lock(scheduler);
    while (code == LPSD_OK && scheduler->worker_count < count)
        code = worker_start(scheduler, fault);
    scheduler_unlock(scheduler);
    return code;
}

lpsd_code scheduler_new(const struct backends *backends, const struct limits *limits,
                        scheduler_alert *alert, void *context, struct scheduler **out,
                        struct fault *fault)
{
    struct scheduler *scheduler = malloc(sizeof *scheduler);
    if (!scheduler)
        return fault_set(fault, LPSD_NO_MEMORY, "no memory for the scheduler");
    /* The lock is held for less time than a sleep on it would take. */
    *scheduler = (struct scheduler){.lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
                                    .backends = backends,
                                    .limits = *limits,
                                    .alert = alert,
                                    .context = context};
    list_init(&scheduler->sessions);
    list_init(&scheduler->changed);
    list_init(&scheduler->answered);
    for (int queue = 0; queue < QUEUE_COUNT; queue++)
        list_init(&scheduler->turns[queue]);
    lpsd_code code = scheduler_start(scheduler, fault);
    if (code)
        scheduler_free(scheduler);
    else
        *out = scheduler;
    return code;
}

void scheduler_free(struct scheduler *scheduler)
{
    if (!scheduler)
        return;
    scheduler_lock(scheduler);
    scheduler->stopping = true;
    scheduler_unlock(scheduler);
    for (uint32_t i = 0; i < scheduler->worker_count; i++) {
        pthread_join(scheduler->workers[i].thread, NULL);
        cpu_worker_free(scheduler->workers[i].scratch);
    }
    poller_close(&scheduler->poller);
    pthread_mutex_destroy(&scheduler->lock);
    free(scheduler->gpu_launcher);
    free(scheduler->workers);
    free(scheduler);
}

void scheduler_set_limits(struct scheduler *scheduler, const struct limits *limits)
{
    scheduler_lock(scheduler);
    scheduler->limits = *limits;
    poller_interrupt(&scheduler->poller);
    scheduler_unlock(scheduler);
}

void scheduler_drain(struct scheduler *scheduler)
{
    scheduler_lock(scheduler);
    foreach (node, &scheduler->sessions)
        poller_admit(LIST_ITEM(node, struct session, member), RING_SLOTS);
    scheduler->draining = true;
    scheduler_unlock(scheduler);
}

void scheduler_abort(struct scheduler *scheduler, const char *cause)
{
    scheduler_lock(scheduler);
    foreach (node, &scheduler->sessions)
        session_cancel_all(LIST_ITEM(node, struct session, member), cause);
    scheduler_unlock(scheduler);
}

void *scheduler_next_changed(struct scheduler *scheduler)
{
    void *context = NULL;
    scheduler_lock(scheduler);
    if (!list_is_empty(&scheduler->changed)) {
        struct session *session = LIST_ITEM(scheduler->changed.next, struct session, changed);
        list_remove(&session->changed);
        context = session->context;
    }
    scheduler_unlock(scheduler);
    return context;
}

void scheduler_report(struct scheduler *scheduler, struct scheduler_report *report)
{
    scheduler_lock(scheduler);
    *report = (struct scheduler_report){.stats = scheduler->stats,
                                        .in_flight = scheduler->in_flight,
                                        .regions = scheduler->regions,
                                        .mapped_bytes = scheduler->mapped_bytes};
    uint64_t now = clock_now();
    for (uint32_t i = 0; i < scheduler->worker_count; i++) {
        uint64_t since = scheduler->workers[i].busy_since;
        if (since && now - since > report->longest_slice_ns)
            report->longest_slice_ns = now - since;
    }
    scheduler_unlock(scheduler);
}
