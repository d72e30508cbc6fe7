#include "clients/lib/remote/link_wait.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "core/base/text.h"
#include "core/base/thread.h"
#include "proto/request.h"

/* The longest sleep, after which a thread looks whether the sampler was shut down. */
#define SLEEP_SLICE_NS (50 * NS_PER_MS)

/* Sleeping on the ring is cheaper than on the socket, but does not notice the daemon's death. */
#define DOZE_NS (10 * NS_PER_MS)

static void sleep_until_woken(struct link *link, const bool *done, uint64_t until)
{
    struct sleeper sleeper = {.done = done};
    struct timespec end = clock_timespec(until);
    thread_cond_init(&sleeper.woken);
    TAILQ_INSERT_TAIL(&link->sleepers, &sleeper, entry);
    pthread_cond_timedwait(&sleeper.woken, &link->sampler->lock, &end);
    TAILQ_REMOVE(&link->sleepers, &sleeper, entry);
    pthread_cond_destroy(&sleeper.woken);
}

void link_sleep(struct link *link, uint64_t until)
{
    sleep_until_woken(link, NULL, clock_earlier(until, clock_after(SLEEP_SLICE_NS)));
}

/* Sleepers count on some thread to read the socket, so one that will not do that wakes another. */
static void socket_hand_over(struct link *link)
{
    struct sleeper *sleeper = link->polling ? NULL : TAILQ_FIRST(&link->sleepers);
    while (sleeper != NULL && sleeper->done == NULL)
        sleeper = TAILQ_NEXT(sleeper, entry);
    if (sleeper != NULL)
        pthread_cond_signal(&sleeper->woken);
}

/* One thread sleeps on the socket for all. Every completion wakes it, whoever reaps that. */
static void sleep_on_socket(struct link *link, uint64_t ns)
{
    if (link->ring != NULL && !ring_client_sleep(link->ring, link->reaped))
        return;
    struct pollfd watch = {link->socket, STAILQ_EMPTY(&link->outbox) ? POLLIN : POLLIN | POLLOUT,
                           0};
    struct timespec span = clock_timespec(clock_earlier(ns, SLEEP_SLICE_NS));
    link->polling = true;
    sampler_unlock(link->sampler);
    ppoll(&watch, 1, &span, NULL);
    sampler_lock(link->sampler);
    link->polling = false;
    link_pump(link, false);
    link_wake_sleepers(link);
}

static void spin_on_ring(struct link *link, uint64_t ns)
{
    uint32_t reaped = link->reaped;
    sampler_unlock(link->sampler);
    ring_spin(link->ring, reaped, ns);
    sampler_lock(link->sampler);
}

static void doze_on_ring(struct link *link, uint64_t ns)
{
    uint32_t reaped = link->reaped;
    link->dozing = true;
    socket_hand_over(link);
    sampler_unlock(link->sampler);
    ring_doze(link->ring, reaped, ns);
    sampler_lock(link->sampler);
    link->dozing = false;
}

/* A thread that awaits a reply on the ring spins, then dozes, and then sleeps on the socket. Any
 * other sleeps at once. */
static bool link_await(struct link *link, const bool *done, uint64_t until, bool yielding,
                       bool on_ring)
{
    uint64_t spin_end = 0;
    uint64_t doze_end = 0;
    for (link_drain_ring(link); !*done; link_drain_ring(link)) {
        uint64_t now = clock_now();
        uint64_t end = clock_earlier(until, link_check_stall(link, now));
        if (*done || now >= until || (yielding && atomic_load(&link->sampler->closed))) {
            link_pump(link, false);
            break;
        }
        if (on_ring && spin_end == 0) {
            spin_end = clock_earlier(now + link->spin_ns, end);
            doze_end = clock_earlier(spin_end + DOZE_NS, end);
        }
        if (now < spin_end)
            spin_on_ring(link, spin_end - now);
        else if (now < doze_end && !link->dozing && STAILQ_EMPTY(&link->outbox))
            doze_on_ring(link, doze_end - now);
        else if (link->polling)
            sleep_until_woken(link, done, end);
        else
            sleep_on_socket(link, end - now);
    }
    socket_hand_over(link);
    return *done;
}

bool link_wait(struct link *link, const bool *done, uint64_t until, bool yielding)
{
    return link_await(link, done, until, yielding, false);
}

bool link_wait_submitted(struct link *link, const struct exchange *exchange, uint64_t until,
                         bool yielding)
{
    return link_await(link, &exchange->ended, until, yielding, link->ring != NULL);
}

lpsd_code link_gave_up(const struct link *link, struct fault *fault)
{
    if (atomic_load(&link->sampler->closed))
        return fault_closed(fault);
    return fault_set(fault, LPSD_TIMEOUT, "the deadline passed before the daemon at %s answered",
                     link->path);
}

lpsd_code link_ask(struct link *link, lpsdpb_Call *message, int fd, int *reply_fd,
                   uint64_t deadline, struct fault *fault)
{
    struct exchange exchange = {.wants_fd = reply_fd != NULL};
    sampler_lock(link->sampler);
    link_send(link, &exchange, message, fd);
    bool ended = link_wait(link, &exchange.ended, deadline, true);
    if (!ended) {
        TAILQ_REMOVE(&link->exchanges, &exchange, entry);
        link_send_ping(link,
                       clock_now()); /* or calls with short deadlines would never see a stall */
    }
    sampler_unlock(link->sampler);
    if (reply_fd != NULL)
        *reply_fd = exchange.fd;
    return ended ? exchange_result(&exchange, fault) : link_gave_up(link, fault);
}

lpsd_code link_ping(struct link *link, uint64_t deadline, struct fault *fault)
{
    /* The daemon answers in order, so the second answer shows that the first has been judged. */
    lpsdpb_Call message = {.which_body = lpsdpb_Call_ping_tag};
    sampler_lock(link->sampler);
    link_send_ping(link, clock_now());
    sampler_unlock(link->sampler);
    lpsd_code code = link_ask(link, &message, NO_FD, NULL, deadline, fault);
    return code == LPSD_UNSUPPORTED ? LPSD_OK : code;
}

lpsd_code link_greet(struct link *link, const char *name, uint64_t deadline, struct fault *fault)
{
    lpsdpb_Call hello = {.which_body = lpsdpb_Call_hello_tag, .body.hello.version = WIRE_VERSION};
    text_repair(name, strlen(name), hello.body.hello.name, sizeof hello.body.hello.name);
    uint64_t before = clock_now();
    lpsd_code code = link_ask(link, &hello, NO_FD, NULL, deadline, fault);
    if (code != LPSD_OK)
        return code;
    lpsdpb_Welcome *welcome = &link->welcome;
    if (welcome->arguments == 0)
        welcome->arguments = REQUEST_FIRST_ARGUMENTS;
    if (welcome->version != WIRE_VERSION || welcome->max_requests == 0)
        return fault_set(fault, LPSD_PROTOCOL_ERROR,
                         "the daemon at %s answered with protocol version %u, not %d", link->path,
                         welcome->version, WIRE_VERSION);
    if (welcome->clock_ns < before || welcome->clock_ns > clock_now())
        link->clock_offset = (int64_t)(welcome->clock_ns - before);
    return LPSD_OK;
}

void link_part(struct link *link)
{
    if (!atomic_load(&link->shares_gpu))
        return;
    shutdown(link->socket, SHUT_WR);
    sampler_lock(link->sampler);
    link_wait(link, &link->broken, clock_after(LINK_PARTING_NS), false);
    sampler_unlock(link->sampler);
}
