/* A decoder under a constraint, while another client opens 200 large schemas at once. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "bench/service/service.h"
#include "clients/lpsctl/base/waiting.h"
#include "clients/lpsctl/load/synthetic.h"

#define VOCAB LOAD_DEFAULT_VOCAB
#define SCHEMAS 200
#define PROPERTIES 1000
#define QUIET_STEPS 3000

struct burst_compile {
    struct burst *burst;
    pthread_t thread;
    char *text;
    size_t size;
};

struct burst {
    lpsd_sampler *samplers[2]; /* the decoder's, and the other client's */
    lpsd_tokenizer *tokenizers[2];
    lpsd_batch batch;
    uint64_t constraint;
    int32_t token;
    struct burst_compile compiles[SCHEMAS];
    atomic_int ended;
    atomic_int failed;
};

static lpsd_code schema_invent(struct burst_compile *compile, int number, struct fault *fault)
{
    FILE *text = open_memstream(&compile->text, &compile->size);
    if (!text)
        return out_of_memory(fault);
    fputs("{\"type\": \"object\", \"properties\": {", text);
    for (int i = 0; i < PROPERTIES; i++)
        fprintf(text, "%s\"key_%d_%d\": {\"type\": \"string\", \"maxLength\": %d}", i ? ", " : "",
                number, i, 10 + i % 50);
    fputs("}}", text);
    return fclose(text) == 0 ? LPSD_OK : out_of_memory(fault);
}

static void *compile_run(void *argument)
{
    struct burst_compile *compile = argument;
    lpsd_constraint_source source = {.size = sizeof source,
                                     .kind = LPSD_JSON_SCHEMA,
                                     .text = compile->text,
                                     .text_len = compile->size};
    lpsd_constraint *constraint;
    if (lpsd_constraint_open(compile->burst->tokenizers[1], &source, &constraint) != LPSD_OK)
        compile->burst->failed++;
    compile->burst->ended++;
    return NULL;
}

static lpsd_code burst_prepare(struct burst *burst, struct bench *bench)
{
    static const char REGEX[] = "([a-z]+ )+";
    struct fault *fault = &bench->fault;
    lpsd_constraint_source source = {
        .size = sizeof source, .kind = LPSD_REGEX, .text = REGEX, .text_len = sizeof REGEX - 1};
    lpsd_constraint *constraint;
    void *logits;
    for (size_t i = 0; i < COUNT_OF(burst->samplers); i++) {
        TRY(choice_open(&bench->sampler, &burst->samplers[i], fault));
        TRY(tokenizer_invent(burst->samplers[i], &burst->tokenizers[i], fault));
    }
    for (int i = 0; i < SCHEMAS; i++)
        TRY(schema_invent(&burst->compiles[i], i, fault));
    TRY(fault_from_library(fault,
                           lpsd_constraint_open(burst->tokenizers[0], &source, &constraint)));
    TRY(fault_from_library(
        fault, lpsd_alloc(burst->samplers[0], VOCAB * sizeof(float), LPSD_DEVICE_HOST, &logits)));
    burst->constraint = lpsd_constraint_id(constraint);
    burst->batch = LPSD_BATCH_INIT;
    burst->batch.logits = lpsd_table(logits, LPSD_F32, 1, VOCAB);
    burst->batch.tokens = lpsd_column(&burst->token, LPSD_I32, 1);
    burst->batch.constraints = lpsd_column(&burst->constraint, LPSD_U64, 1);
    burst->batch.valid_vocab = lpsd_integer(VOCAB - 1); /* no EOS */
    burst->batch.temperature = lpsd_real(TEMPERATURE);
    burst->batch.top_p = lpsd_real(TOP_P);
    return synthetic_fill(&burst->batch.logits, SHAPE_PROSE, 0, fault);
}

static lpsd_code burst_decode(struct burst *burst, struct latency *latency, struct fault *fault)
{
    burst->batch.offset = lpsd_integer(burst->batch.offset.integer + 1);
    sleep_for(DECODER_GAP_NS);
    uint64_t start = clock_now();
    TRY(fault_from_library(fault, lpsd_sample(burst->samplers[0], &burst->batch)));
    latency_add(latency, clock_now() - start);
    return LPSD_OK;
}

static lpsd_code burst_report(struct burst *burst, struct bench *bench)
{
    struct latency quiet = {0};
    struct latency busy = {0};
    TRY(burst_prepare(burst, bench));
    for (int step = 0; step < QUIET_STEPS; step++)
        TRY(burst_decode(burst, &quiet, &bench->fault));

    uint64_t start = clock_now();
    int started = 0;
    for (; started < SCHEMAS; started++) {
        struct burst_compile *compile = &burst->compiles[started];
        compile->burst = burst;
        if (pthread_create(&compile->thread, NULL, compile_run, compile) != 0)
            break;
    }
    lpsd_code code = started == SCHEMAS ? LPSD_OK : out_of_memory(&bench->fault);
    while (code == LPSD_OK && burst->ended < started)
        code = burst_decode(burst, &busy, &bench->fault);
    while (started > 0)
        pthread_join(burst->compiles[--started].thread, NULL);
    TRY(code);
    report(bench, "seconds", "all 200 compiles", (double)(clock_now() - start) / NS_PER_S, "s");
    report_against(bench, "failed", "compiles that failed", burst->failed, "", AT_MOST, 0);
    report(bench, "quiet_p99", "the decoder's 99th percentile, alone",
           latency_quantile(&quiet, 0.99) * US_PER_S, "us");
    report_against(bench, "p99_ratio", "during the burst / alone",
                   latency_quantile(&busy, 0.99) / latency_quantile(&quiet, 0.99), "x", AT_MOST, 3);
    return LPSD_OK;
}

lpsd_code bench_compile_burst(struct bench *bench)
{
    struct burst burst = {0};
    lpsd_code code = burst_report(&burst, bench);
    for (size_t i = 0; i < COUNT_OF(burst.samplers); i++)
        lpsd_close(burst.samplers[i]);
    for (int i = 0; i < SCHEMAS; i++)
        free(burst.compiles[i].text);
    return code;
}
