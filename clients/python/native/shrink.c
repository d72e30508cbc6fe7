#include "clients/python/native/shrink.h"

#include "core/batch/array.h"

#define ABSENT ((lpsd_array){.place = LPSD_ABSENT})

void batch_drop(lpsd_op op, lpsd_batch *batch, size_t id)
{
    size_t end =
        id + (argument_table[id].flags & ARGUMENT_LIST ? LIST_ARRAYS + list_has_values(id) : 1);
    for (size_t dropped = id; dropped < end; dropped++)
        *batch_argument(batch, dropped) = ABSENT;

    if (id == ARGUMENT_ID(bitmask))
        batch->mask_rows = ABSENT;
    if (id == ARGUMENT_ID(token_ids))
        batch->token_logprobs = batch->token_ranks = ABSENT;
    if (id == ARGUMENT_ID(logprobs))
        batch->top_ids = batch->top_logprobs = ABSENT;
    if (id == ARGUMENT_ID(logprobs) && op_draws(op))
        batch->logprob = batch->rank = ABSENT;
}

static void array_cut(lpsd_array *array, uint64_t rows)
{
    if (array->place > LPSD_VALUE && array->rows > rows)
        array->rows = (uint32_t)rows;
}

static bool has_row_for_each_output(const lpsd_batch *batch, size_t id)
{
    const struct argument *argument = &argument_table[id];
    bool slotted = array_present(&batch->slots);
    if (argument->shape == SHAPE_COLUMN)
        return !slotted || argument->flags & ARGUMENT_STEP;
    if (argument->shape != SHAPE_TABLE)
        return true;
    /* A list's table has, unless the slots or its column of rows choose among its rows. */
    size_t list = argument->flags & ARGUMENT_VALUES ? id - LIST_ARRAYS : id;
    return argument_table[list].flags & ARGUMENT_LIST && !slotted &&
           !array_present(batch_argument(batch, list + 1));
}

int batch_shrink(lpsd_batch *batch, Py_ssize_t count)
{
    /* `map` is the array whose length gives the outputs: each has `each` rows, after `extra`. */
    bool ragged = array_present(&batch->cu_rows);
    uint64_t positions = ragged ? batch->tokens.cols : (uint64_t)batch->draft_tokens.cols + 1;
    size_t map_id = ragged                        ? ARGUMENT_ID(cu_rows)
                    : array_present(&batch->rows) ? ARGUMENT_ID(rows)
                                                  : ARGUMENT_ID(logits);
    lpsd_array *map = batch_argument(batch, map_id);
    uint64_t each = map == &batch->logits ? positions : 1;
    uint64_t extra = ragged && map->rows > 0;
    uint64_t most = (map->rows - extra) / each;
    if (count > (Py_ssize_t)most) {
        error_format(LPSD_INVALID_ARGUMENT, "this run names %zd outputs, but %s has rows for %zd",
                     count, argument_name(map_id), (Py_ssize_t)most);
        return -1;
    }
    uint64_t outputs = count < 0 ? most : (uint64_t)count;
    if (count >= 0)
        array_cut(map, outputs * each + extra);

    for (size_t id = 0; id < ARGUMENT_COUNT; id++)
        if (batch_argument(batch, id)->place > LPSD_VALUE && has_row_for_each_output(batch, id))
            array_cut(batch_argument(batch, id), outputs);
    if (ragged) /* a token was fed at each row that is in use */
        array_cut(&batch->logits, batch->draft_tokens.rows);
    array_cut(&batch->draft_tokens, ragged ? batch->logits.rows : outputs);
    array_cut(&batch->draft_probs, outputs * (positions - 1));
    if (batch->bitmask.stride == 0 && batch->bitmask.rows > 0 &&
        batch->bitmask.rows < batch->logits.rows)
        batch->bitmask.rows = batch->logits.rows; /* one mask for every row */
    return 0;
}
