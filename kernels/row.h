/* One position of one output: its parameters, read once and checked, for all back ends. */
#ifndef LPSD_ROW_H
#define LPSD_ROW_H

#include "core/batch/lists.h"
#include "kernels/rng.h"

struct row {
    char *logits;
    uint32_t type;
    uint32_t vocab;
    uint32_t valid_vocab;
    uint32_t limit;               /* ids from here on are past valid_vocab or a mask's end */
    const uint32_t *mask;         /* or NULL */
    const uint32_t *grammar_mask; /* or NULL */
    bool grammar_failed;          /* CONSTRAINT_FAILED, unless a bias is BAD_PARAM */
    bool probs;

    float temperature; /* 0 if greedy */
    uint32_t top_k;    /* 0 if off */
    float top_p;       /* 1 if off */
    float min_p;       /* 0 if off */
    uint32_t order;
    uint32_t top_p_rule;

    uint64_t seed;
    uint64_t offset;
    uint32_t stream;

    struct id_list stop_ids; /* empty once min_tokens is reached */
    struct id_list bias_ids; /* the back end checks row_bias_valid, and that no id repeats */
    struct id_list bias_values;
    float repetition_penalty;
    float frequency_penalty;
    float presence_penalty;
    struct id_list history;
    struct id_list drafts;    /* those before this position, which continue the history */
    uint32_t history_len;     /* of both */
    uint32_t repetition_from; /* history_len if that penalty is off */
    uint32_t count_from;      /* history_len if those two are off */

    int32_t logprobs; /* top entries wanted, or -1 for no log-probabilities at all */
    uint32_t logprobs_mode;
};

PORTABLE int64_t row_history_id(const struct row *row, uint32_t index)
{
    return index < row->history.len ? list_id(&row->history, index)
                                    : list_id(&row->drafts, index - row->history.len);
}

PORTABLE float row_bias_value(const struct row *row, uint32_t index)
{
    return real_at(row->bias_values.row, row->bias_values.type, row->bias_values.start + index);
}

PORTABLE bool row_bias_valid(const struct row *row, int64_t id, float value)
{
    return id >= 0 && id < row->vocab && value < INFINITY;
}

/* The adjusted logit of an allowed token. `bias` is 0 for none, `repeated` says that it occurs from
 * repetition_from on, and `count` is how often it does from count_from on. */
PORTABLE float row_adjust(const struct row *row, float logit, float bias, bool repeated,
                          uint32_t count)
{
    float x = logit + bias;
    if (repeated)
        x = x > 0 ? x / row->repetition_penalty : x * row->repetition_penalty;
    if (count > 0)
        x = x - (float)count * row->frequency_penalty - row->presence_penalty;
    return x;
}

PORTABLE bool row_greedy(const struct row *row)
{
    return row->temperature == 0;
}

/* The temperature at which min_p and top_p weigh the row. */
PORTABLE float row_filter_temperature(const struct row *row)
{
    return row->order == LPSD_ORDER_LLAMACPP ? 1 : row->temperature;
}

PORTABLE float row_logprobs_temperature(const struct row *row)
{
    return row->logprobs_mode < LPSD_LOGPROBS_SCALED || row_greedy(row) ? 1 : row->temperature;
}

PORTABLE uint64_t row_random(const struct row *row, enum rng_purpose purpose)
{
    return rng_bits(row->seed, row->offset, row->stream, purpose);
}

/* Index -1 is no mask. */
PORTABLE bool row_load_mask(struct row *row, const lpsd_array *masks, int64_t index,
                            const uint32_t **mask)
{
    *mask = NULL;
    if (!array_present(masks) || index == -1)
        return true;
    if (index < 0 || index >= masks->rows)
        return false;
    if ((uint64_t)masks->cols * 32 < row->limit)
        row->limit = masks->cols * 32;
    *mask = masks->cols ? (const uint32_t *)array_row(masks, (uint64_t)index) : NULL;
    return true;
}

/* Finds the logits and the masks, which is all that apply_token_bitmask needs. */
PORTABLE lpsd_status row_locate(const struct task *task, uint32_t output, uint32_t position,
                                struct row *row)
{
    const lpsd_batch *args = &task->args;
    int64_t index = task_logits_row(task, output, position);
    if (index == -1)
        return LPSD_ROW_SKIPPED;
    int64_t valid_vocab = array_integer(&args->valid_vocab, output, 0, args->logits.cols);
    if (index < 0 || index >= args->logits.rows || valid_vocab < 1 ||
        valid_vocab > args->logits.cols)
        return LPSD_ROW_BAD_PARAM;
    row->logits = array_row(&args->logits, (uint64_t)index);
    row->type = args->logits.type;
    row->vocab = args->logits.cols;
    row->valid_vocab = row->limit = (uint32_t)valid_vocab;
    row->probs = array_integer(&args->probs, output, 0, 0) != 0;

    int64_t mask_row = array_integer(&args->mask_rows, output, position, index);
    if (!row_load_mask(row, &args->bitmask, mask_row, &row->mask))
        return LPSD_ROW_BAD_PARAM;
    int64_t grammar_row = array_integer(&task->grammar_rows, output, position, GRAMMAR_ROW_NONE);
    bool found = row_load_mask(row, &task->grammar_masks, grammar_row, &row->grammar_mask);
    /* A row that asked for a constraint is never sampled without it. */
    bool wanted = grammar_row != GRAMMAR_ROW_NONE ||
                  (!array_present(&task->grammar_rows) && array_present(&args->constraints) &&
                   (args->constraints.place != LPSD_VALUE || args->constraints.integer != 0));
    row->grammar_failed = !found || (wanted && !row->grammar_mask);
    return LPSD_ROW_OK;
}

