/* The one place that finds the faults of a whole call. */
#include "core/batch/task.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/batch/lists.h"

#define refuse(fault, ...) fault_set(fault, LPSD_INVALID_ARGUMENT, __VA_ARGS__)

/* No release has a smaller batch, and none will have one past the second size. */
#define FIRST_BATCH_SIZE (offsetof(lpsd_batch, top_logprobs) + sizeof(lpsd_array))
#define LARGEST_BATCH_SIZE 16384

static const char *name_of(const struct task *task, const lpsd_array *array)
{
    return argument_table[array - batch_argument(&task->args, 0)].name;
}

static lpsd_code refuse_type(const struct argument *argument, int type, struct fault *fault)
{
    char allowed[64] = "";
    size_t used = 0;
    for (int known = 1; type_name(known); known++)
        if (argument->types & BIT(known))
            used += (size_t)snprintf(allowed + used, sizeof allowed - used, "%s%s",
                                     used ? ", " : "", type_name(known));
    if (!type_name(type))
        return refuse(fault, "%s has the unknown type %d; it takes %s", argument->name, type,
                      allowed);
    return refuse(fault, "%s has type %s; it takes %s", argument->name, type_name(type), allowed);
}

static lpsd_code check_memory(const lpsd_array *array, const char *name, bool written,
                              struct fault *fault)
{
    uint64_t span = array_span(array);
    size_t size = lpsd_type_size(array->type);
    uintptr_t address = (uintptr_t)array->data;
    if (span == 0)
        return LPSD_OK;
    if (!array->data)
        return refuse(fault, "%s has shape [%u, %u] but no data", name, array->rows, array->cols);
    if (span > PTRDIFF_MAX || address + span < address)
        return refuse(fault, "%s has a stride of %" PRIu64 " bytes, which overflows", name,
                      array->stride);
    if ((address | (array->rows > 1 ? array->stride : 0)) & (size - 1))
        return refuse(fault, "%s, with a stride of %" PRIu64 ", is not aligned to %zu bytes", name,
                      array->stride, size);
    if (written && array->rows > 1 && array->stride < array->cols * size)
        return refuse(fault, "%s is written, but its stride of %" PRIu64 " makes its rows overlap",
                      name, array->stride);
    return LPSD_OK;
}

/* What can be said of one argument without looking at another. */
static lpsd_code check_form(const struct task *task, size_t id, struct fault *fault)
{
    const struct argument *argument = &argument_table[id];
    const lpsd_array *array = batch_argument(&task->args, id);
    if (array->place > LPSD_CUDA)
        return refuse(fault, "%s has the unknown place %u", argument->name, array->place);
    if (array->reserved)
        return refuse(fault, "%s has %u in its reserved field", argument->name, array->reserved);
    if (array->type > LPSD_U8 || !(argument->types & BIT(array->type)))
        return refuse_type(argument, array->type, fault);
    if (array->place == LPSD_VALUE) {
        if (argument->shape != SHAPE_COLUMN)
            return refuse(fault, "%s is one value, but must be an array", argument->name);
        if (lpsd_type_size(array->type) != sizeof array->integer)
            return refuse(fault, "%s is one value of type %s; use f64, i64 or u64", argument->name,
                          type_name(array->type));
        return LPSD_OK;
    }
    if (!(argument->ops & BIT(task->op)))
        return refuse(fault, "%s is no argument of %s", argument->name, op_name(task->op));
    return check_memory(array, argument->name, argument_is_written(task->op, id), fault);
}

static lpsd_code check_required(const struct task *task, struct fault *fault)
{
    const lpsd_batch *args = &task->args;
    const uint16_t *required = op_table[task->op].required;
    const struct {
        bool needed;
        const lpsd_array *array;
    } rules[] = {
        {true, &args->logits},
        {true, batch_argument(args, required[0])},
        {true, batch_argument(args, required[1])},
        {array_present(&args->bias_ids), &args->bias_values},
        {array_present(&args->bias_values), &args->bias_ids},
        {array_present(&args->top_ids), &args->top_logprobs},
        {array_present(&args->top_logprobs), &args->top_ids},
    };
    for (size_t i = 0; i < sizeof rules / sizeof rules[0]; i++)
        if (rules[i].needed && !array_present(rules[i].array))
            return refuse(fault, "%s is missing from this call to %s",
                          name_of(task, rules[i].array), op_name(task->op));
    if (args->constraints.place == LPSD_CUDA)
        return refuse(fault, "constraints lies in CUDA memory, but must lie on the host");
    return LPSD_OK;
}

