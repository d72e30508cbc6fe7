/* Finds the faults of a whole call that show in its arrays' types and shapes. */
#include "core/batch/task.h"

#include <inttypes.h>
#include <stdio.h>

#include "core/batch/array.h"
#include "core/batch/values.h"

/* No release has a smaller batch, and none will have one past the second size. */
#define FIRST_BATCH_SIZE (offsetof(lpsd_batch, top_logprobs) + sizeof(lpsd_array))
#define LARGEST_BATCH_SIZE 16384

#define WORKSPACE_ALIGNMENT 16

/* The arguments that are arrays. Most of a batch is absent, so the checks visit only these. */
struct given {
    uint16_t ids[ARGUMENT_COUNT];
    size_t count;
};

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
        {array_present(&args->sequence_ids), &args->sequence_values},
        {array_present(&args->sequence_values), &args->sequence_ids},
        {array_present(&args->token_logprobs) || array_present(&args->token_ranks),
         &args->token_ids},
        /* Only the status keeps an error token from being committed. */
        {array_present(&args->error_token) && array_present(&args->constraints) &&
             task_commits(task),
         &args->status},
        {array_present(&args->top_ids), &args->top_logprobs},
        {array_present(&args->top_logprobs), &args->top_ids},
    };
    for (size_t i = 0; i < sizeof rules / sizeof rules[0]; i++)
        if (rules[i].needed && !array_present(rules[i].array))
            return refuse(fault, "%s is missing from this call to %s",
                          name_of(task, rules[i].array), op_name(task->op));
    return LPSD_OK;
}

static lpsd_code check_combination(const struct task *task, struct fault *fault)
{
    const lpsd_batch *args = &task->args;
    if (args->constraints.place == LPSD_CUDA)
        return refuse(fault, "constraints lies in CUDA memory, but must lie on the host");
    if (array_present(&args->constraints) &&
        (args->cu_rows.place == LPSD_CUDA || args->draft_parents.place == LPSD_CUDA))
        return refuse(fault, "with constraints, cu_rows and draft_parents must lie on the host");
    if (array_present(&args->cu_rows) && array_present(&args->rows))
        return refuse(fault, "cu_rows and rows both name the rows of logits; give one of them");
    if (array_present(&args->draft_parents) && array_present(&args->draft_probs))
        return refuse(fault, "draft_probs needs a chain of drafts, so no draft_parents");
    return LPSD_OK;
}

static lpsd_code check_workspace(const lpsd_array *workspace, struct fault *fault)
{
    if (!array_present(workspace) || array_span(workspace) == 0)
        return LPSD_OK;
    if (workspace->place != LPSD_CUDA || workspace->rows != 1 ||
        (uintptr_t)workspace->data % WORKSPACE_ALIGNMENT)
        return refuse(fault, "workspace must be one row of CUDA memory, aligned to %d bytes",
                      WORKSPACE_ALIGNMENT);
    return LPSD_OK;
}

/* Sets count and positions. */
static lpsd_code measure_outputs(struct task *task, struct fault *fault)
{
    const lpsd_batch *args = &task->args;
    bool ragged = array_present(&args->cu_rows);
    if (ragged && (args->cu_rows.rows == 0 || args->cu_rows.cols != 1 || args->tokens.cols == 0))
        return refuse(fault,
                      "cu_rows has shape [%u, %u] and tokens [%u, %u]; they need [N + 1, 1] "
                      "and [N, P]",
                      args->cu_rows.rows, args->cu_rows.cols, args->tokens.rows, args->tokens.cols);
    uint32_t drafts = array_present(&args->draft_tokens) ? args->draft_tokens.cols : 0;
    drafts = ragged ? args->tokens.cols - 1 : drafts;
    if (drafts > LPSD_MAX_DRAFTS)
        return refuse(fault, "draft_tokens has %u drafts a row; the limit is %d", drafts,
                      LPSD_MAX_DRAFTS);
    task->positions = drafts + 1;

    const lpsd_array *map = ragged ? &args->cu_rows : &args->rows;
    bool mapped = array_present(map);
    if (!mapped && args->logits.rows % task->positions)
        return refuse(fault, "logits has %u rows, but %u drafts need %u for each output",
                      args->logits.rows, drafts, task->positions);
    task->count = mapped ? map->rows - ragged : args->logits.rows / task->positions;
    if (task->count > LPSD_MAX_ROWS)
        return refuse(fault, "%s has %u rows; the limit is %d",
                      mapped ? name_of(task, map) : "logits", task->count, LPSD_MAX_ROWS);
    if (args->logits.cols > LPSD_MAX_VOCAB || (args->logits.cols == 0 && task->count > 0))
        return refuse(fault, "logits has %u tokens a row; it takes 1 to %d", args->logits.cols,
                      LPSD_MAX_VOCAB);
    if (args->logits.cols * task->positions > LPSD_MAX_VERIFY_SIZE)
        return refuse(fault,
                      "draft_tokens has %u drafts a row; with %u tokens a row the limit is %u",
                      drafts, args->logits.cols, LPSD_MAX_VERIFY_SIZE / args->logits.cols - 1);
    return LPSD_OK;
}

