#include "tests/kernels/trial_serving.h"

#include "tests/kernels/frozen_trial.h"

/* How often each kind of argument comes. */
#define ONE_IN 4

/* Ids from an alphabet so small that sequences recur, and that holds the output's best tokens.
 * One in `gap_one_in` is -1, unless that is 0. */
static lpsd_array letters(struct trial *trial, uint32_t cols, uint32_t alphabet,
                          uint32_t gap_one_in)
{
    const struct task *task = &trial->task;
    lpsd_array ids = trial_integers(trial, task->count, cols);
    for (uint32_t at = 0; at < ids.rows * cols; at++) {
        uint32_t letter = dice_below(&trial->dice, alphabet);
        int64_t id = letter < 2
                         ? trial->best[at / cols * task->positions + letter % task->positions]
                         : letter * 37 % task->args.logits.cols;
        bool gap = gap_one_in && dice_one_in(&trial->dice, gap_one_in);
        array_store_integer(&ids, at / cols, at % cols, gap ? -1 : id);
    }
    return ids;
}

static void add_bans(struct trial *trial, uint32_t alphabet)
{
    lpsd_batch *args = &trial->task.args;
    uint32_t n = trial->task.count;
    if (dice_one_in(&trial->dice, 3)) {
        args->allowed_ids = dice_below(&trial->dice, 2) ? letters(trial, 3, alphabet, 8)
                                                        : trial_ids(trial, 0, 200, 20);
        args->allowed_rows = trial_integers(trial, n, 1);
        for (uint32_t i = 0; i < n; i++)
            array_store_integer(&args->allowed_rows, i, 0,
                                dice_one_in(&trial->dice, 3) ? -1 : (int64_t)i);
    }
    if (dice_one_in(&trial->dice, 2))
        args->bad_words = letters(trial, 12, alphabet, 3);
    if (dice_one_in(&trial->dice, 2)) {
        INTEGER_COLUMN(trial, no_repeat_ngram_size, n, 0, 1, 2, 3, 3, 5, 5, 35, 200, -1);
        INTEGER_COLUMN(trial, ngram_from, n, 0, 0, 2, -3, -40);
        args->ngram_exempt = letters(trial, 1, alphabet + 2, 2);
    }
    if (dice_one_in(&trial->dice, 4)) {
        INTEGER_COLUMN(trial, thinking_budget, n, -1, 0, 1, 2, 5, 100);
        args->thinking_start = letters(trial, dice_below(&trial->dice, 3), alphabet, 0);
        args->thinking_end = letters(trial, 1 + dice_below(&trial->dice, 4), alphabet + 1, 0);
    }
}

static void add_terms(struct trial *trial, uint32_t alphabet)
{
    lpsd_batch *args = &trial->task.args;
    uint32_t n = trial->task.count;
    if (dice_one_in(&trial->dice, 2)) {
        args->sequence_ids = letters(trial, 12, alphabet, 3);
        args->sequence_values = trial_table(trial, LPSD_F32, n, 12);
        for (uint32_t at = 0; at < n * 12; at++)
            array_store_real(&args->sequence_values, at / 12, at % 12,
                             (float)DICE_PICK(&trial->dice, -INFINITY, -4.1, -0.3, 0.7, 2.5, 25));
    }
    if (dice_below(&trial->dice, 3)) {
        REAL_COLUMN(trial, dry_multiplier, n, 0, 0.01, 0.8, 0.8, 0.8, 3, 3, NAN);
        REAL_COLUMN(trial, dry_base, n, 0.5, 1, 1.01, 1.75, 1.75, 1e20);
        INTEGER_COLUMN(trial, dry_allowed_length, n, 0, 1, 2, 2, 6);
        INTEGER_COLUMN(trial, dry_from, n, 0, 0, 1, -64);
        args->dry_breakers = letters(trial, 2 * dice_below(&trial->dice, 4), alphabet + 3, 4);
    }
}

static void add_rules(struct trial *trial)
{
    lpsd_batch *args = &trial->task.args;
    uint32_t alphabet = (uint32_t)DICE_PICK(&trial->dice, 1, 3, 3, 4, 9);
    uint32_t len = (uint32_t)DICE_PICK(&trial->dice, 0, 3, 20, 20, 150, 1100);
    args->history = letters(trial, len, alphabet, dice_below(&trial->dice, 2) * 200);
    args->history_start = args->history_len = (lpsd_array){0};
    INTEGER_COLUMN(trial, sequence_from, trial->task.count, 0, 0, -1, 9999);
    add_bans(trial, alphabet);
    if (!args->probs.integer || dice_one_in(&trial->dice, 10))
        add_terms(trial, alphabet);
}

