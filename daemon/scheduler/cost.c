#include "daemon/scheduler/cost.h"

#include "core/batch/array.h"

#define POSITION_COST 256
/* Reads of the row that log-probabilities add: they weigh every token, and count a rank. */
#define SCORING_PASSES 3
/* Each scored id adds about one more, up to the price of ranking the row once for all of them. */
#define MOST_RANKING_PASSES 100
/* Reads that a chain of stages adds, each of which may weigh the row again. */
#define CHAIN_PASSES 8
/* An id of a list is a scattered access, and an id that is scored or ranked is also sorted. A GPU
 * spreads both over its threads as it does the logits. */
#define LIST_ID_COST 16
#define RANKED_ID_COST 128

/* A table may be far wider than its lists, or hold them all end to end. */
static uint64_t longest_list(const lpsd_array *table, bool checked)
{
    const lpsd_array *lens = table + 3;
    if (!checked || (lens->place != LPSD_VALUE && lens->place != LPSD_HOST))
        return table->cols;
    uint32_t count = lens->place == LPSD_VALUE ? 1 : min_u32(lens->rows, LPSD_MAX_ROWS);
    uint64_t longest = 0;
    for (uint32_t i = 0; i < count; i++) {
        uint64_t len = (uint64_t)array_integer(lens, i, 0, 0);
        if (len > longest && len <= table->cols) /* a skipped output's may be anything */
            longest = len;
    }
    return longest;
}

/* Whether it is a result that takes the weights or the ranks of a row. */
static bool argument_scores(const struct argument *argument)
{
    return argument->flags & ARGUMENT_RESULT &&
           (argument->types == BIT(LPSD_F32) || argument->shape == SHAPE_PER_TOKEN ||
            argument->shape == SHAPE_PER_ID || argument->shape == SHAPE_ROWS);
}

static uint64_t cost_of(const lpsd_batch *args, uint64_t positions, bool checked, bool on_gpu)
{
    uint64_t list_ids = 0;
    uint64_t ranked_ids = 0; /* of all positions together */
    bool scores = false;
    unsigned uses = 0;
    for (size_t id = 0; id < ARGUMENT_COUNT; id++) {
        const lpsd_array *array = batch_argument(args, id);
        if (!array_present(array))
            continue;
        const struct argument *argument = &argument_table[id];
        if (argument->flags & ARGUMENT_LIST)
            list_ids += longest_list(array, checked);
        uses |= argument->flags;
        if (argument_scores(argument)) {
            scores = true;
            ranked_ids = array->cols > ranked_ids ? array->cols : ranked_ids;
        }
    }
    uint64_t passes =
        1 + array_present(&args->draft_probs) + (uses & ARGUMENT_CHAIN ? CHAIN_PASSES : 0);
    if (scores && !on_gpu)
        passes += SCORING_PASSES + min_u32(args->token_ids.cols, MOST_RANKING_PASSES);
    if (uses & ARGUMENT_RULE) /* the rules search the history, and make a mask of their own */
        list_ids *= 2;
    uint64_t position =
        POSITION_COST + passes * args->logits.cols + list_ids * (on_gpu ? 1 : LIST_ID_COST);
    return positions * position + ranked_ids * (on_gpu ? 1 : RANKED_ID_COST);
}

bool task_is_brief(const struct task *task)
{
    const lpsd_batch *args = &task->args;
    uint64_t positions = array_present(&args->rows) ? (uint64_t)args->rows.rows * args->rows.cols
                                                    : args->logits.rows;
    return positions <= BRIEF_COST && positions * args->logits.cols <= BRIEF_COST &&
           positions * cost_of(args, 1, false, false) <= BRIEF_COST;
}

uint64_t output_cost(const struct task *task, bool on_gpu)
{
    return cost_of(&task->args, task->positions, true, on_gpu);
}
