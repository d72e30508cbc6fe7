#include "clients/lib/remote/connection.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/thread.h"

/* This long after the last sign of life, a call first looks whether the daemon is still the same
 * one. No daemon restarts faster. Calls that come back to back, or that the daemon has woken for,
 * are spared the system call. */
#define RECHECK_AFTER_NS NS_PER_MS

#define DEFAULT_STALL_NS (250 * NS_PER_MS)
#define SHORTEST_DEFAULT_STALL_NS (10 * NS_PER_MS)

/* For this long a new connection must have room for the copy that the last one was refused. The
 * bound keeps one huge call from holding a sampler embedded for good. */
#define SHORTAGE_NS (60 * NS_PER_S)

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

struct remote_session *session_if_any(lpsd_sampler *sampler)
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

lpsd_code session_get(lpsd_sampler *sampler, uint32_t epoch, uint64_t deadline,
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

lpsd_code connection_epoch(lpsd_sampler *sampler, uint64_t deadline, uint32_t *epoch,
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

static lpsd_code buffers_join(lpsd_sampler *sampler, struct link *link, uint64_t deadline,
                              struct fault *fault)
{
    lpsd_code code = LPSD_OK;
    uintptr_t address = 0;
    for (struct buffer *buffer;
         code == LPSD_OK && (buffer = buffer_hold_after(sampler, address));) {
        uint32_t id;
        address = (uintptr_t)buffer->data;
        code = region_join(buffer_region(buffer), link, deadline, &id, fault);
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

lpsd_code connection_renew(lpsd_sampler *sampler, uint64_t deadline, uint32_t *epoch,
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

void connection_abort(lpsd_sampler *sampler, const struct fault *cause)
{
    if (sampler->remote->session != NULL)
        link_abort(&sampler->remote->session->link, cause);
}

bool connection_is_alive(lpsd_sampler *sampler)
{
    struct remote_session *session = session_if_any(sampler);
    session_release(session);
    return session != NULL;
}

void connection_stop(lpsd_sampler *sampler)
{
    if (sampler->remote == NULL)
        return;
    sampler_lock(sampler);
    struct remote_session *session = sampler->remote->session;
    sampler->remote->session = NULL;
    sampler_unlock(sampler);
    session_release(session);
}

void connection_destroy(lpsd_sampler *sampler)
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

lpsd_code connection_open(lpsd_sampler *sampler, const char *path, const lpsd_options *options,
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
    return connection_epoch(sampler, sampler_deadline(sampler, 0), &epoch, fault);
}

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
