/* The two steps around a task: masks before it, and its tokens after. */
#include <inttypes.h>

#include "core/batch/lists.h"
#include "grammar/supervisor/job.h"

#define MAX_MASK_BYTES (UINT64_C(1) << 30)

/* A row's tokens up to the first negative one. One past every vocabulary stands for any larger. */
static uint32_t tokens_read(const lpsd_array *array, uint32_t row, uint32_t limit, uint32_t *tokens)
{
    for (uint32_t count = 0; count < limit; count++) {
        int64_t token = array_integer(array, row, count, -1);
        if (token < 0)
            return count;
        tokens[count] = token < UINT32_MAX ? (uint32_t)token : UINT32_MAX;
    }
    return limit;
}

static lpsd_code step_refuse_memory(const struct grammar_job *job)
{
    return fault_set(job->fault, LPSD_NO_MEMORY, "no memory for the masks of constraints");
}

/* Reads a chain or a tree of drafts. An id outside every vocabulary is a draft that no mask allows.
 */
static void row_read_drafts(struct job_row *row, const struct task *task)
{
    for (int64_t draft; (draft = task_draft(task, row->output, row->count)) != -1; row->count++)
        job_row_tokens(row)[row->count] =
            draft >= 0 && draft < UINT32_MAX ? (uint32_t)draft : UINT32_MAX;
    for (uint32_t i = 0; i < row->count; i++) {
        int64_t parent = task_parent(task, row->output, i);
        job_row_parents(row)[i] = parent == -1                ? DRAFT_ROOT
                                  : parent >= 0 && parent < i ? (uint32_t)parent
                                                              : DRAFT_FORBIDDEN;
    }
}

/* Makes a row for each constraint, with room for its drafts and their parents, and later for its
 * tokens. All that `task` has of those is on the host. */
static lpsd_code step_plan(struct grammar_job *job, const struct task *task)
{
    size_t room = task->positions * sizeof(uint32_t);
    uint32_t masks = 0;
    if (!bytes_reserve(&job->mask_rows, task->count * room))
        return step_refuse_memory(job);
    int32_t *mask_rows = job->mask_rows.data;
    for (uint32_t i = 0; i < task->count; i++) {
        uint64_t handle = array_bits(&task->args.constraints, i, 0, 0);
        for (uint32_t j = 0; j < task->positions; j++)
            *mask_rows++ = handle == 0 ? GRAMMAR_ROW_NONE : GRAMMAR_ROW_FAILED;
        if (handle == 0 || handle == GRAMMAR_HANDLE_FAILED)
            continue;
        struct job_row *row = grammar_job_add_row(job, handle);
        if (!row || !bytes_reserve(&job->tokens, 2 * room))
            return step_refuse_memory(job);
        job->tokens.size += 2 * room;
        row->output = i;
        row_read_drafts(row, task);
        row->first_mask = masks;
        masks += 1 + row->count;
    }
    return LPSD_OK;
}

static uint32_t step_mask_count(const struct grammar_job *job)
{
    const struct job_row *last = job->held > 0 ? &job_rows(job)[job->held - 1] : NULL;
    return last ? last->first_mask + 1 + last->count : 0;
}

/* The limit is on all of an owner's tasks, as each can ask for far more memory than it sends. */
static lpsd_code step_reserve_masks(struct grammar_job *job)
{
    struct grammar_owner *owner = job->owner;
    uint64_t size = (uint64_t)step_mask_count(job) * job->words * sizeof(uint32_t);
    if (size > MAX_MASK_BYTES - owner->mask_bytes)
        return fault_set(job->fault, size > MAX_MASK_BYTES ? LPSD_INVALID_ARGUMENT : LPSD_BUSY,
                         "the masks of constraints take %" PRIu64 " bytes; the limit for all of a "
                         "client's calls in flight is %" PRIu64,
                         size, MAX_MASK_BYTES);
    if (!bytes_reserve(&job->output, size))
        return step_refuse_memory(job);
    job->mask_bytes = size;
    owner->mask_bytes += size;
    owner->users += size > 0;
    return LPSD_OK;
}

static lpsd_code step_hold(struct grammar_job *job)
{
    uint32_t words = 0;
    for (uint32_t i = 0; i < job_row_count(job); i++) {
        const struct job_row *row = &job_rows(job)[i];
        struct matcher *matcher = handles_find_matcher(job->owner, row->handle);
        if (!matcher)
            return fault_set(job->fault, LPSD_INVALID_ARGUMENT,
                             "constraints[%u] is %" PRIu64 ", which is not an open constraint",
                             row->output, row->handle);
        if (grammar_job_hold(job, matcher) != LPSD_OK ||
            (job->writes && matcher_reserve(matcher, 1 + row->count, job->fault) != LPSD_OK))
            return job->fault->code;
        if (words < matcher->words)
            words = matcher->words;
    }
    uint32_t logit_words = mask_words(job->task->args.logits.cols);
    job->words = words < logit_words ? words : logit_words;
    return step_reserve_masks(job);
}

/* Position 0 is the root, and position i + 1 follows draft i. */
static bool row_has_mask(const struct job_row *row, uint32_t position)
{
    const struct grammar_job *job = row->job;
    /* In a tree, a draft without a mask may come before one that has it. */
    return row->masked && position <= row->allowed &&
           (position == 0 || position == row->allowed ||
            !mask_is_empty(job_mask(job, row->first_mask + position), job->words));
}

