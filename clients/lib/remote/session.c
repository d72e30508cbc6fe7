#include "clients/lib/remote/session.h"

#include <stdlib.h>
#include <string.h>

static_assert(sizeof(struct ring) % RING_LINE == 0 && REQUEST_SLOT_SIZE % RING_LINE == 0,
              "slots start cache lines");

static uint32_t session_slot_count(const struct remote_session *session)
{
    return session->capacity + 1;
}

static void session_note_room(struct remote_session *session)
{
    session->below_capacity = session->awaited < session->capacity;
    session->has_room = session->below_capacity && (!SLIST_EMPTY(&session->free) ||
                                                    session->touched < session_slot_count(session));
}

static lpsd_code session_share(struct remote_session *session, bool with_ring, uint64_t deadline,
                               struct fault *fault)
{
    struct link *link = &session->link;
    uint32_t allowed = link->welcome.max_requests;
    session->capacity = allowed < RING_SLOTS ? allowed : RING_SLOTS;
    session_note_room(session);
    session->slots = calloc(session_slot_count(session), sizeof *session->slots);
    if (session->slots == NULL)
        return fault_memory(fault, "a connection");

    size_t size = sizeof(struct ring) + session_slot_count(session) * REQUEST_SLOT_SIZE;
    lpsd_code code = region_open(&session->base, size, NULL, fault);
    if (code == LPSD_OK)
        code = region_join(&session->base, link, deadline, &session->base_id, fault);
    if (code != LPSD_OK || !with_ring)
        return code;

    lpsdpb_Call message = {.which_body = lpsdpb_Call_open_ring_tag,
                           .body.open_ring.region = session->base_id};
    code = link_ask(link, &message, NO_FD, &link->doorbell, deadline, fault);
    if (code != LPSD_OK)
        return code;
    if (link->doorbell == NO_FD)
        return fault_set(fault, LPSD_PROTOCOL_ERROR, "the daemon at %s sent no doorbell",
                         link->path);
    link->ring = (struct ring *)session->base.data;
    return LPSD_OK;
}

lpsd_code session_open(const struct session_settings *settings, uint32_t epoch, uint64_t deadline,
                       struct remote_session **session, struct fault *fault)
{
    struct remote_session *made = calloc(1, sizeof *made);
    if (made == NULL)
        return fault_memory(fault, "a connection");
    atomic_init(&made->users, 1);
    made->link.epoch = epoch;
    made->link.stall_ns = settings->stall_ns;
    lpsd_code code = link_open(&made->link, settings->sampler, settings->path, deadline, fault);
    if (code == LPSD_OK)
        code = link_greet(&made->link, settings->name, deadline, fault);
    if (code == LPSD_OK)
        code = session_share(made, settings->with_ring, deadline, fault);
    if (code != LPSD_OK) {
        session_release(made);
        return code;
    }
    *session = made;
    return LPSD_OK;
}

void session_release(struct remote_session *session)
{
    if (session == NULL || atomic_fetch_sub(&session->users, 1) > 1)
        return;
    link_part(&session->link);
    link_close(&session->link);
    for (uint32_t i = 0; i < session->touched; i++) {
        struct request_slot *slot = &session->slots[i];
        staging_return(&session->idle, &slot->host_stage);
        staging_return(&session->idle, &slot->gpu_stage);
        gpu_event_free(slot->event);
    }
    staging_destroy(&session->idle);
    region_close(&session->base, NULL);
    free(session->slots);
    free(session);
}

static void slot_stop_awaiting(struct request_slot *slot)
{
    slot->session->awaited -= slot->awaited;
    slot->awaited = false;
    session_note_room(slot->session);
}

static void slot_free(struct request_slot *slot)
{
    struct remote_session *session = slot->session;
    staging_return(&session->idle, &slot->host_stage);
    staging_return(&session->idle, &slot->gpu_stage);
    SLIST_INSERT_HEAD(&session->free, slot, entry);
    slot_stop_awaiting(slot);
    link_wake_sleepers(&session->link);
}

static void slot_on_end(struct exchange *exchange)
{
    struct request_slot *slot =
        (struct request_slot *)((char *)exchange - offsetof(struct request_slot, exchange));
    struct remote_session *session = slot->session;
    slot_stop_awaiting(slot);
    if (slot->call != NULL)
        call_mark_ended(slot->call);
    if (slot->unwanted && exchange->grammar.opened != 0)
        link_close_handle(&session->link, exchange->grammar.opened);
    if (!slot->abandoned)
        return;
    slot->abandoned = false;
    session->link.settled = --session->abandoned == 0;
    slot_free(slot);
}

static struct request_slot *slot_pop(struct remote_session *session)
{
    struct request_slot *slot = SLIST_FIRST(&session->free);
    if (slot != NULL) {
        SLIST_REMOVE_HEAD(&session->free, entry);
    } else {
        slot = &session->slots[session->touched++];
        slot->session = session;
        slot->exchange.on_end = slot_on_end;
    }
    session->awaited++;
    session_note_room(session);
    slot->awaited = true;
    slot->unwanted = false;
    slot->exchange.ended = true;
    slot->exchange.grammar.opened = 0;
    return slot;
}

static bool session_admits(const struct remote_session *session, bool ticketed)
{
    return session->has_room && !(ticketed && session->ticketed == session->capacity);
}

