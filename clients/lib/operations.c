/* The public ways to run a batch: blocking, or by ticket. */
#include "clients/lib/core.h"
#include "core/base/clock.h"
#include "kernels/cpu/cpu.h"

static lpsd_code batch_run(lpsd_sampler *sampler, lpsd_op op, const lpsd_batch *batch)
{
    struct fault *fault = thread_fault();
    struct call *call;
    lpsd_code code = sampler_enter(sampler, fault);
    if (code != LPSD_OK)
        return code;
    code = call_start(sampler, op, batch, true, &call, fault);
    if (code == LPSD_OK)
        code = call_finish(call, NO_DEADLINE, fault);
    sampler_leave(sampler);
    return code;
}

lpsd_code lpsd_sample(lpsd_sampler *sampler, const lpsd_batch *batch)
{
    return batch_run(sampler, LPSD_OP_SAMPLE, batch);
}

lpsd_code lpsd_filter(lpsd_sampler *sampler, const lpsd_batch *batch)
{
    return batch_run(sampler, LPSD_OP_FILTER, batch);
}

lpsd_code lpsd_apply_token_bitmask(lpsd_sampler *sampler, const lpsd_batch *batch)
{
    return batch_run(sampler, LPSD_OP_APPLY_TOKEN_BITMASK, batch);
}

lpsd_code lpsd_score(lpsd_sampler *sampler, const lpsd_batch *batch)
{
    return batch_run(sampler, LPSD_OP_SCORE, batch);
}

lpsd_code lpsd_verify(lpsd_sampler *sampler, const lpsd_batch *batch)
{
    return batch_run(sampler, LPSD_OP_VERIFY, batch);
}

lpsd_code lpsd_submit(lpsd_sampler *sampler, lpsd_op op, const lpsd_batch *batch,
                      lpsd_ticket *ticket)
{
    struct fault *fault = thread_fault();
    struct call *call;
    if (ticket == NULL)
        return fault_null(fault, "ticket");
    lpsd_code code = sampler_enter(sampler, fault);
    if (code != LPSD_OK)
        return code;
    code = call_start(sampler, op, batch, false, &call, fault);
    if (code == LPSD_OK)
        *ticket = call_shelve(call);
    sampler_leave(sampler);
    return code;
}

/* What is done with a ticket's call. LPSD_PENDING keeps the ticket. */
typedef lpsd_code ticket_action(struct call *call, uint64_t until, struct fault *fault);

static lpsd_code ticket_act(lpsd_sampler *sampler, lpsd_ticket ticket, ticket_action *action,
                            uint64_t until)
{
    struct fault *fault = thread_fault();
    struct call *call;
    lpsd_code code = sampler_enter(sampler, fault);
    if (code != LPSD_OK) {
        /* The caller may now free the ticket's arrays, so a shutdown under way must end first. */
        lpsd_shutdown(sampler);
        return code;
    }
    code = call_claim(sampler, ticket, &call, fault);
    if (code == LPSD_OK) {
        code = action(call, until, fault);
        if (code == LPSD_PENDING)
            call_shelve(call);
    }
    sampler_leave(sampler);
    return code;
}

static lpsd_code act_poll(struct call *call, uint64_t until, struct fault *fault)
{
    lpsd_code code = LPSD_PENDING;
    /* A call that has ended can start again, if its sampler falls back. That is not waited for. */
    while (code == LPSD_PENDING && !call_watch(call))
        code = call_finish(call, clock_now() < call->deadline ? 0 : until, fault);
    return code;
}

static lpsd_code act_cancel(struct call *call, uint64_t until, struct fault *fault)
{
    (void)until;
    (void)fault;
    call_cancel(call);
    return LPSD_OK;
}

lpsd_code lpsd_wait(lpsd_sampler *sampler, lpsd_ticket ticket)
{
    return ticket_act(sampler, ticket, call_finish, NO_DEADLINE);
}

lpsd_code lpsd_wait_for(lpsd_sampler *sampler, lpsd_ticket ticket, uint64_t patience_ns)
{
    return ticket_act(sampler, ticket, call_finish, clock_after(patience_ns));
}

lpsd_code lpsd_poll(lpsd_sampler *sampler, lpsd_ticket ticket)
{
    return ticket_act(sampler, ticket, act_poll, NO_DEADLINE);
}

lpsd_code lpsd_cancel(lpsd_sampler *sampler, lpsd_ticket ticket)
{
    return ticket_act(sampler, ticket, act_cancel, NO_DEADLINE);
}

lpsd_code lpsd_descriptor(lpsd_sampler *sampler, int *fd)
{
    struct fault *fault = thread_fault();
    if (fd == NULL)
        return fault_null(fault, "fd");
    lpsd_code code = sampler_enter(sampler, fault);
    if (code != LPSD_OK)
        return code;
    sampler_lock(sampler);
    code = descriptor_open(&sampler->descriptor, fault);
    if (code == LPSD_OK)
        *fd = sampler->descriptor.epoll;
    sampler_unlock(sampler);
    sampler_leave(sampler);
    return code;
}

const char *lpsd_bad_parameter(lpsd_op op, const lpsd_batch *batch, uint32_t output)
{
    struct task task;
    struct fault unused;
    bool readable = task_init(&task, op, batch, &unused) == LPSD_OK && !task.on_device;
    return readable && output < task.count ? cpu_bad_parameter(&task, output) : NULL;
}
