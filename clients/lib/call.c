#include "clients/lib/call.h"

#include <inttypes.h>
#include <stdlib.h>

#include "clients/lib/core.h"
#include "core/base/clock.h"

/* A ticket is a call's index, under a count of its uses that starts at 1. */
#define TICKET_USE (UINT64_C(1) << 20U)

static void call_free(struct call *call)
{
    call->sampler->ops->call_destroy(call);
    pins_destroy(&call->pins);
    free(call);
}

/* Needs the sampler's lock. */
static void call_rewind(struct call *call)
{
    call->ended = false;
    call->wake_fd = -1;
    call->recheck_at = NO_DEADLINE;
}

static struct call *call_new(lpsd_sampler *sampler)
{
    struct call_table *table = &sampler->calls;
    struct call **all = realloc(table->all, (table->count + 1) * sizeof(struct call *));
    if (all == NULL)
        return NULL;
    table->all = all;
    struct call *call = calloc(1, sizeof *call);
    if (call == NULL)
        return NULL;
    call->sampler = sampler;
    call->pins.sampler = sampler;
    call->side = sampler->ops;
    if (!sampler->ops->call_init(call)) {
        call_free(call);
        return NULL;
    }
    call->ticket = table->count;
    all[table->count++] = call;
    return call;
}

static lpsd_code call_take(lpsd_sampler *sampler, bool blocking, struct call **taken,
                           struct fault *fault)
{
    struct call_table *table = &sampler->calls;
    if (!blocking && table->tickets == MAX_TICKETS)
        return fault_set(fault, LPSD_BUSY, "%d requests are in flight; collect one first",
                         MAX_TICKETS);
    struct call *call = LIST_FIRST(&table->free);
    if (call != NULL)
        LIST_REMOVE(call, link);
    else
        call = call_new(sampler);
    if (call == NULL)
        return fault_memory(fault, "a call");
    call->state = CALL_IN_USE;
    call->ticket += TICKET_USE;
    call->blocking = blocking;
    call_rewind(call);
    table->tickets += blocking ? 0 : 1;
    *taken = call;
    return LPSD_OK;
}

static void descriptor_update(lpsd_sampler *sampler)
{
    uint64_t due = NO_DEADLINE;
    int source = -1;
    const struct call *call = LIST_FIRST(&sampler->calls.watched);
    for (; call != NULL; call = LIST_NEXT(call, link)) {
        due = clock_earlier(due, call->ended ? 0 : clock_earlier(call->deadline, call->recheck_at));
        source = call->ended ? source : call->wake_fd;
    }
    descriptor_set_source(&sampler->descriptor, source);
    descriptor_set_due(&sampler->descriptor, due);
}

/* Needs the sampler's lock. */
static void call_set_watched(struct call *call, bool watched)
{
    if (call->watched == watched)
        return;
    call->watched = watched;
    if (watched)
        LIST_INSERT_HEAD(&call->sampler->calls.watched, call, link);
    else
        LIST_REMOVE(call, link);
    descriptor_update(call->sampler);
}

static void call_release(struct call *call)
{
    lpsd_sampler *sampler = call->sampler;
    if (call->side->call_release != NULL)
        call->side->call_release(call);
    pins_release(&call->pins);
    while (call->given_count > 0) {
        struct buffer *buffer = call->given[--call->given_count].buffer;
        if (buffer != NULL)
            buffer_release(sampler, buffer);
    }

    sampler_lock(sampler);
    call_set_watched(call, false);
    call->state = CALL_FREE;
    sampler->calls.tickets -= call->blocking ? 0 : 1;
    LIST_INSERT_HEAD(&sampler->calls.free, call, link);
    sampler_unlock(sampler);
}

void call_mark_ended(struct call *call)
{
    call->ended = true;
    if (call->watched)
        descriptor_update(call->sampler);
}

static void call_list_arguments(struct call *call)
{
    uint32_t count = 0;
    sampler_lock(call->sampler);
    for (uint32_t id = 0; id < ARGUMENT_COUNT; id++) {
        const lpsd_array *array = batch_argument(&call->task.args, id);
        /* A daemon has scratch memory of its own. */
        if (array->place != LPSD_ABSENT && id != ARGUMENT_ID(workspace))
            call->given[count++] = (struct given_argument){
                id, array->place != LPSD_VALUE ? buffer_hold(call->sampler, array) : NULL};
    }
    sampler_unlock(call->sampler);
    call->given_count = count;
}

