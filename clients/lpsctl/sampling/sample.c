/* sample, score and verify: the commands whose results are tokens and log-probabilities. */
#include <inttypes.h>

#include "clients/lpsctl/base/errors.h"
#include "clients/lpsctl/commands.h"
#include "clients/lpsctl/sampling/results.h"

static lpsd_code job_want_logprobs(struct ctl_job *job, uint32_t tokens)
{
    TRY(job_allocate(job, ARGUMENT_ID(logprob), LPSD_F32, job->outputs, tokens));
    TRY(job_allocate(job, ARGUMENT_ID(rank), LPSD_I64, job->outputs, tokens));
    int64_t most = 0;
    for (uint32_t output = 0; job->batch.logprobs.place && output < job->outputs; output++) {
        int64_t count = array_integer(&job->batch.logprobs, output, 0, 0);
        if (count < 0 && job->batch.token_ids.place)
            return refuse(job->fault, "--logprobs is %" PRId64 ", which would score nothing",
                          count);
        most = count > most ? count : most;
    }
    if (most > LPSD_MAX_LOGPROBS)
        return refuse(job->fault, "--logprobs is %" PRId64 "; the most is %d", most,
                      LPSD_MAX_LOGPROBS);
    if (most == 0)
        return LPSD_OK;
    uint32_t cols = (uint32_t)most * job->positions;
    TRY(job_allocate(job, ARGUMENT_ID(top_ids), LPSD_I64, job->outputs, cols));
    return job_allocate(job, ARGUMENT_ID(top_logprobs), LPSD_F32, job->outputs, cols);
}

static lpsd_code job_finish(struct ctl_job *job, lpsd_op op, lpsd_code code,
                            struct ctl_outcome *outcome)
{
    TRY(fault_from_library(job->fault, code));
    if (job->options->values[OPT_JSON])
        results_json(job, op);
    else
        TRY(results_text(job, op));
    job_report_failures(job, op, outcome);
    return LPSD_OK;
}

static lpsd_code job_want_entropy(struct ctl_job *job)
{
    return job->options->values[OPT_ENTROPY]
               ? job_allocate(job, ARGUMENT_ID(entropy), LPSD_F32, job->outputs, job->positions)
               : LPSD_OK;
}

static lpsd_code job_want_kept(struct ctl_job *job)
{
    uint32_t room = 0;
    if (!job->options->values[OPT_KEPT])
        return LPSD_OK;
    TRY(option_count(job->options, OPT_KEPT, 0, LPSD_MAX_VOCAB, &room, job->fault));
    room = room < job->vocab ? room : job->vocab;
    if (room > 0)
        TRY(job_allocate(job, ARGUMENT_ID(kept_ids), LPSD_I32, job->outputs,
                         room * job->positions));
    return job_allocate(job, ARGUMENT_ID(kept_count), LPSD_I64, job->outputs, job->positions);
}

static lpsd_code job_want_tokens(struct ctl_job *job)
{
    const lpsd_batch *batch = &job->batch;
    job_ensure_seed(job);
    TRY(job_allocate(job, ARGUMENT_ID(tokens), LPSD_I64, job->outputs, job->positions));
    TRY(job_want_entropy(job));
    TRY(job_want_kept(job));
    if (batch->mirostat.place || batch->adaptive_target.place)
        TRY(job_allocate(job, ARGUMENT_ID(next_state), LPSD_F32, job->outputs, LPSD_STATE_SIZE));
    bool scored = batch->logprobs.place || batch->logprobs_mode.place || batch->token_ids.place;
    return scored ? job_want_logprobs(job, job->positions) : LPSD_OK;
}

static lpsd_code job_read_token_ids(struct ctl_job *job)
{
    struct tensor lists = {0};
    lpsd_code code = job_read_lists(job, OPT_TOKEN_IDS, &lists);
    if (code == LPSD_OK)
        code = job_check_count(job, OPT_TOKEN_IDS, lists.rows, "lists");
    if (code == LPSD_OK && (lists.cols == 0 || lists.cols > LPSD_MAX_LOGPROBS))
        code = refuse(job->fault, "--token-ids has %" PRIu32 " ids in a list; give 1 to %d",
                      lists.cols, LPSD_MAX_LOGPROBS);
    if (code == LPSD_OK)
        code = job_pad_lists(job, ARGUMENT_ID(token_ids), &lists, lists.cols);
    tensor_free(&lists);
    return code;
}

static lpsd_code job_sample(struct ctl_job *job, struct ctl_outcome *outcome)
{
    if (job->options->values[OPT_TOKEN_IDS]) {
        TRY(job_read_token_ids(job));
        uint32_t count = job->batch.token_ids.cols;
        TRY(job_allocate(job, ARGUMENT_ID(token_logprobs), LPSD_F32, job->outputs, count));
        TRY(job_allocate(job, ARGUMENT_ID(token_ranks), LPSD_I64, job->outputs, count));
    }
    TRY(job_want_tokens(job));
    return job_finish(job, LPSD_OP_SAMPLE, lpsd_sample(job->sampler, &job->batch), outcome);
}

static lpsd_code job_verify(struct ctl_job *job, struct ctl_outcome *outcome)
{
    if (!job->batch.draft_tokens.place)
        return refuse(job->fault, "verify needs --draft-tokens");
    TRY(job_want_tokens(job));
    TRY(job_allocate(job, ARGUMENT_ID(accepted), LPSD_I64, job->outputs, 1));
    if (job->batch.draft_parents.place)
        TRY(job_allocate(job, ARGUMENT_ID(path), LPSD_I64, job->outputs, job->positions - 1));
    return job_finish(job, LPSD_OP_VERIFY, lpsd_verify(job->sampler, &job->batch), outcome);
}

static lpsd_code job_score(struct ctl_job *job, struct ctl_outcome *outcome)
{
    if (!job->options->values[OPT_TOKEN_IDS])
        return refuse(job->fault, "score needs --token-ids");
    TRY(job_read_token_ids(job));
    TRY(job_want_entropy(job));
    TRY(job_want_logprobs(job, job->batch.token_ids.cols));
    return job_finish(job, LPSD_OP_SCORE, lpsd_score(job->sampler, &job->batch), outcome);
}

const struct ctl_command SAMPLE_COMMAND = {
    .name = "sample",
    .bit = FOR_SAMPLE,
    .operand = "FILE",
    .summary = "draw a token from each row of logits",
    .description = "Draws a token from each row of logits, [V] or [..., V].\n\n"
                   "  lpsctl sample logits.npy --temperature 0.8 --top-p 0.9 --seed 1\n",
    .work = job_sample,
};

const struct ctl_command SCORE_COMMAND = {
    .name = "score",
    .bit = FOR_SCORE,
    .operand = "FILE",
    .summary = "give the log-probabilities of chosen tokens",
    .description = "Gives the log-probability and the rank of each id in each row of logits.\n\n"
                   "  lpsctl score logits.npy --token-ids 464,318\n",
    .work = job_score,
};

const struct ctl_command VERIFY_COMMAND = {
    .name = "verify",
    .bit = FOR_VERIFY,
    .operand = "FILE",
    .summary = "hold draft tokens against a target's logits",
    .description = "Verifies G draft tokens in each row against logits of shape [B, G+1, V].\n\n"
                   "  lpsctl verify target.npy --draft-tokens '[11,12,13],[7]' --seed 1\n",
    .work = job_verify,
};
