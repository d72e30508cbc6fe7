/* A decoder: it works or sleeps for a step, writes fresh logits to a shared buffer, and samples. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bench/service/service.h"
#include "clients/lpsctl/base/waiting.h"

#define WARM_UP_STEPS 10 /* in which the daemon learns the pace */
#define STEPS 40
#define SERVER_BATCH 32
#define PERCENT 100

enum step_kind {
    STEP_SLEEPS,   /* as a host does while its GPU works */
    STEP_COMPUTES, /* as a model on the CPU does */
    STEP_VARIES    /* between half and one and a half of the gap, and announces its call */
};

enum side {
    EMBEDDED,
    CONNECTED,
    SLEEPY, /* connected to a daemon that does not wake ahead */
    SIDES
};

struct decoder {
    lpsd_sampler *sampler;
    lpsd_batch batch;
    int32_t tokens[WARM_UP_STEPS + STEPS][SERVER_BATCH];
    struct latency latency;
};

struct paced_case {
    const char *key, *label;
    enum step_kind step;
    uint32_t rows;
    double target; /* of the daemon's time over the embedded one */
};

static const struct paced_case CASES[] = {
    {"sleeping", "1 row, 5 ms of sleep", STEP_SLEEPS, 1, 1.3},
    {"computing", "1 row, 5 ms of work", STEP_COMPUTES, 1, 1.3},
    {"announced", "1 row, uneven, announced", STEP_VARIES, 1, 1.3},
    {"batch", "32 rows, 5 ms of work", STEP_COMPUTES, SERVER_BATCH, 1.15},
};

static void step_pass(const struct decoder *decoder, enum step_kind kind, uint64_t *dice)
{
    uint64_t ns = DECODER_GAP_NS;
    if (kind == STEP_VARIES) {
        ns = ns / 2 + synthetic_random(dice) % ns;
        lpsd_announce(decoder->sampler, ns);
    }
    uint64_t end = clock_after(ns);
    if (kind != STEP_COMPUTES)
        sleep_for(ns);
    while (clock_now() < end)
        clock_relax();
}

static lpsd_code decoder_run(struct bench *bench, struct decoder *decoder, enum step_kind kind,
                             const lpsd_array *logits)
{
    uint64_t dice = 1;
    for (int step = 0; step < WARM_UP_STEPS + STEPS; step++) {
        step_pass(decoder, kind, &dice);
        memcpy(decoder->batch.logits.data, logits->data, logits->rows * logits->stride);
        decoder->batch.offset = lpsd_integer(step);
        decoder->batch.tokens = lpsd_results(decoder->tokens[step], LPSD_I32, logits->rows, 1);
        uint64_t start = clock_now();
        TRY(fault_from_library(&bench->fault, lpsd_sample(decoder->sampler, &decoder->batch)));
        if (step >= WARM_UP_STEPS)
            latency_add(&decoder->latency, clock_now() - start);
    }
    return LPSD_OK;
}

static lpsd_code decoder_open(struct bench *bench, struct decoder *decoder, const char *socket,
                              const lpsd_array *logits)
{
    struct sampler_choice choice = bench->sampler;
    choice.socket = socket;
    choice.embedded = socket == NULL;
    choice.options.threads = logits->rows > 1 ? (uint32_t)sysconf(_SC_NPROCESSORS_ONLN) : 1;
    TRY(choice_open(&choice, &decoder->sampler, &bench->fault));
    decoder->batch = LPSD_BATCH_INIT;
    decoder->batch.logits = *logits;
    decoder->batch.temperature = lpsd_real(TEMPERATURE);
    decoder->batch.top_p = lpsd_real(TOP_P);
    decoder->batch.seed = lpsd_integer(1);
    return fault_from_library(&bench->fault,
                              lpsd_alloc(decoder->sampler, logits->rows * logits->stride,
                                         LPSD_DEVICE_HOST, &decoder->batch.logits.data));
}

static void case_report(struct bench *bench, const struct paced_case *paced,
                        const struct decoder decoders[SIDES], double share)
{
    double embedded = median_us(&decoders[EMBEDDED].latency);
    double daemon = median_us(&decoders[CONNECTED].latency);
    printf("  %s\n", paced->label);
    json_open(&bench->json, paced->key, '{');
    report(bench, "embedded", "  embedded", embedded, "us");
    report(bench, "daemon", "  daemon", daemon, "us");
    report(bench, "sleepy", "  daemon, with wake_ahead off", median_us(&decoders[SLEEPY].latency),
           "us");
    report_against(bench, "ratio", "  daemon / embedded", daemon / embedded, "x", AT_MOST,
                   paced->target);
    if (paced->rows == 1)
        report_against(bench, "cpu", "  the daemon's share of a core", share, "%", AT_MOST, 15);
    json_close(&bench->json, '}');
}

static lpsd_code case_run(struct bench *bench, const struct paced_case *paced,
                          const char *const sockets[SIDES], const lpsd_array *logits,
                          struct decoder decoders[SIDES])
{
    double busy = 0;
    double elapsed = 0;
    TRY(synthetic_fill(logits, SHAPE_PROSE, 0, &bench->fault));
    for (int side = 0; side < SIDES; side++)
        TRY(decoder_open(bench, &decoders[side], sockets[side], logits));
    for (int round = 0; round < ROUNDS; round++) {
        double before;
        double after;
        TRY(decoder_run(bench, &decoders[EMBEDDED], paced->step, logits));
        TRY(decoder_run(bench, &decoders[SLEEPY], paced->step, logits));
        TRY(daemon_cpu_time(bench, &before));
        uint64_t start = clock_now();
        TRY(decoder_run(bench, &decoders[CONNECTED], paced->step, logits));
        elapsed += (double)(clock_now() - start);
        TRY(daemon_cpu_time(bench, &after));
        busy += after - before;
        if (memcmp(decoders[EMBEDDED].tokens, decoders[CONNECTED].tokens,
                   sizeof decoders[EMBEDDED].tokens) != 0)
            return fault_set(&bench->fault, LPSD_INTERNAL_ERROR, "the daemon's tokens differ");
    }
    case_report(bench, paced, decoders, PERCENT * busy / elapsed);
    return LPSD_OK;
}

lpsd_code bench_paced(struct bench *bench)
{
    struct test_daemon sleepy;
    test_daemon_init(&sleepy);
    test_daemon_start(&sleepy, (const char *const[]){"--wake-ahead=false", NULL});
    const char *const sockets[SIDES] = {NULL, bench->daemon.socket, sleepy.socket};
    lpsd_code code = LPSD_OK;
    for (size_t i = 0; i < COUNT_OF(CASES) && code == LPSD_OK; i++) {
        lpsd_array logits = lpsd_table(NULL, LPSD_F32, CASES[i].rows, LOAD_DEFAULT_VOCAB);
        logits.data = malloc(logits.rows * logits.stride);
        struct decoder *decoders = calloc(SIDES, sizeof *decoders);
        code = logits.data && decoders ? case_run(bench, &CASES[i], sockets, &logits, decoders)
                                       : out_of_memory(&bench->fault);
        for (size_t side = 0; decoders && side < SIDES; side++)
            lpsd_close(decoders[side].sampler);
        free(decoders);
        free(logits.data);
    }
    test_daemon_destroy(&sleepy);
    return code;
}
