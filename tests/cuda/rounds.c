#include "tests/cuda/rounds.h"

#include <stdlib.h>

#include "core/batch/array.h"
#include "kernels/cpu/cpu.h"
#include "tests/cuda/usual.h"
#include "tests/kernels/frozen_trial.h"
#include "tests/kernels/trial_rows.h"

#define LONG_HISTORY 128000

/* The same trials twice: for the kernel, and for the CPU. */
struct pairs {
    struct round round;
    struct trial got[ROUND_MAX_JOBS], expected[ROUND_MAX_JOBS];
};

typedef void trial_edit(struct trial *trial);

static struct plan_job *pairs_add(struct pairs *pairs, uint64_t seed, lpsd_op op, uint32_t outputs,
                                  uint32_t vocab, trial_edit *edit)
{
    uint32_t index = pairs->round.job_count++;
    struct trial *both[] = {&pairs->got[index], &pairs->expected[index]};
    for (size_t i = 0; i < 2; i++) {
        (edit ? frozen_trial_make : trial_make)(both[i], seed, op, outputs, vocab);
        if (edit)
            edit(both[i]);
    }
    pairs->round.jobs[index] = (struct plan_job){both[0]->task, 0, outputs};
    return &pairs->round.jobs[index];
}

static lpsd_code pairs_run_cpu(struct pairs *pairs, struct fault *why)
{
    const struct cpu_ops *path;
    if (cpu_ops_find(NULL, &path, why))
        return why->code;
    struct cpu_worker *worker = cpu_worker_new(path);
    lpsd_code code = worker ? LPSD_OK : fault_set(why, LPSD_NO_MEMORY, "no memory for a worker");
    for (uint32_t i = 0; i < pairs->round.job_count && !code; i++) {
        const struct plan_job *job = &pairs->round.jobs[i];
        code = cpu_run(worker, &pairs->expected[i].task, job->begin, job->end, why);
    }
    cpu_worker_free(worker);
    return code;
}

/* Runs both sides, and frees them. */
static bool pairs_agree(struct pairs *pairs, round_runner *run, struct fault *why)
{
    struct fault cause;
    const struct round *round = &pairs->round;
    bool agree = !run(round, &cause) && !pairs_run_cpu(pairs, &cause);
    for (uint32_t i = 0; i < round->job_count; i++) {
        agree = agree && trials_agree(&pairs->got[i], &pairs->expected[i], &cause);
        trial_free(&pairs->got[i]);
        trial_free(&pairs->expected[i]);
    }
    if (!agree)
        fault_format(why, LPSD_INTERNAL_ERROR, "with force_cluster=%u force_threads=%u: %s",
                     round->cluster, round->threads, cause.message);
    return agree;
}

static void shape_pick(struct round *round, struct dice *dice, uint32_t cluster_threads)
{
    do {
        round->threads =
            (uint32_t)DICE_PICK(dice, 0, 32, 32, 64, 96, 128, 256, 384, PLAN_MAX_THREADS);
        round->cluster = round->threads ? (uint32_t)DICE_PICK(dice, 1, 1, 1, 2, 4, 8) : 0;
    } while (round->threads * round->cluster > cluster_threads);
}

bool rounds_agree(round_runner *run, struct round_limits limits, uint64_t first, uint64_t end,
                  struct fault *why)
{
    for (uint64_t seed = first; seed < end; seed++) {
        struct dice dice = {~seed, 0};
        struct pairs pairs = {0};
        shape_pick(&pairs.round, &dice, limits.cluster_threads);
        for (uint32_t left = (uint32_t)DICE_PICK(&dice, 1, 1, 2, ROUND_MAX_JOBS); left > 0;
             left--) {
            lpsd_op op = (lpsd_op)DICE_PICK(&dice, LPSD_OP_SAMPLE, LPSD_OP_SAMPLE, LPSD_OP_SAMPLE,
                                            LPSD_OP_VERIFY, LPSD_OP_VERIFY, LPSD_OP_FILTER,
                                            LPSD_OP_SCORE, LPSD_OP_APPLY_TOKEN_BITMASK);
            uint32_t vocab = (uint32_t)DICE_PICK(&dice, 1, 7, 33, 256, 1000, 1025, 2049, 4096, 5003,
                                                 5003, 16384, 20011, 32000, 50257, 128256);
            uint32_t outputs = 1 + dice_below(&dice, vocab > 20000 ? 2 : 5);
            struct plan_job *job = pairs_add(&pairs, seed * ROUND_MAX_JOBS + left, op, outputs,
                                             min_u32(vocab, limits.vocab), NULL);
            if (dice_one_in(&dice, 6)) {
                job->begin = dice_below(&dice, outputs);
                job->end -= dice_below(&dice, outputs - job->begin + 1);
            }
        }
        if (!pairs_agree(&pairs, run, why))
            return false;
    }
    return true;
}

