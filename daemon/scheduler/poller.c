/* The last thread to stop polling hands every ring back to its doorbell. The spinner reads rings
 * without the lock, so none leaves `watched`, which keeps it mapped, while there is a spinner. */
#include "daemon/scheduler/poller.h"

#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "daemon/scheduler/job.h"
#include "proto/spinner.h"

#define ALARM_BIT (UINT64_C(1) << 32) /* in an event's data, above the descriptor */
#define ADMIT_LIMIT 8                 /* of one ring at a time, so that it cannot keep the lock */
#define CHECK_NS (25 * NS_PER_US)
#define CHECK_EVENTS 64
/* Between scans by busy threads. A scan at every turn would cost the square of the clients. */
#define SCAN_NS_PER_RING 200
#define TURNS_PER_CHECK 128 /* of a spin, between looks at the doorbells */

struct ring_cursor {
    struct ring *ring;
    uint32_t taken;
};

/* Adds a new descriptor to the epoll set. NO_FD if it is none, or cannot be added. */
static int poller_add(const struct poller *poller, int fd, uint64_t tag)
{
    struct epoll_event event = {.events = EPOLLIN | EPOLLET, .data.u64 = tag | (uint32_t)fd};
    if (fd >= 0 && epoll_ctl(poller->epoll, EPOLL_CTL_ADD, fd, &event) < 0) {
        close(fd);
        return NO_FD;
    }
    return fd;
}

static int bell_new(const struct poller *poller, uint64_t tag)
{
    return poller_add(poller, eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), tag);
}

lpsd_code poller_open(struct poller *poller, uint32_t threads, struct fault *fault)
{
    list_init(&poller->watched);
    poller->epoll = epoll_create1(EPOLL_CLOEXEC);
    list_init(&poller->pacer.expected);
    poller->pacer.timer =
        poller_add(poller, timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK), 0);
    poller->alarms = calloc(threads, sizeof *poller->alarms);
    while (poller->pacer.timer >= 0 && poller->alarms && poller->alarm_count < threads) {
        int fd = bell_new(poller, ALARM_BIT);
        if (fd < 0)
            break;
        poller->alarms[poller->alarm_count++] = fd;
    }
    poller->quiet = poller->alarm_count;
    if (poller->alarm_count < threads)
        return fault_errno(fault, LPSD_INTERNAL_ERROR, "cannot set up the sampling threads");
    return LPSD_OK;
}

void poller_close(struct poller *poller)
{
    for (uint32_t i = 0; i < poller->alarm_count; i++)
        close(poller->alarms[i]);
    if (poller->epoll >= 0)
        close(poller->epoll);
    if (poller->pacer.timer >= 0)
        close(poller->pacer.timer);
    free(poller->alarms);
    bytes_free(&poller->by_doorbell.entries);
    bytes_free(&poller->cursors);
}

lpsd_code poller_add_ring(struct session *session, struct region *region, struct fault *fault)
{
    struct poller *poller = &session->scheduler->poller;
    int fd = bell_new(poller, 0);
    if (fd < 0)
        return fault_errno(fault, LPSD_BUSY, "the daemon cannot create a doorbell");
    if (!sorted_insert(&poller->by_doorbell, (uint64_t)fd, session)) {
        close(fd);
        return fault_set(fault, LPSD_NO_MEMORY, "the daemon has no memory for a ring");
    }
    struct ring_link *link = &session->link;
    link->ring = region->data;
    link->region = region;
    link->doorbell = fd;
    region->users++;
    poller->ring_count++;
    poller_interrupt(poller);
    (void)ring_daemon_sleep(link->ring, 0);
    return LPSD_OK;
}

void poller_remove_ring(struct session *session)
{
    struct poller *poller = &session->scheduler->poller;
    struct ring_link *link = &session->link;
    /* The client's copy of the descriptor would keep it in the set. */
    (void)epoll_ctl(poller->epoll, EPOLL_CTL_DEL, link->doorbell, NULL);
    sorted_remove(&poller->by_doorbell, (uint64_t)link->doorbell);
    close(link->doorbell);
    list_remove(&link->next.member);
    session_release_region(session, link->region);
    link->ring = NULL;
    poller->ring_count--;
}

