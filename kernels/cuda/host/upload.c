/* An array with a row for each output is cut down to the job's rows. A table that other arrays
 * index gives up only the rows or the stretches that the job names, and the indexes are written
 * anew. Each index is read once and checked, since a client may be changing it. A bad one stays
 * bad, and the kernel fails its output. */
#include "kernels/cuda/host/upload.h"

#include <string.h>

#include "core/batch/lists.h"

#define BAD_INDEX INT32_MAX

struct upload {
    struct gpu_stage *stage;
    const struct task *given;
    struct task *task; /* the stage's copy, whose arrays turn from LPSD_HOST to LPSD_CUDA */
    uint32_t begin, end;
};

static bool on_host(const lpsd_array *array)
{
    return array->place == LPSD_HOST && array->rows && array->cols;
}

static size_t width_of(const lpsd_array *array)
{
    return array->cols * lpsd_type_size(array->type);
}

/* Points the array at dense staged rows, the first of which is its row `first`. */
static void point(const struct upload *upload, lpsd_array *array, const void *staged,
                  uint64_t first)
{
    array->stride = width_of(array);
    array->data = driver_pointer(stage_address(upload->stage, staged) - first * array->stride);
    array->place = LPSD_CUDA;
}

static bool deliver_later(struct gpu_stage *stage, struct delivery delivery)
{
    struct delivery *note = stage_take(stage, sizeof *note, STAGE_NOTE);
    if (!note)
        return false;
    *note = delivery;
    note->next = stage->fill.deliveries;
    stage->fill.deliveries = note;
    return true;
}

/* Stages rows [first, first + rows). Results are filled too: a cell that the kernel leaves alone
 * must come back as it was, and not with what the stage held for another client. */
static bool take_rows(const struct upload *upload, lpsd_array *array, uint64_t first, uint32_t rows,
                      bool written)
{
    if (!on_host(array))
        return true;
    bool repeats = !array->stride || array->rows == 1;
    if (repeats) {
        first = 0;
        rows = 1;
    }
    size_t width = width_of(array);
    bool result = written && array != &upload->task->args.logits;
    char *staged =
        stage_take(upload->stage, (uint64_t)rows * width, result ? STAGE_RESULT : STAGE_INPUT);
    struct delivery back = {NULL, array_row(array, first), array->stride, NULL, staged, width,
                            rows};
    if (!staged || (written && !deliver_later(upload->stage, back)))
        return false;
    for (uint32_t i = 0; i < rows; i++)
        memcpy(staged + i * width, array_row(array, first + i), width);
    point(upload, array, staged, first);
    if (repeats)
        array->stride = 0;
    return true;
}

static bool take_whole(const struct upload *upload, lpsd_array *array)
{
    return take_rows(upload, array, 0, array->rows, false);
}

/* For an array with `each` rows for every output. */
static bool take_own(const struct upload *upload, lpsd_array *array, uint32_t each, bool written)
{
    return take_rows(upload, array, (uint64_t)upload->begin * each,
                     (upload->end - upload->begin) * each, written);
}

/* Room for `cols` new indexes for each of the job's outputs. */
static int32_t *take_indexes(const struct upload *upload, uint32_t cols)
{
    uint64_t count = (uint64_t)(upload->end - upload->begin) * cols;
    return stage_take(upload->stage, count * sizeof(int32_t), STAGE_INPUT);
}

static void point_indexes(const struct upload *upload, lpsd_array *array, const int32_t *staged,
                          uint32_t cols)
{
    *array = lpsd_table(NULL, LPSD_I32, upload->task->count, cols);
    point(upload, array, staged, upload->begin);
}

