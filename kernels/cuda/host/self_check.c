/* Runs one fixed batch through every operation on the CPU and on the GPU, and compares the bits.
 * Tokens hardly show a change of arithmetic, so the integer weights are compared too. */
#include <stdlib.h>
#include <string.h>

#include "core/base/portable.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cuda/host/module.h"

enum {
    ROWS = 8,
    VOCAB = 2053,         /* odd, so that rows are unaligned and end inside a tile */
    ALIGNED_VOCAB = 2048, /* as a model's is, which the kernel has other code for */
    WORDS = (VOCAB + 31) / 32,
    LISTED = 6,
    TOP = 3,
    POSITIONS = 2
};

enum trial {
    SAMPLE_F32,
    SAMPLE_BF16,
    SAMPLE_F16,
    SAMPLE_CHAIN,
    SAMPLE_ALIGNED,
    FILTER,
    MASK,
    SCORE,
    VERIFY,
    VERIFY_ALIGNED,
    TRIALS
};

struct inputs {
    float f32[ROWS][VOCAB];
    uint16_t bf16[ROWS][VOCAB];
    uint16_t f16[ROWS][VOCAB];
    float draft_probs[ROWS / POSITIONS][VOCAB];
    uint32_t bitmask[ROWS][WORDS];
    int32_t ids[ROWS][LISTED];
    float biases[ROWS][LISTED];
};

struct results {
    int32_t tokens[ROWS], status[ROWS], accepted[ROWS], rank[ROWS], top_ids[ROWS][TOP];
    float logprob[ROWS], entropy[ROWS], top_logprobs[ROWS][TOP];
    uint64_t trace[ROWS][TRACE_COLS];
    union {
        uint64_t weights[ROWS][VOCAB];
        float logits[ROWS][VOCAB]; /* for work in place */
    };
};

struct check {
    struct inputs inputs;
    struct results expected[TRIALS], found[TRIALS];
    struct task tasks[TRIALS];
};

static const float temperatures[ROWS] = {1, 0.8F, 0.7F, 0, 1.3F, 0.6F, 0.9F, 2};
static const int32_t top_ks[ROWS] = {0, 50, 0, 0, 700, 0, 20, 0};
static const float top_ps[ROWS] = {1, 0.9F, 0.9F, 1, 0.95F, 1, 0.8F, 0.5F};
static const float min_ps[ROWS] = {0, 0, 0, 0, 0, 0.05F, 0.01F, 0};
static const int32_t orders[ROWS] = {0, 1, 0, 0, 0, 0, 2, 3};
static const int32_t draws[ROWS] = {1, 0, 1, 0, 1, 1, 0, 0};
static const float typical_ps[ROWS] = {0.9F, 1, 0.5F, 1, 0.95F, 1, 0.8F, 1};
static const int32_t mask_rows[ROWS] = {-1, 1, -1, 3, 4, 5, -1, 7};

static uint32_t next_random(uint64_t *state)
{
    *state = *state * UINT64_C(6364136223846793005) + 1;
    return (uint32_t)(*state >> 32);
}

static void fill_inputs(struct inputs *inputs)
{
    uint64_t state = 1;
    for (int row = 0; row < ROWS; row++) {
        for (int id = 0; id < VOCAB; id++) {
            uint32_t bits = next_random(&state);
            float unit = (float)(bits >> 8) * 0x1p-24F;
            inputs->f32[row][id] = unit * unit * unit * (float)(2 + 3 * row) - 4;
            inputs->bf16[row][id] = (uint16_t)(float_bits(inputs->f32[row][id]) >> 16);
            inputs->f16[row][id] = (uint16_t)((bits >> 8) % 0x4900U | (bits & 1) << 15);
            inputs->draft_probs[row / POSITIONS][id] = unit + 0x1p-10F;
        }
        for (int word = 0; word < WORDS; word++)
            inputs->bitmask[row][word] = next_random(&state);
        for (int i = 0; i < LISTED; i++) {
            inputs->ids[row][i] = row + i * (VOCAB / LISTED);
            inputs->biases[row][i] = (float)(3 * i) - 2.5F;
        }
    }
}

static void describe_filters(lpsd_batch *batch, uint32_t count)
{
    batch->temperature = lpsd_column(temperatures, LPSD_F32, count);
    batch->top_k = lpsd_column(top_ks, LPSD_I32, count);
    batch->top_p = lpsd_column(top_ps, LPSD_F32, count);
    batch->min_p = lpsd_column(min_ps, LPSD_F32, count);
    batch->order = lpsd_column(orders, LPSD_I32, count);
    batch->seed = lpsd_integer(INT64_C(0x123456789abcdef));
}