static lpsd_code session_await_room(struct remote_session *session, bool ticketed,
                                    uint64_t deadline, struct fault *fault)
{
    struct link *link = &session->link;
    for (link_pump(link, false); !session_admits(session, ticketed);) {
        if (ticketed)
            return fault_set(fault, LPSD_BUSY,
                             "%u requests are in flight, the most that the daemon at %s allows",
                             session->capacity, link->path);
        if (clock_now() >= deadline || atomic_load(&link->sampler->closed))
            return link_gave_up(link, fault);
        /* Nobody else need be waiting for the replies to tickets and to abandoned calls. */
        if (!session->below_capacity)
            link_wait(link, &session->below_capacity, deadline, true);
        else if (session->abandoned > 0)
            link_wait(link, &session->has_room, deadline, true);
        else
            link_sleep(link, deadline);
    }
    return LPSD_OK;
}

lpsd_code slot_take(struct remote_session *session, struct call *call, uint64_t deadline,
                    struct request_slot **slot, struct fault *fault)
{
    bool ticketed = call != NULL && !call->blocking;
    sampler_lock(session->link.sampler);
    lpsd_code code = LPSD_OK;
    if (!session_admits(session, ticketed))
        code = session_await_room(session, ticketed, deadline, fault);
    if (code == LPSD_OK) {
        *slot = slot_pop(session);
        (*slot)->call = call;
        (*slot)->ticketed = ticketed;
        session->ticketed += ticketed;
    }
    sampler_unlock(session->link.sampler);
    return code;
}

void slot_release(struct request_slot *slot)
{
    struct remote_session *session = slot->session;
    sampler_lock(session->link.sampler);
    session->ticketed -= slot->ticketed;
    if (slot->exchange.ended) {
        slot_free(slot);
    } else {
        if (slot->call != NULL)
            call_mark_ended(slot->call);
        slot->call = NULL;
        slot->abandoned = true;
        session->abandoned++;
        session->link.settled = false;
        lpsdpb_Call message = {.id = slot->exchange.id, .which_body = lpsdpb_Call_cancel_tag};
        link_notify(&session->link, &message);
    }
    sampler_unlock(session->link.sampler);
}

lpsd_code slot_reserve(struct request_slot *slot, size_t bytes, struct gpu *gpu, uint64_t deadline,
                       struct area *area, struct fault *fault)
{
    struct remote_session *session = slot->session;
    if (gpu == NULL && bytes <= REQUEST_SLOT_SIZE) {
        uint64_t offset = sizeof(struct ring) + (size_t)(slot - session->slots) * REQUEST_SLOT_SIZE;
        *area = (struct area){session->base.data + offset, session->base_id, offset};
        return LPSD_OK;
    }
    struct staging_area **stage = gpu != NULL ? &slot->gpu_stage : &slot->host_stage;
    lpsd_code code =
        staging_borrow(&session->idle, &session->link, bytes, gpu, deadline, stage, fault);
    if (code == LPSD_BUSY) {
        sampler_lock(session->link.sampler);
        session->shortage = (struct shortage){bytes, gpu, clock_now()};
        sampler_unlock(session->link.sampler);
    }
    if (code == LPSD_OK)
        *area =
            (struct area){(*stage)->region.data, region_id(&(*stage)->region, &session->link), 0};
    return code;
}

lpsd_code slot_need_event(struct request_slot *slot, struct gpu *gpu, uint64_t deadline,
                          struct fault *fault)
{
    struct link *link = &slot->session->link;
    if (slot->event_id != 0 || atomic_load(&slot->session->events_refused))
        return LPSD_OK;
    lpsd_code code = slot->event == NULL ? gpu_event_new(gpu, &slot->event, fault) : LPSD_OK;
    if (code != LPSD_OK)
        return code;

    lpsdpb_Call message = {.which_body = lpsdpb_Call_add_event_tag};
    lpsdpb_AddEvent *add = &message.body.add_event;
    add->id = link_new_name(link);
    add->handle.size = GPU_HANDLE_SIZE;
    memcpy(add->handle.bytes, gpu_event_handle(slot->event), GPU_HANDLE_SIZE);
    atomic_store(&link->shares_gpu, true);
    code = link_ask(link, &message, NO_FD, NULL, deadline, fault);
    if (code == LPSD_OK) {
        slot->event_id = add->id;
    } else if (code == LPSD_INVALID_ARGUMENT) {
        /* The driver keeps events in a file in /dev/shm that only this user may open. */
        atomic_store(&slot->session->events_refused, true);
        return LPSD_OK;
    } else if (code == LPSD_TIMEOUT) {
        lpsdpb_Call undo = {.which_body = lpsdpb_Call_remove_event_tag,
                            .body.remove_event.id = add->id};
        sampler_lock(link->sampler);
        link_notify(link, &undo);
        sampler_unlock(link->sampler);
    }
    return code;
}

void slot_submit(struct request_slot *slot, const struct area *request)
{
    struct remote_session *session = slot->session;
    sampler_lock(session->link.sampler);
    link_submit(&session->link, &slot->exchange, request->region, request->offset);
    sampler_unlock(session->link.sampler);
}

lpsd_code slot_ask(struct request_slot *slot, lpsdpb_Call *message, uint64_t deadline,
                   struct fault *fault)
{
    struct link *link = &slot->session->link;
    lpsd_code code;
    sampler_lock(link->sampler);
    link_send(link, &slot->exchange, message, NO_FD);
    if (link_wait(link, &slot->exchange.ended, deadline, true)) {
        code = exchange_result(&slot->exchange, fault);
    } else {
        code = link_gave_up(link, fault);
        slot->unwanted = true;
    }
    sampler_unlock(link->sampler);
    return code;
}