/* For a table whose rows `index` names, one for each position. */
static bool take_indexed(const struct upload *upload, lpsd_array *table, lpsd_array *index,
                         bool written)
{
    uint32_t positions = upload->task->positions;
    uint32_t count = (upload->end - upload->begin) * positions;
    if (!on_host(table) || index->place == LPSD_ABSENT)
        return take_own(upload, table, positions, written);
    if (!written && (index->place == LPSD_CUDA || !table->stride || table->rows <= count))
        return take_whole(upload, table);

    size_t width = width_of(table);
    char *staged = stage_take(upload->stage, (uint64_t)count * width, STAGE_INPUT);
    int32_t *origins =
        staged ? stage_take(upload->stage, count * sizeof *origins, STAGE_NOTE) : NULL;
    int32_t *indexes = origins ? take_indexes(upload, positions) : NULL;
    struct delivery back = {NULL, table->data, table->stride, origins, staged, width, count};
    if (!indexes || (written && !deliver_later(upload->stage, back)))
        return false;
    for (uint32_t i = 0; i < count; i++) {
        int64_t row = array_integer(index, upload->begin + i / positions, i % positions, 0);
        if (row >= 0 && row < table->rows && row < BAD_INDEX) {
            memcpy(staged + i * width, array_row(table, (uint64_t)row), width);
            origins[i] = (int32_t)row;
            indexes[i] = (int32_t)i;
        } else {
            origins[i] = -1;
            indexes[i] = row == -1 ? -1 : BAD_INDEX;
        }
    }
    table->rows = count;
    point(upload, table, staged, 0);
    point_indexes(upload, index, indexes, positions);
    return true;
}

/* ---- Lists ---- */

static void copy_stretch(char *staged, uint64_t at, const lpsd_array *table, int64_t row,
                         const struct id_list *list)
{
    size_t size = lpsd_type_size(table->type);
    memcpy(staged + at * size, array_row(table, (uint64_t)row) + list->start * size,
           list->len * size);
}

static void point_packed(const struct upload *upload, lpsd_array *table, const char *staged,
                         uint64_t total)
{
    *table = lpsd_table(NULL, table->type, 1, (uint32_t)total);
    point(upload, table, staged, 0);
}

/* Lays the outputs' lists end to end in a table of one row of `total` entries. */
static bool pack_lists(const struct upload *upload, lpsd_array *table, lpsd_array *values,
                       uint64_t total)
{
    size_t value_size = values ? lpsd_type_size(values->type) : 0;
    char *packed_ids = stage_take(upload->stage, total * lpsd_type_size(table->type), STAGE_INPUT);
    char *packed_values = stage_take(upload->stage, total * value_size, STAGE_INPUT);
    int32_t *rows = take_indexes(upload, LIST_COLUMNS);
    if (!packed_ids || !packed_values || !rows)
        return false;
    uint32_t count = upload->end - upload->begin;
    int32_t *starts = rows + count;
    int32_t *lens = starts + count;
    uint64_t used = 0;
    for (uint32_t i = 0; i < count; i++) {
        struct id_list list;
        int64_t row;
        bool valid = list_load_packable(upload->given, table, upload->begin + i, &list, &row) &&
                     list.len <= total - used;
        rows[i] = !valid ? BAD_INDEX : row < 0 ? -1 : 0;
        starts[i] = (int32_t)used;
        lens[i] = valid ? (int32_t)list.len : 0;
        if (lens[i])
            copy_stretch(packed_ids, used, table, row, &list);
        if (lens[i] && values)
            copy_stretch(packed_values, used, values, row, &list);
        used += (uint64_t)lens[i];
    }
    point_packed(upload, table, packed_ids, total);
    if (values)
        point_packed(upload, values, packed_values, total);
    for (size_t column = 0; column < LIST_COLUMNS; column++)
        point_indexes(upload, table + 1 + column, rows + column * count, 1);
    return true;
}

