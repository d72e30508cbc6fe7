#include "tests/client/cases.h"

#include "core/batch/array.h"

#define TABLE_ROWS 24
#define HISTORY_COLS 400
#define BIAS_COLS 64
#define TOP_N 3

static bool coin(void)
{
    return random_below(2) == 1;
}

static lpsd_array array_new(lpsd_type type, uint32_t rows, uint32_t cols)
{
    lpsd_array array = lpsd_table(NULL, type, rows, cols);
    array.stride += random_below(3) * lpsd_type_size(type);
    array.data = memory_new(array_span(&array) + 1, false);
    return array;
}

static lpsd_array integers_new(uint32_t rows, uint32_t cols, int32_t low, uint32_t range)
{
    lpsd_array array = array_new(coin() ? LPSD_I32 : LPSD_I64, rows, cols);
    for (uint32_t i = 0; i < rows; i++) {
        for (uint32_t j = 0; j < cols; j++)
            array_store_integer(&array, i, j, low + (int32_t)random_below(range));
    }
    return array;
}

static lpsd_array floats_new(uint32_t rows, uint32_t cols)
{
    lpsd_array array = array_new(LPSD_F32, rows, cols);
    for (uint32_t i = 0; i < rows; i++)
        random_logits((float *)array_row(&array, i), cols);
    return array;
}

/* Distinct rows, some of them neighbours and some skipped. */
static lpsd_array rows_new(uint32_t count, uint32_t positions)
{
    lpsd_array rows = array_new(LPSD_I32, count, positions);
    uint32_t next = random_below(TABLE_ROWS);
    for (uint32_t i = 0; i < count; i++) {
        for (uint32_t j = 0; j < positions; j++, next += 1 + coin())
            array_store_integer(&rows, i, j, random_below(8) ? (int64_t)(next % TABLE_ROWS) : -1);
    }
    return rows;
}

static void masks_add(lpsd_batch *batch, uint32_t count, uint32_t positions)
{
    uint32_t words = (batch->logits.cols + 31) / 32;
    batch->bitmask = array_new(LPSD_U32, TABLE_ROWS, words);
    for (uint32_t i = 0; i < TABLE_ROWS; i++) {
        for (uint32_t j = 0; j < words; j++)
            ((uint32_t *)array_row(&batch->bitmask, i))[j] = random_below(UINT32_MAX);
    }
    if (coin())
        batch->mask_rows = integers_new(count, positions, -1, TABLE_ROWS + 1);
}

static void lists_add(lpsd_batch *batch, uint32_t count)
{
    uint32_t vocab = batch->logits.cols;
    batch->history = integers_new(TABLE_ROWS, HISTORY_COLS, 0, vocab);
    batch->history_rows = integers_new(count, 1, -1, TABLE_ROWS + 1);
    if (coin())
        batch->history_start = integers_new(count, 1, 0, HISTORY_COLS / 2);
    if (coin())
        batch->history_len = integers_new(count, 1, 0, HISTORY_COLS / 2);
    batch->frequency_penalty = lpsd_real(1.5);

    batch->bias_ids = array_new(LPSD_I32, count, BIAS_COLS);
    for (uint32_t i = 0; i < count; i++) {
        for (uint32_t j = 0; j < BIAS_COLS; j++)
            array_store_integer(&batch->bias_ids, i, j, i + j);
    }
    batch->bias_values = floats_new(count, BIAS_COLS);
    batch->bias_start = integers_new(count, 1, 0, BIAS_COLS / 2);
    batch->bias_len = integers_new(count, 1, 0, BIAS_COLS / 8);

    batch->stop_ids = integers_new(1, HISTORY_COLS, 0, vocab);
    batch->stop_len = integers_new(count, 1, 0, HISTORY_COLS / 8);
    batch->min_tokens = lpsd_integer(1);
}

static void results_add(lpsd_batch *batch, lpsd_op op, uint32_t count, uint32_t positions)
{
    batch->status = array_new(LPSD_I32, count, 1);
    if (op == LPSD_OP_FILTER || op == LPSD_OP_APPLY_TOKEN_BITMASK)
        return;
    uint32_t scored = op == LPSD_OP_SCORE ? 2 : positions;
    if (op == LPSD_OP_SCORE)
        batch->token_ids = integers_new(count, scored, 0, batch->logits.cols);
    else
        batch->tokens = array_new(coin() ? LPSD_I32 : LPSD_I64, count, positions);
    if (op == LPSD_OP_VERIFY) {
        batch->draft_tokens = integers_new(count, positions - 1, -1, batch->logits.cols);
        batch->accepted = array_new(LPSD_I32, count, 1);
    }
    batch->logprobs = integers_new(count, 1, -1, TOP_N + 2);
    batch->logprobs_mode = lpsd_integer(random_below(4));
    batch->logprob = array_new(LPSD_F32, count, scored);
    batch->rank = array_new(LPSD_I64, count, scored);
    batch->top_ids = array_new(LPSD_I32, count, positions * TOP_N);
    batch->top_logprobs = array_new(LPSD_F32, count, positions * TOP_N);
}

