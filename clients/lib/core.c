#include "clients/lib/core.h"

#include "core/base/clock.h"

lpsd_code sampler_check(const lpsd_sampler *sampler, struct fault *fault)
{
    if (sampler == NULL)
        return fault_null(fault, "sampler");
    if (sampler->generation != process_generation())
        return fault_set(fault, LPSD_INVALID_ARGUMENT,
                         "sampler was opened before a fork; open another in this process");
    return LPSD_OK;
}

lpsd_code sampler_enter(lpsd_sampler *sampler, struct fault *fault)
{
    lpsd_code code = sampler_check(sampler, fault);
    if (code != LPSD_OK)
        return code;
    atomic_fetch_add(&sampler->inside, 1);
    if (!atomic_load(&sampler->closed))
        return LPSD_OK;
    sampler_leave(sampler);
    return fault_closed(fault);
}

uint64_t sampler_deadline(const lpsd_sampler *sampler, uint64_t timeout_ns)
{
    if (timeout_ns == 0)
        timeout_ns = sampler->timeout_ns;
    return timeout_ns == 0 ? NO_DEADLINE : clock_after(timeout_ns);
}

bool sampler_is_ours(const lpsd_sampler *sampler)
{
    return sampler != NULL && sampler->generation == process_generation();
}