void poller_admit(struct session *session, uint32_t limit)
{
    struct ring_link *link = &session->link;
    if (!link->ring || session->closed)
        return;
    struct submission submission;
    for (uint32_t i = 0; i < limit && ring_take(link->ring, &link->taken, &submission); i++)
        job_admit(session, &submission, true);
}

static void announcement_take(struct session *session)
{
    struct scheduler *scheduler = session->scheduler;
    uint64_t at = ring_take_announcement(session->link.ring);
    if (at != 0 && scheduler_wakes_ahead(scheduler, clock_now()))
        pacer_announce(&scheduler->poller.pacer, &session->link.next, at, clock_now());
}

void poller_watch(struct session *session)
{
    struct poller *poller = &session->scheduler->poller;
    struct ring_link *link = &session->link;
    if (!link->ring || session->closed || list_is_linked(&link->watch))
        return;
    ring_daemon_wake(link->ring);
    list_append(&poller->watched, &link->watch);
    poller->watched_count++;
    poller_interrupt(poller);
}

/* False if a submission slipped in, so that the ring stays watched. */
static bool ring_unwatch(struct session *session)
{
    struct ring_link *link = &session->link;
    if (session->closed)
        session_mark_changed(session);
    else if (!ring_daemon_sleep(link->ring, link->taken))
        return false;
    else
        announcement_take(session);
    list_remove(&link->watch);
    session->scheduler->poller.watched_count--;
    return true;
}

static bool rings_unwatch(struct poller *poller)
{
    bool all = true;
    foreach (node, &poller->watched)
        all &= ring_unwatch(LIST_ITEM(node, struct session, link.watch));
    return all;
}

/* Moves the alarm back among the quiet ones. */
static void alarm_heard(struct poller *poller, int fd)
{
    uint32_t at = poller->quiet;
    while (poller->alarms[at] != fd)
        at++;
    poller->alarms[at] = poller->alarms[poller->quiet];
    poller->alarms[poller->quiet++] = fd;
}

static void events_handle(struct poller *poller, const struct epoll_event *events, int count)
{
    for (int i = 0; i < count; i++) {
        int fd = (int)(uint32_t)events[i].data.u64;
        struct session *session = sorted_find(&poller->by_doorbell, (uint64_t)fd);
        if (events[i].data.u64 & ALARM_BIT)
            alarm_heard(poller, fd);
        else if (fd == poller->pacer.timer)
            pacer_timer_heard(&poller->pacer);
        else if (session) /* the session may have gone since */
            poller_watch(session);
    }
}

/* With no thread asleep, nobody else hears the doorbells. */
static void doorbells_check(struct poller *poller, uint64_t now)
{
    if (poller->sleepers > 0 || now < poller->next_check)
        return;
    poller->next_check = now + CHECK_NS;
    struct epoll_event events[CHECK_EVENTS];
    events_handle(poller, events, epoll_wait(poller->epoll, events, CHECK_EVENTS, 0));
}

void poller_scan(struct scheduler *scheduler, uint64_t now)
{
    struct poller *poller = &scheduler->poller;
    if (poller->watched_count < poller->ring_count)
        doorbells_check(poller, now);
    poller->next_scan = now + poller->watched_count * SCAN_NS_PER_RING;
    foreach (node, &poller->watched) {
        struct session *session = LIST_ITEM(node, struct session, link.watch);
        poller_admit(session, ADMIT_LIMIT);
        bool idle = session->window + 1 < scheduler->window && !scheduler->limits.poll;
        if (!poller->spinning && (session->closed || idle))
            (void)ring_unwatch(session);
    }
}

