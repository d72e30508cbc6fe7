#include "tests/kernels/checks.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/batch/array.h"
#include "kernels/cpu/view.h"
#include "tests/kernels/frozen_trial.h"
#include "tests/kernels/reference.h"

/* Users' seeds depend on these. They never change. */
#define PINNED_RESULTS UINT64_C(0xA0D3A810E73E3D3F)
#define PINNED_WEIGHTS UINT64_C(0xC439529FC6D2120A)

#define PINNED_RACES UINT64_C(0x576226592B67DA93)
#define PINNED_SCORES UINT64_C(0xCFDE1D99281E1369)

#define PINNED_TRIALS 60
#define RARE_BATCH 1000
#define SWEEP_VOCAB 262144

extern const struct cpu_ops cpu_ops_emulated_avx512;

size_t isas_under_test(const struct cpu_ops *isas[MOST_ISAS])
{
    static const char *const names[] = {"scalar", "avx2", "avx512", "neon"};
    size_t count = 0;
    struct fault fault;
    for (size_t i = 0; i < sizeof names / sizeof names[0]; i++)
        count += cpu_ops_find(names[i], &isas[count], &fault) == LPSD_OK;
#ifdef __x86_64__
    const struct cpu_ops *real;
    if (cpu_ops_find("avx512", &real, &fault) != LPSD_OK)
        isas[count++] = &cpu_ops_emulated_avx512;
#endif
    return count;
}

static void run(const struct cpu_ops *ops, const struct task *task, void (*disturb)(void),
                void (*settle)(void))
{
    struct fault fault;
    struct cpu_worker *worker = cpu_worker_new(ops);
    if (disturb)
        disturb();
    if (!worker || cpu_run(worker, task, 0, task->count, &fault))
        abort();
    if (settle)
        settle();
    cpu_worker_free(worker);
}

/* Mostly short rows, which are cheap, and now and then one long enough for every shortcut. The
 * pinned hashes depend on these. */
static uint32_t trial_vocab(uint64_t seed)
{
    struct dice dice = {~seed, 0};
    uint32_t vocab = (uint32_t)DICE_PICK(&dice, 1, 2, 7, 31, 32, 33, 127, 128, 129, 255, 256, 1000,
                                         1025, 2049, 4099, 4224, 8200, 9001);
    if (seed % 16 == 0)
        vocab = (uint32_t)DICE_PICK(&dice, 20000, 32000, 50257);
    return vocab;
}

static void make_trial(struct trial *trial, uint64_t seed, lpsd_op op)
{
    trial_make(trial, seed, op, op == LPSD_OP_VERIFY ? 2 : 4, trial_vocab(seed));
}

static void make_penalised_trial(struct trial *trial, uint64_t seed, lpsd_op op)
{
    lpsd_batch *args = &trial->task.args;
    for (uint64_t attempt = seed << 16;; attempt++) {
        trial_make(trial, attempt, op, 3, 17000);
        if (array_present(&args->history) && !args->probs.integer)
            break;
        trial_free(trial);
    }
    args->top_k = lpsd_integer((int64_t)DICE_PICK(&trial->dice, 1, 3, 8, 40));
    args->repetition_penalty = lpsd_real(DICE_PICK(&trial->dice, 1, 1.1, 3, 0.9, 1e-38));
    args->frequency_penalty = lpsd_real(DICE_PICK(&trial->dice, 0, 0, 0.05, 3e38, -0.05, -2));
    args->presence_penalty = lpsd_real(DICE_PICK(&trial->dice, 0, 1.5, -0.1, -3));
}

/* Enough ids to be ranked in one pass, some of them twice. */
static void make_many_scored_trial(struct trial *trial, uint64_t seed, lpsd_op op)
{
    lpsd_batch *args = &trial->task.args;
    trial_make(trial, seed, op, 2, trial_vocab(seed));
    uint32_t count = (uint32_t)DICE_PICK(&trial->dice, 40, 300, LPSD_MAX_LOGPROBS);
    args->token_ids = trial_ids(trial, 0, count, 20);
    args->logprob = trial_table(trial, LPSD_F32, trial->task.count, count);
    args->rank = trial_integers(trial, trial->task.count, count);
    trial_check(trial);
}

/* Rows long enough to be estimated, sampled and trimmed, with filters that keep many. */
static void make_long_trial(struct trial *trial, uint64_t seed, lpsd_op op)
{
    lpsd_batch *args = &trial->task.args;
    trial_make(trial, seed, op, 2, 16385 + (uint32_t)(seed % 3) * 127);
    if (dice_below(&trial->dice, 2))
        args->top_k = lpsd_integer((int64_t)DICE_PICK(&trial->dice, 0, 0, 100, 3000, 9000, 16000));
    if (dice_below(&trial->dice, 2))
        args->top_p = lpsd_real(DICE_PICK(&trial->dice, 0.6, 0.9, 0.99, 0.9999));
}

