/* Each call goes to one of two sides: the daemon of the current epoch, or the embedded kernels.
 *
 * A call that the daemon fails is run again on the other side. That is safe because the daemon
 * writes only to the connection's own memory, the seed of an unseeded call is drawn before either
 * side sees it, and constraints are rebuilt from the library's log. Only the reconnecting thread
 * ever waits for a new daemon, and calls return to it once it has the buffers and grammars. */
#include "clients/lib/fallback.h"

#include <errno.h>

#include "clients/lib/embedded/embedded.h"
#include "clients/lib/remote/connection.h"
#include "clients/lib/remote/remote.h"
#include "core/base/clock.h"
#include "core/base/text.h"
#include "core/base/thread.h"

/* The pause between attempts to connect doubles from the first to the longest. */
#define FIRST_PAUSE_NS (10 * NS_PER_MS)
#define LONGEST_PAUSE_NS (500 * NS_PER_MS)

#define FIRST_STATE_SIZE SIZE_THROUGH(lpsd_fallback_state, reason)

struct fallback {
    _Atomic uint64_t calls;
    pthread_t thread;
    bool has_thread;

    /* Written under the sampler's lock. */
    _Atomic uint32_t epoch; /* of the connection that calls use, or EPOCH_EMBEDDED */
    _Atomic uint64_t changes;
    bool unfit; /* the daemon lives but cannot serve this sampler, so only its successor is tried */
    char reason[sizeof((lpsd_fallback_state *)NULL)->reason];
    pthread_cond_t changed;
};

static const struct sampler_ops *side_of(uint32_t epoch)
{
    return epoch == EPOCH_EMBEDDED ? &embedded_ops : &remote_ops;
}

/* Needs the sampler's lock. */
static void epoch_set(struct fallback *self, uint32_t epoch)
{
    self->epoch = epoch;
    self->changes++;
    pthread_cond_signal(&self->changed);
}

/* Leaves the daemon of `epoch`, unless another thread has done so already. */
static void fall_back(lpsd_sampler *sampler, uint32_t epoch, const struct fault *cause)
{
    struct fallback *self = sampler->fallback;
    sampler_lock(sampler);
    if (self->epoch == epoch) {
        self->unfit = cause->code == LPSD_UNSUPPORTED;
        if (!self->unfit)
            connection_abort(sampler, cause);
        text_repair(cause->message, strlen(cause->message), self->reason, sizeof self->reason);
        epoch_set(self, EPOCH_EMBEDDED);
    }
    sampler_unlock(sampler);
}

/* Judges how a step in `epoch` ended. True if the daemon failed it, so that it must be repeated. */
static bool must_repeat(lpsd_sampler *sampler, uint32_t epoch, lpsd_code code,
                        const struct fault *fault)
{
    bool is_full = epoch != EPOCH_EMBEDDED && (code == LPSD_BUSY || code == LPSD_NO_MEMORY);
    if (!is_full && code != LPSD_UNAVAILABLE && code != LPSD_UNSUPPORTED &&
        code != LPSD_PROTOCOL_ERROR)
        return false;
    if (epoch != EPOCH_EMBEDDED) {
        fall_back(sampler, epoch, fault);
        return true;
    }
    /* What this process cannot do either is not held against the daemon. */
    sampler_lock(sampler);
    sampler->fallback->unfit = false;
    sampler_unlock(sampler);
    return false;
}

/* ---- Reconnecting ---- */

/* Whether a daemon that refused a connection, a buffer or a tokenizer may yet take it. */
static bool failure_may_pass(lpsd_code code)
{
    return code == LPSD_UNAVAILABLE || code == LPSD_TIMEOUT || code == LPSD_BUSY ||
           code == LPSD_NO_MEMORY;
}

