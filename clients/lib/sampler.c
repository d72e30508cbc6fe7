/* Opens and closes samplers. */
#include <stdlib.h>

#include "clients/lib/embedded/embedded.h"
#include "clients/lib/fallback.h"
#include "clients/lib/remote/remote.h"
#include "core/base/clock.h"

#define FIRST_OPTIONS_SIZE SIZE_THROUGH(lpsd_options, backend)
#define SHUTDOWN_POLL_NS (200 * NS_PER_US)

static lpsd_code sampler_open(bool connected, const char *path, const lpsd_options *options,
                              lpsd_sampler **sampler)
{
    struct fault *fault = thread_fault();
    lpsd_options settings = {0};
    if (sampler == NULL)
        return fault_null(fault, "sampler");
    if (options != NULL && sized_copy(&settings, sizeof settings, options, FIRST_OPTIONS_SIZE,
                                      "options", fault) != LPSD_OK)
        return fault->code;

    lpsd_sampler *made = calloc(1, sizeof *made);
    if (made == NULL)
        return fault_memory(fault, "a sampler");
    made->ops = !connected ? &embedded_ops : settings.fallback != 0 ? &fallback_ops : &remote_ops;
    made->buffer_ops = connected ? &remote_ops : &embedded_ops;
    made->generation = process_generation();
    made->timeout_ns = settings.timeout_ns;
    pthread_mutex_init(&made->lock, NULL);
    descriptor_init(&made->descriptor);

    lpsd_code code = made->ops->open(made, path, &settings, fault);
    if (code == LPSD_OK)
        *sampler = made;
    else
        lpsd_close(made);
    return code;
}

lpsd_code lpsd_connect(const char *path, const lpsd_options *options, lpsd_sampler **sampler)
{
    return sampler_open(true, path, options, sampler);
}

lpsd_code lpsd_embedded(const lpsd_options *options, lpsd_sampler **sampler)
{
    return sampler_open(false, NULL, options, sampler);
}

void lpsd_shutdown(lpsd_sampler *sampler)
{
    const struct timespec pause = clock_timespec(SHUTDOWN_POLL_NS);
    if (!sampler_is_ours(sampler))
        return;
    if (atomic_exchange(&sampler->closed, true)) {
        /* This caller, too, may free the arrays of its tickets next. */
        while (!atomic_load(&sampler->stopped))
            nanosleep(&pause, NULL);
        return;
    }
    while (atomic_load(&sampler->inside) > 0)
        nanosleep(&pause, NULL);

    calls_destroy(sampler);
    sampler->ops->stop(sampler);
    sampler_lock(sampler);
    descriptor_set_due(&sampler->descriptor, 0);
    sampler_unlock(sampler);
    atomic_store(&sampler->stopped, true);
}

void lpsd_close(lpsd_sampler *sampler)
{
    /* After a fork, threads that no longer exist may hold its locks, so a child leaves it be. */
    if (!sampler_is_ours(sampler))
        return;
    lpsd_shutdown(sampler);
    constraints_destroy(sampler);
    tokenizers_destroy(sampler);
    buffers_destroy(sampler);
    descriptor_destroy(&sampler->descriptor);
    pthread_mutex_destroy(&sampler->lock);
    sampler->ops->destroy(sampler);
    free(sampler);
}

lpsd_code lpsd_describe(lpsd_sampler *sampler, char **json)
{
    struct fault *fault = thread_fault();
    if (json == NULL)
        return fault_null(fault, "json");
    lpsd_code code = sampler_enter(sampler, fault);
    if (code != LPSD_OK)
        return code;
    code = sampler->ops->describe(sampler, json, fault);
    sampler_leave(sampler);
    return code;
}
