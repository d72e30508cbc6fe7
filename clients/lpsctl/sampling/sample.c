/* sample, score and verify: the commands whose results are tokens and log-probabilities. */
#include <inttypes.h>
#include <string.h>

#include "clients/lpsctl/base/errors.h"
#include "clients/lpsctl/commands.h"
#include "clients/lpsctl/output/screen.h"
#include "clients/lpsctl/output/table.h"
#include "clients/lpsctl/sampling/job.h"

/* A token with what is known of it. Rank 0 means that no log-probability was taken. */
struct scored {
    int64_t id;
    int64_t rank;
    double logprob;
};

static const lpsd_array *job_ids(const struct ctl_job *job)
{
    return job->batch.token_ids.place ? &job->batch.token_ids : &job->batch.tokens;
}

static double logprob_at(const lpsd_array *array, uint32_t row, uint32_t col)
{
    return real_at(array_row(array, row), array->type, col);
}

static struct scored token_at(const struct ctl_job *job, uint32_t output, uint32_t col)
{
    struct scored token = {.id = array_integer(job_ids(job), output, col, 0)};
    if (job->batch.rank.place) {
        token.rank = array_integer(&job->batch.rank, output, col, 0);
        token.logprob = logprob_at(&job->batch.logprob, output, col);
    }
    return token;
}

/* The token of that rank at a position. Its id is -1 past the last. */
static struct scored top_at(const struct ctl_job *job, uint32_t output, uint32_t position,
                            uint32_t rank)
{
    uint32_t room = job->batch.top_ids.cols / job->positions;
    if (rank > room)
        return (struct scored){.id = -1};
    uint32_t col = position * room + rank - 1;
    return (struct scored){array_integer(&job->batch.top_ids, output, col, 0), rank,
                           logprob_at(&job->batch.top_logprobs, output, col)};
}

static uint32_t token_count(const struct ctl_job *job, uint32_t output)
{
    uint32_t count = job_ids(job)->cols;
    while (count > 0 && array_integer(job_ids(job), output, count - 1, 0) < 0)
        count--;
    return count;
}

/* ---- JSON ---- */

static void scored_json(const struct ctl_job *job, struct json *json, struct scored token)
{
    job_json_token(job, json, token.id);
    if (job->batch.rank.place) {
        json_real(json, "logprob", token.logprob);
        json_integer(json, "rank", token.rank);
    }
}

static void top_json(const struct ctl_job *job, struct json *json, uint32_t output,
                     uint32_t position)
{
    if (!job->batch.top_ids.place)
        return;
    json_open(json, "top", '[');
    struct scored token;
    for (uint32_t rank = 1; (token = top_at(job, output, position, rank)).id >= 0; rank++) {
        json_open(json, NULL, '{');
        scored_json(job, json, token);
        json_close(json, '}');
    }
    json_close(json, ']');
}

static void output_json(const struct ctl_job *job, struct json *json, lpsd_op op, uint32_t output)
{
    json_string(json, "status", lpsd_status_name(job_status(job, output)));
    if (op != LPSD_OP_SCORE)
        job_json_seed(json, array_integer(&job->batch.seed, output, 0, 0));
    if (op == LPSD_OP_VERIFY)
        json_integer(json, "accepted", array_integer(&job->batch.accepted, output, 0, 0));
    if (op == LPSD_OP_SAMPLE) {
        scored_json(job, json, token_at(job, output, 0));
    } else {
        json_open(json, "tokens", '[');
        for (uint32_t col = 0, count = token_count(job, output); col < count; col++) {
            json_open(json, NULL, '{');
            scored_json(job, json, token_at(job, output, col));
            if (op == LPSD_OP_VERIFY)
                top_json(job, json, output, col);
            json_close(json, '}');
        }
        json_close(json, ']');
    }
    if (op != LPSD_OP_VERIFY)
        top_json(job, json, output, 0);
}

static void results_json(const struct ctl_job *job, lpsd_op op)
{
    struct json json = {.stream = stdout};
    json_open(&json, NULL, '{');
    json_open(&json, "rows", '[');
    for (uint32_t output = 0; output < job->outputs; output++) {
        json_open(&json, NULL, '{');
        output_json(job, &json, op, output);
        json_close(&json, '}');
    }
    json_close(&json, ']');
    json_close(&json, '}');
}

/* ---- Text ---- */

