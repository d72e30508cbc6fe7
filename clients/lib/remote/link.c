#include "clients/lib/remote/link.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "core/base/text.h"
#include "core/base/thread.h"
#include "proto/request.h"

/* The longest sleep, after which a thread looks whether the sampler was shut down. */
#define SLEEP_SLICE_NS (50 * NS_PER_MS)

/* Sleeping on the ring is cheaper than on the socket, but does not notice the daemon's death. */
#define DOZE_NS (10 * NS_PER_MS)

/* Marks the id of a removal that nobody awaits. */
#define REMOVAL_MARK (UINT64_C(1) << 62U)

#define PING_ID (UINT64_C(1) << 61U)

struct queued_call {
    STAILQ_ENTRY(queued_call) entry;
    int fd;
    lpsdpb_Call message;
};

void link_announce(struct link *link)
{
    if (link->sleepers > 0)
        pthread_cond_broadcast(&link->changed);
}

static void exchange_end(struct link *link, struct exchange *exchange)
{
    TAILQ_REMOVE(&link->exchanges, exchange, entry);
    exchange->ended = true;
    if (exchange->on_end != NULL)
        exchange->on_end(exchange);
    link_announce(link);
}

static struct exchange *exchange_find(struct link *link, uint64_t id)
{
    struct exchange *exchange = TAILQ_FIRST(&link->exchanges);
    while (exchange != NULL && exchange->id != id)
        exchange = TAILQ_NEXT(exchange, entry);
    return exchange;
}

static void ring_drain(struct link *link)
{
    struct completion completion;
    struct fault fault;
    while (link->ring != NULL && ring_reap(link->ring, &link->reaped, &completion, &fault)) {
        link->spin_ns = completion.spin_ns;
        struct exchange *exchange = exchange_find(link, completion.id);
        if (exchange == NULL)
            continue;
        if (completion.code != LPSD_OK)
            exchange->fault = fault;
        exchange_end(link, exchange);
    }
}

static void exchanges_fail(struct link *link)
{
    struct exchange *exchange;
    while ((exchange = TAILQ_FIRST(&link->exchanges)) != NULL) {
        exchange->fault = link->cause;
        exchange_end(link, exchange);
    }
}

void link_abort(struct link *link, const struct fault *cause)
{
    if (link->broken)
        return;
    link->broken = true;
    link->removed = true;
    link->cause = *cause;
    shutdown(link->socket, SHUT_RDWR);
    ring_drain(link);
    exchanges_fail(link);
}

static void link_break(struct link *link, lpsd_code code, const char *why)
{
    struct fault cause;
    fault_format(&cause, code, "the daemon at %s %s: %s", link->path,
                 code == LPSD_UNAVAILABLE ? "is gone" : "cannot be used", why);
    link_abort(link, &cause);
}

static void link_stall(struct link *link, const char *symptom, uint64_t ns)
{
    struct fault cause;
    fault_format(&cause, LPSD_UNAVAILABLE, "the daemon at %s has stalled: %s for %" PRIu64 " ms",
                 link->path, symptom, ns / NS_PER_MS);
    link_abort(link, &cause);
}

/* A daemon that does not know Ping refuses it, which is a sign of life too. */
static void pong_deliver(struct link *link, const lpsdpb_Reply *reply)
{
    link->pinged_at = 0;
    link->ponged_at = clock_now();
    if (reply->count > link->stall_ns)
        link_stall(link, "one of its threads has been stuck", reply->count);
}

/* Returns whether the descriptor was taken. */
static bool reply_deliver(struct link *link, const lpsdpb_Reply *reply, int fd)
{
    if (reply->id == 0 && reply->code != LPSD_OK)
        link_break(link, (lpsd_code)reply->code, reply->message);
    if (reply->id == PING_ID)
        pong_deliver(link, reply);
    if ((reply->id & REMOVAL_MARK) != 0) {
        link->removed = --link->removals == 0;
        link_announce(link);
    }
    struct exchange *exchange = exchange_find(link, reply->id);
    if (exchange == NULL)
        return false;
    if (reply->code != LPSD_OK)
        fault_format(&exchange->fault, (lpsd_code)reply->code, "%s", reply->message);
    if (reply->has_welcome)
        link->welcome = reply->welcome;
    exchange->count = reply->count;
    exchange->grammar = reply->grammar;
    bool taken = exchange->wants_fd;
    exchange->fd = taken ? fd : NO_FD;
    exchange_end(link, exchange);
    return taken;
}

static void socket_drain(struct link *link)
{
    while (!link->broken) {
        lpsdpb_Reply reply;
        struct fault fault;
        int fd;
        lpsd_code code = wire_receive(link->socket, lpsdpb_Reply_fields, &reply, &fd, &fault);
        if (code == LPSD_PENDING)
            return;
        if (code != LPSD_OK)
            link_break(link, code, fault.message);
        else if (!reply_deliver(link, &reply, fd) && fd != NO_FD)
            close(fd);
    }
}

