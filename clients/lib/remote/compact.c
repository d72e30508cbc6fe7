#include "clients/lib/remote/compact.h"

#include <stdlib.h>

#include "clients/lib/process.h"
#include "core/batch/lists.h"

/* What one more piece costs, in bytes that could be copied meanwhile. */
#define HOST_PIECE_COST 256
#define CUDA_PIECE_COST ((uint64_t)1 << 20U)

/* What gathering works on. */
struct plan {
    struct gathers *gathers;
    struct call *call;
    uint64_t copied;
};

static bool gather_reserve(struct gather *gather, size_t entries)
{
    gather->count = 0;
    entries = entries > 0 ? entries : 1;
    if (entries <= gather->capacity)
        return true;
    free(gather->pieces);
    free(gather->index);
    gather->pieces = malloc(entries * sizeof *gather->pieces);
    gather->index = malloc(2 * entries * sizeof *gather->index);
    gather->capacity = gather->pieces != NULL && gather->index != NULL ? entries : 0;
    return gather->capacity > 0;
}

static bool gather_pays(const struct gather *gather, const lpsd_array *table)
{
    uint64_t size = lpsd_type_size(table->type);
    uint64_t piece = table->place == LPSD_CUDA ? CUDA_PIECE_COST : HOST_PIECE_COST;
    uint64_t whole = table->stride == 0 ? table->cols : (uint64_t)table->rows * table->cols;
    return (uint64_t)gather->rows * gather->cols * size + gather->count * piece < whole * size;
}

static bool plan_copies(const struct plan *plan, size_t id)
{
    return (plan->copied & argument_bit(id)) != 0;
}

static void plan_replace(struct plan *plan, size_t id, lpsd_array array)
{
    call_replace(plan->call, id, array);
    plan->copied &= ~argument_bit(id);
    plan->copied |= array.place == LPSD_HOST ? argument_bit(id) : 0;
}

/* The compact table's row for `row`. Neighbours share a piece, and repeats a row. */
static int32_t gather_add_row(struct gather *gather, uint32_t row)
{
    if (gather->count > 0) {
        struct table_piece *last = &gather->pieces[gather->count - 1];
        if (row >= last->own_row && row - last->own_row < last->rows)
            return (int32_t)(last->compact_row + row - last->own_row);
        if (row == last->own_row + last->rows) {
            last->rows++;
            return (int32_t)gather->rows++;
        }
    }
    gather->pieces[gather->count++] = (struct table_piece){
        .rows = 1, .cols = gather->cols, .own_row = row, .compact_row = gather->rows};
    return (int32_t)gather->rows++;
}

/* Compacts the table `id`, whose rows `index` names, and makes `index_id` name the new ones. */
static bool plan_rows(struct plan *plan, struct gather *gather, size_t id, lpsd_array index,
                      size_t index_id)
{
    const struct task *task = &plan->call->task;
    const lpsd_array *table = batch_argument(&task->args, id);
    if (!plan_copies(plan, id) || index.place != LPSD_HOST)
        return true;
    if (!gather_reserve(gather, (size_t)task->count * task->positions))
        return false;

    gather->rows = 0;
    gather->cols = table->cols;
    int32_t *next = gather->index;
    for (uint32_t i = 0; i < task->count; i++) {
        bool skipped = call_skips(plan->call, i);
        for (uint32_t j = 0; j < task->positions; j++) {
            int64_t row = skipped ? -1 : array_integer(&index, i, j, -1);
            *next++ = row >= 0 && row < table->rows ? gather_add_row(gather, (uint32_t)row) : -1;
        }
    }
    /* Copying back a row that was not named could undo another call's work on it. */
    if (argument_is_written(task->op, id) || gather_pays(gather, table)) {
        plan->gathers->compacted |= argument_bit(id);
        plan_replace(plan, index_id,
                     lpsd_table(gather->index, LPSD_I32, task->count, task->positions));
    }
    return true;
}

