/* The calls on tokenizers and constraints. */
#include <inttypes.h>

#include "grammar/supervisor/job.h"

static lpsd_code size_check(const char *name, size_t size, const char *unit, size_t limit,
                            struct fault *fault)
{
    if (size > limit)
        return fault_set(fault, LPSD_INVALID_ARGUMENT, "%s has %zu %s; the limit is %zu", name,
                         size, unit, limit);
    return LPSD_OK;
}

static lpsd_code handle_refuse(const struct grammar_job *job, const char *what)
{
    return fault_set(job->fault, LPSD_INVALID_ARGUMENT, "%" PRIu64 " is not an open %s",
                     job->call->handle, what);
}

static lpsd_code memory_refuse(const struct grammar_job *job)
{
    return fault_set(job->fault, LPSD_NO_MEMORY, "no memory for a call on a constraint");
}

static lpsd_code failure_report(const struct grammar_job *job, const struct fault *failure)
{
    *job->fault = *failure;
    return failure->code;
}

static lpsd_code tokens_copy(struct grammar_job *job)
{
    const struct grammar_call *call = job->call;
    if (size_check("tokens", call->token_count, "entries", GRAMMAR_MAX_TOKENS, job->fault) !=
        LPSD_OK)
        return job->fault->code;
    return bytes_append(&job->tokens, call->tokens, call->token_count * sizeof(uint32_t))
               ? LPSD_OK
               : memory_refuse(job);
}

/* ---- Tokenizers ---- */

static lpsd_code tokenizer_admit(struct grammar_job *job)
{
    const struct grammar_call *call = job->call;
    struct fault *fault = job->fault;
    if (call->token_count == 0)
        return fault_set(fault, LPSD_INVALID_ARGUMENT, "eos is empty; give at least one id");
    if (size_check("eos", call->token_count, "ids", GRAMMAR_MAX_EOS, fault) != LPSD_OK ||
        size_check("the tokenizer", call->len_count, "tokens", LPSD_MAX_VOCAB, fault) != LPSD_OK ||
        size_check("the tokenizer", call->text_len, "bytes", GRAMMAR_MAX_TOKENIZER_BYTES, fault) !=
            LPSD_OK)
        return fault->code;
    return tokenizer_acquire(job->owner, call, &job->tokenizer, fault);
}

static lpsd_code tokenizer_conclude(struct grammar_job *job)
{
    struct tokenizer *tokenizer = job->tokenizer;
    if (tokenizer->vocab == 0)
        return failure_report(job, &tokenizer->failure);
    job->call->vocab = tokenizer->vocab;
    return handles_add(job->owner, tokenizer, NULL, &job->call->opened, job->fault);
}

/* ---- Opening and closing ---- */

static lpsd_code source_copy(struct grammar_job *job, struct grammar_text **text)
{
    const struct grammar_call *call = job->call;
    uint32_t kind = call->kind & ~(uint32_t)GRAMMAR_WITH_SETTINGS;
    if (kind < LPSD_JSON_SCHEMA || kind > GRAMMAR_LAST_KIND)
        return fault_set(job->fault, LPSD_INVALID_ARGUMENT, "kind is %u, which is no grammar's",
                         call->kind);
    if (call->text_len > GRAMMAR_MAX_TEXT_BYTES)
        return fault_set(job->fault, LPSD_GRAMMAR_ERROR,
                         "the grammar has %zu bytes; the limit is %u", call->text_len,
                         GRAMMAR_MAX_TEXT_BYTES);
    *text = grammar_text_new(call->kind, call->text, (uint32_t)call->text_len);
    return *text && grammar_job_add_row(job, 0) ? tokens_copy(job) : memory_refuse(job);
}

static lpsd_code open_admit(struct grammar_job *job)
{
    struct grammar_service *service = job->service;
    struct grammar_text *text = NULL;
    struct matcher *matcher = NULL;
    supervisor_unlock(service);
    lpsd_code code = source_copy(job, &text);
    supervisor_lock(service);

    struct tokenizer *tokenizer = handles_find_tokenizer(job->owner, job->call->handle);
    if (code == LPSD_OK)
        code = tokenizer
                   ? matcher_new(job->owner, tokenizer, text, &job->tokens, &matcher, job->fault)
                   : handle_refuse(job, "tokenizer");
    if (code == LPSD_OK) {
        code = grammar_job_hold(job, matcher);
        matcher_release(service, matcher);
    }
    grammar_text_release(text);
    return code;
}

