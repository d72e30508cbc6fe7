/* Where the results of a position go, for all back ends. */
#ifndef LPSD_RESULTS_H
#define LPSD_RESULTS_H

#include "kernels/row.h"

/* A run of ids whose log-probabilities and ranks are wanted. */
struct scoring {
    const lpsd_array *logprob, *rank;
    uint32_t first; /* the column of the results at which the run starts */
    uint32_t count;
    bool drawn; /* the one id is the token drawn, and not one of token_ids */
};

#define SCORINGS 2

/* Scoring 0 is of the token drawn, or under LPSD_OP_SCORE of token_ids. Scoring 1 is of the
 * token_ids that LPSD_OP_SAMPLE scores beside its token. */
PORTABLE struct scoring task_scoring(const struct task *task, uint32_t which, uint32_t depth)
{
    const lpsd_batch *args = &task->args;
    bool drawn = which == 0 && task->op != LPSD_OP_SCORE;
    struct scoring scoring = {which ? &args->token_logprobs : &args->logprob,
                              which ? &args->token_ranks : &args->rank, depth,
                              drawn ? 1 : args->token_ids.cols, drawn};
    if (!array_present(scoring.logprob) && !array_present(scoring.rank))
        scoring.count = 0;
    return scoring;
}

PORTABLE int64_t scoring_id(const struct task *task, const struct scoring *scoring, uint32_t output,
                            uint32_t index, int64_t token)
{
    return scoring->drawn ? token : array_integer(&task->args.token_ids, output, index, -1);
}

PORTABLE void scoring_store(const struct scoring *scoring, uint32_t output, uint32_t index,
                            float logprob, int64_t rank)
{
    array_store_real(scoring->logprob, output, scoring->first + index, logprob);
    array_store_integer(scoring->rank, output, scoring->first + index, rank);
}

PORTABLE bool task_wants_kept(const struct task *task)
{
    return array_present(&task->args.kept_ids) || array_present(&task->args.kept_count);
}

/* The id at `index` among those kept, if there is room for it. */
PORTABLE void kept_store(const struct task *task, uint32_t output, uint32_t depth, uint32_t index,
                         int64_t id)
{
    if (index < task->kept_n)
        array_store_integer(&task->args.kept_ids, output, depth * task->kept_n + index, id);
}

/* Pads the tokens and the path of an output that returned `count` tokens. */
PORTABLE void tokens_finish(const struct task *task, uint32_t output, lpsd_status status,
                            uint32_t count)
{
    const lpsd_batch *args = &task->args;
    uint32_t accepted = count > 0 ? count - 1 : 0;
    array_store_integer(&args->accepted, output, 0, accepted);
    for (uint32_t depth = count; depth < task->positions; depth++)
        array_store_integer(&args->tokens, output, depth, -1);
    for (uint32_t depth = accepted; depth + 1 < task->positions; depth++)
        array_store_integer(&args->path, output, depth, -1);
    if (status == LPSD_ROW_OK || status == LPSD_ROW_SKIPPED || !array_present(&args->error_token))
        return;
    int64_t slot = task_slot(task, output);
    array_store_integer(&args->tokens, output, 0,
                        array_integer(&args->error_token, slot < 0 ? 0 : (uint32_t)slot, 0, -1));
}

#endif
