/* One call of an operation, from its submission until its results are collected. */
#ifndef LPSD_CALL_H
#define LPSD_CALL_H

#include <sys/queue.h>

#include "clients/lib/buffer.h"
#include "clients/lib/constraints/pins.h"
#include "core/batch/task.h"

/* Tickets that a sampler holds at once. A daemon may allow fewer. */
#define MAX_TICKETS 1024

/* An argument that is present. A call lists these, so that the absent ones cost it one look. */
struct given_argument {
    uint32_t id;
    struct buffer *buffer; /* from lpsd_alloc, if the array lies in one; the call holds it */
};

enum call_state {
    CALL_FREE,
    CALL_IN_USE,  /* by the thread that starts, finishes or cancels it */
    CALL_TICKETED /* by nobody, until its ticket is shown */
};

/* Calls are reused, so that the steady state allocates nothing. */
struct call {
    lpsd_sampler *sampler;
    const struct sampler_ops *side; /* that runs it: embedded_ops or remote_ops */
    uint32_t epoch;                 /* with a fallback: the one that it was started in */
    bool over_capacity;             /* its LPSD_BUSY means that the caller holds too many tickets */
    struct remote_call *remote;
    struct embedded_call *embedded;
    uint64_t deadline;
    bool blocking; /* so it cannot be cancelled */
    bool unseeded; /* its seed is fresh entropy */

    /* Under the sampler's lock. */
    enum call_state state;
    lpsd_ticket ticket;
    bool ended;
    int wake_fd;           /* turns readable when it may have ended; or -1 */
    uint64_t recheck_at;   /* when to look whether the daemon has stalled */
    bool watched;          /* lpsd_poll has found it pending */
    LIST_ENTRY(call) link; /* among the free or the watched */

    struct constraint_pins pins;
    struct task task;
    uint32_t given_count;
    struct given_argument given[ARGUMENT_COUNT];
};

struct call_table {
    struct call **all;
    uint32_t count;
    uint32_t tickets;
    LIST_HEAD(, call) free;
    LIST_HEAD(, call) watched;
};

/* Checks a batch and starts it. The call is then in use. */
lpsd_code call_start(lpsd_sampler *sampler, lpsd_op op, const lpsd_batch *batch, bool blocking,
                     struct call **call, struct fault *fault);

/* Starts a call anew, with the same arguments, after the daemon has failed it. */
lpsd_code call_restart(struct call *call, struct fault *fault);

/* These free a call that is in use, unless the clock reaches `until`: that is LPSD_PENDING. */
lpsd_code call_finish(struct call *call, uint64_t until, struct fault *fault);
void call_cancel(struct call *call);

/* Exchange a call that is in use for its ticket, and back. */
lpsd_ticket call_shelve(struct call *call);
lpsd_code call_claim(lpsd_sampler *sampler, lpsd_ticket ticket, struct call **claimed,
                     struct fault *fault);

/* Whether finishing the call would block. If so, the descriptor tells when that ends. */
bool call_watch(struct call *call);

/* Says that finishing the call would no longer block. Needs the sampler's lock. */
void call_mark_ended(struct call *call);

/* Cancels every ticket, and frees the table. */
void calls_destroy(lpsd_sampler *sampler);

#endif
