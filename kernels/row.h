/* One position of one output: its parameters, read once and checked, for all back ends. */
#ifndef LPSD_ROW_H
#define LPSD_ROW_H

#include "core/batch/lists.h"
#include "kernels/rng.h"

/* What sequence biases add to a token before the penalties, and what DRY takes after them. Each is
 * the bits of a float, which lanes can update as integers. */
struct term {
    uint32_t bias;
    uint32_t penalty;
};

struct row {
    uint32_t slot;         /* where the output's parameters lie in their columns */
    uint32_t bad_argument; /* under BAD_PARAM, the id of the argument at fault */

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
    uint32_t draw;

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
    const uint32_t *termed;   /* a bit for each token that has a term, or NULL if none has */
    const struct term *terms; /* by id */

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
    return list_real(&row->bias_values, index);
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

/* row_adjust, for a token of a row that may have terms. */
PORTABLE float row_adjust_token(const struct row *row, uint32_t id, float logit, float bias,
                                bool repeated, uint32_t count)
{
    if (!row->termed || id >= row->limit || !(row->termed[id / 32] >> id % 32 & 1))
        return row_adjust(row, logit, bias, repeated, count);
    struct term term = row->terms[id];
    return row_adjust(row, logit + bias, float_from_bits(term.bias), repeated, count) -
           float_from_bits(term.penalty);
}

PORTABLE bool row_greedy(const struct row *row)
{
    return row->temperature == 0;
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

/* Evaluates to `condition`, and blames the argument if that is false. */
#define ROW_NEEDS(row, field, condition) ((condition) || row_blame(row, ARGUMENT_ID(field)))

PORTABLE bool row_blame(struct row *row, uint32_t argument)
{
    row->bad_argument = argument;
    return false;
}

/* Finds the logits and the masks, which is all that apply_token_bitmask needs. */
PORTABLE lpsd_status row_locate(const struct task *task, uint32_t output, uint32_t position,
                                struct row *row)
{
    const lpsd_batch *args = &task->args;
    int64_t index = task_logits_row(task, output, position);
    if (index == -1)
        return LPSD_ROW_SKIPPED;
    int64_t slot = task_slot(task, output);
    if (!ROW_NEEDS(row, slots, slot >= 0))
        return LPSD_ROW_BAD_PARAM;
    row->slot = (uint32_t)slot;
    int64_t valid_vocab = array_integer(&args->valid_vocab, row->slot, 0, args->logits.cols);
    if (!ROW_NEEDS(row, cu_rows, index != BAD_ROW) ||
        !ROW_NEEDS(row, rows, index >= 0 && index < args->logits.rows) ||
        !ROW_NEEDS(row, valid_vocab, valid_vocab >= 1 && valid_vocab <= args->logits.cols))
        return LPSD_ROW_BAD_PARAM;
    row->logits = array_row(&args->logits, (uint64_t)index);
    row->type = args->logits.type;
    row->vocab = args->logits.cols;
    row->valid_vocab = row->limit = (uint32_t)valid_vocab;
    row->probs = array_integer(&args->probs, row->slot, 0, 0) != 0;
    row->drafts = task_drafts_before(task, output, position, index);

    int64_t mask_row = array_integer(&args->mask_rows, output, position, index);
    if (!ROW_NEEDS(row, mask_rows, row_load_mask(row, &args->bitmask, mask_row, &row->mask)))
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

PORTABLE bool row_load_filters(const lpsd_batch *args, struct row *row)
{
    float temperature = array_real(&args->temperature, row->slot, 1);
    int64_t top_k = array_integer(&args->top_k, row->slot, 0, 0);
    float top_p = array_real(&args->top_p, row->slot, 1);
    float min_p = array_real(&args->min_p, row->slot, 0);
    uint64_t order = array_bits(&args->order, row->slot, 0, LPSD_ORDER_JOINT);
    uint64_t rule = array_bits(&args->top_p_rule, row->slot, 0, LPSD_TOP_P_COVER);
    uint64_t draw = array_bits(&args->draw, row->slot, 0, LPSD_DRAW_CDF);
    row->temperature = temperature > 0 ? temperature : 0;
    row->top_k = top_k > 0 && top_k < row->limit ? (uint32_t)top_k : 0;
    row->top_p = top_p < 1 ? top_p : 1;
    row->min_p = min_p > 0 ? min_p : 0;
    row->order = (uint32_t)order;
    row->top_p_rule = (uint32_t)rule;
    row->draw = (uint32_t)draw;
    return ROW_NEEDS(row, temperature, temperature < INFINITY) &&
           ROW_NEEDS(row, top_p, top_p >= 0) && ROW_NEEDS(row, min_p, min_p <= 1) &&
           ROW_NEEDS(row, order, order <= LPSD_ORDER_LLAMACPP) &&
           ROW_NEEDS(row, top_p_rule, rule <= LPSD_TOP_P_WITHIN) &&
           ROW_NEEDS(row, draw, draw <= LPSD_DRAW_RACE);
}

/* Where history[start:] begins, as Python reads it, for the start that a column holds. */
PORTABLE uint32_t row_slice_start(const struct row *row, const lpsd_array *column)
{
    int64_t start = array_integer(column, row->slot, 0, 0);
    uint32_t len = row->history_len;
    if (start < 0)
        return start + len > 0 ? (uint32_t)(start + len) : 0;
    return start < len ? (uint32_t)start : len;
}

PORTABLE bool row_load_history(const struct task *task, uint32_t output, uint32_t depth,
                               struct row *row)
{
    const lpsd_batch *args = &task->args;
    int64_t table_row;
    if (!list_load_at(&args->history, output, row->slot, &row->history, &table_row) ||
        row->history.len * task->positions > LPSD_MAX_VERIFY_SIZE)
        return row_blame(row, ARGUMENT_ID(history));
    row->history_len = row->history.len + depth;
    if (!array_present(&args->draft_parents))
        return true;
    /* A path's drafts lie scattered in a tree, and side by side in the tokens drawn so far. */
    struct id_list path = {array_row(&args->tokens, output), 0, depth, args->tokens.type};
    row->drafts = path;
    for (uint32_t index = 0; depth == 0 && task_draft(task, output, index) != -1; index++) {
        int64_t parent = task_parent(task, output, index);
        if (!ROW_NEEDS(row, draft_parents, parent >= -1 && parent < index))
            return false;
    }
    return true;
}

PORTABLE bool row_load_penalties(const lpsd_batch *args, struct row *row)
{
    float repetition = row->repetition_penalty =
        array_real(&args->repetition_penalty, row->slot, 1);
    row->frequency_penalty = array_real(&args->frequency_penalty, row->slot, 0);
    row->presence_penalty = array_real(&args->presence_penalty, row->slot, 0);
    bool repeats = repetition != 1;
    bool counts = row->frequency_penalty != 0 || row->presence_penalty != 0;
    row->repetition_from =
        repeats ? row_slice_start(row, &args->repetition_from) : row->history_len;
    row->count_from = counts ? row_slice_start(row, &args->count_from) : row->history_len;
    row->termed = NULL;
    return ROW_NEEDS(row, repetition_penalty, repetition > 0 && repetition < INFINITY) &&
           ROW_NEEDS(row, frequency_penalty, float_finite(row->frequency_penalty)) &&
           ROW_NEEDS(row, presence_penalty, float_finite(row->presence_penalty)) &&
           ROW_NEEDS(row, probs, !(row->probs && (repeats || counts)));
}

PORTABLE bool row_load_bias(const lpsd_batch *args, struct row *row)
{
    int64_t table_row;
    if (!list_load(&args->bias_ids, row->slot, &row->bias_ids, &table_row))
        return row_blame(row, ARGUMENT_ID(bias_ids));
    row->bias_values = list_values(&args->bias_values, row->bias_ids, table_row);
    return ROW_NEEDS(row, probs, !(row->probs && row->bias_ids.len > 0));
}

PORTABLE bool row_load_stop_ids(const lpsd_batch *args, struct row *row)
{
    int64_t table_row;
    if (!list_load(&args->stop_ids, row->slot, &row->stop_ids, &table_row))
        return row_blame(row, ARGUMENT_ID(stop_ids));
    int64_t min_tokens = array_integer(&args->min_tokens, row->slot, 0, 0);
    if (min_tokens <= 0 || row->offset >= (uint64_t)min_tokens)
        row->stop_ids.len = 0;
    return true;
}

PORTABLE bool task_wants_logprobs(const struct task *task)
{
    return array_present(&task->args.logprob) || array_present(&task->args.rank) ||
           array_present(&task->args.top_ids) || array_present(&task->args.token_logprobs) ||
           array_present(&task->args.token_ranks) || array_present(&task->args.entropy);
}

PORTABLE bool row_load_logprobs(const struct task *task, struct row *row)
{
    row->logprobs = -1;
    row->logprobs_mode = LPSD_LOGPROBS_RAW;
    if (!task_wants_logprobs(task))
        return true;
    int64_t count = array_integer(&task->args.logprobs, row->slot, 0, task->top_n);
    uint64_t mode = array_bits(&task->args.logprobs_mode, row->slot, 0, LPSD_LOGPROBS_RAW);
    row->logprobs = count < 0 ? -1 : (int32_t)count;
    row->logprobs_mode = (uint32_t)mode;
    return ROW_NEEDS(row, logprobs, count <= task->top_n) &&
           ROW_NEEDS(row, logprobs_mode, mode <= LPSD_LOGPROBS_PROCESSED);
}

/* Loads the row at `position`, which `depth` drafts lead to: as many as its position, unless the
 * drafts are a tree. Returns OK, SKIPPED or BAD_PARAM. A skipped row's parameters are not read. */
PORTABLE lpsd_status row_load_at(const struct task *task, uint32_t output, uint32_t position,
                                 uint32_t depth, struct row *row)
{
    const lpsd_batch *args = &task->args;
    lpsd_status status = row_locate(task, output, position, row);
    if (status != LPSD_ROW_OK)
        return status;
    bool own_seed = args->seed.place > LPSD_VALUE && args->seed.rows > 1;
    row->seed = array_bits(&args->seed, row->slot, 0, 0);
    row->offset = array_bits(&args->offset, output, 0, 0) + depth;
    row->stream = (uint32_t)array_bits(&args->stream, row->slot, 0, own_seed ? 0 : output);
    bool valid = row_load_filters(args, row) && row_load_history(task, output, depth, row) &&
                 row_load_penalties(args, row) && row_load_bias(args, row) &&
                 row_load_stop_ids(args, row) && row_load_logprobs(task, row);
    return valid ? LPSD_ROW_OK : LPSD_ROW_BAD_PARAM;
}

#endif
