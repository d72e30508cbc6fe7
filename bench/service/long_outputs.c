/* What speculation, a rollback and a retry cost far into a constrained output. */
#include <stdlib.h>
#include <string.h>

#include "bench/service/service.h"

#define VOCAB LOAD_DEFAULT_VOCAB
#define DRAFTS 3
#define STEPS 100
#define NEAR 101
#define FAR 32001
#define RETRY_NS (10 * NS_PER_MS)
#define MAX_RETRIES 1000

static const char SCHEMA[] = "{\"type\": \"array\", \"items\": {\"type\": \"integer\"}}";

/* In memory that the daemon reads in place. */
struct long_output_memory {
    float logits[DRAFTS + 1][VOCAB];
    int32_t drafts[DRAFTS];
    int32_t tokens[DRAFTS + 1];
    uint32_t output[FAR]; /* [1,1,1, */
};

struct long_output {
    struct fault *fault;
    lpsd_sampler *sampler;
    lpsd_tokenizer *tokenizer;
    struct long_output_memory *memory;
    lpsd_constraint_source source;
};

#define CALL(trial, call) TRY(fault_from_library((trial)->fault, call))

/* The model wants 1,1, and the last draft is wrong. */
static lpsd_code output_prepare(struct long_output *trial)
{
    void *room;
    CALL(trial, lpsd_alloc(trial->sampler, sizeof *trial->memory, LPSD_DEVICE_HOST, &room));
    struct long_output_memory *memory = trial->memory = memset(room, 0, sizeof *memory);
    for (size_t i = 0; i < FAR; i++)
        memory->output[i] = i == 0 ? '[' : i % 2 ? '1' : ',';
    for (size_t i = 0; i <= DRAFTS; i++)
        memory->logits[i][memory->output[i + 1]] = 1;
    memcpy(memory->drafts, (int32_t[]){'1', ',', '2'}, sizeof memory->drafts);
    trial->source = (lpsd_constraint_source){.size = sizeof trial->source,
                                             .kind = LPSD_JSON_SCHEMA,
                                             .text = SCHEMA,
                                             .text_len = sizeof SCHEMA - 1,
                                             .tokens = memory->output};
    return tokenizer_invent(trial->sampler, &trial->tokenizer, trial->fault);
}

/* A rollback is timed until the mask after it is there. */
static lpsd_code output_time(struct long_output *trial, lpsd_constraint *constraint,
                             struct latency *verify, struct latency *rollback)
{
    uint64_t id = lpsd_constraint_id(constraint);
    lpsd_constraint_state state = {.size = sizeof state};
    lpsd_batch batch = LPSD_BATCH_INIT;
    batch.logits = lpsd_table(trial->memory->logits, LPSD_F32, DRAFTS + 1, VOCAB);
    batch.draft_tokens = lpsd_table(trial->memory->drafts, LPSD_I32, 1, DRAFTS);
    batch.tokens = lpsd_table(trial->memory->tokens, LPSD_I32, 1, DRAFTS + 1);
    batch.temperature = lpsd_real(0);
    batch.constraints = lpsd_column(&id, LPSD_U64, 1);
    for (int step = 0; step < STEPS; step++) {
        uint64_t start = clock_now();
        CALL(trial, lpsd_verify(trial->sampler, &batch));
        CALL(trial, lpsd_constraint_get_state(constraint, &state));
        latency_add(verify, clock_now() - start);
        if (trial->memory->tokens[DRAFTS - 1] != '1')
            return fault_set(trial->fault, LPSD_INTERNAL_ERROR, "verify gave a wrong token");
        start = clock_now();
        CALL(trial, lpsd_constraint_rollback(constraint, DRAFTS));
        CALL(trial, lpsd_constraint_get_state(constraint, &state));
        latency_add(rollback, clock_now() - start);
    }
    return LPSD_OK;
}

static lpsd_code output_report(struct long_output *trial, struct bench *bench)
{
    lpsd_constraint *constraints[2];
    struct latency verify[2] = {0};
    struct latency rollback[2] = {0};
    TRY(output_prepare(trial));
    trial->source.token_count = NEAR;
    CALL(trial, lpsd_constraint_open(trial->tokenizer, &trial->source, &constraints[0]));

    int retries = 0;
    lpsd_code code;
    trial->source.token_count = FAR;
    trial->source.timeout_ns = RETRY_NS;
    while ((code = lpsd_constraint_open(trial->tokenizer, &trial->source, &constraints[1])) ==
               LPSD_TIMEOUT &&
           retries < MAX_RETRIES)
        retries++;
    CALL(trial, code);
    report(bench, "retries", "timeouts of 10 ms until 32,000 tokens resume", retries, "");

    for (int round = 0; round < 2 * ROUNDS; round++)
        TRY(output_time(trial, constraints[round % 2], &verify[round % 2], &rollback[round % 2]));
    report(bench, "verify", "verify and the next mask, at token 100", median_us(&verify[0]), "us");
    report_against(bench, "verify_ratio", "at token 32,000 / at token 100",
                   median_us(&verify[1]) / median_us(&verify[0]), "x", AT_MOST, 2);
    report(bench, "rollback", "rollback and the next mask, at token 100", median_us(&rollback[0]),
           "us");
    report_against(bench, "rollback_ratio", "at token 32,000 / at token 100",
                   median_us(&rollback[1]) / median_us(&rollback[0]), "x", AT_MOST, 2);
    return LPSD_OK;
}

lpsd_code bench_long_outputs(struct bench *bench)
{
    struct long_output trial = {.fault = &bench->fault};
    TRY(choice_open(&bench->sampler, &trial.sampler, &bench->fault));
    lpsd_code code = output_report(&trial, bench);
    lpsd_close(trial.sampler);
    return code;
}