/* The rules and the rarer samplers, whose statistics are sums of integers too. */
static void describe_chain(lpsd_batch *batch, const struct inputs *in, struct results *out)
{
    static const int32_t history[] = {5, 9, 700, 5, 9, 31, 5, 9};
    batch->history = lpsd_table(history, LPSD_I32, 1, sizeof history / sizeof *history);
    batch->dry_multiplier = lpsd_real(0.8);
    batch->bad_words = lpsd_table(in->ids, LPSD_I32, ROWS, LISTED);
    batch->bad_words.cols = 1;
    batch->typical_p = lpsd_column(typical_ps, LPSD_F32, ROWS);
    batch->top_n_sigma = lpsd_real(1.5);
    batch->entropy = lpsd_column(out->entropy, LPSD_F32, ROWS);
}

static void describe_sample(lpsd_batch *batch, enum trial trial, const struct inputs *in,
                            struct results *out)
{
    batch->tokens = lpsd_column(out->tokens, LPSD_I32, ROWS);
    if (trial == SAMPLE_CHAIN) {
        describe_chain(batch, in, out);
    } else if (trial == SAMPLE_BF16 || trial == SAMPLE_ALIGNED) {
        batch->logits = lpsd_table(in->bf16, LPSD_BF16, ROWS, VOCAB);
        batch->history = lpsd_table(in->ids, LPSD_I32, ROWS, LISTED);
        /* A bias would keep the aligned rows off the fast path. */
        if (trial == SAMPLE_BF16) {
            batch->bias_ids = batch->history;
            batch->bias_values = lpsd_table(in->biases, LPSD_F32, ROWS, LISTED);
        }
        batch->repetition_penalty = lpsd_real(1.1);
        batch->frequency_penalty = lpsd_real(0.3);
    } else if (trial == SAMPLE_F16) {
        batch->logits = lpsd_table(in->f16, LPSD_F16, ROWS, VOCAB);
        batch->logprob = lpsd_column(out->logprob, LPSD_F32, ROWS);
        batch->rank = lpsd_column(out->rank, LPSD_I32, ROWS);
        batch->top_ids = lpsd_table(out->top_ids, LPSD_I32, ROWS, TOP);
        batch->top_logprobs = lpsd_table(out->top_logprobs, LPSD_F32, ROWS, TOP);
    }
}

static lpsd_op op_of(enum trial trial)
{
    switch (trial) {
    case FILTER:
        return LPSD_OP_FILTER;
    case MASK:
        return LPSD_OP_APPLY_TOKEN_BITMASK;
    case SCORE:
        return LPSD_OP_SCORE;
    case VERIFY:
    case VERIFY_ALIGNED:
        return LPSD_OP_VERIFY;
    default:
        return LPSD_OP_SAMPLE;
    }
}

static lpsd_code describe(struct task *task, enum trial trial, const struct inputs *in,
                          struct results *out, struct fault *fault)
{
    lpsd_op op = op_of(trial);
    bool aligned = trial == SAMPLE_ALIGNED || trial == VERIFY_ALIGNED;
    uint32_t count = op == LPSD_OP_VERIFY ? ROWS / POSITIONS : ROWS;
    memset(out, 0, sizeof *out);
    lpsd_batch batch = LPSD_BATCH_INIT;
    batch.logits = lpsd_table(in->f32, LPSD_F32, ROWS, VOCAB);
    batch.bitmask = lpsd_table(in->bitmask, LPSD_U32, ROWS, WORDS);
    batch.mask_rows = lpsd_table(mask_rows, LPSD_I32, count, ROWS / count);
    batch.status = lpsd_column(out->status, LPSD_I32, count);
    if (trial != MASK)
        describe_filters(&batch, count);
    if (aligned || trial == SAMPLE_CHAIN)
        batch.draw = lpsd_column(draws, LPSD_I32, count);

    lpsd_array first_ids = lpsd_table(in->ids, LPSD_I32, count, LISTED);
    first_ids.cols = 1;
    if (trial == FILTER || trial == MASK) {
        memcpy(out->logits, in->f32, sizeof in->f32);
        batch.logits.data = out->logits;
    } else if (trial == SCORE) {
        batch.token_ids = first_ids;
        batch.logprob = lpsd_column(out->logprob, LPSD_F32, ROWS);
        batch.rank = lpsd_column(out->rank, LPSD_I32, ROWS);
    } else if (op == LPSD_OP_VERIFY) {
        batch.draft_tokens = first_ids;
        if (!aligned)
            batch.draft_probs = lpsd_table(in->draft_probs, LPSD_F32, count, VOCAB);
        batch.tokens = lpsd_table(out->tokens, LPSD_I32, count, POSITIONS);
        batch.accepted = lpsd_column(out->accepted, LPSD_I32, count);
    } else {
        describe_sample(&batch, trial, in, out);
    }
    if (aligned) {
        batch.logits = lpsd_table(batch.logits.data, batch.logits.type, ROWS, ALIGNED_VOCAB);
        batch.bitmask.cols = ALIGNED_VOCAB / 32;
    }
    lpsd_code code = task_init(task, op, &batch, fault);
    /* A launch that is asked for its sums takes the general code. */
    if (op == LPSD_OP_SAMPLE && !aligned)
        task->trace = lpsd_table(out->trace, LPSD_U64, ROWS, TRACE_COLS);
    if (trial == SAMPLE_F32)
        task->weights = lpsd_table(out->weights, LPSD_U64, ROWS, VOCAB);
    return code;
}