bool usual_rounds_agree(round_runner *run, struct round_limits limits, uint64_t first, uint64_t end,
                        struct fault *why)
{
    for (uint64_t seed = first; seed < end; seed++) {
        struct dice dice = {~seed, 0};
        struct pairs pairs = {0};
        shape_pick(&pairs.round, &dice, limits.cluster_threads);
        for (uint32_t left = (uint32_t)DICE_PICK(&dice, 1, 1, 1, 2); left > 0; left--) {
            lpsd_op op = dice_one_in(&dice, 3) ? LPSD_OP_VERIFY : LPSD_OP_SAMPLE;
            uint32_t vocab = (uint32_t)DICE_PICK(&dice, 8, 40, 1000, 1032, 4096, 5000, 5000, 16384,
                                                 20008, 32000, 50264, 128256);
            uint32_t outputs = 1 + dice_below(&dice, vocab > 20000 ? 2 : 6);
            vocab = min_u32(vocab, limits.vocab / FAST_VOCAB_STEP * FAST_VOCAB_STEP);
            struct plan_job *job = pairs_add(&pairs, seed * ROUND_MAX_JOBS + left, op, outputs,
                                             vocab, trial_make_usual);
            job->begin = dice_one_in(&dice, 6) ? dice_below(&dice, outputs) : 0;
        }
        if (!pairs_agree(&pairs, run, why))
            return false;
    }
    return true;
}

/* ---- Extremes ---- */

static lpsd_array table_new(struct trial *trial, lpsd_type type, uint32_t cols)
{
    void *block = calloc((size_t)trial->task.count * cols, lpsd_type_size(type));
    if (!block || trial->block_count == TRIAL_BLOCKS)
        abort();
    trial->blocks[trial->block_count++] = block;
    return lpsd_table(block, type, trial->task.count, cols);
}

static lpsd_array ids_new(struct trial *trial, uint32_t cols)
{
    lpsd_array ids = table_new(trial, LPSD_I32, cols);
    for (uint32_t at = 0; at < ids.rows * cols; at++)
        ((int32_t *)ids.data)[at] = (int32_t)dice_below(&trial->dice, trial->task.args.logits.cols);
    return ids;
}

/* Keeps a trial's results, and gives it rows that cannot fail and no parameters. */
static lpsd_batch *trial_simplify(struct trial *trial)
{
    struct task *task = &trial->task;
    for (size_t id = ARGUMENT_ID(bitmask); id < ARGUMENT_ID(logprobs); id++)
        *batch_argument(&task->args, id) = (lpsd_array){0};
    task->grammar_masks = task->grammar_rows = task->weights = (lpsd_array){0};
    task->args.seed = lpsd_integer(1);
    const lpsd_array *logits = &task->args.logits;
    for (uint32_t row = 0; row < logits->rows; row++)
        for (uint32_t id = 0; id < logits->cols; id++)
            store_logit(array_row(logits, row), logits->type, id, (float)dice_normal(&trial->dice));
    return &task->args;
}

static void edit_nucleus(struct trial *trial)
{
    trial_simplify(trial)->top_p = lpsd_real(0.9);
}

/* The largest sum there can be, and a cut that only ids decide. */
static void edit_all_equal(struct trial *trial)
{
    lpsd_batch *args = trial_simplify(trial);
    memset(args->logits.data, 0, array_span(&args->logits));
    args->top_p = lpsd_real(0.75);
}

/* top_p cuts among tokens that weigh 1 each. */
static void edit_faint_tail(struct trial *trial)
{
    lpsd_batch *args = trial_simplify(trial);
    for (uint32_t id = 0; id < args->logits.cols; id++)
        store_logit(args->logits.data, args->logits.type, id, id == 77 ? 0 : -28);
    args->top_p = lpsd_real(0.99999994);
}

