/* What a constraint costs. Each run of constrained steps is followed by the same steps with the
 * same masks ready-made, which must give the same tokens. */
#include <string.h>

#include "bench/service/service.h"
#include "clients/lpsctl/base/waiting.h"

#define BATCH 8
#define STEPS 150
#define VOCAB LOAD_DEFAULT_VOCAB
#define MASK_WORDS ((VOCAB + 31) / 32)
#define EOS (VOCAB - 1)
#define PUNCTUATION_LOGIT 13.5F /* a little under the best, so that strings and lists end */
#define CROWD 1000              /* constraints whose memory is measured */
#define CROWD_TOKENS 32         /* that each has committed */

static const char SCHEMA[] =
    "{\"type\": \"object\", \"additionalProperties\": false,"
    " \"required\": [\"name\", \"age\", \"role\", \"tags\", \"address\", \"notes\"],"
    " \"properties\": {"
    "  \"name\": {\"type\": \"string\", \"maxLength\": 40},"
    "  \"age\": {\"type\": \"integer\", \"minimum\": 0, \"maximum\": 120},"
    "  \"role\": {\"enum\": [\"admin\", \"editor\", \"reader\"]},"
    "  \"tags\": {\"type\": \"array\", \"items\": {\"type\": \"string\"}, \"maxItems\": 4},"
    "  \"address\": {\"type\": \"object\", \"additionalProperties\": false,"
    "   \"required\": [\"city\", \"zip\"], \"properties\": {\"city\": {\"type\": \"string\"},"
    "    \"zip\": {\"type\": \"string\", \"pattern\": \"^[0-9]{5}$\"}}},"
    "  \"notes\": {\"type\": \"string\"}}}";

/* In memory that the daemon reads in place. */
struct shared {
    float logits[BATCH][VOCAB];
    uint32_t masks[STEPS][BATCH][MASK_WORDS];
    int32_t tokens[BATCH];
};

struct constraint_trial {
    struct fault *fault;
    lpsd_sampler *sampler;
    lpsd_tokenizer *tokenizer;
    lpsd_constraint *constraints[BATCH];
    uint64_t ids[BATCH];
    struct shared *shared;
    lpsd_batch batch;
    uint32_t drawn[BATCH][STEPS];
};

#define CALL(trial, call) TRY(fault_from_library((trial)->fault, call))

static lpsd_code trial_add_constraint(struct constraint_trial *trial, const uint32_t *tokens,
                                      size_t count, lpsd_constraint **constraint)
{
    lpsd_constraint_source source = {.size = sizeof source,
                                     .kind = LPSD_JSON_SCHEMA,
                                     .text = SCHEMA,
                                     .text_len = sizeof SCHEMA - 1,
                                     .tokens = tokens,
                                     .token_count = count};
    return fault_from_library(trial->fault,
                              lpsd_constraint_open(trial->tokenizer, &source, constraint));
}

static lpsd_code trial_prepare(struct constraint_trial *trial)
{
    void *memory;
    CALL(trial, lpsd_alloc(trial->sampler, sizeof *trial->shared, LPSD_DEVICE_HOST, &memory));
    trial->shared = memory;
    trial->batch = LPSD_BATCH_INIT;
    trial->batch.logits = lpsd_table(trial->shared->logits, LPSD_F32, BATCH, VOCAB);
    trial->batch.tokens = lpsd_column(trial->shared->tokens, LPSD_I32, BATCH);
    trial->batch.temperature = lpsd_real(TEMPERATURE);
    trial->batch.top_p = lpsd_real(TOP_P);
    TRY(synthetic_fill(&trial->batch.logits, SHAPE_PROSE, 0, trial->fault));
    TRY(tokenizer_invent(trial->sampler, &trial->tokenizer, trial->fault));
    for (size_t row = 0; row < BATCH; row++) {
        for (const char *mark = "\"{}[],:"; *mark; mark++)
            trial->shared->logits[row][(uint8_t)*mark] = PUNCTUATION_LOGIT;
        trial->shared->logits[row][EOS] = PUNCTUATION_LOGIT;
        TRY(trial_add_constraint(trial, NULL, 0, &trial->constraints[row]));
        trial->ids[row] = lpsd_constraint_id(trial->constraints[row]);
    }
    return LPSD_OK;
}

static lpsd_code trial_step(struct constraint_trial *trial, lpsd_batch *batch, size_t step,
                            uint64_t gap_ns, struct latency *latency)
{
    batch->offset = lpsd_integer((int64_t)step);
    sleep_for(gap_ns);
    uint64_t start = clock_now();
    CALL(trial, lpsd_sample(trial->sampler, batch));
    latency_add(latency, clock_now() - start);
    return LPSD_OK;
}