/* False if the socket is full. A closed one is left to the reader, who may find the reason. */
static bool socket_write(struct link *link, const lpsdpb_Call *message, int fd)
{
    struct fault fault;
    lpsd_code code = wire_send(link->socket, lpsdpb_Call_fields, message, fd, &fault);
    if (code != LPSD_OK && code != LPSD_PENDING && code != LPSD_UNAVAILABLE)
        link_break(link, code, fault.message);
    return code != LPSD_PENDING;
}

static void outbox_pop(struct link *link)
{
    struct queued_call *queued = STAILQ_FIRST(&link->outbox);
    STAILQ_REMOVE_HEAD(&link->outbox, entry);
    if (queued->fd != NO_FD)
        close(queued->fd);
    free(queued);
}

static void outbox_flush(struct link *link)
{
    const struct queued_call *queued;
    while (!link->broken && (queued = STAILQ_FIRST(&link->outbox)) != NULL &&
           socket_write(link, &queued->message, queued->fd))
        outbox_pop(link);
}

/* False, with errno set, if the message has to wait and its descriptor cannot be kept. */
static bool link_post(struct link *link, const lpsdpb_Call *message, int fd)
{
    outbox_flush(link);
    if (link->broken || (STAILQ_EMPTY(&link->outbox) && socket_write(link, message, fd)))
        return true;
    struct queued_call *queued = malloc(sizeof *queued);
    if (queued == NULL) {
        link_break(link, LPSD_NO_MEMORY, "no memory for a message");
        return true;
    }
    queued->message = *message;
    queued->fd = fd == NO_FD ? NO_FD : fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (fd != NO_FD && queued->fd < 0) {
        free(queued);
        return false;
    }
    STAILQ_INSERT_TAIL(&link->outbox, queued, entry);
    return true;
}

/* False if it has already failed. */
static bool exchange_begin(struct link *link, struct exchange *exchange)
{
    exchange->id = ++link->last_id;
    exchange->ended = false;
    exchange->awaited_since = 0;
    exchange->fd = NO_FD;
    exchange->fault.code = LPSD_OK;
    TAILQ_INSERT_TAIL(&link->exchanges, exchange, entry);
    if (link->broken)
        exchanges_fail(link);
    return !link->broken;
}

void link_send(struct link *link, struct exchange *exchange, lpsdpb_Call *message, int fd)
{
    if (!exchange_begin(link, exchange))
        return;
    message->id = exchange->id;
    if (!link_post(link, message, fd)) {
        fault_format_errno(&exchange->fault, LPSD_INTERNAL_ERROR, "cannot keep a descriptor");
        exchange_end(link, exchange);
    }
}

void link_submit(struct link *link, struct exchange *exchange, uint32_t region, uint64_t offset)
{
    if (link->ring == NULL) {
        lpsdpb_Call message = {.which_body = lpsdpb_Call_submit_tag,
                               .body.submit = {region, offset}};
        link_send(link, exchange, &message, NO_FD);
    } else if (exchange_begin(link, exchange)) {
        struct submission entry = {.id = exchange->id, .offset = offset, .region = region};
        ring_submit(link->ring, &link->submitted, &entry, link->doorbell);
    }
}

void link_notify(struct link *link, lpsdpb_Call *message)
{
    if (message->id == 0)
        message->id = ++link->last_id;
    link_post(link, message, NO_FD);
}

void link_remove_region(struct link *link, uint32_t id)
{
    lpsdpb_Call message = {.id = ++link->last_id | REMOVAL_MARK,
                           .which_body = lpsdpb_Call_remove_region_tag,
                           .body.remove_region.id = id};
    link->removals++;
    link->removed = link->broken;
    link_notify(link, &message);
}

void link_close_handle(struct link *link, uint64_t handle)
{
    lpsdpb_Call message = {.which_body = lpsdpb_Call_grammar_tag,
                           .body.grammar = {.op = lpsdpb_GRAMMAR_CLOSE, .handle = handle}};
    link_notify(link, &message);
}

void link_pump(struct link *link, bool alert)
{
    if (!link->polling)
        socket_drain(link);
    outbox_flush(link);
    /* The wake-up just read may be the one that the descriptor was counting on. */
    alert = alert || !LIST_EMPTY(&link->sampler->calls.watched);
    do
        ring_drain(link);
    while (alert && link->ring != NULL && !ring_client_sleep(link->ring, link->reaped));
}

static void ping_send(struct link *link, uint64_t now)
{
    if (link->stall_ns == 0 || link->pinged_at != 0)
        return;
    lpsdpb_Call message = {.id = PING_ID, .which_body = lpsdpb_Call_ping_tag};
    link->pinged_at = now;
    link_notify(link, &message);
}