void poller_hand_over(struct scheduler *scheduler)
{
    struct poller *poller = &scheduler->poller;
    if (poller->spinning || poller->sleepers == 0)
        return;
    if (rings_unwatch(poller))
        return;
    /* What slipped in becomes queued work, for which a sleeper is woken. */
    foreach (node, &poller->watched)
        poller_admit(LIST_ITEM(node, struct session, link.watch), ADMIT_LIMIT);
}

/* Copies the watched rings for the spinner. False without memory. */
static bool cursors_fill(struct poller *poller)
{
    if (!bytes_reserve(&poller->cursors, poller->watched_count * sizeof(struct ring_cursor)))
        return false;
    struct ring_cursor *cursor = poller->cursors.data;
    foreach (node, &poller->watched) {
        const struct ring_link *link = LIST_ITEM(node, struct ring_link, watch);
        *cursor++ = (struct ring_cursor){link->ring, link->taken};
    }
    return true;
}

static bool cursors_any_ready(const struct ring_cursor *cursors, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (ring_has_submission(cursors[i].ring, cursors[i].taken))
            return true;
    return false;
}

/* Watches the rings whose requests are about to come, and says how long to spin. */
static uint64_t spin_plan(struct scheduler *scheduler, uint64_t now)
{
    struct poller *poller = &scheduler->poller;
    if (scheduler->limits.poll) {
        if (poller->watched_count < poller->ring_count)
            foreach (node, &scheduler->sessions)
                poller_watch(LIST_ITEM(node, struct session, member));
        return NO_DEADLINE;
    }
    uint64_t ns = scheduler->limits.spin_us * NS_PER_US;
    foreach (node, &poller->pacer.expected) {
        struct session *session = LIST_ITEM(node, struct session, link.next.member);
        const struct expectation *next = &session->link.next;
        if (now >= next->window.until) {
            list_remove(node);
        } else if (pacer_is_due(&poller->pacer, next, now)) {
            poller_watch(session);
            atomic_store_explicit(&session->link.ring->awaited_at, now, memory_order_relaxed);
            ns = next->window.until - now > ns ? next->window.until - now : ns;
        }
    }
    return ns;
}

/* True if something happened before the time was up. */
static bool poller_spin_unlocking(struct scheduler *scheduler, uint64_t now)
{
    struct poller *poller = &scheduler->poller;
    uint64_t ns = spin_plan(scheduler, now);
    if (ns == 0 || !cursors_fill(poller))
        return false;
    size_t count = poller->watched_count;
    bool deaf = poller->sleepers == 0 && count < poller->ring_count;
    uint32_t changes = poller->changes;
    poller->spinning = true;
    scheduler_unlock(scheduler);

    struct spinner spinner = spinner_start(ns);
    struct epoll_event event;
    int rung = 0;
    bool found;
    do {
        if (deaf && spinner.turns % TURNS_PER_CHECK == TURNS_PER_CHECK - 1)
            rung = epoll_wait(poller->epoll, &event, 1, 0);
        found = rung > 0 || poller->changes != changes ||
                cursors_any_ready(poller->cursors.data, count);
    } while (!found && spinner_turn(&spinner));

    scheduler_lock(scheduler);
    poller->spinning = false;
    if (spinner.lost_core)
        pacer_rest(&poller->pacer, clock_now());
    events_handle(poller, &event, rung);
    return found || poller->changes != changes;
}

void poller_wait_unlocking(struct scheduler *scheduler, uint64_t now)
{
    struct poller *poller = &scheduler->poller;
    if (!poller->spinning) {
        if (poller_spin_unlocking(scheduler, now))
            return;
        pacer_give_up(&poller->pacer, now);
        if (!rings_unwatch(poller)) {
            scheduler_yield_unlocking(scheduler);
            return;
        }
        pacer_arm(&poller->pacer);
    }
    poller->sleepers++;
    scheduler_unlock(scheduler);
    struct epoll_event event;
    int count = epoll_wait(poller->epoll, &event, 1, -1);
    scheduler_lock(scheduler);
    poller->sleepers--;
    events_handle(poller, &event, count);
}