lpsd_batch case_new(lpsd_op op)
{
    uint32_t count = 1 + random_below(4);
    uint32_t positions = op == LPSD_OP_VERIFY ? 3 : 1;
    bool mapped = random_below(4) > 0;
    lpsd_batch batch = LPSD_BATCH_INIT;
    batch.logits = floats_new(mapped ? TABLE_ROWS : count * positions, 70 + random_below(900));
    if (mapped)
        batch.rows = rows_new(count, positions);
    if (coin() || op == LPSD_OP_APPLY_TOKEN_BITMASK)
        masks_add(&batch, count, positions);
    if (op != LPSD_OP_APPLY_TOKEN_BITMASK) {
        batch.top_k = integers_new(count, 1, 0, 40);
        batch.top_p = lpsd_real(0.9);
        batch.seed = coin() ? lpsd_integer(7) : integers_new(count, 1, 0, 1000);
        if (coin())
            lists_add(&batch, count);
    }
    results_add(&batch, op, count, positions);
    return batch;
}

static void skipped_outputs_spoil(const lpsd_batch *batch, const lpsd_array *column)
{
    for (uint32_t i = 0; array_present(&batch->rows) && i < column->rows; i++) {
        if (column->place == LPSD_HOST && array_integer(&batch->rows, i, 0, 0) == -1)
            array_store_integer(column, i, column->cols - 1, coin() ? INT32_MAX : -9);
    }
}

void case_bend(lpsd_op op, lpsd_batch *batch)
{
    const lpsd_array *columns[] = {&batch->mask_rows,     &batch->history_rows, &batch->history_len,
                                   &batch->history_start, &batch->bias_start,   &batch->stop_len};
    for (size_t i = 0; i < sizeof columns / sizeof columns[0]; i++)
        skipped_outputs_spoil(batch, columns[i]);
    for (size_t id = 0; id < ARGUMENT_COUNT; id++) {
        lpsd_array *array = batch_argument(batch, id);
        if (array->place != LPSD_HOST || argument_is_written(op, id))
            continue;
        uint32_t way = random_below(40);
        if (way < 6)
            array->stride = 0;
        else if (way < 9)
            array->stride = lpsd_type_size(array->type); /* rows that overlap */
        else if (way < 11)
            array->rows = 1;
        else if (way < 13 && array->cols > TOP_N)
            array->cols = 0;
    }
}

lpsd_batch case_clone(lpsd_op op, const lpsd_batch *batch)
{
    lpsd_batch clone = *batch;
    for (size_t id = 0; id < ARGUMENT_COUNT; id++) {
        lpsd_array *array = batch_argument(&clone, id);
        size_t span = array_span(array);
        if (span > 0 && argument_is_written(op, id))
            array->data = memcpy(memory_new(span, false), array->data, span);
    }
    return clone;
}

void case_compare(lpsd_op op, const lpsd_batch *batch, const lpsd_batch *expected)
{
    for (size_t id = 0; id < ARGUMENT_COUNT; id++) {
        const lpsd_array *array = batch_argument(batch, id);
        size_t span = array_span(array);
        if (span > 0 && argument_is_written(op, id))
            cr_assert(memcmp(array->data, batch_argument(expected, id)->data, span) == 0,
                      "%s of %s differs", argument_name(id), op_name(op));
    }
}

lpsd_code case_try(lpsd_sampler *on, lpsd_op op, lpsd_batch batch)
{
    static lpsd_code (*const blocking[])(lpsd_sampler *, const lpsd_batch *) = {
        [LPSD_OP_SAMPLE] = lpsd_sample,
        [LPSD_OP_FILTER] = lpsd_filter,
        [LPSD_OP_APPLY_TOKEN_BITMASK] = lpsd_apply_token_bitmask,
        [LPSD_OP_SCORE] = lpsd_score,
        [LPSD_OP_VERIFY] = lpsd_verify};
    lpsd_ticket ticket;
    batch.timeout_ns = coin() ? 0 : TEST_PATIENCE_S * NS_PER_S;
    if (coin())
        return blocking[op](on, &batch);
    lpsd_code code = submit_patiently(on, op, &batch, &ticket);
    return code == LPSD_OK ? lpsd_wait(on, ticket) : code;
}

void case_run(lpsd_sampler *on, lpsd_op op, lpsd_batch batch)
{
    assert_ok(case_try(on, op, batch));
}