static bool check_trials(void (*make)(struct trial *, uint64_t, lpsd_op), lpsd_op op,
                         uint64_t first, uint64_t end, struct fault *why)
{
    const struct cpu_ops *isas[MOST_ISAS];
    size_t count = isas_under_test(isas);
    bool agree = true;
    for (uint64_t seed = first; seed < end && agree; seed++) {
        struct trial expected;
        make(&expected, seed, op);
        /* The float64 reference of tests/conformance judges chains. Here they must only agree. */
        if (expected.task.uses & ARGUMENT_CHAIN)
            run(isas[0], &expected.task, NULL, NULL);
        else
            reference_run(&expected.task);
        for (size_t i = 0; i < count && agree; i++) {
            struct trial got;
            struct fault difference;
            make(&got, seed, op);
            run(isas[i], &got.task, NULL, NULL);
            agree = trials_agree(&got, &expected, &difference);
            if (!agree)
                fault_format(why, difference.code, "%s: %s", isas[i]->name, difference.message);
            trial_free(&got);
        }
        trial_free(&expected);
    }
    return agree;
}

bool check_against_reference(lpsd_op op, uint64_t first, uint64_t end, struct fault *why)
{
    return check_trials(make_trial, op, first, end, why);
}

bool check_penalised_top_k(uint64_t first, uint64_t end, struct fault *why)
{
    return check_trials(make_penalised_trial, LPSD_OP_SAMPLE, first, end, why);
}

bool check_many_scored(uint64_t first, uint64_t end, struct fault *why)
{
    return check_trials(make_many_scored_trial, LPSD_OP_SCORE, first, end, why);
}

bool check_long_rows(uint64_t first, uint64_t end, struct fault *why)
{
    return check_trials(make_long_trial, LPSD_OP_SAMPLE, first, end, why);
}

static uint64_t hash_trials(const struct cpu_ops *ops, bool races, void (*disturb)(void),
                            void (*settle)(void))
{
    uint64_t hash = HASH_START;
    for (uint64_t seed = 0; seed < PINNED_TRIALS; seed++) {
        struct trial trial;
        lpsd_op op = (lpsd_op)(LPSD_OP_SAMPLE + seed % LPSD_OP_VERIFY);
        frozen_trial_make(&trial, seed, op, op == LPSD_OP_VERIFY ? 2 : 4, trial_vocab(seed));
        if (races && op_draws(op))
            trial.task.args.draw = lpsd_integer(LPSD_DRAW_RACE);
        run(ops, &trial.task, disturb, settle);
        hash = trial_hash(&trial, hash);
        trial_free(&trial);
    }
    return hash;
}

static uint64_t hash_results(const struct cpu_ops *ops, void (*disturb)(void), void (*settle)(void))
{
    return hash_trials(ops, false, disturb, settle);
}

static uint64_t hash_races(const struct cpu_ops *ops, void (*disturb)(void), void (*settle)(void))
{
    return hash_trials(ops, true, disturb, settle);
}

/* Each row steps evenly through the floats between two values. */
static uint64_t hash_weights(const struct cpu_ops *ops, void (*disturb)(void), void (*settle)(void))
{
    static const struct {
        float low, high;
        double temperature;
        bool probs;
    } sweeps[] = {
        {-30, -1e-3F, 1, false},   {1, 24, 0.8, false},  {-1e-36F, 0, 1e-40, false},
        {-3e38F, -1, 1e37, false}, {1e-13F, 1, 1, true}, {0, 1e-37F, 1, true},
        {1e-9F, 0.9F, 0.7, true},  {0, 3e38F, 9, true},
    };
    static float values[SWEEP_VOCAB];
    static uint64_t weights[SWEEP_VOCAB];
    uint64_t hash = HASH_START;
    for (size_t i = 0; i < sizeof sweeps / sizeof sweeps[0]; i++) {
        uint64_t low = float_key(sweeps[i].low);
        uint64_t width = float_key(sweeps[i].high) - low;
        for (uint32_t id = 0; id < SWEEP_VOCAB; id++)
            values[id] = float_from_key((uint32_t)(low + width * id / (SWEEP_VOCAB - 1)));
        int32_t token;
        uint64_t trace[TRACE_COLS];
        struct fault fault;
        struct task task = {.op = LPSD_OP_SAMPLE,
                            .args = {.logits = lpsd_table(values, LPSD_F32, 1, SWEEP_VOCAB),
                                     .temperature = lpsd_real(sweeps[i].temperature),
                                     .probs = lpsd_integer(sweeps[i].probs),
                                     .tokens = lpsd_results(&token, LPSD_I32, 1, 1)},
                            .trace = lpsd_table(trace, LPSD_U64, 1, TRACE_COLS),
                            .weights = lpsd_table(weights, LPSD_U64, 1, SWEEP_VOCAB)};
        if (task_check(&task, &fault))
            abort();
        run(ops, &task, disturb, settle);
        for (uint32_t id = 0; id < SWEEP_VOCAB; id++)
            hash = hash_add(hash, weights[id]);
        hash = hash_add(hash_add(hash, trace[TRACE_WEIGHT]), (uint64_t)token);
    }
    return hash;
}