static void matcher_describe(const struct matcher *matcher, struct grammar_call *call)
{
    const struct tokenizer *tokenizer = matcher->process->tokenizer;
    const uint32_t *tokens = matcher->tokens.data;
    call->vocab = tokenizer->vocab;
    call->position = bytes_tokens(&matcher->tokens);
    call->done = call->position > 0 && tokenizer_ends_with(tokenizer, tokens[call->position - 1]);
    call->accepting = matcher->fresh && tokenizer_allows_end(tokenizer, matcher->mask);
}

/* A resumed constraint that is stuck opens all the same: it is then as it was, fails only its own
 * row, and can be rolled back. */
static lpsd_code open_conclude(struct grammar_job *job)
{
    struct matcher *matcher = job_rows(job)->matcher;
    if (!matcher->fresh && !(matcher->stuck && matcher->tokens.size > 0))
        return failure_report(job, &job->failure);
    matcher_describe(matcher, job->call);
    return handles_add(job->owner, NULL, matcher, &job->call->opened, job->fault);
}

static lpsd_code fork_conclude(struct grammar_job *job)
{
    const struct matcher *parent = job_rows(job)->matcher;
    const struct grammar_process *process = parent->process;
    struct matcher *copy = NULL;
    if (!bytes_append(&job->tokens, parent->tokens.data, parent->tokens.size))
        return memory_refuse(job);
    if (matcher_new(job->owner, process->tokenizer, process->text, &job->tokens, &copy,
                    job->fault) != LPSD_OK)
        return job->fault->code;
    copy->fresh = parent->fresh;
    memcpy(copy->mask, parent->mask, copy->words * sizeof(uint32_t));
    lpsd_code code = handles_add(job->owner, NULL, copy, &job->call->opened, job->fault);
    matcher_request(job->service, copy);
    matcher_release(job->service, copy);
    return code;
}

static lpsd_code close_conclude(struct grammar_job *job)
{
    return handles_close(job->owner, job->call->handle)
               ? LPSD_OK
               : handle_refuse(job, "constraint or tokenizer");
}

/* ---- Calls on a constraint ---- */

static lpsd_code commit_conclude(struct grammar_job *job)
{
    const struct job_row *row = job_rows(job);
    struct matcher *matcher = row->matcher;
    uint32_t position = bytes_tokens(&matcher->tokens);
    if (row->allowed < row->count)
        return fault_set(job->fault, LPSD_GRAMMAR_ERROR, TOKEN_FORBIDDEN_FORMAT,
                         job_row_tokens(row)[row->allowed], position + row->allowed);
    if (matcher_reserve(matcher, row->count, job->fault) != LPSD_OK)
        return job->fault->code;
    matcher_move(job->service, matcher, position, job_row_tokens(row), row->count);
    return LPSD_OK;
}

static lpsd_code rollback_conclude(struct grammar_job *job)
{
    struct matcher *matcher = job_rows(job)->matcher;
    uint32_t position = bytes_tokens(&matcher->tokens);
    if (job->call->count > position)
        return fault_set(job->fault, LPSD_INVALID_ARGUMENT,
                         "cannot roll back %" PRIu64 " tokens, as the constraint has only %u",
                         job->call->count, position);
    matcher_move(job->service, matcher, position - (uint32_t)job->call->count, NULL, 0);
    return LPSD_OK;
}

static lpsd_code warnings_conclude(struct grammar_job *job, const struct bytes *warnings)
{
    if (!bytes_append(&job->output, warnings->data, warnings->size) ||
        !bytes_append(&job->output, &(uint32_t){0}, sizeof(uint32_t)))
        return memory_refuse(job);
    job->call->output_count = bytes_tokens(&job->output);
    return LPSD_OK;
}

