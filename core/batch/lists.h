/* Finds what an output reads in a task's tables: its lists of ids, its logits and its drafts. */
#ifndef LPSD_LISTS_H
#define LPSD_LISTS_H

#include "core/batch/array.h"
#include "core/batch/task.h"

/* A stretch of one row of a table. */
struct id_list {
    const char *row;
    uint32_t start;
    uint32_t len;
    uint32_t type;
};

PORTABLE int64_t list_id(const struct id_list *list, uint32_t index)
{
    return integer_at(list->row, list->type, list->start + index);
}

PORTABLE float list_real(const struct id_list *list, uint32_t index)
{
    return real_at(list->row, list->type, list->start + index);
}

/* Whether entry `index` of a list of sequences is the last id of one. */
PORTABLE bool sequence_ends_at(const struct id_list *list, uint32_t index)
{
    return list_id(list, index) >= 0 && (index + 1 == list->len || list_id(list, index + 1) < 0);
}

/* Where an output finds its values in the columns that `slots` indexes, or -1 for a bad slot. */
PORTABLE int64_t task_slot(const struct task *task, uint32_t output)
{
    int64_t slot = array_integer(&task->args.slots, output, 0, output);
    return slot >= 0 && slot < task->slot_count ? slot : -1;
}

/* A row of logits that no table has. */
#define BAD_ROW INT64_MAX

/* The row of logits behind a position; -1 skips it. */
PORTABLE int64_t task_logits_row(const struct task *task, uint32_t output, uint32_t position)
{
    const lpsd_batch *args = &task->args;
    if (!array_present(&args->cu_rows))
        return array_integer(&args->rows, output, position,
                             (int64_t)output * task->positions + position);
    int64_t first = array_integer(&args->cu_rows, output, 0, 0);
    int64_t end = array_integer(&args->cu_rows, output + 1, 0, 0);
    if (first < 0 || end < first || end > args->logits.rows || end - first > task->positions)
        return BAD_ROW;
    return position < end - first ? first + position : -1;
}

/* Whether the host can see that an output is skipped. Its entries in columns may then be anything,
 * as those of a server's idle slots are. */
static inline bool output_is_skipped(const struct task *task, uint32_t output)
{
    return (task->args.rows.place == LPSD_HOST || task->args.cu_rows.place == LPSD_HOST) &&
           task_logits_row(task, output, 0) == -1;
}

/* The drafts that lead to a position of a chain, given that position's row of logits. */
PORTABLE struct id_list task_drafts_before(const struct task *task, uint32_t output,
                                           uint32_t position, int64_t logits_row)
{
    const lpsd_array *drafts = &task->args.draft_tokens;
    struct id_list list = {NULL, 0, position, drafts->type};
    if (position > 0 && array_present(&task->args.cu_rows)) {
        /* The row lies below the position only if a client is rewriting cu_rows. */
        list.row = (const char *)drafts->data;
        list.start = logits_row >= position ? (uint32_t)(logits_row - position + 1) : 0;
    } else if (position > 0) {
        list.row = array_row(drafts, output);
    }
    return list;
}

/* The draft that a position judges, or -1 if the output's drafts end here. Any other id outside
 * [0, V) is a banned draft, which has no draft probability to read. */
PORTABLE int64_t task_draft(const struct task *task, uint32_t output, uint32_t position)
{
    int64_t next =
        position + 1 < task->positions ? task_logits_row(task, output, position + 1) : -1;
    if (next == -1)
        return -1;
    if (!array_present(&task->args.cu_rows))
        return array_integer(&task->args.draft_tokens, output, position, -1);
    return next == BAD_ROW ? -1 : array_integer(&task->args.draft_tokens, (uint32_t)next, 0, -1);
}

/* The draft that draft `index` follows, or -1 for the root. */
PORTABLE int64_t task_parent(const struct task *task, uint32_t output, uint32_t index)
{
    return array_integer(&task->args.draft_parents, output, index, (int64_t)index - 1);
}

/* The position that follows `token` when it is drawn at `position`, or 0 if no draft holds it. */
PORTABLE uint32_t task_child(const struct task *task, uint32_t output, uint32_t position,
                             int64_t token)
{
    uint32_t end = array_present(&task->args.draft_parents) ? task->positions : position + 1;
    for (uint32_t index = position; index < end; index++) {
        int64_t draft = task_draft(task, output, index);
        if (draft == -1)
            break;
        if (draft == token && task_parent(task, output, index) == (int64_t)position - 1)
            return index + 1;
    }
    return 0;
}

/* `table` is followed in the batch by its columns of rows, starts and lengths, which are read at
 * `at`. Returns the row taken in `*table_row`, and false if the list does not lie in the table. */
PORTABLE bool list_load_at(const lpsd_array *table, uint32_t at, uint32_t slot,
                           struct id_list *list, int64_t *table_row)
{
    struct id_list empty = {NULL, 0, 0, table->type};
    *list = empty;
    *table_row = -1;
    if (!array_present(table))
        return true;
    *table_row = array_integer(table + 1, at, 0, table->rows == 1 ? 0 : slot);
    if (*table_row == -1)
        return true;
    int64_t start = array_integer(table + 2, at, 0, 0);
    if (*table_row < 0 || *table_row >= table->rows || start < 0 || start > table->cols)
        return false;
    int64_t len = array_integer(table + 3, at, 0, table->cols - start);
    if (len < 0 || len > table->cols - start || len > LPSD_MAX_LIST)
        return false;
    list->row = array_row(table, (uint64_t)*table_row);
    list->start = (uint32_t)start;
    list->len = (uint32_t)len;
    return true;
}

/* For any list but the history. `index` is the output's slot, or the output without `slots`. */
PORTABLE bool list_load(const lpsd_array *table, uint32_t index, struct id_list *list,
                        int64_t *table_row)
{
    return list_load_at(table, index, index, list, table_row);
}

/* Whether the host can find each output's list, and so can lay the lists end to end with new
 * columns that have a row for each output. */
static inline bool list_is_packable(const struct task *task, size_t id)
{
    const lpsd_array *table = batch_argument(&task->args, id);
    return table[1].place != LPSD_CUDA && table[2].place != LPSD_CUDA &&
           table[3].place != LPSD_CUDA && task->args.slots.place != LPSD_CUDA &&
           !task_reads_by_slot(task, id + 1);
}

/* Loads an output's list from a table that is packable. */
static inline bool list_load_packable(const struct task *task, const lpsd_array *table,
                                      uint32_t output, struct id_list *list, int64_t *table_row)
{
    return list_load_at(table, output, (uint32_t)task_slot(task, output), list, table_row);
}

/* The numbers that stand beside a list's ids, in the table that follows its columns. */
PORTABLE struct id_list list_values(const lpsd_array *values, struct id_list ids, int64_t table_row)
{
    ids.type = values->type;
    if (ids.len > 0)
        ids.row = array_row(values, (uint64_t)table_row);
    return ids;
}

#endif
