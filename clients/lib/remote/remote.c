#include "clients/lib/remote/remote.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "clients/lib/remote/control.h"
#include "clients/lib/remote/transfer.h"
#include "core/base/thread.h"

/* This long after the last sign of life, a call first looks whether the daemon is still the same
 * one. No daemon restarts faster. Calls that come back to back, or that the daemon has woken for,
 * are spared the system call. */
#define RECHECK_AFTER_NS NS_PER_MS

/* How long lpsd_submit waits to connect or to register memory: it may hold up an event loop. */
#define SUBMIT_PATIENCE_NS (250 * NS_PER_MS)

#define DEFAULT_STALL_NS (250 * NS_PER_MS)
#define SHORTEST_DEFAULT_STALL_NS (10 * NS_PER_MS)

/* For this long a new connection must have room for the copy that the last one was refused. The
 * bound keeps one huge call from holding a sampler embedded for good. */
#define SHORTAGE_NS (60 * NS_PER_S)

struct remote {
    struct session_settings settings;

    /* Under the sampler's lock. */
    struct remote_session *session; /* NULL while the daemon is away */
    uint32_t epoch;                 /* of the last attempt to connect */
    struct shortage shortage;
    bool connecting;
    pthread_cond_t connected;
};

struct remote_call {
    struct request_slot *slot;
    struct transfer transfer;
};

static bool session_is_fresh(const struct remote_session *session, uint64_t now)
{
    const struct link *link = &session->link;
    if (now - session->used_at <= RECHECK_AFTER_NS)
        return true;
    return link->ring != NULL &&
           link_deadline(link, now) - link->ring->awaited_at <= RECHECK_AFTER_NS;
}

/* The session if it works, with one more user. Needs the sampler's lock. */
static struct remote_session *session_current(struct remote *self)
{
    struct remote_session *session = self->session;
    if (session == NULL)
        return NULL;
    uint64_t now = clock_now();
    if (!session_is_fresh(session, now) || !STAILQ_EMPTY(&session->link.outbox))
        link_pump(&session->link, false);
    session->used_at = now;
    if (session->link.broken)
        return NULL;
    atomic_fetch_add(&session->users, 1);
    return session;
}

/* As session_current, for a caller without the lock, who must not wait for a new session. */
static struct remote_session *session_if_any(lpsd_sampler *sampler)
{
    sampler_lock(sampler);
    struct remote_session *session = session_current(sampler->remote);
    sampler_unlock(sampler);
    return session;
}

/* Needs the sampler's lock, which it releases meanwhile. */
static lpsd_code session_replace(struct remote *self, uint64_t deadline,
                                 struct remote_session **session, struct fault *fault)
{
    struct remote_session *old = self->session;
    uint32_t epoch = ++self->epoch;
    self->session = NULL;
    self->connecting = true;
    sampler_unlock(self->settings.sampler);
    session_release(old);
    lpsd_code code = session_open(&self->settings, epoch, deadline, session, fault);
    sampler_lock(self->settings.sampler);
    if (code == LPSD_OK) {
        self->session = *session;
        atomic_fetch_add(&self->session->users, 1);
    }
    self->connecting = false;
    pthread_cond_broadcast(&self->connected);
    return code;
}

/* Says why there is no working session. Needs the sampler's lock. */
static lpsd_code session_loss(const struct remote *self, struct fault *fault)
{
    if (self->session != NULL)
        return fault_set(fault, LPSD_UNAVAILABLE, "%s", self->session->link.cause.message);
    return fault_set(fault, LPSD_UNAVAILABLE, "the daemon at %s is gone", self->settings.path);
}

/* A working session with one more user. An `epoch` other than 0 says which it must be. */
static lpsd_code session_get(lpsd_sampler *sampler, uint32_t epoch, uint64_t deadline,
                             struct remote_session **session, struct fault *fault)
{
    struct remote *self = sampler->remote;
    lpsd_code code = LPSD_OK;
    sampler_lock(sampler);
    while (code == LPSD_OK && (*session = session_current(self)) == NULL) {
        if (sampler->fallback != NULL) {
            code = session_loss(self, fault);
            break;
        }
        if (!self->connecting) {
            code = session_replace(self, deadline, session, fault);
            break;
        }
        struct timespec end = clock_timespec(deadline);
        if (pthread_cond_timedwait(&self->connected, &sampler->lock, &end) == ETIMEDOUT)
            code = fault_set(fault, LPSD_TIMEOUT, "the deadline passed while connecting to %s",
                             self->settings.path);
    }
    sampler_unlock(sampler);
    if (code != LPSD_OK || epoch == 0 || epoch == (*session)->link.epoch)
        return code;
    session_release(*session);
    return fault_set(fault, LPSD_UNAVAILABLE, "the daemon at %s restarted during the call",
                     self->settings.path);
}

