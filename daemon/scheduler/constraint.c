#include "daemon/scheduler/constraint.h"

#include <inttypes.h>
#include <string.h>

#define WORD sizeof(uint32_t)

static_assert((int)lpsdpb_GRAMMAR_TOKENIZER == (int)GRAMMAR_TOKENIZER &&
                  (int)lpsdpb_GRAMMAR_WARNINGS == (int)GRAMMAR_WARNINGS,
              "the protocol and the service number the calls alike");

static void call_end(struct job *job, lpsd_code code)
{
    if (code != LPSD_OK)
        return;
    job->code = LPSD_OK; /* it took effect, so a cancel came too late */
    if (job->out_words > job->call.output_count)
        job->out_words = job->call.output_count;
    if (job->out_words > 0)
        memcpy(job->out, job->call.output, job->out_words * WORD);
}

/* The service is done with the job, or never kept it. */
static void service_return(struct job *job, lpsd_code code)
{
    if (code != LPSD_OK)
        job_fail(job, code, job->fault.message);
    if (job->is_grammar_call) {
        call_end(job, code);
    } else if (job->code == LPSD_OK) {
        job->stage = JOB_READY;
        queue_add(job, job->queue);
    }
    job_release(job);
}

static void service_done(void *context, lpsd_code code)
{
    struct job *job = context;
    struct scheduler *scheduler = job->session->scheduler;
    scheduler_lock(scheduler);
    service_return(job, code);
    scheduler_unlock(scheduler);
}

typedef lpsd_code service_step(struct job *job);

/* Runs `step` without the lock, and lets go of the job. */
static void service_enter_unlocking(struct job *job, service_step *step)
{
    struct scheduler *scheduler = job->session->scheduler;
    if (!job->grammar)
        job->grammar = grammar_job_new(scheduler->backends->grammar, service_done, job);
    if (!job->grammar) {
        job_fail(job, LPSD_NO_MEMORY, "the daemon has no memory for a grammar job");
        job_release(job);
        return;
    }
    job->holders++;
    scheduler_unlock_briefly(scheduler);
    lpsd_code code = step(job);
    scheduler_lock(scheduler);
    if (code != LPSD_PENDING)
        service_return(job, code);
    else if (job->code != LPSD_OK) /* cancelled before the service had it */
        grammar_cancel(job->grammar);
    job_release(job);
}

/* ---- Tasks ---- */

static lpsd_code array_on_host(struct job *job, const lpsd_array *array, lpsd_array *host)
{
    return gpu_fetch(job->session->scheduler->backends->gpu, array, NULL, NO_DEADLINE,
                     &job->host_copy, host, &job->fault);
}

static lpsd_code prepare_step(struct job *job)
{
    struct task *task = &job->request.task;
    lpsd_code code = array_on_host(job, &task->args.draft_tokens, &job->host_drafts);
    if (code)
        return code;
    const lpsd_array *drafts =
        task->args.draft_tokens.place == LPSD_CUDA ? &job->host_drafts : NULL;
    return grammar_prepare(job->session->grammars, job->grammar, task, drafts, job->deadline,
                           &job->fault);
}

void constraint_prepare_unlocking(struct job *job)
{
    service_enter_unlocking(job, prepare_step);
}

void constraint_commit_unlocking(struct job *job)
{
    const struct task *task = &job->request.task;
    if (!task_commits(task))
        return;
    struct scheduler *scheduler = job->session->scheduler;
    job->stage = JOB_COMMITTING;
    scheduler_unlock_briefly(scheduler);
    lpsd_array tokens;
    lpsd_code code = gpu_fetch_committed(scheduler->backends->gpu, task, NULL, &job->host_copy,
                                         &tokens, &job->fault);
    if (code == LPSD_OK)
        code = grammar_commit(job->grammar, &tokens, &job->fault);
    scheduler_lock(scheduler);
    if (code)
        job_fail(job, code, job->fault.message);
}

/* ---- Calls ---- */

static lpsd_code words_resolve(struct job *job, const char *name, const lpsdpb_Range *range,
                               bool written, void **data, size_t *count)
{
    if (range->size % WORD)
        return fault_set(&job->fault, LPSD_INVALID_ARGUMENT,
                         "%s has %" PRIu64 " bytes, which is no multiple of 4", name, range->size);
    *count = range->size / WORD;
    return range_resolve(&job->session->table, name, range, written, &job->lease, data,
                         &job->fault);
}

static lpsd_code call_resolve(struct job *job, const lpsdpb_Grammar *message)
{
    struct grammar_call *call = &job->call;
    *call = (struct grammar_call){.op = message->op,
                                  .kind = message->kind,
                                  .handle = message->handle,
                                  .count = message->count,
                                  .text_len = message->text.size};
    job->deadline = message->deadline_ns ? message->deadline_ns : NO_DEADLINE;
    void *text;
    void *tokens;
    void *lens;
    if (range_resolve(&job->session->table, "text", &message->text, false, &job->lease, &text,
                      &job->fault) ||
        words_resolve(job, "tokens", &message->tokens, false, &tokens, &call->token_count) ||
        words_resolve(job, "lens", &message->lens, false, &lens, &call->len_count) ||
        words_resolve(job, "out", &message->out, true, &job->out, &job->out_words))
        return job->fault.code;
    call->text = text;
    call->tokens = tokens;
    call->lens = lens;
    return LPSD_OK;
}

static lpsd_code call_step(struct job *job)
{
    return grammar_call(job->session->grammars, job->grammar, &job->call, job->deadline,
                        &job->fault);
}

void session_grammar(struct session *session, uint64_t id, const lpsdpb_Grammar *call)
{
    scheduler_lock(session->scheduler);
    struct job *job = job_new(session, id, call->op == GRAMMAR_CLOSE);
    if (job) {
        job->is_grammar_call = true;
        if (job->code == LPSD_OK && call_resolve(job, call) != LPSD_OK)
            job_fail(job, job->fault.code, job->fault.message);
        if (job->code == LPSD_OK)
            service_enter_unlocking(job, call_step);
        else
            job_release(job);
    }
    scheduler_unlock(session->scheduler);
}