/* The drafter agrees with the target but names no token, so the rejection leaves no residual. */
static void edit_no_residual(struct trial *trial)
{
    struct task *task = &trial->task;
    lpsd_batch *args = trial_simplify(trial);
    for (uint32_t id = 0; id < args->logits.cols; id++)
        store_logit(args->logits.data, args->logits.type, id, (float)(id % 5));
    args->logits.stride = 0;
    args->logits.rows = task->positions = 2;
    args->probs = lpsd_integer(1);
    args->draft_probs = args->logits;
    args->draft_probs.rows = 1;
    args->draft_tokens = table_new(trial, LPSD_I32, 1);
    array_store_integer(&args->draft_tokens, 0, 0, args->logits.cols);
    args->tokens = table_new(trial, LPSD_I32, 2);
    args->logprob = args->rank = args->top_ids = args->top_logprobs = (lpsd_array){0};
    task->top_n = 0;
}

static void edit_long_history(struct trial *trial)
{
    lpsd_batch *args = trial_simplify(trial);
    args->history = ids_new(trial, LONG_HISTORY);
    args->repetition_penalty = lpsd_real(1.2);
    args->frequency_penalty = lpsd_real(0.3);
    args->count_from = lpsd_integer(1000);
}

static void edit_most_scored(struct trial *trial)
{
    lpsd_batch *args = trial_simplify(trial);
    args->logprobs = (lpsd_array){0};
    args->token_ids = ids_new(trial, LPSD_MAX_LOGPROBS);
    args->logprob = table_new(trial, LPSD_F32, LPSD_MAX_LOGPROBS);
    args->rank = table_new(trial, LPSD_I32, LPSD_MAX_LOGPROBS);
}

/* Every allowed token is a stop id, or all but one that its bias then bans. */
static void edit_only_stop_ids(struct trial *trial)
{
    lpsd_batch *args = trial_simplify(trial);
    args->min_tokens = lpsd_integer(1);
    args->stop_ids = table_new(trial, LPSD_I32, 2);
    args->bias_ids = table_new(trial, LPSD_I32, 1);
    args->bias_values = table_new(trial, LPSD_F32, 1);
    for (uint32_t row = 0; row < trial->task.count; row++) {
        array_store_integer(&args->stop_ids, row, 1, row % 2);
        array_store_integer(&args->bias_ids, row, 0, 1);
        array_store_real(&args->bias_values, row, 0, -INFINITY);
    }
}

static const struct extreme {
    lpsd_op op;
    uint32_t outputs, vocab;
    trial_edit *edit;
    uint32_t threads, cluster;
} extremes[] = {
    {LPSD_OP_SAMPLE, 1, LPSD_MAX_VOCAB, edit_all_equal, 128, 2},
    {LPSD_OP_FILTER, 1, 1 << 18, edit_nucleus, PLAN_MAX_THREADS, 8},
    {LPSD_OP_SAMPLE, 2, 327681, edit_nucleus, 32, 1},
    {LPSD_OP_VERIFY, 1, 400009, NULL, 256, 4},
    {LPSD_OP_APPLY_TOKEN_BITMASK, 2, 400009, NULL, 64, 2},
    {LPSD_OP_SAMPLE, 1, 128256, edit_faint_tail, 384, 1},
    {LPSD_OP_VERIFY, 1, 3000, edit_no_residual, 64, 2},
    {LPSD_OP_SAMPLE, 2, 128256, edit_long_history, 0, 0},
    {LPSD_OP_SCORE, 2, 32000, edit_most_scored, 128, 4},
    {LPSD_OP_SAMPLE, 2, 2, edit_only_stop_ids, 0, 0},
    {LPSD_OP_SAMPLE, 4, FAST_MAX_VOCAB, trial_make_usual, 96, 2},
    {LPSD_OP_SAMPLE, 300, 61, NULL, 0, 0}, /* more outputs than clusters */
};

bool extremes_agree(round_runner *run, struct fault *why)
{
    for (size_t i = 0; i < sizeof extremes / sizeof *extremes; i++) {
        const struct extreme *extreme = &extremes[i];
        struct pairs pairs = {.round = {.threads = extreme->threads, .cluster = extreme->cluster}};
        pairs_add(&pairs, i, extreme->op, extreme->outputs, extreme->vocab, extreme->edit);
        if (!pairs_agree(&pairs, run, why))
            return false;
    }
    return true;
}