static void slot_leave(struct request_slot *slot)
{
    struct remote_session *session = slot->session;
    slot_release(slot);
    session_release(session);
}

/* A slot of a working session. slot_leave gives both back. */
static lpsd_code slot_enter(lpsd_sampler *sampler, struct call *call, uint32_t epoch,
                            uint64_t deadline, struct request_slot **slot, struct fault *fault)
{
    struct remote_session *session;
    lpsd_code code = session_get(sampler, epoch, deadline, &session, fault);
    if (code != LPSD_OK)
        return code;
    code = slot_take(session, call, deadline, slot, fault);
    if (code != LPSD_OK)
        session_release(session);
    return code;
}

static lpsd_code call_send(struct call *call, uint64_t ready_by, struct fault *fault)
{
    struct remote_call *own = call->remote;
    lpsd_code code = slot_enter(call->sampler, call, call->pins.epoch, ready_by, &own->slot, fault);
    call->over_capacity = code == LPSD_BUSY;
    if (code != LPSD_OK)
        return code;
    code = transfer_send(&own->transfer, call, own->slot, ready_by, fault);
    if (code != LPSD_OK) {
        slot_leave(own->slot);
        return code;
    }
    slot_submit(own->slot, &own->transfer.request);
    return LPSD_OK;
}

static lpsd_code remote_call_start(struct call *call, struct fault *fault)
{
    bool patient = call->blocking || call->sampler->fallback != NULL; /* stall_ms bounds that */
    uint64_t patience = patient ? NO_DEADLINE : clock_after(SUBMIT_PATIENCE_NS);
    if (call->deadline <= patience)
        return call_send(call, call->deadline, fault);
    lpsd_code code = call_send(call, patience, fault);
    if (code == LPSD_TIMEOUT)
        return fault_set(fault, LPSD_BUSY, "the daemon at %s is slow to answer; submit again",
                         call->sampler->remote->settings.path);
    return code;
}

static lpsd_code remote_call_finish(struct call *call, uint64_t until, struct fault *fault)
{
    struct remote_call *own = call->remote;
    struct request_slot *slot = own->slot;
    struct link *link = &slot->session->link;
    bool early = until < call->deadline;

    sampler_lock(call->sampler);
    bool ended = link_wait_submitted(link, &slot->exchange, early ? until : call->deadline,
                                     !own->transfer.writes_caller);
    sampler_unlock(call->sampler);
    if (!ended && early && !atomic_load(&call->sampler->closed))
        return LPSD_PENDING;

    lpsd_code code = ended ? exchange_result(&slot->exchange, fault) : link_gave_up(link, fault);
    if (code == LPSD_OK)
        code = transfer_receive(&own->transfer, fault);
    slot_leave(slot);
    return code;
}

static void remote_call_cancel(struct call *call)
{
    slot_leave(call->remote->slot);
}

static void remote_call_watch(struct call *call)
{
    struct link *link = &call->remote->slot->session->link;
    call->wake_fd = link->socket;
    if (!call->ended)
        link_pump(link, true);
    if (!call->ended)
        call->recheck_at = link_check_stall(link, clock_now());
}

static bool remote_call_init(struct call *call)
{
    call->remote = calloc(1, sizeof *call->remote);
    return call->remote != NULL;
}

static void remote_call_destroy(struct call *call)
{
    if (call->remote != NULL)
        operands_destroy(&call->remote->transfer.operands);
    free(call->remote);
}

static void remote_buffer_close(lpsd_sampler *sampler, struct buffer *buffer)
{
    struct remote_session *session = session_if_any(sampler);
    region_close(&((struct remote_buffer *)buffer)->region,
                 session != NULL ? &session->link : NULL);
    session_release(session);
}

/* The buffer joins the daemon at once, so that a refusal comes here. While the daemon is away or
 * stalled, and after a restart, the first call that uses it does that. */
static lpsd_code remote_buffer_open(lpsd_sampler *sampler, struct buffer *buffer,
                                    struct fault *fault)
{
    struct remote_region *region = &((struct remote_buffer *)buffer)->region;
    struct gpu *gpu = NULL;
    lpsd_code code =
        buffer->device == LPSD_DEVICE_HOST ? LPSD_OK : gpu_shared(buffer->device, &gpu, fault);
    if (code == LPSD_OK)
        code = region_open(region, buffer->bytes, gpu, fault);
    if (code != LPSD_OK)
        return code;
    buffer->data = region->data;

