#include <unistd.h>

#include "grammar/supervisor/job.h"

struct grammar_job *grammar_job_new(struct grammar_service *service, grammar_done *done,
                                    void *context)
{
    struct grammar_job *job = calloc(1, sizeof *job);
    if (!job)
        return NULL;
    job->service = service;
    job->done = done;
    job->context = context;
    sem_init(&job->ended, 0, 0);
    return job;
}

void grammar_job_free(struct grammar_job *job)
{
    if (!job)
        return;
    if (job_holds_task(job) && job->service->pid == getpid())
        grammar_finish(job);
    bytes_free(&job->rows);
    bytes_free(&job->tokens);
    bytes_free(&job->output);
    bytes_free(&job->mask_rows);
    sem_destroy(&job->ended);
    free(job);
}

void grammar_cancel(struct grammar_job *job)
{
    struct grammar_service *service = job->service;
    supervisor_lock(service);
    job->cancelled = job->pending;
    service->wake_pending |= job->pending;
    supervisor_unlock(service);
}

void grammar_job_reset(struct grammar_job *job, struct grammar_owner *owner, uint64_t deadline,
                       struct fault *fault)
{
    grammar_finish(job);
    job->owner = owner;
    job->deadline = deadline;
    job->fault = fault;
    job->code = LPSD_OK;
    job->failure.code = LPSD_OK;
    job->writes = false;
    job->query_type = QUERY_MASK;
    job->task = NULL;
    bytes_clear(&job->rows);
    bytes_clear(&job->tokens);
    bytes_clear(&job->output);
    bytes_clear(&job->mask_rows);
}

struct job_row *grammar_job_add_row(struct grammar_job *job, uint64_t handle)
{
    struct job_row row = {.job = job, .handle = handle, .first_token = bytes_tokens(&job->tokens)};
    return bytes_append(&job->rows, &row, sizeof row) ? &job_rows(job)[job_row_count(job) - 1]
                                                      : NULL;
}

static lpsd_code job_refuse_hold(const struct grammar_job *job, const struct matcher *matcher)
{
    uint32_t output = job_rows(job)[job->held].output;
    if (!job->task)
        return fault_set(job->fault, LPSD_INVALID_ARGUMENT,
                         "the constraint is in use by a call that has not ended");
    for (const struct job_row *row = job_rows(job); row < job_rows(job) + job->held; row++)
        if (row->matcher == matcher)
            return fault_set(job->fault, LPSD_INVALID_ARGUMENT,
                             "constraints[%u] and constraints[%u] are the same; a call that "
                             "commits may name a constraint only once",
                             row->output, output);
    return fault_set(job->fault, LPSD_INVALID_ARGUMENT,
                     "constraints[%u] is in use by a call that has not ended", output);
}

lpsd_code grammar_job_hold(struct grammar_job *job, struct matcher *matcher)
{
    if (matcher->writer || (job->writes && matcher->readers > 0))
        return job_refuse_hold(job, matcher);
    job_rows(job)[job->held++].matcher = matcher;
    matcher->users++;
    if (job->writes)
        matcher->writer = true;
    else
        matcher->readers++;
    if (!matcher->stuck)
        matcher->failure.code = LPSD_OK;
    return LPSD_OK;
}

void grammar_job_let_go(struct grammar_job *job)
{
    for (; job->held > 0; job->held--) {
        struct job_row *row = &job_rows(job)[job->held - 1];
        struct matcher *matcher = row->matcher;
        if (matcher->lookahead == row)
            matcher->lookahead = NULL;
        if (job->writes)
            matcher->writer = false;
        else
            matcher->readers--;
        matcher_release(job->service, matcher);
    }
    if (job->tokenizer)
        tokenizer_drop(job->service, job->tokenizer);
    job->tokenizer = NULL;
}

void grammar_job_put_mask(struct grammar_job *job, uint32_t index, const void *mask, uint32_t words)
{
    size_t copied = words < job->words ? words : job->words;
    memcpy(job_mask(job, index), mask, copied * sizeof(uint32_t));
    memset(job_mask(job, index) + copied, 0, (job->words - copied) * sizeof(uint32_t));
}

/* LPSD_BUSY stays, as it fails the whole task. */
static void job_note_failure(struct grammar_job *job, const struct fault *failure)
{
    if (job->failure.code != LPSD_BUSY)
        job->failure = *failure;
}

void grammar_job_take_lookahead(struct job_row *row, const struct answer *answer,
                                const void *payload, const struct fault *fault)
{
    struct grammar_job *job = row->job;
    uint32_t words = row->matcher->words;
    row->matcher->lookahead = NULL;
    row->stage = ROW_DONE;
    if (!answer) {
        job_note_failure(job, fault);
        return;
    }
    row->allowed = answer->count;
    if (job->query_type == QUERY_FORCED)
        memcpy(job->output.data, payload, answer->size);
    for (uint32_t i = 0; job->query_type == QUERY_DRAFTS && i < row->allowed; i++)
        grammar_job_put_mask(job, row->first_mask + 1 + i,
                             (const char *)payload + i * (words * sizeof(uint32_t)), words);
}

