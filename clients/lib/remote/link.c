#include "clients/lib/remote/link.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

/* Marks the id of a removal that nobody awaits. */
#define REMOVAL_MARK (UINT64_C(1) << 62U)

#define PING_ID (UINT64_C(1) << 61U)

struct queued_call {
    STAILQ_ENTRY(queued_call) entry;
    int fd;
    lpsdpb_Call message;
};

void link_wake_sleepers(struct link *link)
{
    struct sleeper *sleeper;
    TAILQ_FOREACH(sleeper, &link->sleepers, entry)
    if (sleeper->done == NULL || *sleeper->done || atomic_load(&link->sampler->closed))
        pthread_cond_signal(&sleeper->woken);
}

static void exchange_end(struct link *link, struct exchange *exchange)
{
    TAILQ_REMOVE(&link->exchanges, exchange, entry);
    exchange->ended = true;
    if (exchange->on_end != NULL)
        exchange->on_end(exchange);
    link_wake_sleepers(link);
}

static struct exchange *exchange_find(struct link *link, uint64_t id)
{
    struct exchange *exchange = TAILQ_FIRST(&link->exchanges);
    while (exchange != NULL && exchange->id != id)
        exchange = TAILQ_NEXT(exchange, entry);
    return exchange;
}

void link_drain_ring(struct link *link)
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
    link_drain_ring(link);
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
        link_wake_sleepers(link);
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
        link_drain_ring(link);
    while (alert && link->ring != NULL && !ring_client_sleep(link->ring, link->reaped));
}

void link_send_ping(struct link *link, uint64_t now)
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
        link_send_ping(link, now);
    return link->pinged_at != 0 ? link->pinged_at + half : due;
}

lpsd_code link_open(struct link *link, lpsd_sampler *sampler, const char *path, uint64_t deadline,
                    struct fault *fault)
{
    link->sampler = sampler;
    link->path = path;
    link->socket = NO_FD;
    link->doorbell = NO_FD;
    link->settled = true;
    link->removed = true;
    TAILQ_INIT(&link->exchanges);
    STAILQ_INIT(&link->outbox);
    TAILQ_INIT(&link->sleepers);

    int fd;
    uint64_t stalled_at = link->stall_ns != 0 ? clock_after(link->stall_ns) : NO_DEADLINE;
    lpsd_code code = wire_connect(path, clock_earlier(deadline, stalled_at), &fd, fault);
    if (code == LPSD_OK)
        code = process_socket_adopt(fd, fault);
    if (code == LPSD_OK)
        link->socket = fd;
    return code;
}

void link_close(struct link *link)
{
    while (!STAILQ_EMPTY(&link->outbox))
        outbox_pop(link);
    if (link->socket != NO_FD)
        process_socket_close(link->socket);
    if (link->doorbell != NO_FD)
        close(link->doorbell);
}
