#include "kernels/cuda/plan_fast.h"

#include "core/batch/array.h"

#define KNOWN(field) [ARGUMENT_ID(field)] = true
#define KNOWN_LIST(table, prefix) \
    KNOWN(table), KNOWN(prefix##_rows), KNOWN(prefix##_start), KNOWN(prefix##_len)

/* A call with any other argument takes the general path, so a new one is never ignored. Those that
 * fast_prepare does not read matter only to a failed row, an unknown result or a list in use. */
static const bool known[ARGUMENT_COUNT] = {
    KNOWN(logits),
    KNOWN(bitmask),
    KNOWN(rows),
    KNOWN(mask_rows),
    KNOWN(valid_vocab),
    KNOWN(probs),
    KNOWN(temperature),
    KNOWN(top_k),
    KNOWN(top_p),
    KNOWN(min_p),
    KNOWN(order),
    KNOWN(top_p_rule),
    KNOWN(seed),
    KNOWN(offset),
    KNOWN(stream),
    KNOWN(draw),
    KNOWN(repetition_penalty),
    KNOWN(frequency_penalty),
    KNOWN(presence_penalty),
    KNOWN(repetition_from),
    KNOWN(count_from),
    KNOWN(min_tokens),
    KNOWN(sequence_from),
    KNOWN_LIST(history, history),
    KNOWN_LIST(stop_ids, stop),
    KNOWN_LIST(bias_ids, bias),
    KNOWN_LIST(allowed_ids, allowed),
    KNOWN_LIST(bad_words, bad_words),
    KNOWN_LIST(sequence_ids, sequence),
    KNOWN(bias_values),
    KNOWN(sequence_values),
    KNOWN(constraints),
    KNOWN(error_token),
    KNOWN(logprobs),
    KNOWN(logprobs_mode),
    KNOWN(slots),
    KNOWN(cu_rows),
    KNOWN(draft_tokens),
    KNOWN(tokens),
    KNOWN(status),
    KNOWN(accepted),
    KNOWN(workspace),
};

static const size_t idle_lists[FAST_MAX_IDLE_LISTS] = {
    ARGUMENT_ID(stop_ids), ARGUMENT_ID(bias_ids), ARGUMENT_ID(allowed_ids), ARGUMENT_ID(bad_words),
    ARGUMENT_ID(sequence_ids)};

static bool is_readable(const lpsd_array *array, size_t id)
{
    if (array->place <= LPSD_VALUE)
        return true;
    bool real = argument_table[id].flags & ARGUMENT_REAL;
    return array->stride <= UINT32_MAX &&
           (!real || array->type == LPSD_F32 || array->type == LPSD_F64);
}

bool fast_serves(const struct task *task)
{
    const lpsd_batch *args = &task->args;
    size_t count = 2; /* the grammar's arrays */
    for (size_t id = 0; id < ARGUMENT_COUNT; id++) {
        const lpsd_array *array = batch_argument(args, id);
        if (array_present(array) &&
            !(known[id] && is_readable(array, id) && ++count <= FAST_MAX_ARRAYS))
            return false;
    }
    const lpsd_array *logits = &args->logits;
    uint64_t strides = logits->rows > 1 ? logits->stride : 0;
    return op_draws(task->op) && !array_present(&task->trace) && !array_present(&task->weights) &&
           (array_present(&task->grammar_rows) || !array_present(&args->constraints)) &&
           logits->cols <= FAST_MAX_VOCAB && logits->cols % FAST_VOCAB_STEP == 0 &&
           ((uintptr_t)logits->data | strides) % FAST_ALIGNMENT == 0;
}

/* `stride` times the index, plus `step` times the position. */
static struct fast_column counter(uint32_t stride, uint16_t step)
{
    return (struct fast_column){.span = UINT64_MAX, .stride = stride, .step = step};
}

static struct fast_column constant(int64_t value)
{
    return (struct fast_column){.data = (uint64_t)value, .span = UINT64_MAX};
}

static struct fast_column within(struct fast_column column, int64_t low, int64_t high)
{
    if (high < low)
        return (struct fast_column){.low = 1}; /* always 0, and so never in range */
    column.low = (uint64_t)low;
    column.span = (uint64_t)(high - low);
    return column;
}

static struct fast_table table_of(const lpsd_array *array)
{
    if (array->place <= LPSD_VALUE)
        return (struct fast_table){0};
    return (struct fast_table){(uintptr_t)array->data,
                               array->rows == 1 ? 0 : (uint32_t)array->stride, array->cols};
}

static struct fast_table masks_of(const lpsd_array *array)
{
    struct fast_table masks = table_of(array);
    masks.cols = min_u32(masks.cols, FAST_MAX_VOCAB) * 32;
    return masks;
}

/* The address of each row of an array. */
static struct fast_column addresses(const lpsd_array *array)
{
    struct fast_table table = table_of(array);
    return (struct fast_column){.data = table.data, .span = UINT64_MAX, .stride = table.stride};
}

/* Reads an array that lies in memory. */
static struct fast_column column_of(const struct task *task, const lpsd_array *array)
{
    static const uint16_t flags[] = {[LPSD_F32] = FAST_4_BYTES,
                                     [LPSD_F64] = FAST_8_BYTES | FAST_DOUBLE,
                                     [LPSD_I32] = FAST_4_BYTES | FAST_SIGNED,
                                     [LPSD_I64] = FAST_8_BYTES,
                                     [LPSD_U32] = FAST_4_BYTES,
                                     [LPSD_U64] = FAST_8_BYTES,
                                     [LPSD_U8] = FAST_1_BYTE};
    size_t id = (size_t)((const char *)array - (const char *)&task->args.logits) / sizeof *array;
    struct fast_column column = addresses(array);
    column.step = array->cols > 1 ? (uint16_t)lpsd_type_size(array->type) : 0;
    column.flags = flags[array->type];
    if (id < ARGUMENT_COUNT && task_reads_by_slot(task, id))
        column.flags |= FAST_BY_SLOT;
    return column;
}

static struct fast_column integers(const struct task *task, const lpsd_array *array,
                                   struct fast_column absent, int32_t low, int64_t high)
{
    if (!array_present(array))
        return absent;
    return within(array->place == LPSD_VALUE ? constant(array->integer) : column_of(task, array),
                  array->type == LPSD_U64 && low < 0 ? 0 : low, /* a huge U64 reads as negative */
                  high < INT32_MAX ? high : INT32_MAX);
}

static struct fast_column any_integers(const struct task *task, const lpsd_array *array)
{
    return integers(task, array, constant(0), INT32_MIN, INT32_MAX);
}

static struct fast_column bits(const struct task *task, const lpsd_array *array,
                               struct fast_column absent)
{
    if (array->place <= LPSD_VALUE)
        return array_present(array) ? constant(array->integer) : absent;
    return column_of(task, array);
}

static struct fast_column reals(const struct task *task, const lpsd_array *array, float absent,
                                float low, float high)
{
    struct fast_column column =
        array->place > LPSD_VALUE
            ? column_of(task, array)
            : (struct fast_column){.data = float_bits(array_real(array, 0, absent))};
    column.flags |= FAST_REAL;
    return within(column, float_key(low), float_key(high));
}

static void list_prepare(struct fast_column *columns, const struct task *task,
                         const lpsd_array *table)
{
    struct fast_column *row = &columns[FAST_LIST_ROW];
    if (!array_present(table)) {
        *row = columns[FAST_LIST_START] = columns[FAST_LIST_LEN] = constant(-1);
        return;
    }
    struct fast_column own = {.stride = table->rows != 1, .flags = FAST_BY_SLOT};
    int64_t last = (int64_t)table->rows - 1;
    *row = integers(task, table + 1, within(own, 0, last), -1, last);
    columns[FAST_LIST_START] = integers(task, table + 2, constant(0), 0, table->cols);
    /* An empty list of allowed ids is in use: it allows nothing. */
    columns[FAST_LIST_LEN] =
        table == &task->args.allowed_ids
            ? constant(FAST_LEN_TO_END)
            : integers(task, table + 3, constant(FAST_LEN_TO_END), 0, table->cols);
}

static void rows_prepare(struct fast_column *columns, const struct task *task)
{
    const lpsd_batch *args = &task->args;
    int64_t rows = args->logits.rows;
    columns[FAST_ROWS_END] = integers(task, &args->cu_rows, constant(0), 0, rows);
    columns[FAST_ROW] = array_present(&args->cu_rows)
                            ? columns[FAST_ROWS_END]
                            : integers(task, &args->rows, counter(task->positions, 1), 0, rows - 1);
    columns[FAST_ROWS_END].data += columns[FAST_ROWS_END].stride;
    columns[FAST_MASK_ROW] = array_present(&args->bitmask)
                                 ? integers(task, &args->mask_rows, constant(FAST_MASK_OF_ROW), -1,
                                            (int64_t)args->bitmask.rows - 1)
                                 : constant(-1);
    int64_t grammar_masks = array_present(&task->grammar_masks) ? task->grammar_masks.rows : 0;
    columns[FAST_GRAMMAR_ROW] =
        integers(task, &task->grammar_rows, constant(-1), -1, grammar_masks - 1);
    columns[FAST_VALID_VOCAB] =
        integers(task, &args->valid_vocab, constant(args->logits.cols), 1, args->logits.cols);
    columns[FAST_PROBS] = integers(task, &args->probs, constant(0), 0, 0);
}

static void sampling_prepare(struct fast_column *columns, const struct task *task)
{
    const lpsd_batch *args = &task->args;
    columns[FAST_TEMPERATURE] = reals(task, &args->temperature, 1, -INFINITY, FLT_MAX);
    columns[FAST_TOP_K] = any_integers(task, &args->top_k);
    columns[FAST_TOP_P] = reals(task, &args->top_p, 1, 0, INFINITY);
    columns[FAST_MIN_P] = reals(task, &args->min_p, 0, -INFINITY, 1);
    columns[FAST_ORDER] =
        integers(task, &args->order, constant(LPSD_ORDER_JOINT), 0, LPSD_ORDER_LLAMACPP);
    columns[FAST_TOP_P_RULE] =
        integers(task, &args->top_p_rule, constant(LPSD_TOP_P_COVER), 0, LPSD_TOP_P_WITHIN);
    columns[FAST_DRAW] = integers(task, &args->draw, constant(LPSD_DRAW_CDF), 0, LPSD_DRAW_RACE);

    bool own_seed = args->seed.place > LPSD_VALUE && args->seed.rows > 1;
    columns[FAST_SEED] = bits(task, &args->seed, constant(0));
    columns[FAST_OFFSET] = bits(task, &args->offset, constant(0));
    columns[FAST_STREAM] = bits(task, &args->stream, counter(!own_seed, 0));

    columns[FAST_REPETITION_PENALTY] =
        reals(task, &args->repetition_penalty, 1, FLT_TRUE_MIN, FLT_MAX);
    columns[FAST_FREQUENCY_PENALTY] = reals(task, &args->frequency_penalty, 0, -FLT_MAX, FLT_MAX);
    columns[FAST_PRESENCE_PENALTY] = reals(task, &args->presence_penalty, 0, -FLT_MAX, FLT_MAX);
    columns[FAST_REPETITION_FROM] = any_integers(task, &args->repetition_from);
    columns[FAST_COUNT_FROM] = any_integers(task, &args->count_from);
    columns[FAST_MIN_TOKENS] = any_integers(task, &args->min_tokens);
}

void fast_prepare(struct fast_call *call, const struct task *task)
{
    const lpsd_batch *args = &task->args;
    call->tables = (struct fast_tables){
        .logits = table_of(&args->logits),
        .bitmask = masks_of(&args->bitmask),
        .grammar_masks = masks_of(&task->grammar_masks),
        .history = table_of(&args->history),
        .draft_tokens = table_of(&args->draft_tokens),
        .logits_type = args->logits.type,
        .history_type = args->history.type,
        .draft_type = args->draft_tokens.type,
        .mask_rows = args->bitmask.rows,
        .positions = task->positions,
        .stop_cols = array_present(&args->stop_ids) ? args->stop_ids.cols : 0,
        .ragged = array_present(&args->cu_rows),
    };
    call->slot = integers(task, &args->slots, counter(1, 0), 0, (int64_t)task->slot_count - 1);
    const lpsd_array *results[] = {&args->tokens, &args->status, &args->accepted};
    for (size_t i = 0; i < sizeof results / sizeof results[0]; i++) {
        call->columns[FAST_TOKENS_AT + i] = addresses(results[i]);
        call->tables.wide_results |= (uint32_t)(results[i]->type == LPSD_I64) << i;
    }
    rows_prepare(call->columns, task);
    sampling_prepare(call->columns, task);
    list_prepare(&call->columns[FAST_HISTORY], task, &args->history);
    struct fast_column *next = &call->columns[FAST_IDLE_LISTS];
    for (size_t i = 0; i < FAST_MAX_IDLE_LISTS; i++) {
        if (!array_present(batch_argument(args, idle_lists[i])))
            continue;
        list_prepare(next, task, batch_argument(args, idle_lists[i]));
        next += FAST_LIST_COLUMNS;
        call->tables.idle_lists++;
    }
    while (next < call->columns + FAST_MAX_COLUMNS)
        *next++ = constant(0);
}