/* Sets count, positions and top_n. */
static lpsd_code measure(struct task *task, struct fault *fault)
{
    const lpsd_batch *args = &task->args;
    uint32_t drafts = array_present(&args->draft_tokens) ? args->draft_tokens.cols : 0;
    if (drafts > LPSD_MAX_DRAFTS)
        return refuse(fault, "draft_tokens has %u drafts a row; the limit is %d", drafts,
                      LPSD_MAX_DRAFTS);
    task->positions = drafts + 1;

    bool mapped = array_present(&args->rows);
    if (!mapped && args->logits.rows % task->positions)
        return refuse(fault, "logits has %u rows, but %u drafts need %u for each output",
                      args->logits.rows, drafts, task->positions);
    task->count = mapped ? args->rows.rows : args->logits.rows / task->positions;
    if (task->count > LPSD_MAX_ROWS)
        return refuse(fault, "%s has %u rows; the limit is %d", mapped ? "rows" : "logits",
                      task->count, LPSD_MAX_ROWS);
    if (args->logits.cols > LPSD_MAX_VOCAB || (args->logits.cols == 0 && task->count > 0))
        return refuse(fault, "logits has %u tokens a row; it takes 1 to %d", args->logits.cols,
                      LPSD_MAX_VOCAB);

    if (args->logits.cols * task->positions > LPSD_MAX_VERIFY_SIZE)
        return refuse(fault,
                      "draft_tokens has %u drafts a row; with %u tokens a row the limit is %u",
                      drafts, args->logits.cols, LPSD_MAX_VERIFY_SIZE / args->logits.cols - 1);

    task->top_n = array_present(&args->top_ids) ? args->top_ids.cols / task->positions : 0;
    if (task->top_n > LPSD_MAX_LOGPROBS)
        return refuse(fault, "top_ids has room for %u logprobs a row; the limit is %d", task->top_n,
                      LPSD_MAX_LOGPROBS);
    if (array_present(&args->token_ids) && args->token_ids.cols > LPSD_MAX_LOGPROBS)
        return refuse(fault, "token_ids has %u ids a row; the limit is %d", args->token_ids.cols,
                      LPSD_MAX_LOGPROBS);
    return LPSD_OK;
}

static lpsd_code expect_shape(const struct task *task, const lpsd_array *array, uint32_t rows,
                              uint32_t cols, struct fault *fault)
{
    if (!array_present(array) || (array->rows == rows && array->cols == cols))
        return LPSD_OK;
    return refuse(fault, "%s has shape [%u, %u], but this call needs [%u, %u]",
                  name_of(task, array), array->rows, array->cols, rows, cols);
}

static lpsd_code check_shape(const struct task *task, size_t id, struct fault *fault)
{
    const lpsd_array *array = batch_argument(&task->args, id);
    switch (argument_table[id].shape) {
    case SHAPE_COLUMN:
        if (array->cols == 1 && (array->rows == 1 || array->rows == task->count))
            return LPSD_OK;
        if (array->cols == 1)
            return refuse(fault, "%s has %u values; give one, or one for each of the %u outputs",
                          argument_table[id].name, array->rows, task->count);
        return expect_shape(task, array, task->count, 1, fault);
    case SHAPE_OUTPUTS:
        return expect_shape(task, array, task->count, 1, fault);
    case SHAPE_PER_TOKEN:
        if (task->op == LPSD_OP_SCORE)
            return expect_shape(task, array, task->count, task->args.token_ids.cols, fault);
        return expect_shape(task, array, task->count, task->positions, fault);
    case SHAPE_POSITIONS:
        return expect_shape(task, array, task->count, task->positions, fault);
    case SHAPE_ROWS:
        return expect_shape(task, array, task->count, array->cols, fault);
    case SHAPE_TABLE:
        break;
    }
    return LPSD_OK;
}

static lpsd_code check_tables(const struct task *task, struct fault *fault)
{
    const lpsd_batch *args = &task->args;
    uint32_t top_cols = task->top_n * task->positions;
    if (expect_shape(task, &args->top_ids, task->count, top_cols, fault) ||
        expect_shape(task, &args->top_logprobs, task->count, top_cols, fault) ||
        expect_shape(task, &args->bias_values, args->bias_ids.rows, args->bias_ids.cols, fault) ||
        expect_shape(task, &args->draft_probs, task->count * (task->positions - 1),
                     args->logits.cols, fault))
        return fault->code;
    return LPSD_OK;
}

static bool on_host(const lpsd_array *array)
{
    return array->place == LPSD_VALUE || array->place == LPSD_HOST;
}