/* Needs the sampler's lock, which it releases meanwhile. */
static void reconnect_try(lpsd_sampler *sampler)
{
    struct fallback *self = sampler->fallback;
    struct fault fault;
    uint32_t epoch = EPOCH_EMBEDDED;
    bool unfit = self->unfit;
    sampler_unlock(sampler);
    bool hopeless = unfit && connection_is_alive(sampler);
    bool ready = !hopeless && connection_renew(sampler, NO_DEADLINE, &epoch, &fault) == LPSD_OK &&
                 grammars_warm(sampler, epoch, &fault) == LPSD_OK;
    sampler_lock(sampler);
    if (ready)
        epoch_set(self, epoch);
    else if (!hopeless)
        self->unfit = !failure_may_pass(fault.code);
    if (!ready && !hopeless && !self->unfit) /* a full daemon gets back what it did take */
        connection_abort(sampler, &fault);
}

static void *reconnect_main(void *argument)
{
    lpsd_sampler *sampler = argument;
    struct fallback *self = sampler->fallback;
    uint64_t pause = FIRST_PAUSE_NS;
    pthread_setname_np(pthread_self(), "lpsd-reconnect");
    sampler_lock(sampler);
    while (!atomic_load(&sampler->closed)) {
        struct timespec end = clock_timespec(clock_after(pause));
        if (self->epoch != EPOCH_EMBEDDED) {
            uint64_t connected_at = clock_now();
            pthread_cond_wait(&self->changed, &sampler->lock);
            /* A daemon that fails as soon as it is used does not earn a short pause. */
            if (clock_now() - connected_at > LONGEST_PAUSE_NS)
                pause = FIRST_PAUSE_NS;
        } else if (pthread_cond_timedwait(&self->changed, &sampler->lock, &end) == ETIMEDOUT) {
            reconnect_try(sampler);
            pause = clock_earlier(2 * pause, LONGEST_PAUSE_NS);
        }
    }
    sampler_unlock(sampler);
    return NULL;
}

/* ---- Calls ---- */

static bool fallback_call_init(struct call *call)
{
    return remote_ops.call_init(call) && embedded_ops.call_init(call);
}

static void fallback_call_destroy(struct call *call)
{
    remote_ops.call_destroy(call);
    embedded_ops.call_destroy(call);
}

static lpsd_code fallback_call_start(struct call *call, struct fault *fault)
{
    struct fallback *self = call->sampler->fallback;
    /* A call goes where its constraints' handles lie. */
    call->epoch = call->pins.epoch != 0 ? call->pins.epoch : self->epoch;
    call->side = side_of(call->epoch);
    call->over_capacity = false;
    lpsd_code code = call->side->call_start(call, fault);
    if (call->over_capacity)
        return code;
    if (code == LPSD_OK && call->epoch == EPOCH_EMBEDDED)
        self->calls++;
    return must_repeat(call->sampler, call->epoch, code, fault) ? call_restart(call, fault) : code;
}

static lpsd_code fallback_call_finish(struct call *call, uint64_t until, struct fault *fault)
{
    for (;;) {
        lpsd_code code = call->side->call_finish(call, until, fault);
        if (!must_repeat(call->sampler, call->epoch, code, fault) ||
            (code = call_restart(call, fault)) != LPSD_OK)
            return code;
    }
}

/* ---- The rest ---- */

static lpsd_code fallback_grammar_epoch(lpsd_sampler *sampler, uint64_t deadline, uint32_t *epoch,
                                        struct fault *fault)
{
    (void)deadline;
    (void)fault;
    *epoch = sampler->fallback->epoch;
    return LPSD_OK;
}

static lpsd_code fallback_grammar_ask(lpsd_sampler *sampler, struct grammar_request *request,
                                      struct fault *fault)
{
    lpsd_code code = side_of(request->epoch)->grammar_ask(sampler, request, fault);
    return must_repeat(sampler, request->epoch, code, fault) ? LPSD_PENDING : code;
}