static bool take_lists(const struct upload *upload, size_t id)
{
    lpsd_array *table = batch_argument(&upload->task->args, id);
    lpsd_array *values = list_has_values(id) ? table + LIST_ARRAYS : NULL;
    if (on_host(table) && (!values || on_host(values)) && list_is_packable(upload->given, id)) {
        uint64_t total = 1; /* a table is never empty */
        for (uint32_t output = upload->begin; output < upload->end; output++) {
            struct id_list list;
            int64_t row;
            list_load_packable(upload->given, table, output, &list, &row);
            total += list.len;
        }
        if (total < (uint64_t)(table->stride ? table->rows : 1) * table->cols)
            return pack_lists(upload, table, values, total);
    }
    return take_whole(upload, table) && (!values || take_whole(upload, values));
}

/* ---- Jobs ---- */

/* The kernel asks only whether `constraints` is present. */
static bool is_staged(const struct task *task, size_t id)
{
    return id != ARGUMENT_ID(constraints) && on_host(batch_argument(&task->args, id));
}

static bool take_tables(const struct upload *upload)
{
    struct task *task = upload->task;
    lpsd_batch *args = &task->args;
    /* The default would otherwise follow the logits to their new rows. */
    if (args->bitmask.place != LPSD_ABSENT && args->mask_rows.place == LPSD_ABSENT)
        args->mask_rows = args->rows;
    for (size_t id = 0; id < ARGUMENT_COUNT; id++)
        if (argument_table[id].flags & ARGUMENT_LIST && !take_lists(upload, id))
            return false;
    for (size_t id = 0; id < ARGUMENT_COUNT; id++)
        if (task_reads_by_slot(task, id) && !take_whole(upload, batch_argument(args, id)))
            return false;
    /* Ragged outputs may own any rows. */
    if (array_present(&args->cu_rows) &&
        !(take_whole(upload, &args->cu_rows) && take_whole(upload, &args->logits) &&
          take_whole(upload, &args->bitmask) && take_whole(upload, &args->draft_tokens)))
        return false;
    return take_indexed(upload, &args->logits, &args->rows, op_in_place(task->op)) &&
           take_own(upload, &args->draft_probs, task->positions - 1, false) &&
           take_indexed(upload, &args->bitmask, &args->mask_rows, false) &&
           (!array_present(&task->grammar_rows) ||
            take_indexed(upload, &task->grammar_masks, &task->grammar_rows, false));
}

static bool take_all(const struct upload *upload)
{
    struct task *task = upload->task;
    if (!take_tables(upload))
        return false;
    /* Whatever still lies on the host has one row for each output. */
    for (size_t id = 0; id < ARGUMENT_COUNT; id++)
        if (is_staged(task, id) && !take_own(upload, batch_argument(&task->args, id), 1,
                                             argument_is_written(task->op, id)))
            return false;
    return take_own(upload, &task->grammar_rows, 1, false) &&
           take_own(upload, &task->trace, 1, true) && take_own(upload, &task->weights, 1, true);
}

bool upload_job(struct gpu_stage *stage, const struct task *task, uint32_t begin, uint32_t end)
{
    if (stage->job_count == PLAN_MAX_JOBS)
        return false;
    struct plan_job *job = &stage->jobs[stage->job_count];
    *job = (struct plan_job){*task, begin, end};
    struct stage_fill before = stage->fill;
    if (!take_all(&(struct upload){stage, task, &job->task, begin, end})) {
        stage->fill = before;
        return false;
    }
    stage->job_count++;
    return true;
}

const char *upload_find_host_array(const struct task *task)
{
    for (size_t id = 0; id < ARGUMENT_COUNT; id++)
        if (is_staged(task, id))
            return argument_name(id);
    if (on_host(&task->grammar_masks) || on_host(&task->grammar_rows))
        return "constraints";
    return on_host(&task->trace) || on_host(&task->weights) ? "trace" : NULL;
}

bool upload_has_host_results(const struct task *task)
{
    for (size_t id = 0; id < ARGUMENT_COUNT; id++)
        if (is_staged(task, id) && argument_is_written(task->op, id))
            return true;
    return on_host(&task->trace) || on_host(&task->weights);
}