static void scored_text(const struct ctl_job *job, struct table *table, struct scored token,
                        const char *note)
{
    table_cell(table, "%" PRId64, token.id);
    table_cell(table, "%s", job_show_word(job, token.id).text);
    if (token.rank > 0 || (job->batch.token_ids.place && token.logprob < 0)) {
        table_cell(table, "%.4f", token.logprob);
        table_cell(table, "%.0" PRId64, token.rank);
    } else {
        table_skip(table, 2);
    }
    table_cell(table, "%s", note);
}

static void top_text(const struct ctl_job *job, struct table *table, uint32_t output,
                     uint32_t position)
{
    struct scored token;
    for (uint32_t rank = 1; (token = top_at(job, output, position, rank)).id >= 0; rank++) {
        table_skip(table, 1);
        scored_text(job, table, token, "top");
    }
}

static void output_text(const struct ctl_job *job, struct table *table, lpsd_op op, uint32_t output)
{
    if (job_status(job, output) != LPSD_ROW_OK) {
        table_cell(table, "%" PRIu32, output);
        scored_text(job, table, (struct scored){.id = -1},
                    lpsd_status_name(job_status(job, output)));
        return;
    }
    for (uint32_t col = 0, count = token_count(job, output); col < count; col++) {
        const char *note = "";
        if (op == LPSD_OP_VERIFY)
            note = col < array_integer(&job->batch.accepted, output, 0, 0) ? "accepted" : "drawn";
        table_cell(table, "%" PRIu32, output);
        scored_text(job, table, token_at(job, output, col), note);
        if (op == LPSD_OP_VERIFY)
            top_text(job, table, output, col);
    }
    if (op != LPSD_OP_VERIFY)
        top_text(job, table, output, 0);
}

static lpsd_code results_text(const struct ctl_job *job, lpsd_op op)
{
    static const char *const titles[] = {">ROW", ">TOKEN", "<WORD", ">LOGPROB", ">RANK", "<", NULL};
    struct table table;
    table_start(&table, titles);
    for (uint32_t output = 0; output < job->outputs; output++)
        output_text(job, &table, op, output);
    return table_finish(&table, stdout, job->fault);
}

/* ---- Running ---- */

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
    job_report_failures(job, outcome);
    return LPSD_OK;
}

static lpsd_code job_want_tokens(struct ctl_job *job)
{
    job_ensure_seed(job);
    TRY(job_allocate(job, ARGUMENT_ID(tokens), LPSD_I64, job->outputs, job->positions));
    bool scored = job->batch.logprobs.place || job->batch.logprobs_mode.place;
    return scored ? job_want_logprobs(job, job->positions) : LPSD_OK;
}

static lpsd_code job_sample(struct ctl_job *job, struct ctl_outcome *outcome)
{
    TRY(job_want_tokens(job));
    return job_finish(job, LPSD_OP_SAMPLE, lpsd_sample(job->sampler, &job->batch), outcome);
}

static lpsd_code job_verify(struct ctl_job *job, struct ctl_outcome *outcome)
{
    if (!job->batch.draft_tokens.place)
        return refuse(job->fault, "verify needs --draft-tokens");
    TRY(job_want_tokens(job));
    TRY(job_allocate(job, ARGUMENT_ID(accepted), LPSD_I64, job->outputs, 1));
    return job_finish(job, LPSD_OP_VERIFY, lpsd_verify(job->sampler, &job->batch), outcome);
}

static lpsd_code job_place_token_ids(struct ctl_job *job, const struct tensor *lists)
{
    TRY(job_check_count(job, OPT_TOKEN_IDS, lists->rows, "lists"));
    if (lists->cols == 0 || lists->cols > LPSD_MAX_LOGPROBS)
        return refuse(job->fault, "--token-ids has %" PRIu32 " ids in a list; give 1 to %d",
                      lists->cols, LPSD_MAX_LOGPROBS);
    TRY(job_allocate(job, ARGUMENT_ID(token_ids), LPSD_I64, job->outputs, lists->cols));
    for (uint32_t output = 0; output < job->outputs; output++)
        memcpy(tensor_row(JOB_TENSOR(job, token_ids), output),
               tensor_row(lists, output % lists->rows), lists->cols * sizeof(int64_t));
    return LPSD_OK;
}

static lpsd_code job_score(struct ctl_job *job, struct ctl_outcome *outcome)
{
    if (!job->options->values[OPT_TOKEN_IDS])
        return refuse(job->fault, "score needs --token-ids");
    struct tensor lists = {0};
    lpsd_code code = job_read_lists(job, OPT_TOKEN_IDS, &lists);
    if (code == LPSD_OK)
        code = job_place_token_ids(job, &lists);
    tensor_free(&lists);
    TRY(code);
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