/* Marks the drafts at the root that the matcher's mask forbids. False if that is all of them. */
static bool row_prune_drafts(const struct job_row *row)
{
    const struct matcher *matcher = row->matcher;
    uint32_t *parents = job_row_parents(row);
    bool any = false;
    for (uint32_t i = 0; i < row->count; i++) {
        if (parents[i] == DRAFT_ROOT &&
            !mask_allows(matcher->mask, matcher->words, job_row_tokens(row)[i]))
            parents[i] = DRAFT_FORBIDDEN;
        any |= parents[i] == DRAFT_ROOT;
    }
    return any;
}

/* Whether the row needs more than the matcher's own mask can tell. */
static bool row_needs_lookahead(struct job_row *row)
{
    const struct matcher *matcher = row->matcher;
    uint32_t token;
    if (row->count == 0)
        return false;
    if (row->job->query_type == QUERY_FORCED)
        return mask_find_only(matcher->mask, matcher->words, &token);
    if (row->job->query_type == QUERY_DRAFTS)
        return row_prune_drafts(row);
    if (!mask_allows(matcher->mask, matcher->words, *job_row_tokens(row)))
        return false;
    if (row->count > 1)
        return true;
    row->allowed = 1;
    return false;
}

static bool row_advance(struct job_row *row)
{
    struct grammar_job *job = row->job;
    struct matcher *matcher = row->matcher;
    if (row->stage == ROW_AWAITS_MASK && matcher->fresh) {
        row->masked = true;
        row->stage = row_needs_lookahead(row) ? ROW_AWAITS_TURN : ROW_DONE;
    } else if (row->stage == ROW_AWAITS_MASK && matcher->failure.code != LPSD_OK) {
        job_note_failure(job, &matcher->failure);
        row->stage = ROW_DONE;
    }
    if (row->stage == ROW_AWAITS_TURN && !matcher->queued) {
        matcher->lookahead = row;
        row->stage = ROW_LOOKS_AHEAD;
    }
    matcher_request(job->service, matcher);
    return row->stage == ROW_DONE;
}

/* Whether the job has nothing more to wait for. */
static bool job_advance(struct grammar_job *job)
{
    const struct tokenizer *tokenizer = job->tokenizer;
    bool ready = !tokenizer || tokenizer->vocab > 0 || tokenizer->failure.code != LPSD_OK;
    for (uint32_t i = 0; i < job->held; i++)
        ready &= row_advance(&job_rows(job)[i]);
    return ready;
}

static lpsd_code job_end(struct grammar_job *job, lpsd_code code)
{
    if (code == LPSD_OK)
        code = job->conclude(job);
    if (!job->prepared)
        grammar_job_let_go(job);
    return code;
}

/* Once the lock is dropped, a job with a callback may end and be freed at any moment. */
static lpsd_code job_await(struct grammar_job *job, struct job_queue *queue)
{
    bool blocking = !job->done;
    job->pending = true;
    job->cancelled = false;
    job->owner->users++;
    TAILQ_INSERT_TAIL(queue, job, link);
    supervisor_unlock(job->service);
    if (!blocking)
        return LPSD_PENDING;
    while (sem_wait(&job->ended) != 0)
        continue;
    return job->code;
}

lpsd_code grammar_job_run(struct grammar_job *job, lpsd_code code)
{
    struct grammar_service *service = job->service;
    if (code == LPSD_OK && !job_advance(job)) {
        service->stats.mask_waits += job->task != NULL;
        service->wake_pending = true;
        return job_await(job, &service->pending);
    }
    code = job_end(job, code);
    supervisor_unlock(service);
    return code;
}

lpsd_code grammar_job_defer(struct grammar_job *job)
{
    struct grammar_service *service = job->service;
    if (supervisor_start(service, job->fault) != LPSD_OK)
        return grammar_job_run(job, job->fault->code);
    pthread_cond_signal(&service->intake_ready);
    return job_await(job, &service->intake);
}

static bool job_is_over(struct grammar_job *job)
{
    if (job->code != LPSD_OK)
        return true;
    if (job->cancelled || job->owner->closed)
        job->code = fault_set(job->fault, LPSD_UNAVAILABLE, "the request was cancelled");
    else if (job_advance(job))
        return true;
    else if (clock_now() >= job->deadline)
        job->code = fault_set(job->fault, LPSD_TIMEOUT, "the deadline passed while %s",
                              job->tokenizer ? "the tokenizer loaded" : "the grammar was at work");
    return job->code != LPSD_OK;
}

void grammar_jobs_poll(struct grammar_service *service)
{
    struct job_queue over = TAILQ_HEAD_INITIALIZER(over);
    struct grammar_job *job;
    struct grammar_job *next;
    for (job = TAILQ_FIRST(&service->pending); job; job = next) {
        next = TAILQ_NEXT(job, link);
        if (job_is_over(job)) {
            TAILQ_REMOVE(&service->pending, job, link);
            TAILQ_INSERT_TAIL(&over, job, link);
        } else {
            supervisor_remind(service, job->deadline);
        }
    }
    for (job = TAILQ_FIRST(&over); job; job = next) {
        next = TAILQ_NEXT(job, link);
        job->code = job_end(job, job->code);
        job->pending = false;
        handles_release_owner(job->owner);
        pthread_mutex_unlock(&service->lock);
        if (job->done)
            job->done(job->context, job->code);
        else
            sem_post(&job->ended);
        supervisor_lock(service);
    }
}