static void add_chain(struct trial *trial)
{
    lpsd_batch *args = &trial->task.args;
    uint32_t n = trial->task.count;
    REAL_COLUMN(trial, top_n_sigma, n, 0, 0, 0, 0.5, 2);
    REAL_COLUMN(trial, top_h, n, 0, 0, 0, 0, 0.4, 1);
    REAL_COLUMN(trial, typical_p, n, 1, 1, 1, 0, 0.5, 0.95);
    REAL_COLUMN(trial, epsilon_cutoff, n, 0, 0, 0, 3e-4, 1);
    REAL_COLUMN(trial, eta_cutoff, n, 0, 0, 0, 2e-3);
    INTEGER_COLUMN(trial, min_keep, n, 0, 0, 0, 3, 500);
    REAL_COLUMN(trial, xtc_probability, n, 0, 0.5, 1);
    REAL_COLUMN(trial, xtc_threshold, n, 0, 0.01, 0.1, 0.1);
    REAL_COLUMN(trial, dynatemp_range, n, 0, 0, 0.5, 3e38);
    REAL_COLUMN(trial, dynatemp_exponent, n, 0, 1, 2.5);
    INTEGER_COLUMN(trial, mirostat, n, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 2, 2, 3);
    REAL_COLUMN(trial, adaptive_target, n, -1, -1, -1, 0.3);
    if (dice_one_in(&trial->dice, 2)) {
        args->chain = trial_integers(trial, n, dice_below(&trial->dice, 8));
        for (uint32_t i = 0; i < n; i++)
            for (uint32_t j = 0; j < args->chain.cols; j++)
                array_store_integer(&args->chain, i, j, (int64_t)dice_below(&trial->dice, 11) - 1);
    }
    if (dice_one_in(&trial->dice, 2)) {
        args->state = trial_table(trial, LPSD_F32, n, LPSD_STATE_SIZE);
        for (uint32_t at = 0; at < n * LPSD_STATE_SIZE; at++)
            array_store_real(&args->state, at / LPSD_STATE_SIZE, at % LPSD_STATE_SIZE,
                             (float)DICE_PICK(&trial->dice, NAN, 0.5, 3, 9, 9, 1e30));
    }
    if (op_draws(trial->task.op))
        args->next_state = trial_table(trial, LPSD_F32, n, LPSD_STATE_SIZE);
}

/* The outputs take their rows from the front, one after another. */
static void make_ragged(struct trial *trial)
{
    struct task *task = &trial->task;
    lpsd_batch *args = &task->args;
    args->rows = (lpsd_array){0};
    args->cu_rows = trial_integers(trial, task->count + 1, 1);
    for (uint32_t i = 0, row = 0; i <= task->count; i++) {
        array_store_integer(&args->cu_rows, i, 0, row);
        row += dice_below(&trial->dice, 2) ? task->positions
                                           : dice_below(&trial->dice, task->positions);
    }
    lpsd_array *fed = &args->draft_tokens;
    *fed = trial_integers(trial, 1, args->logits.rows);
    *fed = lpsd_column(fed->data, fed->type, args->logits.rows);
    for (uint32_t row = 0; row < fed->rows; row++)
        array_store_integer(fed, row, 0,
                            row && dice_below(&trial->dice, 5) ? trial->best[row - 1] : 0);
}

static void make_tree(struct trial *trial)
{
    struct task *task = &trial->task;
    lpsd_batch *args = &task->args;
    args->draft_probs = (lpsd_array){0};
    args->draft_parents = trial_integers(trial, task->count, task->positions - 1);
    for (uint32_t i = 0; i < task->count; i++) {
        for (uint32_t j = 0; j + 1 < task->positions; j++) {
            uint32_t above = dice_below(&trial->dice, j + 1);
            array_store_integer(&args->draft_parents, i, j,
                                dice_one_in(&trial->dice, 40) ? j : (int64_t)above - 1);
            if (!array_present(&args->cu_rows) && dice_below(&trial->dice, 3))
                array_store_integer(&args->draft_tokens, i, j,
                                    trial->best[i * task->positions + above]);
        }
    }
}

static void add_results(struct trial *trial)
{
    struct task *task = &trial->task;
    lpsd_batch *args = &task->args;
    uint32_t n = task->count;
    if (dice_one_in(&trial->dice, ONE_IN))
        INTEGER_COLUMN(trial, error_token, n, 0, args->logits.cols - 1, -1);
    if (dice_one_in(&trial->dice, ONE_IN)) {
        uint32_t room = (uint32_t)DICE_PICK(&trial->dice, 0, 1, 8, 60, 2000);
        args->kept_ids = trial_integers(trial, n, task->positions * room);
        args->kept_count = trial_integers(trial, n, task->positions);
    }
    if (task->op == LPSD_OP_SAMPLE && dice_one_in(&trial->dice, ONE_IN)) {
        args->token_ids = trial_ids(trial, 0, 4, 8);
        args->token_logprobs = trial_table(trial, LPSD_F32, n, 4);
        args->token_ranks = trial_integers(trial, n, 4);
    }
    if (task->op != LPSD_OP_VERIFY)
        return;
    if (dice_one_in(&trial->dice, ONE_IN))
        make_ragged(trial);
    if (dice_one_in(&trial->dice, ONE_IN))
        make_tree(trial);
    if (dice_one_in(&trial->dice, 2))
        args->path = trial_integers(trial, n, task->positions - 1);
}

void trial_add_serving(struct trial *trial)
{
    struct task *task = &trial->task;
    if (task->op != LPSD_OP_APPLY_TOKEN_BITMASK && dice_one_in(&trial->dice, ONE_IN))
        add_rules(trial);
    if (task->op != LPSD_OP_APPLY_TOKEN_BITMASK && dice_one_in(&trial->dice, ONE_IN))
        add_chain(trial);
    if (!op_in_place(task->op) && dice_one_in(&trial->dice, ONE_IN))
        task->args.entropy = trial_table(trial, LPSD_F32, task->count, task->positions);
    if (op_draws(task->op))
        add_results(trial);
    if (dice_one_in(&trial->dice, ONE_IN)) {
        task->args.slots = trial_integers(trial, task->count, 1);
        for (uint32_t i = 0; i < task->count; i++)
            array_store_integer(&task->args.slots, i, 0, dice_below(&trial->dice, task->count));
    }
}
