/* Frozen: the pinned hashes depend on every roll of the dice here. New arguments go in trial.c. */
#include "tests/kernels/frozen_trial.h"

#include <stdlib.h>

#include "core/batch/array.h"
#include "tests/kernels/trial_rows.h"

#define POISON 0xA5
#define TOP_N 9
#define SCORED 5
#define BIASES 6

lpsd_array trial_table(struct trial *trial, lpsd_type type, uint32_t rows, uint32_t cols)
{
    size_t size = lpsd_type_size(type);
    size_t skipped = dice_below(&trial->dice, 2) * size;
    lpsd_array array = lpsd_table(NULL, type, rows, cols);
    array.stride += 3 * skipped;
    size_t bytes = skipped + array_span(&array);
    char *block = malloc(bytes ? bytes : 1);
    if (!block || trial->block_count == TRIAL_BLOCKS)
        abort();
    trial->blocks[trial->block_count++] = memset(block, POISON, bytes);
    array.data = block + skipped;
    return array;
}

lpsd_array trial_integers(struct trial *trial, uint32_t rows, uint32_t cols)
{
    return trial_table(trial, dice_below(&trial->dice, 2) ? LPSD_I32 : LPSD_I64, rows, cols);
}

static lpsd_array masks(struct trial *trial, uint32_t rows, uint32_t vocab)
{
    uint32_t words = (vocab + 31) / 32;
    words = (uint32_t)DICE_PICK(&trial->dice, words, words, words + 1, words - (words > 1));
    lpsd_array array = trial_table(trial, LPSD_U32, rows, words);
    for (uint32_t i = 0; i < rows; i++)
        fill_mask(&trial->dice, (uint32_t *)array_row(&array, i), words);
    return array;
}

/* Indices from `low` up to `rows`. */
static lpsd_array row_map(struct trial *trial, int64_t low, uint32_t rows)
{
    const struct task *task = &trial->task;
    lpsd_array map = trial_table(trial, LPSD_I32, task->count, task->positions);
    for (uint32_t i = 0; i < task->count; i++) {
        for (uint32_t j = 0; j < task->positions; j++) {
            int64_t index = dice_one_in(&trial->dice, 10) ? low : -1;
            if (dice_below(&trial->dice, 4))
                index = dice_below(&trial->dice, rows);
            array_store_integer(&map, i, j, index);
        }
    }
    return map;
}

static void add_masks(struct trial *trial)
{
    struct task *task = &trial->task;
    uint32_t rows = task->args.logits.rows;
    uint32_t vocab = task->args.logits.cols;
    if (dice_below(&trial->dice, 2)) {
        task->args.bitmask = masks(trial, rows, vocab);
        if (dice_below(&trial->dice, 2))
            task->args.mask_rows = row_map(trial, -1, rows);
    }
    if (dice_one_in(&trial->dice, 5)) {
        task->grammar_masks = masks(trial, 2, vocab);
        task->grammar_rows = row_map(trial, GRAMMAR_ROW_FAILED, 2);
    }
    uint32_t most = vocab - vocab / 7;
    uint32_t half = 1 + vocab / 2;
    if (dice_one_in(&trial->dice, 4))
        INTEGER_COLUMN(trial, valid_vocab, task->count, vocab, most, half);
    if (dice_one_in(&trial->dice, 4)) {
        task->args.rows = trial_integers(trial, task->count, task->positions);
        for (uint32_t at = 0; at < rows; at++)
            array_store_integer(&task->args.rows, at / task->positions, at % task->positions,
                                dice_one_in(&trial->dice, 8) ? -1 : (int64_t)(rows - 1 - at));
    }
}