    struct remote_session *session = session_if_any(sampler);
    uint32_t id;
    if (session != NULL)
        code = staging_admit(&session->idle, &session->link, region, sampler_deadline(sampler, 0),
                             &id, fault);
    session_release(session);
    if (code == LPSD_OK || code == LPSD_UNAVAILABLE || code == LPSD_TIMEOUT ||
        sampler->fallback != NULL)
        return LPSD_OK;
    region_close(region, NULL);
    return code;
}

static lpsd_code remote_describe(lpsd_sampler *sampler, char **json, struct fault *fault)
{
    uint64_t deadline = sampler_deadline(sampler, 0);
    lpsd_code code = LPSD_PENDING;
    for (size_t room = 0; code == LPSD_PENDING;) {
        struct request_slot *slot;
        code = slot_enter(sampler, NULL, 0, deadline, &slot, fault);
        if (code != LPSD_OK)
            break;
        code = control_describe(slot, &room, deadline, json, fault);
        slot_leave(slot);
    }
    return code;
}

static lpsd_code remote_grammar_epoch(lpsd_sampler *sampler, uint64_t deadline, uint32_t *epoch,
                                      struct fault *fault)
{
    struct remote_session *session;
    lpsd_code code = session_get(sampler, 0, deadline, &session, fault);
    if (code == LPSD_OK) {
        *epoch = session->link.epoch;
        session_release(session);
    }
    return code;
}

static lpsd_code remote_grammar_ask(lpsd_sampler *sampler, struct grammar_request *request,
                                    struct fault *fault)
{
    struct request_slot *slot;
    lpsd_code code = slot_enter(sampler, NULL, request->epoch, request->deadline, &slot, fault);
    if (code != LPSD_OK)
        return code;
    code = control_grammar(slot, request, fault);
    slot_leave(slot);
    return code;
}

static void remote_grammar_close(lpsd_sampler *sampler, struct handle handle)
{
    sampler_lock(sampler);
    struct remote_session *session = sampler->remote->session;
    if (session != NULL && session->link.epoch == handle.epoch) {
        link_close_handle(&session->link, handle.number);
        link_pump(&session->link, false);
    }
    sampler_unlock(sampler);
}

static lpsd_code buffers_join(lpsd_sampler *sampler, struct link *link, uint64_t deadline,
                              struct fault *fault)
{
    lpsd_code code = LPSD_OK;
    uintptr_t address = 0;
    for (struct buffer *buffer;
         code == LPSD_OK && (buffer = buffer_hold_after(sampler, address));) {
        uint32_t id;
        address = (uintptr_t)buffer->data;
        code = region_join(&((struct remote_buffer *)buffer)->region, link, deadline, &id, fault);
        buffer_release(sampler, buffer);
    }
    return code;
}

static lpsd_code shortage_probe(struct remote_session *session, struct shortage shortage,
                                uint64_t deadline, struct fault *fault)
{
    if (shortage.bytes == 0 || clock_now() - shortage.at > SHORTAGE_NS)
        return LPSD_OK;
    struct staging_area *stage = NULL;
    lpsd_code code = staging_borrow(&session->idle, &session->link, shortage.bytes, shortage.gpu,
                                    deadline, &stage, fault);
    sampler_lock(session->link.sampler);
    staging_return(&session->idle, &stage);
    sampler_unlock(session->link.sampler);
    return code;
}

lpsd_code remote_connect(lpsd_sampler *sampler, uint64_t deadline, uint32_t *epoch,
                         struct fault *fault)
{
    struct remote_session *session;
    sampler_lock(sampler);
    struct remote *self = sampler->remote;
    if (self->session != NULL && self->session->shortage.bytes != 0)
        self->shortage = self->session->shortage;
    struct shortage shortage = self->shortage;
    lpsd_code code = session_replace(self, deadline, &session, fault);
    sampler_unlock(sampler);
    if (code != LPSD_OK)
        return code;
    *epoch = session->link.epoch;
    code = link_ping(&session->link, deadline, fault);
    if (code == LPSD_OK)
        code = buffers_join(sampler, &session->link, deadline, fault);
    if (code == LPSD_OK)
        code = shortage_probe(session, shortage, deadline, fault);
    session_release(session);
    return code;
}

void remote_disconnect(lpsd_sampler *sampler, const struct fault *cause)
{
    if (sampler->remote->session != NULL)
        link_abort(&sampler->remote->session->link, cause);
}