static bool plan_logits_and_bitmask(struct plan *plan)
{
    struct gather *tables = plan->gathers->tables;
    const lpsd_batch *args = &plan->call->task.args;
    lpsd_array rows = args->rows;
    lpsd_array mask_rows = array_present(&args->mask_rows) ? args->mask_rows : rows;
    if (!plan_rows(plan, &tables[GATHER_LOGITS], ARGUMENT_ID(logits), rows, ARGUMENT_ID(rows)) ||
        !plan_rows(plan, &tables[GATHER_BITMASK], ARGUMENT_ID(bitmask), mask_rows,
                   ARGUMENT_ID(mask_rows)))
        return false;
    /* The masks followed the rows of logits, which now have other numbers. */
    if (plan->gathers->compacted != 0 && array_present(&args->bitmask) &&
        !array_present(&args->mask_rows))
        plan_replace(plan, ARGUMENT_ID(mask_rows), rows);
    return true;
}

/* Lays the outputs' lists end to end in one row. False if that row would be too long. */
static bool gather_lists(struct gather *gather, const struct call *call, const lpsd_array *table)
{
    const struct task *task = &call->task;
    int32_t *starts = gather->index;
    int32_t *lens = gather->index + task->count;
    gather->rows = 1;
    gather->cols = 0;
    for (uint32_t i = 0; i < task->count; i++) {
        struct id_list list = {0};
        int64_t row = -1;
        if ((!call_skips(call, i) && !list_load(table, i, &list, &row)) ||
            list.len > INT32_MAX - gather->cols)
            return false;
        starts[i] = (int32_t)gather->cols;
        lens[i] = (int32_t)list.len;
        if (list.len == 0)
            continue;
        gather->pieces[gather->count++] = (struct table_piece){.rows = 1,
                                                               .cols = list.len,
                                                               .own_row = (uint32_t)row,
                                                               .own_col = list.start,
                                                               .compact_col = gather->cols};
        gather->cols += list.len;
    }
    return true;
}

/* The table `id` is followed by its rows, starts and lengths. `twin` is shaped like it. */
static bool plan_lists(struct plan *plan, struct gather *gather, size_t id, size_t twin)
{
    const struct task *task = &plan->call->task;
    const lpsd_array *table = batch_argument(&task->args, id);
    if (!plan_copies(plan, id) || !plan_copies(plan, twin) || table[1].place == LPSD_CUDA ||
        table[2].place == LPSD_CUDA || table[3].place == LPSD_CUDA)
        return true;
    if (!gather_reserve(gather, task->count))
        return false;
    if (!gather_lists(gather, plan->call, table) || !gather_pays(gather, table))
        return true;
    plan->gathers->compacted |= argument_bit(id) | argument_bit(twin);
    plan_replace(plan, id + 1, lpsd_integer(0));
    plan_replace(plan, id + 2, lpsd_column(gather->index, LPSD_I32, task->count));
    plan_replace(plan, id + 3, lpsd_column(gather->index + task->count, LPSD_I32, task->count));
    return true;
}

lpsd_code gathers_plan(struct gathers *gathers, struct call *call, uint64_t *copied,
                       struct fault *fault)
{
    struct plan plan = {gathers, call, *copied};
    struct gather *tables = gathers->tables;
    gathers->compacted = 0;
    if (!plan_logits_and_bitmask(&plan) ||
        !plan_lists(&plan, &tables[GATHER_HISTORY], ARGUMENT_ID(history), ARGUMENT_ID(history)) ||
        !plan_lists(&plan, &tables[GATHER_BIAS], ARGUMENT_ID(bias_ids), ARGUMENT_ID(bias_values)) ||
        !plan_lists(&plan, &tables[GATHER_STOP], ARGUMENT_ID(stop_ids), ARGUMENT_ID(stop_ids)))
        return fault_memory(fault, "a copy of the batch");
    *copied = plan.copied;
    return LPSD_OK;
}

const struct gather *gathers_find(const struct gathers *gathers, size_t id)
{
    static const uint8_t table_of[ARGUMENT_COUNT] = {
        [ARGUMENT_ID(logits)] = GATHER_LOGITS,    [ARGUMENT_ID(bitmask)] = GATHER_BITMASK,
        [ARGUMENT_ID(history)] = GATHER_HISTORY,  [ARGUMENT_ID(bias_ids)] = GATHER_BIAS,
        [ARGUMENT_ID(bias_values)] = GATHER_BIAS, [ARGUMENT_ID(stop_ids)] = GATHER_STOP};
    return (gathers->compacted & argument_bit(id)) != 0 ? &gathers->tables[table_of[id]] : NULL;
}

void gathers_destroy(struct gathers *gathers)
{
    for (size_t i = 0; i < GATHER_COUNT; i++) {
        free(gathers->tables[i].pieces);
        free(gathers->tables[i].index);
    }
}