/* A row whose output has ended starts another. */
static lpsd_code trial_run_constrained(struct constraint_trial *trial, uint64_t gap_ns,
                                       struct latency *latency)
{
    lpsd_batch batch = trial->batch;
    batch.constraints = lpsd_column(trial->ids, LPSD_U64, BATCH);
    for (size_t step = 0; step < STEPS; step++) {
        TRY(trial_step(trial, &batch, step, gap_ns, latency));
        for (size_t row = 0; row < BATCH; row++) {
            if (trial->shared->tokens[row] < 0)
                return fault_set(trial->fault, LPSD_INTERNAL_ERROR, "a constrained row failed");
            trial->drawn[row][step] = (uint32_t)trial->shared->tokens[row];
            if (trial->drawn[row][step] == EOS)
                CALL(trial, lpsd_constraint_reset(trial->constraints[row]));
        }
    }
    return LPSD_OK;
}

/* This comes after the timed run, which it would otherwise warm the engine's caches for. */
static lpsd_code trial_record_masks(struct constraint_trial *trial, size_t row)
{
    lpsd_constraint *constraint = trial->constraints[row];
    CALL(trial, lpsd_constraint_reset(constraint));
    for (size_t step = 0; step < STEPS; step++) {
        CALL(trial, lpsd_constraint_mask(constraint, trial->shared->masks[step][row], MASK_WORDS));
        CALL(trial, trial->drawn[row][step] == EOS
                        ? lpsd_constraint_reset(constraint)
                        : lpsd_constraint_commit(constraint, &trial->drawn[row][step], 1));
    }
    return fault_from_library(trial->fault, lpsd_constraint_reset(constraint));
}

/* Every step's masks are moved to the first's place, as a server would reuse one buffer. */
static lpsd_code trial_run_ready_made(struct constraint_trial *trial, uint64_t gap_ns,
                                      struct latency *latency)
{
    struct shared *shared = trial->shared;
    lpsd_batch batch = trial->batch;
    batch.bitmask = lpsd_table(shared->masks, LPSD_U32, BATCH, MASK_WORDS);
    for (size_t step = 0; step < STEPS; step++) {
        memmove(shared->masks[0], shared->masks[step], sizeof shared->masks[0]);
        TRY(trial_step(trial, &batch, step, gap_ns, latency));
        for (size_t row = 0; row < BATCH; row++)
            if ((uint32_t)shared->tokens[row] != trial->drawn[row][step])
                return fault_set(trial->fault, LPSD_INTERNAL_ERROR,
                                 "a constraint and its own masks gave different tokens");
    }
    return LPSD_OK;
}

static lpsd_code trial_compare(struct constraint_trial *trial, uint64_t gap_ns,
                               struct latency *constrained, struct latency *ready_made)
{
    *constrained = *ready_made = (struct latency){0};
    for (int round = 0; round < ROUNDS; round++) {
        trial->batch.seed = lpsd_integer(trial->batch.seed.integer + 1);
        TRY(trial_run_constrained(trial, gap_ns, constrained));
        for (size_t row = 0; row < BATCH; row++)
            TRY(trial_record_masks(trial, row));
        TRY(trial_run_ready_made(trial, gap_ns, ready_made));
    }
    return LPSD_OK;
}

static lpsd_code trial_weigh(struct constraint_trial *trial, pid_t daemon, double *kib)
{
    double before = process_tree_kib(daemon);
    for (size_t i = 0; i < CROWD; i++) {
        lpsd_constraint *constraint;
        TRY(trial_add_constraint(trial, trial->drawn[i % BATCH], CROWD_TOKENS, &constraint));
        CALL(trial, lpsd_constraint_mask(constraint, trial->shared->masks[0][0], MASK_WORDS));
    }
    *kib = (process_tree_kib(daemon) - before) / CROWD;
    return LPSD_OK;
}

static lpsd_code trial_report(struct constraint_trial *trial, struct bench *bench)
{
    struct latency constrained;
    struct latency ready_made;
    TRY(trial_prepare(trial));
    TRY(trial_compare(trial, DECODER_GAP_NS, &constrained, &ready_made));
    report(bench, "constrained_paced", "constraints, 5 ms apart", median_us(&constrained), "us");
    report(bench, "constrained_paced_p99", "  their 99th percentile",
           latency_quantile(&constrained, 0.99) * US_PER_S, "us");
    report(bench, "bitmasks_paced", "ready-made bitmasks, 5 ms apart", median_us(&ready_made),
           "us");
    report_against(bench, "ratio_paced", "constraints / bitmasks",
                   median_us(&constrained) / median_us(&ready_made), "x", AT_MOST, 1.2);
    TRY(trial_compare(trial, 0, &constrained, &ready_made));
    report(bench, "constrained", "constraints, no gap", median_us(&constrained), "us");
    report(bench, "bitmasks", "ready-made bitmasks, no gap", median_us(&ready_made), "us");
    report(bench, "ratio", "constraints / bitmasks",
           median_us(&constrained) / median_us(&ready_made), "x");
    double kib;
    TRY(trial_weigh(trial, bench->daemon.pid, &kib));
    report(bench, "memory", "memory for each of 1,000, workers included", kib, "KiB");
    return LPSD_OK;
}

lpsd_code bench_constraints(struct bench *bench)
{
    struct constraint_trial trial = {.fault = &bench->fault};
    TRY(choice_open(&bench->sampler, &trial.sampler, &bench->fault));
    lpsd_code code = trial_report(&trial, bench);
    lpsd_close(trial.sampler);
    return code;
}