static void add_filters(struct trial *trial)
{
    lpsd_batch *args = &trial->task.args;
    uint32_t n = trial->task.count;
    uint32_t half = args->logits.cols / 2;
    REAL_COLUMN(trial, temperature, n, 0, 0.05, 0.6, 0.8, 0.8, 0.8, 1, 1, 1, 1, 1.7, 1e-42, 1e37);
    INTEGER_COLUMN(trial, top_k, n, 0, 0, 0, 0, 0, 0, -1, 1, 2, 7, 50, 50, 1000, 20000, half);
    REAL_COLUMN(trial, top_p, n, 1, 1, 1, 1, 0, 0.1, 0.5, 0.9, 0.9, 0.95, 0.999, 0.99999994);
    REAL_COLUMN(trial, min_p, n, 0, 0, 0, 0, 0, 0, 1e-20, 0.001, 0.05, 0.3, 1);
    INTEGER_COLUMN(trial, order, n, 0, 1, 2, 3);
    INTEGER_COLUMN(trial, top_p_rule, n, 0, 1, 2);
    INTEGER_COLUMN(trial, offset, n, 0, 4, 5, -1);
    args->seed = lpsd_integer((int64_t)dice_bits(&trial->dice));
    if (dice_below(&trial->dice, 2))
        INTEGER_COLUMN(trial, seed, n, 1, 2, -3, 1e9);
    if (dice_one_in(&trial->dice, 10))
        array_store_real(&args->top_p, dice_below(&trial->dice, n), 0, NAN);
}

lpsd_array trial_ids(struct trial *trial, uint32_t step, uint32_t cols, uint32_t stray_one_in)
{
    uint32_t vocab = trial->task.args.logits.cols;
    lpsd_array array = trial_integers(trial, trial->task.count, cols);
    for (uint32_t i = 0; i < array.rows; i++) {
        for (uint32_t j = 0; j < cols; j++) {
            int64_t id = trial->best[i * trial->task.positions + j * step];
            if (dice_below(&trial->dice, 4) < (step ? 1U : j ? 3U : 0U))
                id = dice_below(&trial->dice,
                                dice_below(&trial->dice, 2) ? vocab : min_u32(vocab, 40));
            if (dice_one_in(&trial->dice, stray_one_in))
                id = (int64_t)DICE_PICK(&trial->dice, -1, -1, -7, vocab);
            array_store_integer(&array, i, j, id);
        }
    }
    return array;
}

static void add_adjustments(struct trial *trial)
{
    lpsd_batch *args = &trial->task.args;
    uint32_t n = trial->task.count;
    uint32_t len = (uint32_t)DICE_PICK(&trial->dice, 4, 40, 300, 3000);
    args->history = trial_ids(trial, 0, len, 30);
    INTEGER_COLUMN(trial, history_start, n, 0, 0, 1);
    INTEGER_COLUMN(trial, history_len, n, 0, 2, len - 1, len - 1);
    REAL_COLUMN(trial, repetition_penalty, n, 1, 1, 1.1, 1.1, 2, 2, 0.8, 1e-38);
    REAL_COLUMN(trial, frequency_penalty, n, 0, 0, 0, 0.1, 0.7, 3e38, -0.5);
    REAL_COLUMN(trial, presence_penalty, n, 0, 0, 0, 1.5, 1.5, -1);
    INTEGER_COLUMN(trial, repetition_from, n, 0, 0, 100, -2, -64);
    INTEGER_COLUMN(trial, count_from, n, 0, 0, 3, -1, -9999);

    args->bias_ids = trial_ids(trial, 0, BIASES, 100);
    args->bias_values = trial_table(trial, LPSD_F32, n, BIASES);
    for (uint32_t at = 0; at < n * BIASES; at++)
        array_store_real(&args->bias_values, at / BIASES, at % BIASES,
                         (float)DICE_PICK(&trial->dice, -INFINITY, -4, 0, 2.5, 25));
    INTEGER_COLUMN(trial, bias_len, n, 0, 1, 2, 2, BIASES);
}

