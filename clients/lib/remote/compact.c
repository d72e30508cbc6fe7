#include "clients/lib/remote/compact.h"

#include "core/batch/lists.h"

/* What one more piece costs, in bytes that could be copied meanwhile. */
#define HOST_PIECE_COST 256
#define CUDA_PIECE_COST ((uint64_t)1 << 20U)

static struct operand *operand_find(struct operands *operands, size_t id)
{
    for (uint32_t i = 0; i < operands->count; i++) {
        if (operands->all[i].id == id)
            return &operands->all[i];
    }
    return NULL;
}

/* Sends `array` as the argument `id`, whether or not the caller gave that. */
static void operand_replace(struct operands *operands, size_t id, lpsd_array array)
{
    struct operand *operand = operand_find(operands, id);
    if (operand == NULL)
        operand = &operands->all[operands->count++];
    *operand = (struct operand){.id = (uint32_t)id, .own = array};
}

static bool compaction_start(struct compaction *compaction, size_t pieces, size_t indices)
{
    compaction->rows = compaction->cols = compaction->count = 0;
    return bytes_reserve(&compaction->pieces, pieces * sizeof(struct table_piece)) &&
           bytes_reserve(&compaction->index, indices * sizeof(int32_t));
}

static bool compaction_pays(const struct compaction *compaction, const lpsd_array *table)
{
    uint64_t size = lpsd_type_size(table->type);
    uint64_t piece = table->place == LPSD_CUDA ? CUDA_PIECE_COST : HOST_PIECE_COST;
    uint64_t whole = table->stride == 0 ? table->cols : (uint64_t)table->rows * table->cols;
    uint64_t compact = (uint64_t)compaction->rows * compaction->cols;
    return compact * size + compaction->count * piece < whole * size;
}

/* The compact table's row for `row`. Neighbouring rows share a piece, and repeats share a row. */
static int32_t compaction_add_row(struct compaction *compaction, uint32_t row)
{
    struct table_piece *pieces = compaction->pieces.data;
    if (compaction->count > 0) {
        struct table_piece *last = &pieces[compaction->count - 1];
        if (row >= last->own_row && row - last->own_row < last->rows)
            return (int32_t)(last->compact_row + row - last->own_row);
        if (row == last->own_row + last->rows) {
            last->rows++;
            return (int32_t)compaction->rows++;
        }
    }
    pieces[compaction->count++] = (struct table_piece){
        .rows = 1, .cols = compaction->cols, .own_row = row, .compact_row = compaction->rows};
    return (int32_t)compaction->rows++;
}

/* Keeps the rows of `table` that `index` names, and sends their new numbers as `index_id`. */
static bool rows_compact(struct operands *operands, const struct task *task, struct operand *table,
                         const lpsd_array *index, size_t index_id)
{
    if (table == NULL || !operand_is_copied(table) || index->place != LPSD_HOST)
        return true;
    struct compaction *compaction = &operands->compactions[table->id];
    size_t entries = (size_t)task->count * task->positions;
    if (!compaction_start(compaction, entries, entries))
        return false;

    compaction->cols = table->own.cols;
    int32_t *next = compaction->index.data;
    for (uint32_t i = 0; i < task->count; i++) {
        bool skipped = output_is_skipped(task, i);
        for (uint32_t j = 0; j < task->positions; j++) {
            int64_t row = skipped ? -1 : array_integer(index, i, j, -1);
            bool named = row >= 0 && row < table->own.rows;
            *next++ = named ? compaction_add_row(compaction, (uint32_t)row) : -1;
        }
    }
    /* Copying back a row that was not named could undo another call's work on it. */
    if (table->written || compaction_pays(compaction, &table->own)) {
        table->compaction = compaction;
        operand_replace(operands, index_id,
                        lpsd_table(compaction->index.data, LPSD_I32, task->count, task->positions));
    }
    return true;
}