PORTABLE bool row_load_filters(const lpsd_batch *args, uint32_t output, struct row *row)
{
    float temperature = array_real(&args->temperature, output, 1);
    int64_t top_k = array_integer(&args->top_k, output, 0, 0);
    float top_p = array_real(&args->top_p, output, 1);
    float min_p = array_real(&args->min_p, output, 0);
    uint64_t order = array_bits(&args->order, output, 0, LPSD_ORDER_JOINT);
    uint64_t rule = array_bits(&args->top_p_rule, output, 0, LPSD_TOP_P_COVER);
    row->temperature = temperature > 0 ? temperature : 0;
    row->top_k = top_k > 0 && top_k < row->limit ? (uint32_t)top_k : 0;
    row->top_p = top_p < 1 ? top_p : 1;
    row->min_p = min_p > 0 ? min_p : 0;
    row->order = (uint32_t)order;
    row->top_p_rule = (uint32_t)rule;
    return temperature < INFINITY && top_p >= 0 && min_p <= 1 && order <= LPSD_ORDER_LLAMACPP &&
           rule <= LPSD_TOP_P_WITHIN;
}

/* Where Python's history[start:] begins. */
PORTABLE uint32_t slice_start(int64_t start, uint32_t len)
{
    if (start < 0)
        return start + len > 0 ? (uint32_t)(start + len) : 0;
    return start < len ? (uint32_t)start : len;
}

PORTABLE bool row_load_penalties(const struct task *task, uint32_t output, uint32_t position,
                                 struct row *row)
{
    const lpsd_batch *args = &task->args;
    int64_t table_row;
    if (!list_load(&args->history, output, &row->history, &table_row) ||
        row->history.len * task->positions > LPSD_MAX_VERIFY_SIZE)
        return false;
    struct id_list drafts = {position ? array_row(&args->draft_tokens, output) : NULL, 0, position,
                             args->draft_tokens.type};
    row->drafts = drafts;
    uint32_t len = row->history_len = row->history.len + position;

    row->repetition_penalty = array_real(&args->repetition_penalty, output, 1);
    row->frequency_penalty = array_real(&args->frequency_penalty, output, 0);
    row->presence_penalty = array_real(&args->presence_penalty, output, 0);
    bool repeats = row->repetition_penalty != 1;
    bool counts = row->frequency_penalty != 0 || row->presence_penalty != 0;
    row->repetition_from =
        repeats ? slice_start(array_integer(&args->repetition_from, output, 0, 0), len) : len;
    row->count_from =
        counts ? slice_start(array_integer(&args->count_from, output, 0, 0), len) : len;
    return row->repetition_penalty > 0 && row->repetition_penalty < INFINITY &&
           fabsf(row->frequency_penalty) < INFINITY && fabsf(row->presence_penalty) < INFINITY &&
           !(row->probs && (repeats || counts));
}

PORTABLE bool row_load_bias(const lpsd_batch *args, uint32_t output, struct row *row)
{
    int64_t table_row;
    if (!list_load(&args->bias_ids, output, &row->bias_ids, &table_row))
        return false;
    row->bias_values = row->bias_ids;
    row->bias_values.type = args->bias_values.type;
    if (row->bias_ids.len > 0)
        row->bias_values.row = array_row(&args->bias_values, (uint64_t)table_row);
    return !(row->probs && row->bias_ids.len > 0);
}

PORTABLE bool row_load_stop_ids(const lpsd_batch *args, uint32_t output, struct row *row)
{
    int64_t table_row;
    if (!list_load(&args->stop_ids, output, &row->stop_ids, &table_row))
        return false;
    int64_t min_tokens = array_integer(&args->min_tokens, output, 0, 0);
    if (min_tokens <= 0 || row->offset >= (uint64_t)min_tokens)
        row->stop_ids.len = 0;
    return true;
}

PORTABLE bool task_wants_logprobs(const struct task *task)
{
    return array_present(&task->args.logprob) || array_present(&task->args.rank) ||
           array_present(&task->args.top_ids);
}

PORTABLE bool row_load_logprobs(const struct task *task, uint32_t output, struct row *row)
{
    row->logprobs = -1;
    row->logprobs_mode = LPSD_LOGPROBS_RAW;
    if (!task_wants_logprobs(task))
        return true;
    int64_t count = array_integer(&task->args.logprobs, output, 0, task->top_n);
    uint64_t mode = array_bits(&task->args.logprobs_mode, output, 0, LPSD_LOGPROBS_RAW);
    row->logprobs = count < 0 ? -1 : (int32_t)count;
    row->logprobs_mode = (uint32_t)mode;
    return count <= task->top_n && mode <= LPSD_LOGPROBS_PROCESSED;
}

/* Returns OK, SKIPPED or BAD_PARAM. A skipped row's parameters are not looked at. */
PORTABLE lpsd_status row_load(const struct task *task, uint32_t output, uint32_t position,
                              struct row *row)
{
    const lpsd_batch *args = &task->args;
    lpsd_status status = row_locate(task, output, position, row);
    if (status != LPSD_ROW_OK)
        return status;
    bool own_seed = args->seed.place > LPSD_VALUE && args->seed.rows > 1;
    row->seed = array_bits(&args->seed, output, 0, 0);
    row->offset = array_bits(&args->offset, output, 0, 0) + position;
    row->stream = (uint32_t)array_bits(&args->stream, output, 0, own_seed ? 0 : output);
    bool valid = row_load_filters(args, output, row) &&
                 row_load_penalties(task, output, position, row) &&
                 row_load_bias(args, output, row) && row_load_stop_ids(args, output, row) &&
                 row_load_logprobs(task, output, row);
    return valid ? LPSD_ROW_OK : LPSD_ROW_BAD_PARAM;
}

#endif
