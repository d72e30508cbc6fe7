#include "tests/cuda/usual.h"

#include <stdlib.h>

#include "kernels/cuda/plan_fast.h"
#include "tests/kernels/frozen_trial.h"
#include "tests/kernels/trial_serving.h"

static void logits_align(struct trial *trial)
{
    lpsd_array *logits = &trial->task.args.logits;
    lpsd_array dense = lpsd_table(NULL, logits->type, logits->rows, logits->cols);
    dense.data = aligned_alloc(FAST_ALIGNMENT, array_span(&dense));
    if (!dense.data || trial->block_count == TRIAL_BLOCKS)
        abort();
    trial->blocks[trial->block_count++] = dense.data;
    for (uint32_t row = 0; row < dense.rows; row++)
        memcpy(array_row(&dense, row), array_row(logits, row), dense.stride);
    *logits = dense;
}

static void filters_vary(struct trial *trial)
{
    lpsd_batch *args = &trial->task.args;
    uint32_t n = trial->task.count;
    INTEGER_COLUMN(trial, draw, n, LPSD_DRAW_CDF, LPSD_DRAW_RACE);
    if (dice_below(&trial->dice, 4))
        INTEGER_COLUMN(trial, top_k, n, 0, 0, 0, 0, 2, 50, 50, 128, 129, 300, 1000, 1024);
    if (dice_one_in(&trial->dice, 4))
        args->temperature = lpsd_real(DICE_PICK(&trial->dice, 0.3, 0.8, 1.2));
    if (dice_one_in(&trial->dice, 4))
        args->top_p = lpsd_real(DICE_PICK(&trial->dice, 0.3, 0.5, 0.9));
    if (dice_one_in(&trial->dice, 3))
        args->min_p = (lpsd_array){0};
    if (dice_one_in(&trial->dice, 4))
        INTEGER_COLUMN(trial, stream, n, 0, 7, -1);
}

/* Servers pass their lists on every call, and few rows use them. */
static void lists_idle(struct trial *trial)
{
    lpsd_batch *args = &trial->task.args;
    uint32_t n = trial->task.count;
    if (array_present(&args->bias_ids))
        INTEGER_COLUMN(trial, bias_len, n, 0, 0, 0, 0, 0, 1);
    if (array_present(&args->allowed_ids)) {
        INTEGER_COLUMN(trial, allowed_rows, n, -1, -1, -1, -1, 0);
        INTEGER_COLUMN(trial, allowed_len, n, 0, 3);
    }
    if (array_present(&args->bad_words))
        INTEGER_COLUMN(trial, bad_words_len, n, 0, 0, 0, 0, 12);
    if (array_present(&args->sequence_ids))
        INTEGER_COLUMN(trial, sequence_rows, n, -1, -1, -1, -1, 0);
}

void trial_make_usual(struct trial *trial)
{
    struct task *task = &trial->task;
    lpsd_batch *args = &task->args;
    trial_add_serving(trial);
    for (size_t id = ARGUMENT_ID(sequence_from) + 1; id < ARGUMENT_COUNT; id++)
        *batch_argument(args, id) = (lpsd_array){0};
    task->trace = task->weights = args->draft_probs = args->draft_parents = (lpsd_array){0};
    args->logprob = args->rank = args->top_ids = args->top_logprobs = (lpsd_array){0};
    args->logprobs = args->token_ids = (lpsd_array){0};
    if (dice_below(&trial->dice, 8))
        args->probs = (lpsd_array){0};
    logits_align(trial);
    filters_vary(trial);
    lists_idle(trial);
    trial_check(trial);
    if (!fast_serves(task))
        abort();
}
