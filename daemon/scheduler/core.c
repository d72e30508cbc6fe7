#include "daemon/scheduler/core.h"

#include <sys/eventfd.h>

#include "daemon/scheduler/job.h"

#define WINDOW_NS (10 * NS_PER_MS)
#define MAX_WAKES 16 /* at one unlock; those that wake go on to wake the rest */
/* A thread gets through this many brief slices in the time that another takes to wake. */
#define BRIEF_SLICES 16

void scheduler_lock(struct scheduler *scheduler)
{
    pthread_mutex_lock(&scheduler->lock);
}

static uint32_t threads_wanted(const struct scheduler *scheduler, uint64_t covered)
{
    if (scheduler->stopping)
        return scheduler->worker_count;
    uint64_t slices = scheduler->cpu_slices > covered ? scheduler->cpu_slices - covered : 0;
    uint32_t room = scheduler->backends->threads - scheduler->cpu_busy;
    return (slices < room ? (uint32_t)slices : room) + gpu_has_turn(scheduler);
}

/* Rouses the spinner, and picks alarms for as many sleepers as have none on its way. */
static size_t alarms_take(struct scheduler *scheduler, uint32_t wanted, int alarms[MAX_WAKES])
{
    struct poller *poller = &scheduler->poller;
    if (wanted > 0 && poller->spinning) {
        poller_interrupt(poller);
        wanted--;
    }
    if (wanted > poller->sleepers)
        wanted = poller->sleepers;
    size_t count = 0;
    while (count < MAX_WAKES && poller->alarm_count - poller->quiet < wanted)
        alarms[count++] = poller->alarms[--poller->quiet];
    return count;
}

/* `covered` is the number of queued slices that the caller will run itself. */
static void unlock_and_send(struct scheduler *scheduler, uint64_t covered)
{
    int alarms[MAX_WAKES];
    size_t count = alarms_take(scheduler, threads_wanted(scheduler, covered), alarms);
    struct list_node answered;
    list_take_all(&answered, &scheduler->answered);
    pthread_mutex_unlock(&scheduler->lock);

    for (size_t i = 0; i < count; i++)
        (void)eventfd_write(alarms[i], 1);
    foreach (node, &answered) {
        struct job *job = LIST_ITEM(node, struct job, member);
        bool sent = job_deliver(job);
        pthread_mutex_lock(&scheduler->lock);
        if (!sent)
            session_mark_changed(job->session);
        job_recycle(job);
        pthread_mutex_unlock(&scheduler->lock);
    }
}

void scheduler_unlock(struct scheduler *scheduler)
{
    unlock_and_send(scheduler, 0);
}

void scheduler_unlock_briefly(struct scheduler *scheduler)
{
    unlock_and_send(scheduler, BRIEF_SLICES);
}

void scheduler_yield_unlocking(struct scheduler *scheduler)
{
    scheduler_unlock_briefly(scheduler);
    scheduler_lock(scheduler);
}

void scheduler_note_activity(struct session *session, uint64_t now)
{
    struct scheduler *scheduler = session->scheduler;
    uint64_t window = now / WINDOW_NS;
    if (window != scheduler->window) {
        scheduler->active_before = window == scheduler->window + 1 ? scheduler->active : 0;
        scheduler->active = 0;
        scheduler->window = window;
    }
    scheduler->active += session->window != window;
    session->window = window;
}

bool scheduler_has_cores(const struct scheduler *scheduler, uint32_t threads_wanted)
{
    const struct backends *backends = scheduler->backends;
    uint32_t clients =
        scheduler->active > scheduler->active_before ? scheduler->active : scheduler->active_before;
    uint32_t threads = threads_wanted > clients ? threads_wanted : clients;
    if (threads > backends->threads)
        threads = backends->threads;
    return clients + threads <= backends->processors;
}

void session_mark_changed(struct session *session)
{
    struct scheduler *scheduler = session->scheduler;
    list_append(&scheduler->changed, &session->changed);
    scheduler->alert(scheduler->context);
}

void session_release_region(struct session *session, struct region *region)
{
    if (--region->users > 0)
        return;
    list_append(&session->unused, &region->node);
    session_mark_changed(session);
}

void session_release_lease(struct session *session, struct lease *lease)
{
    while (lease->count > 0)
        session_release_region(session, lease->regions[--lease->count]);
}
