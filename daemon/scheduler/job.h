/* A job is a request, or a call on a grammar, from its admission to its answer.
 *
 * A request is admitted from a ring or the socket, and waits in a back end's queue. Threads take
 * slices of it from there, and each holds it meanwhile, as does the grammar service while it
 * computes masks. A job that is neither queued nor held is answered. */
#ifndef LPSD_SCHEDULER_JOB_H
#define LPSD_SCHEDULER_JOB_H

#include "daemon/scheduler/session.h"

enum job_stage {
    JOB_UNCHECKED, /* its first turn, always on QUEUE_CPU, checks it */
    JOB_UNMASKED,  /* its constraints wait for drafts that the GPU has yet to produce */
    JOB_READY,
    JOB_COMMITTING /* too late to cancel */
};

struct job {
    struct session *session;
    struct list_node member; /* in its session's jobs or spares, or in the scheduler's answered */
    struct list_node turn;   /* in its session's queue */
    uint64_t id;
    uint64_t admitted_at;
    bool from_ring;
    bool is_grammar_call;
    bool closing_handle; /* a GRAMMAR_CLOSE, which no limit refuses or counts */
    unsigned wake_ups;   /* RING_WAKE_*: owed for the answer on the ring */

    enum job_stage stage;
    enum backend_queue queue;
    uint32_t holders;
    uint32_t next;     /* the first output that nobody has taken */
    uint32_t finished; /* outputs whose slices have ended */
    uint32_t slice;    /* outputs in one turn */
    uint32_t statuses[STATUS_COUNT];
    lpsd_code code;
    const char *cause; /* fault.message, or a constant */

    /* From here on a new request does not start zeroed. Before JOB_READY the rest is its holder's,
     * who needs no lock. */
    struct lease lease;
    uint64_t deadline;
    uint64_t output_cost;
    union {
        struct resolved request;
        struct { /* if is_grammar_call */
            struct grammar_call call;
            void *out;
            size_t out_words;
        };
    };
    struct fault fault;
    struct bytes status;    /* for a request that asks for none */
    struct bytes host_copy; /* of drafts or tokens on the GPU */
    lpsd_array host_drafts;
    struct grammar_job *grammar; /* NULL until it is needed */
};

/* A held job, which has already failed if it is past a limit. Without memory the connection is
 * ended instead, and the result is NULL. */
struct job *job_new(struct session *session, uint64_t id, bool closing_handle);
void job_free(struct job *job);

static inline bool job_has_constraints(const struct job *job)
{
    return job->request.task.args.constraints.place != LPSD_ABSENT;
}

/* Copies a request out of shared memory and queues it, or answers it with the reason why not. */
void job_admit(struct session *session, const struct submission *submission, bool from_ring);

/* The first failure stands. No new slice starts after it. */
void job_fail(struct job *job, lpsd_code code, const char *cause);

/* Fails a job that the caller need not hold. */
void job_cancel(struct job *job, lpsd_code code, const char *cause);

/* Fails it if its deadline has passed. True if it has not failed. */
bool job_is_live(struct job *job, uint64_t now);

/* Lets go of a job, and answers it if nothing is left to do. */
void job_release(struct job *job);

/* Sends what an answered job still owes, without the lock. False if the outbox needs the loop. */
bool job_deliver(struct job *job);
void job_recycle(struct job *job);

#endif