static lpsd_code call_prepare(struct call *call, lpsd_op op, const lpsd_batch *batch,
                              struct fault *fault)
{
    lpsd_batch *args = &call->task.args;
    lpsd_code code = task_init(&call->task, op, batch, fault);
    if (code != LPSD_OK)
        return code;
    call->deadline = sampler_deadline(call->sampler, args->timeout_ns);
    call->unseeded = args->seed.place == LPSD_ABSENT && task_needs_seed(&call->task);
    if (call->unseeded)
        args->seed = lpsd_integer((int64_t)lpsd_random_seed());
    code = pins_hold(&call->pins, &call->task, fault);
    call_list_arguments(call);
    return code == LPSD_OK ? pins_find_handles(&call->pins, &call->task, call->deadline, fault)
                           : code;
}

lpsd_code call_start(lpsd_sampler *sampler, lpsd_op op, const lpsd_batch *batch, bool blocking,
                     struct call **call, struct fault *fault)
{
    sampler_lock(sampler);
    lpsd_code code = call_take(sampler, blocking, call, fault);
    sampler_unlock(sampler);
    if (code != LPSD_OK)
        return code;

    code = call_prepare(*call, op, batch, fault);
    if (code == LPSD_OK)
        code = sampler->ops->call_start(*call, fault);
    if (code != LPSD_OK)
        call_release(*call);
    return code;
}

static lpsd_code call_commit(struct call *call, struct fault *fault)
{
    const struct sampler_ops *ops = call->side;
    lpsd_array tokens;
    lpsd_code code = pins_fetch_committed(&call->pins, &call->task, &tokens, fault);
    if (code == LPSD_OK && ops->call_commit != NULL)
        code = ops->call_commit(call, &tokens, fault);
    if (code == LPSD_OK)
        pins_record(&call->pins, &tokens);
    return code;
}

/* After a failure the daemon may have committed, or may still be at work. */
static void call_abandon_constraints(struct call *call)
{
    if (call->side->call_commit == NULL)
        pins_abandon(&call->pins);
}

lpsd_code call_restart(struct call *call, struct fault *fault)
{
    /* A call that starts may end without the lock, so the descriptor must not look at it. */
    sampler_lock(call->sampler);
    bool watched = call->watched;
    call_set_watched(call, false);
    call_rewind(call);
    sampler_unlock(call->sampler);

    lpsd_code code = pins_find_handles(&call->pins, &call->task, call->deadline, fault);
    if (code == LPSD_OK)
        code = call->sampler->ops->call_start(call, fault);
    if (code == LPSD_OK && watched) {
        sampler_lock(call->sampler);
        call_set_watched(call, true);
        sampler_unlock(call->sampler);
    }
    return code;
}

lpsd_code call_finish(struct call *call, uint64_t until, struct fault *fault)
{
    lpsd_code code = call->sampler->ops->call_finish(call, until, fault);
    if (code == LPSD_PENDING)
        return code;
    if (code == LPSD_OK && call->pins.epoch != 0 && call->pins.commits)
        code = call_commit(call, fault);
    if (code != LPSD_OK)
        call_abandon_constraints(call);
    call_release(call);
    return code;
}

void call_cancel(struct call *call)
{
    call->side->call_cancel(call);
    call_abandon_constraints(call);
    call_release(call);
}

lpsd_ticket call_shelve(struct call *call)
{
    lpsd_sampler *sampler = call->sampler;
    sampler_lock(sampler);
    call->state = CALL_TICKETED;
    lpsd_ticket ticket = call->ticket;
    sampler_unlock(sampler);
    return ticket;
}

lpsd_code call_claim(lpsd_sampler *sampler, lpsd_ticket ticket, struct call **claimed,
                     struct fault *fault)
{
    uint64_t index = ticket % TICKET_USE;

    sampler_lock(sampler);
    struct call *call = index < sampler->calls.count ? sampler->calls.all[index] : NULL;
    bool open = call != NULL && call->ticket == ticket && call->state == CALL_TICKETED;
    if (open)
        call->state = CALL_IN_USE;
    sampler_unlock(sampler);

    if (!open)
        return fault_set(fault, LPSD_INVALID_ARGUMENT,
                         "ticket %" PRIu64 " is unknown, spent, or in use by another thread",
                         ticket);
    *claimed = call;
    return LPSD_OK;
}

bool call_watch(struct call *call)
{
    lpsd_sampler *sampler = call->sampler;
    sampler_lock(sampler);
    uint64_t recheck_at = call->recheck_at;
    if (call->side->call_watch != NULL)
        call->side->call_watch(call);
    bool pending = !call->ended && clock_now() < call->deadline;
    if (pending && call->watched && call->recheck_at != recheck_at)
        descriptor_update(sampler);
    if (pending)
        call_set_watched(call, true);
    sampler_unlock(sampler);
    return pending;
}

void calls_destroy(lpsd_sampler *sampler)
{
    struct call_table *table = &sampler->calls;
    for (uint32_t i = 0; i < table->count; i++) {
        if (table->all[i]->state == CALL_TICKETED)
            call_cancel(table->all[i]);
    }
    for (uint32_t i = 0; i < table->count; i++)
        call_free(table->all[i]);
    free(table->all);
}