static void fallback_grammar_close(lpsd_sampler *sampler, struct handle handle)
{
    side_of(handle.epoch)->grammar_close(sampler, handle);
}

static lpsd_code fallback_describe(lpsd_sampler *sampler, char **json, struct fault *fault)
{
    for (;;) {
        uint32_t epoch = sampler->fallback->epoch;
        lpsd_code code = side_of(epoch)->describe(sampler, json, fault);
        if (!must_repeat(sampler, epoch, code, fault))
            return code;
    }
}

static void fallback_stop(lpsd_sampler *sampler)
{
    struct fallback *self = sampler->fallback;
    if (self != NULL && self->has_thread) {
        sampler_lock(sampler);
        pthread_cond_signal(&self->changed);
        sampler_unlock(sampler);
        pthread_join(self->thread, NULL);
    }
    remote_ops.stop(sampler);
    embedded_ops.stop(sampler);
}

static void fallback_destroy(lpsd_sampler *sampler)
{
    remote_ops.destroy(sampler);
    embedded_ops.destroy(sampler);
    if (sampler->fallback != NULL)
        pthread_cond_destroy(&sampler->fallback->changed);
    free(sampler->fallback);
}

static lpsd_code fallback_open(lpsd_sampler *sampler, const char *path, const lpsd_options *options,
                               struct fault *fault)
{
    struct fallback *self = sampler->fallback = calloc(1, sizeof *self);
    if (self == NULL)
        return fault_memory(fault, "a sampler");
    thread_cond_init(&self->changed);
    if (remote_ops.open(sampler, path, options, fault) != LPSD_OK ||
        embedded_ops.open(sampler, path, options, fault) != LPSD_OK)
        return fault->code;

    /* A path that is no path, or a daemon that denies this user, is a mistake to report. */
    uint32_t epoch = 0;
    lpsd_code code = connection_renew(sampler, sampler_deadline(sampler, 0), &epoch, fault);
    self->epoch = epoch;
    if (failure_may_pass(code))
        fall_back(sampler, epoch, fault);
    else if (code != LPSD_OK)
        return code;
    errno = thread_spawn(&self->thread, reconnect_main, sampler);
    self->has_thread = errno == 0;
    return self->has_thread ? LPSD_OK
                            : fault_errno(fault, LPSD_INTERNAL_ERROR, "cannot start a thread");
}

/* A call's other steps are those of call->side, and the buffers are those of remote_ops. */
const struct sampler_ops fallback_ops = {
    .open = fallback_open,
    .call_init = fallback_call_init,
    .call_destroy = fallback_call_destroy,
    .call_start = fallback_call_start,
    .call_finish = fallback_call_finish,
    .grammar_epoch = fallback_grammar_epoch,
    .grammar_ask = fallback_grammar_ask,
    .grammar_close = fallback_grammar_close,
    .describe = fallback_describe,
    .stop = fallback_stop,
    .destroy = fallback_destroy,
};

uint64_t lpsd_fallback_changes(const lpsd_sampler *sampler)
{
    return sampler != NULL && sampler->fallback != NULL ? sampler->fallback->changes : 0;
}

lpsd_code lpsd_get_fallback_state(lpsd_sampler *sampler, lpsd_fallback_state *state)
{
    struct fault *fault = thread_fault();
    if (sampler_check(sampler, fault) != LPSD_OK ||
        sized_check(state, FIRST_STATE_SIZE, "state", fault) != LPSD_OK)
        return fault->code;
    const struct fallback *self = sampler->fallback;
    uint32_t size = state->size;
    memset(state, 0, size);
    state->size = size;
    if (self == NULL)
        return LPSD_OK;
    sampler_lock(sampler);
    state->active = self->epoch == EPOCH_EMBEDDED;
    state->changes = self->changes;
    state->calls = self->calls;
    memcpy(state->reason, self->reason, sizeof state->reason);
    sampler_unlock(sampler);
    return LPSD_OK;
}