bool remote_is_connected(lpsd_sampler *sampler)
{
    struct remote_session *session = session_if_any(sampler);
    session_release(session);
    return session != NULL;
}

static void remote_stop(lpsd_sampler *sampler)
{
    if (sampler->remote == NULL)
        return;
    sampler_lock(sampler);
    struct remote_session *session = sampler->remote->session;
    sampler->remote->session = NULL;
    sampler_unlock(sampler);
    session_release(session);
}

static void remote_destroy(lpsd_sampler *sampler)
{
    struct remote *self = sampler->remote;
    if (self == NULL)
        return;
    pthread_cond_destroy(&self->connected);
    free(self->settings.path);
    free(self->settings.name);
    free(self);
}

static const char *variable_or(const char *name, const char *otherwise)
{
    const char *value = secure_getenv(name);
    return value != NULL && value[0] != '\0' ? value : otherwise;
}

static lpsd_code transport_choose(uint32_t transport, bool *with_ring, struct fault *fault)
{
    if (transport > LPSD_TRANSPORT_SOCKET)
        return fault_set(fault, LPSD_INVALID_ARGUMENT,
                         "options->transport is %u, which is no lpsd_transport", transport);
    *with_ring = transport == LPSD_TRANSPORT_RING;
    if (transport != LPSD_TRANSPORT_DEFAULT)
        return LPSD_OK;
    const char *name = variable_or("LPSD_TRANSPORT", "ring");
    *with_ring = strcmp(name, "ring") == 0;
    if (!*with_ring && strcmp(name, "socket") != 0)
        return fault_set(fault, LPSD_INVALID_ARGUMENT,
                         "LPSD_TRANSPORT is \"%s\"; it takes ring or socket", name);
    return LPSD_OK;
}

/* By default a stall shows while a call still has half of its time left, to run embedded. */
static uint64_t stall_choose(const lpsd_options *options)
{
    if (options->stall_ms != 0)
        return options->stall_ms * NS_PER_MS;
    uint64_t half = options->timeout_ns != 0 ? options->timeout_ns / 2 : NO_DEADLINE;
    return half < SHORTEST_DEFAULT_STALL_NS ? SHORTEST_DEFAULT_STALL_NS
                                            : clock_earlier(half, DEFAULT_STALL_NS);
}

static lpsd_code remote_open(lpsd_sampler *sampler, const char *path, const lpsd_options *options,
                             struct fault *fault)
{
    sampler->remote = calloc(1, sizeof *sampler->remote);
    if (sampler->remote == NULL)
        return fault_memory(fault, "a sampler");
    struct session_settings *settings = &sampler->remote->settings;
    thread_cond_init(&sampler->remote->connected);
    settings->sampler = sampler;
    settings->path = strdup(path != NULL ? path : variable_or("LPSD_SOCKET", LPSD_DEFAULT_SOCKET));
    settings->name = strdup(options->name != NULL ? options->name : program_invocation_short_name);
    if (settings->path == NULL || settings->name == NULL)
        return fault_memory(fault, "a sampler");
    lpsd_code code = transport_choose(options->transport, &settings->with_ring, fault);
    if (sampler->fallback != NULL)
        settings->stall_ns = stall_choose(options);
    if (code != LPSD_OK || sampler->fallback != NULL)
        return code;
    uint32_t epoch;
    return remote_grammar_epoch(sampler, sampler_deadline(sampler, 0), &epoch, fault);
}

const struct sampler_ops remote_ops = {
    .buffer_size = sizeof(struct remote_buffer),
    .open = remote_open,
    .call_init = remote_call_init,
    .call_start = remote_call_start,
    .call_finish = remote_call_finish,
    .call_cancel = remote_call_cancel,
    .call_watch = remote_call_watch,
    .call_destroy = remote_call_destroy,
    .buffer_open = remote_buffer_open,
    .buffer_close = remote_buffer_close,
    .grammar_epoch = remote_grammar_epoch,
    .grammar_ask = remote_grammar_ask,
    .grammar_close = remote_grammar_close,
    .describe = remote_describe,
    .stop = remote_stop,
    .destroy = remote_destroy,
};

void lpsd_announce(lpsd_sampler *sampler, uint64_t in_ns)
{
    if (!sampler_is_ours(sampler) || sampler->remote == NULL)
        return;
    sampler_lock(sampler);
    struct link *link = sampler->remote->session != NULL ? &sampler->remote->session->link : NULL;
    if (link != NULL && link->ring != NULL && !link->broken)
        ring_announce(link->ring, link_deadline(link, clock_after(in_ns)), link->doorbell);
    sampler_unlock(sampler);
}