static lpsd_code run_on_cpu(struct check *check, struct fault *fault)
{
    const struct cpu_ops *path;
    if (cpu_ops_find(NULL, &path, fault))
        return fault->code;
    struct cpu_worker *worker = cpu_worker_new(path);
    if (!worker)
        return fault_set(fault, LPSD_NO_MEMORY, "no memory to check the GPU");
    lpsd_code code = LPSD_OK;
    for (int trial = 0; trial < TRIALS && !code; trial++) {
        struct task *task = &check->tasks[trial];
        code = describe(task, trial, &check->inputs, &check->expected[trial], fault);
        if (!code)
            code = cpu_run(worker, task, 0, task->count, fault);
    }
    cpu_worker_free(worker);
    return code;
}

/* The name of the first result that differs, or NULL. */
static const char *find_difference(const struct results *a, const struct results *b)
{
#define FIELD(name, text)                                    \
    {                                                        \
        text, offsetof(struct results, name), sizeof a->name \
    }
    static const struct {
        const char *name;
        size_t offset, size;
    } fields[] = {
        FIELD(status, "statuses"),
        FIELD(trace, "sums of weights"),
        FIELD(weights, "values for single tokens"),
        FIELD(tokens, "tokens"),
        FIELD(accepted, "accepted drafts"),
        FIELD(rank, "ranks"),
        FIELD(top_ids, "top ids"),
        FIELD(logprob, "log-probabilities"),
        FIELD(entropy, "entropies"),
        FIELD(top_logprobs, "top log-probabilities"),
    };
#undef FIELD
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++)
        if (memcmp((const char *)a + fields[i].offset, (const char *)b + fields[i].offset,
                   fields[i].size) != 0)
            return fields[i].name;
    return NULL;
}

/* Trials [first, end) go in one launch. */
static lpsd_code run_on_gpu(struct gpu *gpu, struct check *check, int first, int end,
                            struct fault *fault)
{
    struct gpu_job jobs[TRIALS];
    for (int trial = first; trial < end; trial++) {
        struct task *task = &check->tasks[trial];
        if (describe(task, trial, &check->inputs, &check->found[trial], fault))
            return fault->code;
        jobs[trial] = (struct gpu_job){.task = task, .end = task->count, .fault = fault};
    }
    gpu_run(gpu, jobs + first, (size_t)(end - first));
    for (int trial = first; trial < end; trial++) {
        if (jobs[trial].code)
            return jobs[trial].code;
        const struct task *task = &check->tasks[trial];
        const char *difference = find_difference(&check->expected[trial], &check->found[trial]);
        if (difference)
            return fault_set(fault, LPSD_UNSUPPORTED,
                             "%s (%s) disagrees with the CPU: %s on %s logits gives other %s",
                             gpu->info.name, gpu->info.uuid_text, op_name(task->op),
                             type_name(task->args.logits.type), difference);
    }
    return LPSD_OK;
}

static lpsd_code run_shapes(struct gpu *gpu, struct check *check, struct fault *fault)
{
    /* Lone blocks and clusters take different code, and so does a launch of a single job. */
    const struct {
        uint32_t threads, cluster;
        int first, end;
    } shapes[] = {
        {128, 1, 0, TRIALS},
        {64, PLAN_MAX_CLUSTER, 0, TRIALS},
        {0, 0, SAMPLE_F32, SAMPLE_F32 + 1},
        {0, 0, SAMPLE_ALIGNED, SAMPLE_ALIGNED + 1},
    };
    lpsd_code code = LPSD_OK;
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes && !code; i++) {
        gpu_force_shape(gpu, shapes[i].threads, shapes[i].cluster);
        code = run_on_gpu(gpu, check, shapes[i].first, shapes[i].end, fault);
    }
    gpu_force_shape(gpu, 0, 0);
    return code;
}

lpsd_code gpu_self_check(struct gpu *gpu, struct fault *fault)
{
    struct check *check = malloc(sizeof *check);
    if (!check)
        return fault_set(fault, LPSD_NO_MEMORY, "no memory to check the GPU");
    fill_inputs(&check->inputs);
    lpsd_code code = run_on_cpu(check, fault);
    if (!code)
        code = run_shapes(gpu, check, fault);
    free(check);
    return code;
}

lpsd_code gpu_warm_up(struct gpu *gpu, struct fault *fault)
{
    if (gpu->checked)
        return LPSD_OK;
    pthread_mutex_lock(&gpu->check_lock);
    /* Only a disagreement, or a kernel that cannot be loaded, is final. Memory may come back. */
    if (!gpu->checked && gpu->verdict.code != LPSD_UNSUPPORTED)
        gpu->checked = gpu_self_check(gpu, &gpu->verdict) == LPSD_OK;
    lpsd_code code = gpu->checked ? LPSD_OK : gpu->verdict.code;
    if (code)
        *fault = gpu->verdict;
    pthread_mutex_unlock(&gpu->check_lock);
    return code;
}