static bool logits_and_bitmask_compact(struct operands *operands, const struct task *task)
{
    const lpsd_batch *args = &task->args;
    struct operand *logits = operand_find(operands, ARGUMENT_ID(logits));
    struct operand *bitmask = operand_find(operands, ARGUMENT_ID(bitmask));
    const lpsd_array *mask_rows = array_present(&args->mask_rows) ? &args->mask_rows : &args->rows;
    if (!rows_compact(operands, task, logits, &args->rows, ARGUMENT_ID(rows)) ||
        !rows_compact(operands, task, bitmask, mask_rows, ARGUMENT_ID(mask_rows)))
        return false;
    /* The masks followed the rows of logits, which now have other numbers. */
    if (logits->compaction != NULL && bitmask != NULL &&
        operand_find(operands, ARGUMENT_ID(mask_rows)) == NULL)
        operand_replace(operands, ARGUMENT_ID(mask_rows), args->rows);
    return true;
}

/* Lays the outputs' lists end to end in one row. False if that row would be too long. An output
 * without a list keeps row -1, which some arguments tell from an empty list. */
static bool lists_join(struct compaction *compaction, const struct task *task,
                       const lpsd_array *table)
{
    struct table_piece *pieces = compaction->pieces.data;
    int32_t *rows = compaction->index.data;
    int32_t *starts = rows + task->count;
    int32_t *lens = starts + task->count;
    compaction->rows = 1;
    for (uint32_t i = 0; i < task->count; i++) {
        struct id_list list = {0};
        int64_t row = -1;
        if ((!output_is_skipped(task, i) && !list_load_packable(task, table, i, &list, &row)) ||
            list.len > INT32_MAX - compaction->cols)
            return false;
        rows[i] = row < 0 ? -1 : 0;
        starts[i] = (int32_t)compaction->cols;
        lens[i] = (int32_t)list.len;
        if (list.len > 0)
            pieces[compaction->count++] = (struct table_piece){.rows = 1,
                                                               .cols = list.len,
                                                               .own_row = (uint32_t)row,
                                                               .own_col = list.start,
                                                               .compact_col = compaction->cols};
        compaction->cols += list.len;
    }
    return true;
}

/* The operand with a value for each id of a list, or the list's own if there is none. */
static struct operand *values_operand(struct operands *operands, struct operand *list)
{
    struct operand *values =
        list_has_values(list->id) ? operand_find(operands, list->id + LIST_ARRAYS) : NULL;
    return values != NULL ? values : list;
}

static bool list_compact(struct operands *operands, const struct task *task, struct operand *list)
{
    const lpsd_array *table = batch_argument(&task->args, list->id);
    struct operand *values = values_operand(operands, list);
    if (!operand_is_copied(list) || !operand_is_copied(values) || !list_is_packable(task, list->id))
        return true;
    struct compaction *compaction = &operands->compactions[list->id];
    if (!compaction_start(compaction, task->count, (size_t)LIST_COLUMNS * task->count))
        return false;
    if (!lists_join(compaction, task, table) || !compaction_pays(compaction, table))
        return true;
    list->compaction = values->compaction = compaction;
    const int32_t *index = compaction->index.data;
    for (size_t column = 0; column < LIST_COLUMNS; column++)
        operand_replace(operands, list->id + 1 + column,
                        lpsd_column(index + column * task->count, LPSD_I32, task->count));
    return true;
}

bool operands_compact(struct operands *operands, const struct task *task)
{
    for (uint32_t i = 0; i < operands->count; i++) {
        struct operand *operand = &operands->all[i];
        if (argument_table[operand->id].flags & ARGUMENT_LIST &&
            !list_compact(operands, task, operand))
            return false;
    }
    return logits_and_bitmask_compact(operands, task);
}

void operands_destroy(struct operands *operands)
{
    for (size_t id = 0; id < ARGUMENT_COUNT; id++) {
        bytes_free(&operands->compactions[id].pieces);
        bytes_free(&operands->compactions[id].index);
    }
}