/* A position that has no mask fails, and is never sampled freely. Those after a forbidden draft
 * are such, but no task reaches them. */
static void step_fill(struct grammar_job *job)
{
    struct task *task = job->task;
    int32_t *mask_rows = job->mask_rows.data;
    for (const struct job_row *row = job_rows(job); row < job_rows(job) + job->held; row++) {
        if (row->masked)
            grammar_job_put_mask(job, row->first_mask, row->matcher->mask, row->matcher->words);
        for (uint32_t j = 0; j < task->positions; j++)
            mask_rows[(size_t)row->output * task->positions + j] =
                row_has_mask(row, j) ? (int32_t)(row->first_mask + j) : GRAMMAR_ROW_FAILED;
    }
    task->grammar_masks = lpsd_table(job->output.data, LPSD_U32, step_mask_count(job), job->words);
}

static lpsd_code step_conclude(struct grammar_job *job)
{
    struct task *task = job->task;
    task->grammar_rows = lpsd_table(job->mask_rows.data, LPSD_I32, task->count, task->positions);
    if (job->held == 0)
        return LPSD_OK;
    /* A lack of processes or descriptors passes, so the caller should try again. */
    if (job->failure.code == LPSD_BUSY)
        return fault_set(job->fault, LPSD_BUSY, "%s", job->failure.message);
    pthread_mutex_unlock(&job->service->lock);
    step_fill(job);
    supervisor_lock(job->service);
    job->prepared = job->writes;
    return LPSD_OK;
}

lpsd_code grammar_prepare(struct grammar_owner *owner, struct grammar_job *job, struct task *task,
                          const lpsd_array *drafts, uint64_t deadline, struct fault *fault)
{
    grammar_job_reset(job, owner, deadline, fault);
    if (task->args.constraints.place == LPSD_ABSENT)
        return LPSD_OK;
    job->task = task;
    job->positions = task->positions;
    job->conclude = step_conclude;
    job->query_type = QUERY_DRAFTS;
    job->writes = task_commits(task);
    struct task on_host;
    if (drafts) {
        on_host = *task;
        on_host.args.draft_tokens = *drafts;
    }
    lpsd_code code = step_plan(job, drafts ? &on_host : task);
    supervisor_lock(job->service);
    return grammar_job_run(job, code == LPSD_OK ? step_hold(job) : code);
}

/* The position after the first draft that is `token` and follows `position`, or one beyond all. */
static uint32_t row_follow(const struct job_row *row, uint32_t position, uint32_t token)
{
    uint32_t parent = position == 0 ? DRAFT_ROOT : position - 1;
    uint32_t i = position;
    while (i < row->count && (job_row_parents(row)[i] != parent || job_row_tokens(row)[i] != token))
        i++;
    return i + 1;
}

/* Puts the tokens returned in the place of the drafts. Each but the last must be a draft on one
 * path, or the next mask was not the right one. */
static bool row_take_tokens(struct job_row *row, const lpsd_array *results)
{
    const struct grammar_job *job = row->job;
    uint32_t tokens[LPSD_MAX_DRAFTS + 1];
    uint32_t count = tokens_read(results, row->output, job->positions, tokens);
    for (uint32_t j = 0, position = 0; j < count; position = row_follow(row, position, tokens[j++]))
        if (!row->masked || position > row->allowed ||
            !mask_allows(job_mask(job, row->first_mask + position), job->words, tokens[j]))
            return false;
    memcpy(job_row_tokens(row), tokens, count * sizeof *tokens);
    row->allowed = count;
    return true;
}

lpsd_code grammar_commit(struct grammar_job *job, const lpsd_array *tokens, struct fault *fault)
{
    lpsd_code code = LPSD_OK;
    if (!job->prepared || job->held == 0)
        return LPSD_OK;
    struct job_row *rows = job_rows(job);
    for (uint32_t i = 0; code == LPSD_OK && i < job->held; i++)
        if (!row_take_tokens(&rows[i], tokens))
            code = fault_set(fault, LPSD_INVALID_ARGUMENT,
                             "tokens[%u] was overwritten during the call, so no constraint moved",
                             rows[i].output);
    supervisor_lock(job->service);
    for (uint32_t i = 0; code == LPSD_OK && i < job->held; i++)
        matcher_move(job->service, rows[i].matcher, bytes_tokens(&rows[i].matcher->tokens),
                     job_row_tokens(&rows[i]), rows[i].allowed);
    grammar_job_let_go(job);
    /* grammar_finish does the waking. */
    pthread_mutex_unlock(&job->service->lock);
    return code;
}

void grammar_finish(struct grammar_job *job)
{
    if (!job || !job_holds_task(job))
        return;
    job->prepared = false;
    bytes_clear(&job->output);
    supervisor_lock(job->service);
    grammar_job_let_go(job);
    if (job->mask_bytes > 0) {
        job->owner->mask_bytes -= job->mask_bytes;
        job->mask_bytes = 0;
        handles_release_owner(job->owner);
    }
    supervisor_unlock_lazily(job->service);
}
