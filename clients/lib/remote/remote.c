#include "clients/lib/remote/remote.h"

#include <stdlib.h>

#include "clients/lib/remote/connection.h"
#include "clients/lib/remote/control.h"
#include "clients/lib/remote/transfer.h"

/* How long lpsd_submit waits to connect or to register memory: it may hold up an event loop. */
#define SUBMIT_PATIENCE_NS (250 * NS_PER_MS)

struct remote_call {
    struct request_slot *slot;
    struct transfer transfer;
};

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
    region_close(buffer_region(buffer), session != NULL ? &session->link : NULL);
    session_release(session);
}

/* The buffer joins the daemon at once, so that a refusal comes here. While the daemon is away or
 * stalled, and after a restart, the first call that uses it does that. */
static lpsd_code remote_buffer_open(lpsd_sampler *sampler, struct buffer *buffer,
                                    struct fault *fault)
{
    struct remote_region *region = buffer_region(buffer);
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

const struct sampler_ops remote_ops = {
    .buffer_size = sizeof(struct remote_buffer),
    .open = connection_open,
    .call_init = remote_call_init,
    .call_start = remote_call_start,
    .call_finish = remote_call_finish,
    .call_cancel = remote_call_cancel,
    .call_watch = remote_call_watch,
    .call_destroy = remote_call_destroy,
    .buffer_open = remote_buffer_open,
    .buffer_close = remote_buffer_close,
    .grammar_epoch = connection_epoch,
    .grammar_ask = remote_grammar_ask,
    .grammar_close = remote_grammar_close,
    .describe = remote_describe,
    .stop = connection_stop,
    .destroy = connection_destroy,
};