/* A server's idle slots may hold anything. */
static bool is_skipped(const struct task *task, uint32_t output)
{
    return on_host(&task->args.rows) && task_logits_row(task, output, 0) == -1;
}

static lpsd_code check_each(const struct task *task, const lpsd_array *array, int64_t low,
                            int64_t high, struct fault *fault)
{
    bool single = array->place == LPSD_VALUE;
    bool shared = single || (task->count > 1 && (array->rows == 1 || array->stride == 0));
    uint32_t rows = shared ? 1 : array->rows;
    uint32_t cols = single ? 1 : array->cols;
    for (uint32_t i = 0; i < rows; i++) {
        for (uint32_t j = 0; j < cols; j++) {
            int64_t value = array_integer(array, i, j, 0);
            if ((value >= low && value <= high) || (!shared && is_skipped(task, i)))
                continue;
            char where[32] = "";
            if (!single)
                snprintf(where, sizeof where, cols > 1 ? "[%u][%u]" : "[%u]", i, j);
            if (low == INT64_MIN)
                return refuse(fault, "%s%s is %" PRId64 ", but this call has room for %" PRId64,
                              name_of(task, array), where, value, high);
            return refuse(fault, "%s%s is %" PRId64 ", outside %" PRId64 " to %" PRId64,
                          name_of(task, array), where, value, low, high);
        }
    }
    return LPSD_OK;
}

/* Values in device memory are left to the kernel, where a bad one fails its row. */
static inline lpsd_code check_range(const struct task *task, const lpsd_array *array, int64_t low,
                                    int64_t high, struct fault *fault)
{
    return on_host(array) ? check_each(task, array, low, high, fault) : LPSD_OK;
}

static lpsd_code check_mask_rows(const struct task *task, struct fault *fault)
{
    const lpsd_batch *args = &task->args;
    if (!array_present(&args->bitmask))
        return check_range(task, &args->mask_rows, -1, -1, fault);
    if (array_present(&args->mask_rows))
        return check_range(task, &args->mask_rows, -1, (int64_t)args->bitmask.rows - 1, fault);
    if (args->bitmask.rows >= args->logits.rows || args->rows.place == LPSD_CUDA)
        return LPSD_OK;
    for (uint32_t i = 0; i < task->count; i++) {
        for (uint32_t j = 0; j < task->positions; j++) {
            int64_t row = task_logits_row(task, i, j);
            if (row >= args->bitmask.rows && !is_skipped(task, i))
                return refuse(fault,
                              "bitmask has %u rows, so none for row %" PRId64
                              " of logits; mask_rows can map them",
                              args->bitmask.rows, row);
        }
    }
    return LPSD_OK;
}

static lpsd_code check_list(const struct task *task, const lpsd_array *table, struct fault *fault)
{
    const lpsd_array *rows = table + 1;
    const lpsd_array *start = table + 2;
    const lpsd_array *len = table + 3;
    if (!array_present(table)) {
        for (const lpsd_array *column = rows; column <= len; column++)
            if (array_present(column))
                return refuse(fault, "%s is given without %s", name_of(task, column),
                              name_of(task, table));
        return LPSD_OK;
    }
    const char *name = name_of(task, table);
    uint32_t longest = LPSD_MAX_LIST;
    if (table == &task->args.history)
        longest = min_u32(longest, LPSD_MAX_VERIFY_SIZE / task->positions);
    if (!array_present(rows) && table->rows != 1 && table->rows != task->count)
        return refuse(fault, "%s has %u rows; give one, one for each of the %u outputs, or %s",
                      name, table->rows, task->count, name_of(task, rows));
    if (check_range(task, rows, -1, (int64_t)table->rows - 1, fault) ||
        check_range(task, start, 0, table->cols, fault) ||
        check_range(task, len, 0, min_u32(table->cols, longest), fault))
        return fault->code;
    if (start->place == LPSD_CUDA || len->place == LPSD_CUDA)
        return LPSD_OK;
    for (uint32_t i = 0; i < task->count; i++) {
        if (is_skipped(task, i))
            continue;
        uint32_t first = min_u32((uint32_t)array_integer(start, i, 0, 0), table->cols);
        int64_t count = array_integer(len, i, 0, table->cols - first);
        if (count > longest)
            return refuse(fault, "%s has %" PRId64 " ids for output %u; the limit is %u", name,
                          count, i, longest);
        if (count > table->cols - first)
            return refuse(fault, "%s[%u] is %" PRId64 ", but %s has only %u ids from %u on",
                          name_of(task, len), i, count, name, table->cols - first, first);
    }
    return LPSD_OK;
}