uint64_t link_check_stall(struct link *link, uint64_t now)
{
    uint64_t half = link->stall_ns / 2;
    if (half == 0 || link->broken)
        return NO_DEADLINE;
    if (link->pinged_at != 0 && now >= link->pinged_at + half) {
        /* The answer may lie unread. A thread that sleeps on the socket is the one to look. */
        if (link->polling)
            return now + half;
        link_pump(link, false);
        if (link->pinged_at != 0)
            link_stall(link, "it has not answered", link->stall_ns);
        return now;
    }
    struct exchange *oldest = TAILQ_FIRST(&link->exchanges);
    if (oldest != NULL && oldest->awaited_since == 0)
        oldest->awaited_since = now;
    uint64_t since = oldest != NULL ? oldest->awaited_since : 0;
    uint64_t due = (since > link->ponged_at ? since : link->ponged_at) + half;
    if (now >= due)
        ping_send(link, now);
    return link->pinged_at != 0 ? link->pinged_at + half : due;
}

void link_sleep(struct link *link, uint64_t until)
{
    struct timespec end = clock_timespec(clock_earlier(until, clock_after(SLEEP_SLICE_NS)));
    link->sleepers++;
    pthread_cond_timedwait(&link->changed, &link->sampler->lock, &end);
    link->sleepers--;
}

/* One thread sleeps on the socket for all. Every completion wakes it, whoever reaps that. */
static void socket_sleep(struct link *link, uint64_t ns)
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
    link_announce(link);
}

static void ring_await(struct link *link, uint64_t ns)
{
    uint32_t reaped = link->reaped;
    sampler_unlock(link->sampler);
    ring_spin(link->ring, reaped, ns);
    sampler_lock(link->sampler);
}

static void ring_sleep(struct link *link, uint64_t ns)
{
    uint32_t reaped = link->reaped;
    link->dozing = true;
    sampler_unlock(link->sampler);
    ring_doze(link->ring, reaped, ns);
    sampler_lock(link->sampler);
    link->dozing = false;
}

/* For a reply on the ring it spins, then dozes, and then sleeps on the socket like the rest. */
static bool link_await(struct link *link, const bool *done, uint64_t until, bool yielding,
                       bool on_ring)
{
    uint64_t spin_end = 0;
    uint64_t doze_end = 0;
    for (ring_drain(link); !*done; ring_drain(link)) {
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
            ring_await(link, spin_end - now);
        else if (now < doze_end && !link->dozing && STAILQ_EMPTY(&link->outbox))
            ring_sleep(link, doze_end - now);
        else if (link->polling)
            link_sleep(link, end);
        else
            socket_sleep(link, end - now);
    }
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
        ping_send(link, clock_now()); /* or calls with short deadlines would never see a stall */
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
    ping_send(link, clock_now());
    sampler_unlock(link->sampler);
    lpsd_code code = link_ask(link, &message, NO_FD, NULL, deadline, fault);
    return code == LPSD_UNSUPPORTED ? LPSD_OK : code;
}

static lpsd_code link_greet(struct link *link, const char *name, uint64_t deadline,
                            struct fault *fault)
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

lpsd_code link_open(struct link *link, lpsd_sampler *sampler, const char *path, const char *name,
                    uint64_t deadline, struct fault *fault)
{
    link->sampler = sampler;
    link->path = path;
    link->socket = NO_FD;
    link->doorbell = NO_FD;
    link->settled = true;
    link->removed = true;
    TAILQ_INIT(&link->exchanges);
    STAILQ_INIT(&link->outbox);
    thread_cond_init(&link->changed);

    int fd;
    uint64_t stalled_at = link->stall_ns != 0 ? clock_after(link->stall_ns) : NO_DEADLINE;
    lpsd_code code = wire_connect(path, clock_earlier(deadline, stalled_at), &fd, fault);
    if (code == LPSD_OK)
        code = process_socket_adopt(fd, fault);
    if (code != LPSD_OK)
        return code;
    link->socket = fd;
    return link_greet(link, name, deadline, fault);
}

void link_close(struct link *link)
{
    if (atomic_load(&link->shares_gpu)) {
        shutdown(link->socket, SHUT_WR);
        sampler_lock(link->sampler);
        link_wait(link, &link->broken, clock_after(LINK_PARTING_NS), false);
        sampler_unlock(link->sampler);
    }
    while (!STAILQ_EMPTY(&link->outbox))
        outbox_pop(link);
    if (link->socket != NO_FD)
        process_socket_close(link->socket);
    if (link->doorbell != NO_FD)
        close(link->doorbell);
    pthread_cond_destroy(&link->changed);
}
