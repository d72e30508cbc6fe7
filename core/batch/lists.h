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

/* The row of logits behind a position; -1 skips it. */
PORTABLE int64_t task_logits_row(const struct task *task, uint32_t output, uint32_t position)
{
    return array_integer(&task->args.rows, output, position,
                         (int64_t)output * task->positions + position);
}

/* The draft that a position judges, or -1 if the output's drafts end here. Any other id outside
 * [0, V) is a banned draft, which has no draft probability to read. */
PORTABLE int64_t task_draft(const struct task *task, uint32_t output, uint32_t position)
{
    if (position + 1 >= task->positions || task_logits_row(task, output, position + 1) == -1)
        return -1;
    return array_integer(&task->args.draft_tokens, output, position, -1);
}

/* `table` is followed in the batch by its columns of rows, starts and lengths. Returns the row
 * taken in `*table_row`, and false if the stretch does not lie in the table. */
PORTABLE bool list_load(const lpsd_array *table, uint32_t output, struct id_list *list,
                        int64_t *table_row)
{
    struct id_list empty = {NULL, 0, 0, table->type};
    *list = empty;
    *table_row = -1;
    if (!array_present(table))
        return true;
    *table_row = array_integer(table + 1, output, 0, table->rows == 1 ? 0 : output);
    if (*table_row == -1)
        return true;
    int64_t start = array_integer(table + 2, output, 0, 0);
    if (*table_row < 0 || *table_row >= table->rows || start < 0 || start > table->cols)
        return false;
    int64_t len = array_integer(table + 3, output, 0, table->cols - start);
    if (len < 0 || len > table->cols - start || len > LPSD_MAX_LIST)
        return false;
    list->row = array_row(table, (uint64_t)*table_row);
    list->start = (uint32_t)start;
    list->len = (uint32_t)len;
    return true;
}

#endif