static int compare_rows(const void *a, const void *b)
{
    int64_t left = *(const int64_t *)a;
    int64_t right = *(const int64_t *)b;
    return (left > right) - (left < right);
}

/* Two threads must not rewrite one row. */
static lpsd_code check_rows_distinct(const struct task *task, struct fault *fault)
{
    enum {
        ON_STACK = 128
    };
    if (!op_in_place(task->op) || !on_host(&task->args.rows))
        return LPSD_OK;
    int64_t few[ON_STACK];
    int64_t *sorted = task->count <= ON_STACK ? few : malloc(task->count * sizeof *sorted);
    if (!sorted)
        return fault_set(fault, LPSD_NO_MEMORY, "no memory to check %u rows", task->count);
    for (uint32_t i = 0; i < task->count; i++)
        sorted[i] = task_logits_row(task, i, 0);
    qsort(sorted, task->count, sizeof *sorted, compare_rows);
    lpsd_code code = LPSD_OK;
    for (uint32_t i = 1; i < task->count && code == LPSD_OK; i++)
        if (sorted[i] >= 0 && sorted[i] == sorted[i - 1])
            code = refuse(fault, "rows names row %" PRId64 " twice, and %s works in place",
                          sorted[i], op_name(task->op));
    if (sorted != few)
        free(sorted);
    return code;
}

static int last_named_value(const struct argument *argument)
{
    int last = 0;
    while (argument->value_name(last + 1))
        last++;
    return last;
}

static lpsd_code check_values(const struct task *task, struct fault *fault)
{
    const lpsd_batch *args = &task->args;
    if (check_range(task, &args->rows, -1, (int64_t)args->logits.rows - 1, fault) ||
        check_mask_rows(task, fault) ||
        check_range(task, &args->valid_vocab, 1, args->logits.cols, fault) ||
        check_range(task, &args->logprobs, INT64_MIN, task->top_n, fault) ||
        check_rows_distinct(task, fault))
        return fault->code;
    for (size_t id = 0; id < ARGUMENT_COUNT; id++) {
        const lpsd_array *array = batch_argument(args, id);
        if ((argument_table[id].flags & ARGUMENT_LIST && check_list(task, array, fault)) ||
            (argument_table[id].value_name && array_present(array) &&
             check_range(task, array, 0, last_named_value(&argument_table[id]), fault)))
            return fault->code;
    }
    return LPSD_OK;
}

lpsd_code task_check(struct task *task, struct fault *fault)
{
    if (!op_name((int)task->op))
        return refuse(fault, "op is %d, which is no operation", (int)task->op);
    if (task->args.flags & ~LPSD_BATCH_NO_COMMIT)
        return refuse(fault, "flags is %#x, which has an unknown bit", task->args.flags);

    uint16_t arrays[ARGUMENT_COUNT];
    size_t array_count = 0;
    task->on_device = false;
    for (size_t id = 0; id < ARGUMENT_COUNT; id++) {
        uint16_t place = batch_argument(&task->args, id)->place;
        if (place == LPSD_ABSENT)
            continue;
        if (check_form(task, id, fault))
            return fault->code;
        if (place != LPSD_VALUE)
            arrays[array_count++] = (uint16_t)id;
        task->on_device |= place == LPSD_CUDA;
    }
    if (check_required(task, fault) || measure(task, fault))
        return fault->code;
    for (size_t i = 0; i < array_count; i++)
        if (check_shape(task, arrays[i], fault))
            return fault->code;
    if (check_tables(task, fault))
        return fault->code;
    return task->count == 0 ? LPSD_OK : check_values(task, fault);
}

lpsd_code task_init(struct task *task, lpsd_op op, const lpsd_batch *batch, struct fault *fault)
{
    if (!batch)
        return refuse(fault, "batch is NULL");
    size_t size = batch->size;
    if (size < FIRST_BATCH_SIZE || size > LARGEST_BATCH_SIZE)
        return refuse(fault, "batch->size is %zu; start from LPSD_BATCH_INIT", size);
    for (size_t at = sizeof *batch; at < size; at++)
        if (((const char *)batch)[at])
            return fault_set(fault, LPSD_UNSUPPORTED,
                             "the batch sets an argument that lpsd " LPSD_VERSION " does not know");

    size_t known = size < sizeof *batch ? size : sizeof *batch;
    size_t end = offsetof(struct task, args) + known;
    task->op = op;
    memcpy(&task->args, batch, known);
    memset((char *)task + end, 0, sizeof *task - end);
    task->args.size = sizeof *batch;
    return task_check(task, fault);
}