static lpsd_code constraint_conclude(struct grammar_job *job)
{
    struct grammar_call *call = job->call;
    const struct job_row *row = job_rows(job);
    const struct matcher *matcher = row->matcher;
    lpsd_code code = LPSD_OK;
    if (job->failure.code != LPSD_OK && !(call->op == GRAMMAR_STATE && matcher->stuck))
        return failure_report(job, &job->failure);
    switch (call->op) {
    case GRAMMAR_MASK:
        memcpy(job->output.data, matcher->mask, matcher->words * sizeof(uint32_t));
        call->output_count = matcher->words;
        break;
    case GRAMMAR_WARNINGS:
        code = warnings_conclude(job, &matcher->process->text->warnings);
        break;
    case GRAMMAR_FORCED:
        call->output_count = row->allowed;
        break;
    case GRAMMAR_COMMIT:
        code = commit_conclude(job);
        break;
    case GRAMMAR_ROLLBACK:
        code = rollback_conclude(job);
        break;
    case GRAMMAR_FORK:
        code = fork_conclude(job);
        break;
    default:
        break;
    }
    call->output = job->output.data;
    matcher_describe(matcher, call);
    return code;
}

/* Notes what the call has to wait for. Needs no lock. */
static lpsd_code constraint_plan(struct grammar_job *job)
{
    const struct grammar_call *call = job->call;
    struct job_row *row = grammar_job_add_row(job, call->handle);
    if (!row)
        return memory_refuse(job);
    job->writes = call->op == GRAMMAR_COMMIT || call->op == GRAMMAR_ROLLBACK;
    switch (call->op) {
    case GRAMMAR_STATE:
    case GRAMMAR_MASK:
        return LPSD_OK;
    case GRAMMAR_COMMIT:
        job->query_type = QUERY_CHECK;
        row->count = (uint32_t)call->token_count;
        return tokens_copy(job);
    case GRAMMAR_FORCED:
        job->query_type = QUERY_FORCED;
        row->count = call->count < GRAMMAR_MAX_FORCED ? (uint32_t)call->count : GRAMMAR_MAX_FORCED;
        return LPSD_OK;
    case GRAMMAR_ROLLBACK:
    case GRAMMAR_FORK:
    case GRAMMAR_WARNINGS:
        row->stage = ROW_DONE;
        return LPSD_OK;
    default:
        return fault_set(job->fault, LPSD_UNSUPPORTED, "op is %u, which is no grammar call",
                         call->op);
    }
}

static lpsd_code constraint_hold(struct grammar_job *job)
{
    struct matcher *matcher = handles_find_matcher(job->owner, job->call->handle);
    if (!matcher)
        return handle_refuse(job, "constraint");
    size_t words = job->call->op == GRAMMAR_MASK ? matcher->words : GRAMMAR_MAX_FORCED;
    if (!bytes_reserve(&job->output, words * sizeof(uint32_t)))
        return memory_refuse(job);
    return grammar_job_hold(job, matcher);
}

lpsd_code grammar_call(struct grammar_owner *owner, struct grammar_job *job,
                       struct grammar_call *call, uint64_t deadline, struct fault *fault)
{
    grammar_job_reset(job, owner, deadline, fault);
    job->call = call;
    call->output = NULL;
    call->output_count = 0;
    if (call->op == GRAMMAR_TOKENIZER || call->op == GRAMMAR_OPEN) {
        job->admit = call->op == GRAMMAR_OPEN ? open_admit : tokenizer_admit;
        job->conclude = call->op == GRAMMAR_OPEN ? open_conclude : tokenizer_conclude;
        supervisor_lock(job->service);
        return grammar_job_defer(job);
    }
    if (call->op == GRAMMAR_CLOSE) {
        job->conclude = close_conclude;
        supervisor_lock(job->service);
        return grammar_job_run(job, LPSD_OK);
    }
    job->conclude = constraint_conclude;
    lpsd_code code = constraint_plan(job);
    supervisor_lock(job->service);
    return grammar_job_run(job, code == LPSD_OK ? constraint_hold(job) : code);
}
