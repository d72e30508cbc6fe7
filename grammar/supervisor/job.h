/* Jobs: a call or a task, and the matchers that it holds while it waits for their masks. */
#ifndef LPSD_GRAMMAR_JOB_H
#define LPSD_GRAMMAR_JOB_H

#include "grammar/supervisor/handles.h"
#include <semaphore.h>

enum row_stage {
    ROW_AWAITS_MASK,
    ROW_AWAITS_TURN,
    ROW_LOOKS_AHEAD,
    ROW_DONE
};

/* A job's interest in one matcher: its mask, and perhaps a lookahead beyond that. */
struct job_row {
    struct grammar_job *job;
    struct matcher *matcher;
    uint64_t handle;
    enum row_stage stage;
    uint32_t output;      /* of the task */
    uint32_t first_mask;  /* in job->output */
    uint32_t first_token; /* in job->tokens */
    uint32_t count;       /* tokens to look ahead by, or the most fast-forward tokens */
    bool masked;          /* the matcher gave its mask */
    uint32_t allowed;     /* tokens allowed, or forced; in a task's commit, tokens returned */
};

struct grammar_job {
    TAILQ_ENTRY(grammar_job) link;
    struct grammar_service *service;
    grammar_done *done;
    void *context;
    sem_t ended; /* in place of `done` */

    struct grammar_owner *owner;
    uint64_t deadline;
    bool pending;
    bool cancelled;
    lpsd_code code;
    struct fault *fault;
    lpsd_code (*admit)(struct grammar_job *job);    /* on the intake thread */
    lpsd_code (*conclude)(struct grammar_job *job); /* once the wait is over */

    struct tokenizer *tokenizer;
    struct bytes rows;
    uint32_t held; /* rows that have their matcher */
    bool writes;
    bool prepared; /* it stays held for grammar_commit */
    enum query_type query_type;
    struct fault failure; /* of the last row that had one */
    struct bytes tokens;
    struct bytes output; /* masks of `words` each, or forced tokens */
    uint32_t words;

    struct grammar_call *call;
    struct task *task;
    uint32_t positions;
    struct bytes mask_rows;
    uint64_t mask_bytes; /* its part of the owner's */
};

/* grammar_job_reset is called without the lock. grammar_job_run and grammar_job_defer drop the
 * lock for good, and return what grammar_call does. */
void grammar_job_reset(struct grammar_job *job, struct grammar_owner *owner, uint64_t deadline,
                       struct fault *fault);
struct job_row *grammar_job_add_row(struct grammar_job *job, uint64_t handle);
/* Holds the next row's matcher, or fails if another job's hold forbids it. */
lpsd_code grammar_job_hold(struct grammar_job *job, struct matcher *matcher);
void grammar_job_let_go(struct grammar_job *job);
/* Takes the result of a row's lookahead, or with no `answer` its failure. */
void grammar_job_take_lookahead(struct job_row *row, const struct answer *answer,
                                const void *payload, const struct fault *fault);
void grammar_job_put_mask(struct grammar_job *job, uint32_t index, const void *mask,
                          uint32_t words);
lpsd_code grammar_job_run(struct grammar_job *job, lpsd_code code);
lpsd_code grammar_job_defer(struct grammar_job *job);
void grammar_jobs_poll(struct grammar_service *service);

static inline bool job_holds_task(const struct grammar_job *job)
{
    return job->prepared || job->mask_bytes > 0;
}

static inline struct job_row *job_rows(const struct grammar_job *job)
{
    return job->rows.data;
}

static inline uint32_t job_row_count(const struct grammar_job *job)
{
    return (uint32_t)(job->rows.size / sizeof(struct job_row));
}

static inline uint32_t *job_row_tokens(const struct job_row *row)
{
    return (uint32_t *)row->job->tokens.data + row->first_token;
}

/* Only a task's rows have them. */
static inline uint32_t *job_row_parents(const struct job_row *row)
{
    return job_row_tokens(row) + row->count;
}

static inline uint32_t *job_mask(const struct grammar_job *job, uint32_t index)
{
    return (uint32_t *)job->output.data + (size_t)index * job->words;
}

#endif