static bool
check_pinned(uint64_t (*hash_of)(const struct cpu_ops *, void (*)(void), void (*)(void)),
             uint64_t pinned, void (*disturb)(void), void (*settle)(void), struct fault *why)
{
    const struct cpu_ops *isas[MOST_ISAS];
    for (size_t i = 0, count = isas_under_test(isas); i < count; i++) {
        uint64_t hash = hash_of(isas[i], disturb, settle);
        if (hash != pinned) {
            fault_format(why, LPSD_INTERNAL_ERROR, "%s hashes to %#" PRIx64 ", not %#" PRIx64,
                         isas[i]->name, hash, pinned);
            return false;
        }
    }
    return true;
}

bool check_pinned_results(void (*disturb)(void), void (*settle)(void), struct fault *why)
{
    return check_pinned(hash_results, PINNED_RESULTS, disturb, settle, why);
}

bool check_pinned_weights(void (*disturb)(void), void (*settle)(void), struct fault *why)
{
    return check_pinned(hash_weights, PINNED_WEIGHTS, disturb, settle, why);
}

/* Tokens hardly show the last bits of a score, so the scores are pinned too. */
static uint64_t hash_scores(void)
{
    struct dice dice = {0, 0};
    uint64_t hash = HASH_START;
    for (uint32_t round = 0; round < 20000; round++) {
        float temperature = (float)DICE_PICK(&dice, 1e-42, 0.05, 0.8, 1, 1.7, 1e37);
        struct race race =
            race_make(dice_bits(&dice), ~(uint64_t)round, round % 3, temperature, round % 5 == 0);
        uint32_t id = dice_below(&dice, LPSD_MAX_VOCAB);
        uint32_t word = race_word(&race, RNG_RACE_GROUP, id / RACE_GROUP) >> round % 32;
        struct race_leader leader = race_leader_of(&race, id / RACE_GROUP, word);
        float logit = race_logit(&race, (float)(dice_normal(&dice) * 9));
        hash = hash_add(hash, race_score(&race, logit, race_leader_noise(leader)) + leader.id);
        hash = hash_add(hash, race_score(&race, logit, race_noise(&race, leader, id)));
    }
    return hash;
}

bool check_pinned_races(void (*disturb)(void), void (*settle)(void), struct fault *why)
{
    uint64_t hash = hash_scores();
    fault_format(why, LPSD_INTERNAL_ERROR, "the scores hash to %#" PRIx64, hash);
    return hash == PINNED_SCORES && check_pinned(hash_races, PINNED_RACES, disturb, settle, why);
}

bool check_rare_rate(double probability, uint32_t vocab, uint32_t draws, struct fault *why)
{
    const struct cpu_ops *ops;
    uint16_t *logits = calloc(vocab, sizeof *logits);
    int32_t tokens[RARE_BATCH];
    if (!logits || cpu_ops_find(NULL, &ops, why))
        abort();
    logits[0] = 0x3F80; /* 1 in bf16, over zeros */
    struct task task = {.op = LPSD_OP_SAMPLE,
                        .args = {.logits = lpsd_table(logits, LPSD_BF16, RARE_BATCH, vocab),
                                 .temperature = lpsd_real(-1 / natural_log(probability)),
                                 .draw = lpsd_integer(LPSD_DRAW_RACE),
                                 .tokens = lpsd_results(tokens, LPSD_I32, RARE_BATCH, 1)}};
    task.args.logits.stride = 0;
    if (task_check(&task, why))
        abort();
    uint32_t rare = 0;
    for (uint32_t offset = 0; offset < draws / RARE_BATCH; offset++) {
        task.args.offset = lpsd_integer(offset);
        run(ops, &task, NULL, NULL);
        for (uint32_t i = 0; i < RARE_BATCH; i++)
            rare += tokens[i] > 0;
    }
    free(logits);
    double expected = draws * (1 - 1 / (1 + (vocab - 1) * probability));
    fault_format(why, LPSD_INTERNAL_ERROR, "%u rare tokens won, not %.0f", rare, expected);
    return fabs(rare - expected) < 4 * sqrt(expected);
}