static void add_logprobs(struct trial *trial, uint32_t per_token)
{
    lpsd_batch *args = &trial->task.args;
    uint32_t n = trial->task.count;
    uint32_t top_n = dice_one_in(&trial->dice, 8) ? LPSD_MAX_LOGPROBS : TOP_N;
    args->logprob = trial_table(trial, LPSD_F32, n, per_token);
    args->rank = trial_integers(trial, n, per_token);
    args->top_ids = trial_integers(trial, n, trial->task.positions * top_n);
    args->top_logprobs = trial_table(trial, LPSD_F32, n, args->top_ids.cols);
    INTEGER_COLUMN(trial, logprobs, n, -1, 0, 1, 3, top_n, top_n);
    INTEGER_COLUMN(trial, logprobs_mode, n, 0, 1, 2, 3);
}

static void add_drafts(struct trial *trial)
{
    struct task *task = &trial->task;
    lpsd_batch *args = &task->args;
    uint32_t vocab = args->logits.cols;
    args->draft_tokens = trial_ids(trial, 1, task->positions - 1, 12);
    args->accepted = trial_integers(trial, task->count, 1);
    if (dice_below(&trial->dice, 2))
        return;
    lpsd_type type = (lpsd_type)DICE_PICK(&trial->dice, LPSD_F32, LPSD_F32, LPSD_F16, LPSD_BF16);
    args->draft_probs = trial_table(trial, type, task->count * (task->positions - 1), vocab);
    for (uint32_t i = 0; i < args->draft_probs.rows; i++)
        fill_row(&trial->dice, array_row(&args->draft_probs, i), type, vocab, true);
}

static void add_sampling(struct trial *trial, bool probs)
{
    struct task *task = &trial->task;
    lpsd_batch *args = &task->args;
    args->probs = lpsd_integer(probs);
    add_filters(trial);
    if (dice_one_in(&trial->dice, probs ? 20 : 3))
        add_adjustments(trial);
    if (dice_one_in(&trial->dice, 4)) {
        args->stop_ids = trial_ids(trial, 0, 3, 10);
        INTEGER_COLUMN(trial, min_tokens, task->count, 0, 5, 5);
    }
    if (task->op == LPSD_OP_SCORE) {
        args->token_ids = trial_ids(trial, 0, SCORED, 8);
        add_logprobs(trial, SCORED);
    } else if (task->op != LPSD_OP_FILTER) {
        args->tokens = trial_integers(trial, task->count, task->positions);
        if (dice_one_in(&trial->dice, 3))
            add_logprobs(trial, task->positions);
    }
    if (task->op == LPSD_OP_VERIFY)
        add_drafts(trial);
    if (task->op == LPSD_OP_SAMPLE) {
        task->trace = trial_table(trial, LPSD_U64, task->count, TRACE_COLS);
        task->weights = trial_table(trial, LPSD_U64, task->count, args->logits.cols);
    }
}

void frozen_trial_make(struct trial *trial, uint64_t seed, lpsd_op op, uint32_t outputs,
                       uint32_t vocab)
{
    *trial = (struct trial){.task = {.op = op, .count = outputs}, .dice = {seed, 0}};
    struct task *task = &trial->task;
    task->positions = op == LPSD_OP_VERIFY ? 1 + dice_below(&trial->dice, 4) : 1;
    uint32_t rows = outputs * task->positions;
    lpsd_type type = (lpsd_type)DICE_PICK(&trial->dice, LPSD_F32, LPSD_F32, LPSD_F16, LPSD_BF16);
    bool probs = dice_one_in(&trial->dice, 5);
    task->args.logits = trial_table(trial, type, rows, vocab);
    task->args.status = trial_integers(trial, outputs, 1);
    trial->best = calloc(rows, sizeof *trial->best);
    if (!trial->best)
        abort();
    for (uint32_t i = 0; i < rows; i++)
        trial->best[i] =
            fill_row(&trial->dice, array_row(&task->args.logits, i), type, vocab, probs);
    add_masks(trial);
    if (op != LPSD_OP_APPLY_TOKEN_BITMASK)
        add_sampling(trial, probs);
    trial_check(trial);
}
