/* What embedded and connected samplers share, and the table of what they do differently. */
#ifndef LPSD_CLIENT_CORE_H
#define LPSD_CLIENT_CORE_H

#include <pthread.h>

#include "clients/lib/buffer.h"
#include "clients/lib/call.h"
#include "clients/lib/constraints/constraint.h"
#include "clients/lib/descriptor.h"
#include "clients/lib/input.h"
#include "clients/lib/process.h"
#include "core/base/sorted.h"
#include "lpsd.h"

/* Only call_watch is called with the sampler's lock held. */
struct sampler_ops {
    size_t buffer_size; /* of the struct that begins with a buffer, and starts zeroed */

    /* Whether or not it succeeds, stop and destroy follow. */
    lpsd_code (*open)(lpsd_sampler *sampler, const char *path, const lpsd_options *options,
                      struct fault *fault);

    /* Gives a new call what it keeps from one use to the next. False without memory. Whether or not
     * it succeeds, call_destroy follows. */
    bool (*call_init)(struct call *call);
    void (*call_destroy)(struct call *call);

    /* A call that starts is later finished or cancelled, once. */
    lpsd_code (*call_start)(struct call *call, struct fault *fault);
    /* Waits for the end or the deadline, and delivers the results. If the clock reaches `until`
     * before either, it returns LPSD_PENDING and the call goes on. */
    lpsd_code (*call_finish)(struct call *call, uint64_t until, struct fault *fault);
    void (*call_cancel)(struct call *call);
    /* Commits a finished call's tokens. NULL if the daemon does that before it answers. */
    lpsd_code (*call_commit)(struct call *call, const lpsd_array *tokens, struct fault *fault);
    /* Optional. The last step of every call, however it went. */
    void (*call_release)(struct call *call);
    /* Optional. Notices which calls have ended, and sees that the descriptor hears of the rest. */
    void (*call_watch)(struct call *call);

    /* Sets buffer->data from its `bytes` and `device`. */
    lpsd_code (*buffer_open)(lpsd_sampler *sampler, struct buffer *buffer, struct fault *fault);
    void (*buffer_close)(lpsd_sampler *sampler, struct buffer *buffer);

    /* Reaches the grammar service. Its handles last for as long as its epoch stays the same.
     * LPSD_PENDING from grammar_ask means that the epoch is over: start again in the next. */
    lpsd_code (*grammar_epoch)(lpsd_sampler *sampler, uint64_t deadline, uint32_t *epoch,
                               struct fault *fault);
    lpsd_code (*grammar_ask)(lpsd_sampler *sampler, struct grammar_request *request,
                             struct fault *fault);
    void (*grammar_close)(lpsd_sampler *sampler, struct handle handle);

    lpsd_code (*describe)(lpsd_sampler *sampler, char **json, struct fault *fault);

    /* Ends its threads or its connection, once nobody is inside. Only buffer_close and destroy
     * follow. */
    void (*stop)(lpsd_sampler *sampler);
    /* Frees what is left, once the buffers are gone. */
    void (*destroy)(lpsd_sampler *sampler);
};

struct lpsd_sampler {
    const struct sampler_ops *ops;
    const struct sampler_ops *buffer_ops; /* memory that a daemon can map suits the kernels too */
    struct remote *remote;                /* NULL if it is only embedded */
    struct embedded *embedded;            /* NULL if it is only connected */
    struct fallback *fallback;            /* NULL unless it is both */
    uint32_t generation;                  /* of the process that opened it */
    uint64_t timeout_ns;
    atomic_bool closed;
    atomic_bool stopped; /* the shutdown that closed it is complete */
    atomic_uint inside;  /* threads between sampler_enter and sampler_leave */

    pthread_mutex_t lock; /* over the rest */
    struct call_table calls;
    struct sorted buffers; /* by address */
    struct grammar_table grammars;
    struct descriptor descriptor;
};

/* False for NULL, and for a sampler of the parent process. */
bool sampler_is_ours(const lpsd_sampler *sampler);

/* Refuses NULL, and a sampler of the parent process. */
lpsd_code sampler_check(const lpsd_sampler *sampler, struct fault *fault);

/* As sampler_check, and refuses a closed sampler. lpsd_shutdown waits for those who entered. */
lpsd_code sampler_enter(lpsd_sampler *sampler, struct fault *fault);

static inline void sampler_leave(lpsd_sampler *sampler)
{
    atomic_fetch_sub(&sampler->inside, 1);
}

static inline lpsd_code fault_closed(struct fault *fault)
{
    return fault_set(fault, LPSD_INVALID_ARGUMENT, "the sampler is closed");
}

/* The deadline of a call that names `timeout_ns`, or 0 for the sampler's default. */
uint64_t sampler_deadline(const lpsd_sampler *sampler, uint64_t timeout_ns);

static inline void sampler_lock(lpsd_sampler *sampler)
{
    pthread_mutex_lock(&sampler->lock);
}

static inline void sampler_unlock(lpsd_sampler *sampler)
{
    pthread_mutex_unlock(&sampler->lock);
}

#endif
