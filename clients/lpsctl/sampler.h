/* The sampler that the general options choose. */
#ifndef LPSCTL_SAMPLER_H
#define LPSCTL_SAMPLER_H

#include "clients/lpsctl/options.h"
#include "core/base/clock.h"
#include "lpsd.h"

#define SAMPLING_TIMEOUT_NS (60 * NS_PER_S)
#define QUERY_TIMEOUT_NS (5 * NS_PER_S)

struct sampler_choice {
    bool embedded;
    const char *socket;
    lpsd_options options;
};

/* `timeout_ns` holds unless --timeout is given. */
lpsd_code sampler_choose(const struct options *options, uint64_t timeout_ns,
                         struct sampler_choice *choice, struct fault *fault);
lpsd_code choice_open(const struct sampler_choice *choice, lpsd_sampler **sampler,
                      struct fault *fault);

#endif