/* Sets top_n and kept_n. */
static lpsd_code measure_results(struct task *task, struct fault *fault)
{
    const lpsd_batch *args = &task->args;
    task->top_n = array_present(&args->top_ids) ? args->top_ids.cols / task->positions : 0;
    task->kept_n = array_present(&args->kept_ids) ? args->kept_ids.cols / task->positions : 0;
    if (task->top_n > LPSD_MAX_LOGPROBS)
        return refuse(fault, "top_ids has room for %u logprobs a row; the limit is %d", task->top_n,
                      LPSD_MAX_LOGPROBS);
    if (task->kept_n > LPSD_MAX_VOCAB)
        return refuse(fault, "kept_ids has room for %u ids a row; the limit is %d", task->kept_n,
                      LPSD_MAX_VOCAB);
    if (array_present(&args->token_ids) && args->token_ids.cols > LPSD_MAX_LOGPROBS)
        return refuse(fault, "token_ids has %u ids a row; the limit is %d", args->token_ids.cols,
                      LPSD_MAX_LOGPROBS);
    return LPSD_OK;
}

/* Sets slot_count to the rows of the first column that has a value for each slot. */
static lpsd_code measure_slots(struct task *task, const struct given *given, struct fault *fault)
{
    task->slot_count = task->count;
    if (!array_present(&task->args.slots))
        return LPSD_OK;
    task->slot_count = LPSD_MAX_ROWS;
    for (size_t i = 0; i < given->count; i++) {
        const lpsd_array *array = batch_argument(&task->args, given->ids[i]);
        if (!task_reads_by_slot(task, given->ids[i]) || array->rows == 1)
            continue;
        task->slot_count = array->rows;
        if (array->rows == 0 || array->rows > LPSD_MAX_ROWS)
            return refuse(fault, "%s has values for %u slots; it takes 1 to %d",
                          name_of(task, array), array->rows, LPSD_MAX_ROWS);
        break;
    }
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

static lpsd_code check_column(const struct task *task, size_t id, struct fault *fault)
{
    const lpsd_array *array = batch_argument(&task->args, id);
    bool by_slot = task_reads_by_slot(task, id);
    uint32_t rows = by_slot ? task->slot_count : task->count;
    if (array->cols != 1)
        return expect_shape(task, array, rows, 1, fault);
    if (array->rows == 1 || array->rows == rows)
        return LPSD_OK;
    return refuse(fault, "%s has %u values; give one, or one for each of the %u %s",
                  argument_name(id), array->rows, rows, by_slot ? "slots" : "outputs");
}

static lpsd_code check_shape(const struct task *task, size_t id, struct fault *fault)
{
    const lpsd_array *array = batch_argument(&task->args, id);
    switch (argument_table[id].shape) {
    case SHAPE_COLUMN:
        return check_column(task, id, fault);
    case SHAPE_PER_ID:
        return expect_shape(task, array, task->count, task->args.token_ids.cols, fault);
    case SHAPE_STATE:
        return expect_shape(task, array, task->count, LPSD_STATE_SIZE, fault);
    case SHAPE_DRAFTS:
        return expect_shape(task, array, task->count, task->positions - 1, fault);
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
        if (argument_table[id].flags & ARGUMENT_VALUES)
            return expect_shape(task, array, array[-LIST_ARRAYS].rows, array[-LIST_ARRAYS].cols,
                                fault);
        break;
    }
    return LPSD_OK;
}

static lpsd_code check_tables(const struct task *task, struct fault *fault)
{
    const lpsd_batch *args = &task->args;
    const lpsd_array *drafts = &args->draft_tokens;
    bool ragged = array_present(&args->cu_rows);
    uint32_t top_cols = task->top_n * task->positions;
    if (expect_shape(task, &args->top_ids, task->count, top_cols, fault) ||
        expect_shape(task, &args->top_logprobs, task->count, top_cols, fault) ||
        expect_shape(task, &args->kept_ids, task->count, task->kept_n * task->positions, fault) ||
        expect_shape(task, drafts, ragged ? args->logits.rows : task->count,
                     ragged ? 1 : drafts->cols, fault) ||
        expect_shape(task, &args->draft_probs, task->count * (task->positions - 1),
                     args->logits.cols, fault))
        return fault->code;
    if (ragged && drafts->rows > 1 && drafts->stride != lpsd_type_size(drafts->type))
        return refuse(fault, "draft_tokens has a stride of %" PRIu64 ", but cu_rows needs it dense",
                      drafts->stride);
    return LPSD_OK;
}

lpsd_code task_check(struct task *task, struct fault *fault)
{
    if (!op_name((int)task->op))
        return refuse(fault, "op is %d, which is no operation", (int)task->op);
    if (task->args.flags & ~LPSD_BATCH_NO_COMMIT)
        return refuse(fault, "flags is %#x, which has an unknown bit", task->args.flags);

    struct given given;
    given.count = 0;
    task->uses = 0;
    task->on_device = false;
    for (size_t id = 0; id < ARGUMENT_COUNT; id++) {
        uint16_t place = batch_argument(&task->args, id)->place;
        if (place == LPSD_ABSENT)
            continue;
        if (check_form(task, id, fault))
            return fault->code;
        if (place != LPSD_VALUE)
            given.ids[given.count++] = (uint16_t)id;
        task->uses |= argument_table[id].flags;
        task->on_device |= place == LPSD_CUDA && id != ARGUMENT_ID(workspace);
    }
    if (check_required(task, fault) || check_combination(task, fault) ||
        check_workspace(&task->args.workspace, fault) || measure_outputs(task, fault) ||
        measure_results(task, fault) || measure_slots(task, &given, fault))
        return fault->code;
    for (size_t i = 0; i < given.count; i++)
        if (check_shape(task, given.ids[i], fault))
            return fault->code;
    if (check_tables(task, fault))
        return fault->code;
    return task->count == 0 ? LPSD_OK : task_check_values(task, fault);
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
