/* Finds the faults of a whole call that show in the values of its arrays on the host. */
#include "core/batch/values.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/batch/lists.h"

static bool on_host(const lpsd_array *array)
{
    return array->place == LPSD_VALUE || array->place == LPSD_HOST;
}

/* Where an output finds its value in a column, or -1 if that is unknown here or never read. */
static int64_t index_of(const struct task *task, const lpsd_array *array, uint32_t output)
{
    if (output_is_skipped(task, output))
        return -1;
    if (!task_reads_by_slot(task, (size_t)(array - batch_argument(&task->args, 0))))
        return output;
    return on_host(&task->args.slots) ? task_slot(task, output) : -1;
}

static lpsd_code check_each(const struct task *task, const lpsd_array *array, int64_t low,
                            int64_t high, struct fault *fault)
{
    bool single = array->place == LPSD_VALUE;
    bool shared = single || (task->count > 1 && (array->rows == 1 || array->stride == 0));
    uint32_t cols = single ? 1 : array->cols;
    for (uint32_t output = 0; output < (shared ? 1 : task->count); output++) {
        int64_t index = shared ? 0 : index_of(task, array, output);
        for (uint32_t i = (uint32_t)index, j = 0; index >= 0 && j < cols; j++) {
            int64_t value = array_integer(array, i, j, 0);
            if (value >= low && value <= high)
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
    if (args->bitmask.rows >= args->logits.rows || args->rows.place == LPSD_CUDA ||
        args->cu_rows.place == LPSD_CUDA)
        return LPSD_OK;
    for (uint32_t i = 0; i < task->count; i++) {
        for (uint32_t j = 0; j < task->positions; j++) {
            int64_t row = task_logits_row(task, i, j);
            if (row >= args->bitmask.rows && !output_is_skipped(task, i))
                return refuse(fault,
                              "bitmask has %u rows, so none for row %" PRId64
                              " of logits; mask_rows can map them",
                              args->bitmask.rows, row);
        }
    }
    return LPSD_OK;
}

/* Whether the rows in use hold only 0 and 1, with a 1 past the first word, which means the same
 * packed or not. It looks at no more words than the widest row has tokens. */
static bool mask_holds_flags(const struct task *task)
{
    const lpsd_batch *args = &task->args;
    uint32_t vocab = args->logits.cols;
    uint32_t rows_left = LPSD_MAX_VOCAB / vocab;
    bool flagged = false;
    for (uint32_t at = 0; at < task->count * task->positions && rows_left > 0; at++) {
        uint32_t output = at / task->positions;
        uint32_t position = at % task->positions;
        int64_t row = task_logits_row(task, output, position);
        row = output_is_skipped(task, output)
                  ? -1
                  : array_integer(&args->mask_rows, output, position, row);
        if (row < 0 || row >= args->bitmask.rows)
            continue;
        rows_left--;
        for (uint32_t col = 0; col < vocab; col++) {
            uint64_t word = array_bits(&args->bitmask, (uint32_t)row, col, 0);
            if (word > 1)
                return false;
            flagged |= word == 1 && col > 0;
        }
    }
    return flagged;
}

/* A mask with a 0 or a 1 for each token would read as packed words, and allow other tokens. Where
 * the host cannot read it, only its width can tell. */
static lpsd_code check_mask_packed(const struct task *task, struct fault *fault)
{
    const lpsd_batch *args = &task->args;
    uint32_t vocab = args->logits.cols;
    if (!array_present(&args->bitmask) || args->bitmask.cols < vocab)
        return LPSD_OK;
    bool readable = on_host(&args->bitmask) && args->rows.place != LPSD_CUDA &&
                    args->mask_rows.place != LPSD_CUDA && args->cu_rows.place != LPSD_CUDA;
    if (readable ? !mask_holds_flags(task) : args->bitmask.cols > vocab || vocab <= 32)
        return LPSD_OK;
    return refuse(fault,
                  "bitmask has a number for each token, so it is not packed; give %u words of 32 "
                  "bits a row, or allowed_ids",
                  mask_words(vocab));
}

static lpsd_code check_cu_rows(const struct task *task, struct fault *fault)
{
    const lpsd_batch *args = &task->args;
    for (uint32_t i = 0; on_host(&args->cu_rows) && i < task->count; i++)
        if (task_logits_row(task, i, 0) == BAD_ROW)
            return refuse(fault,
                          "cu_rows gives output %u the rows from %" PRId64 " up to %" PRId64
                          "; logits has %u, and tokens has room for %u an output",
                          i, array_integer(&args->cu_rows, i, 0, 0),
                          array_integer(&args->cu_rows, i + 1, 0, 0), args->logits.rows,
                          task->positions);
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
    if (!array_present(rows) && !array_present(&task->args.slots) && table->rows != 1 &&
        table->rows != task->count)
        return refuse(fault, "%s has %u rows; give one, one for each of the %u outputs, or %s",
                      name, table->rows, task->count, name_of(task, rows));
    if (check_range(task, rows, -1, (int64_t)table->rows - 1, fault) ||
        check_range(task, start, 0, table->cols, fault) ||
        check_range(task, len, 0, min_u32(table->cols, longest), fault))
        return fault->code;
    if (start->place == LPSD_CUDA || len->place == LPSD_CUDA)
        return LPSD_OK;
    for (uint32_t output = 0; output < task->count; output++) {
        int64_t index = index_of(task, len, output);
        if (index < 0)
            continue;
        uint32_t i = (uint32_t)index;
        uint32_t first = min_u32((uint32_t)array_integer(start, i, 0, 0), table->cols);
        int64_t count = array_integer(len, i, 0, table->cols - first);
        if (count > longest)
            return refuse(fault, "%s has %" PRId64 " ids for output %u; the limit is %u", name,
                          count, output, longest);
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

lpsd_code task_check_values(const struct task *task, struct fault *fault)
{
    const lpsd_batch *args = &task->args;
    if (check_cu_rows(task, fault) ||
        check_range(task, &args->slots, 0, (int64_t)task->slot_count - 1, fault) ||
        check_range(task, &args->rows, -1, (int64_t)args->logits.rows - 1, fault) ||
        check_mask_rows(task, fault) || check_mask_packed(task, fault) ||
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
