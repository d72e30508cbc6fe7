#include "clients/lpsctl/sampler.h"

#include <stdlib.h>

#include "clients/lpsctl/base/choice.h"
#include "clients/lpsctl/base/errors.h"
#include "core/batch/limits.h"

/* These count from LPSD_TRANSPORT_RING, since the default has no name. */
static const char *transport_choice(int choice)
{
    static const char *const names[] = {"ring", "socket"};
    return CHOICE_NAME(names, choice);
}

static const char *backend_choice(int choice)
{
    static const char *const names[] = {"auto", "cpu", "cuda"};
    return CHOICE_NAME(names, choice);
}

static lpsd_code sampler_check_mode(const struct options *options, struct fault *fault)
{
    const char *const *given = options->values;
    if (given[OPT_EMBEDDED] && (given[OPT_SOCKET] || given[OPT_TRANSPORT]))
        return refuse(fault, "--%s is for a daemon, and --embedded uses none",
                      option_name(given[OPT_SOCKET] ? OPT_SOCKET : OPT_TRANSPORT));
    if (!given[OPT_EMBEDDED] && (given[OPT_THREADS] || given[OPT_BACKEND]))
        return refuse(fault, "--%s needs --embedded; a daemon has its own setting",
                      option_name(given[OPT_THREADS] ? OPT_THREADS : OPT_BACKEND));
    return LPSD_OK;
}

lpsd_code sampler_choose(const struct options *options, uint64_t timeout_ns,
                         struct sampler_choice *choice, struct fault *fault)
{
    TRY(sampler_check_mode(options, fault));
    const char *socket = options->values[OPT_SOCKET];
    if (socket && !*socket)
        return refuse(fault, "--socket is empty");
    if (!socket)
        socket = getenv("LPSD_SOCKET");
    *choice = (struct sampler_choice){
        .embedded = options->values[OPT_EMBEDDED] != NULL,
        .socket = socket && *socket ? socket : LPSD_DEFAULT_SOCKET,
        .options = {.size = sizeof(lpsd_options), .timeout_ns = timeout_ns, .name = "lpsctl"}};
    int transport = -1;
    int backend = LPSD_BACKEND_AUTO;
    TRY(option_choice(options, OPT_TRANSPORT, transport_choice, &transport, fault));
    TRY(option_choice(options, OPT_BACKEND, backend_choice, &backend, fault));
    if (transport >= 0)
        choice->options.transport = (uint32_t)(LPSD_TRANSPORT_RING + transport);
    choice->options.backend = (uint32_t)backend;
    TRY(option_count(options, OPT_THREADS, 1, POOL_MAX_THREADS, &choice->options.threads, fault));
    return option_duration(options, OPT_TIMEOUT, &choice->options.timeout_ns, fault);
}

lpsd_code choice_open(const struct sampler_choice *choice, lpsd_sampler **sampler,
                      struct fault *fault)
{
    return fault_from_library(fault, choice->embedded
                                         ? lpsd_embedded(&choice->options, sampler)
                                         : lpsd_connect(choice->socket, &choice->options, sampler));
}
