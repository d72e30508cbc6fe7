#include "core/batch/arguments.h"

#define LOGITS (BIT(LPSD_F32) | BIT(LPSD_F16) | BIT(LPSD_BF16))
#define FLOATS (LOGITS | BIT(LPSD_F64))
#define WORDS (BIT(LPSD_I32) | BIT(LPSD_U32))
#define SIGNED (BIT(LPSD_I32) | BIT(LPSD_I64))
#define IDS (SIGNED | BIT(LPSD_U32) | BIT(LPSD_U64))
#define INTEGERS (IDS | BIT(LPSD_U8))
#define NUMBERS (FLOATS | INTEGERS)

#define DRAWING (BIT(LPSD_OP_SAMPLE) | BIT(LPSD_OP_VERIFY))
#define SCORING (DRAWING | BIT(LPSD_OP_SCORE))
#define FILTERING (SCORING | BIT(LPSD_OP_FILTER))
#define EVERY_OP (FILTERING | BIT(LPSD_OP_APPLY_TOKEN_BITMASK))

#define INPUT(field, shape, types, ops) [ARGUMENT_ID(field)] = {#field, shape, types, ops, false}
#define COLUMN(field, types) INPUT(field, SHAPE_COLUMN, types, FILTERING)
#define RESULT(field, shape, types, ops) [ARGUMENT_ID(field)] = {#field, shape, types, ops, true}

const struct argument arguments[ARGUMENT_COUNT] = {
    INPUT(logits, SHAPE_TABLE, LOGITS, EVERY_OP),
    INPUT(bitmask, SHAPE_TABLE, WORDS, EVERY_OP),
    INPUT(rows, SHAPE_POSITIONS, INTEGERS, EVERY_OP),
    INPUT(mask_rows, SHAPE_POSITIONS, INTEGERS, EVERY_OP),
    INPUT(valid_vocab, SHAPE_COLUMN, INTEGERS, EVERY_OP),
    COLUMN(probs, INTEGERS),
    COLUMN(temperature, NUMBERS),
    COLUMN(top_k, INTEGERS),
    COLUMN(top_p, NUMBERS),
    COLUMN(min_p, NUMBERS),
    COLUMN(order, INTEGERS),
    COLUMN(top_p_rule, INTEGERS),
    COLUMN(seed, INTEGERS),
    COLUMN(offset, INTEGERS),
    COLUMN(stream, INTEGERS),
    COLUMN(repetition_penalty, NUMBERS),
    COLUMN(frequency_penalty, NUMBERS),
    COLUMN(presence_penalty, NUMBERS),
    COLUMN(repetition_from, INTEGERS),
    COLUMN(count_from, INTEGERS),
    COLUMN(min_tokens, INTEGERS),
    INPUT(history, SHAPE_TABLE, IDS, FILTERING),
    COLUMN(history_rows, INTEGERS),
    COLUMN(history_start, INTEGERS),
    COLUMN(history_len, INTEGERS),
    INPUT(bias_ids, SHAPE_TABLE, IDS, FILTERING),
    COLUMN(bias_rows, INTEGERS),
    COLUMN(bias_start, INTEGERS),
    COLUMN(bias_len, INTEGERS),
    INPUT(bias_values, SHAPE_TABLE, FLOATS, FILTERING),
    INPUT(stop_ids, SHAPE_TABLE, IDS, FILTERING),
    COLUMN(stop_rows, INTEGERS),
    COLUMN(stop_start, INTEGERS),
    COLUMN(stop_len, INTEGERS),
    INPUT(constraints, SHAPE_COLUMN, IDS, EVERY_OP),
    INPUT(logprobs, SHAPE_COLUMN, INTEGERS, SCORING),
    INPUT(logprobs_mode, SHAPE_COLUMN, INTEGERS, SCORING),
    INPUT(token_ids, SHAPE_ROWS, IDS, BIT(LPSD_OP_SCORE)),
    INPUT(draft_tokens, SHAPE_ROWS, IDS, BIT(LPSD_OP_VERIFY)),
    INPUT(draft_probs, SHAPE_TABLE, LOGITS, BIT(LPSD_OP_VERIFY)),
    RESULT(tokens, SHAPE_POSITIONS, SIGNED, DRAWING),
    RESULT(status, SHAPE_OUTPUTS, SIGNED, EVERY_OP),
    RESULT(accepted, SHAPE_OUTPUTS, SIGNED, BIT(LPSD_OP_VERIFY)),
    RESULT(logprob, SHAPE_PER_TOKEN, BIT(LPSD_F32), SCORING),
    RESULT(rank, SHAPE_PER_TOKEN, SIGNED, SCORING),
    RESULT(top_ids, SHAPE_ROWS, SIGNED, SCORING),
    RESULT(top_logprobs, SHAPE_ROWS, BIT(LPSD_F32), SCORING),
};

const char *argument_name(size_t id)
{
    return id < ARGUMENT_COUNT ? arguments[id].name : NULL;
}

bool argument_is_read(lpsd_op op, size_t id)
{
    (void)op;
    return !arguments[id].result;
}

bool argument_is_written(lpsd_op op, size_t id)
{
    bool in_place = op == LPSD_OP_FILTER || op == LPSD_OP_APPLY_TOKEN_BITMASK;
    return arguments[id].result || (in_place && id == ARGUMENT_ID(logits));
}

uint64_t array_span(const lpsd_array *array)
{
    if (array->place <= LPSD_VALUE || array->rows == 0 || array->cols == 0)
        return 0;
    uint64_t span;
    if (__builtin_mul_overflow(array->stride, array->rows - 1, &span) ||
        __builtin_add_overflow(span, array->cols * lpsd_type_size(array->type), &span))
        return UINT64_MAX;
    return span;
}
