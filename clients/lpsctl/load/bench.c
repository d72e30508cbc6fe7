/* bench: loads a sampler, and reports its rate and latencies. */
#include <inttypes.h>

#include "clients/lpsctl/base/choice.h"
#include "clients/lpsctl/base/errors.h"
#include "clients/lpsctl/commands.h"
#include "clients/lpsctl/load/load.h"
#include "clients/lpsctl/output/json.h"
#include "clients/lpsctl/output/screen.h"
#include "core/batch/task.h"

#define US_PER_S 1e6

static const struct {
    const char *name;
    double share;
} QUANTILES[] = {{"p50", 0.5}, {"p90", 0.9}, {"p99", 0.99}, {"p999", 0.999}, {"max", 1}};

static const char *dtype_choice(int choice)
{
    return LPSD_F32 + choice <= LPSD_BF16 ? type_name(LPSD_F32 + choice) : NULL;
}

static lpsd_code plan_read(struct load_plan *plan, const struct options *options,
                           struct fault *fault)
{
    int shape = (int)plan->shape;
    int dtype = 0;
    int order = (int)plan->order;
    TRY(sampler_choose(options, SAMPLING_TIMEOUT_NS, &plan->sampler, fault));
    TRY(option_count(options, OPT_CLIENTS, 1, LOAD_MAX_CLIENTS, &plan->clients, fault));
    TRY(option_count(options, OPT_BATCH, 1, LPSD_MAX_ROWS, &plan->batch, fault));
    TRY(option_count(options, OPT_VOCAB, 1, LPSD_MAX_VOCAB, &plan->vocab, fault));
    TRY(option_choice(options, OPT_SHAPE, shape_name, &shape, fault));
    TRY(option_choice(options, OPT_DTYPE, dtype_choice, &dtype, fault));
    TRY(option_choice(options, OPT_ORDER, order_name, &order, fault));
    plan->shape = (enum shape)shape;
    plan->type = (lpsd_type)(LPSD_F32 + dtype);
    plan->order = (lpsd_order)order;
    TRY(option_real(options, OPT_TEMPERATURE, &plan->temperature, fault));
    TRY(option_count(options, OPT_TOP_K, 0, UINT32_MAX, &plan->top_k, fault));
    TRY(option_real(options, OPT_TOP_P, &plan->top_p, fault));
    TRY(option_real(options, OPT_MIN_P, &plan->min_p, fault));
    TRY(option_duration(options, OPT_GAP, &plan->gap_ns, fault));
    return option_duration(options, OPT_DURATION, &plan->duration_ns, fault);
}

static void result_json(const struct load_plan *plan, const struct load_result *result)
{
    struct json json = {.stream = stdout};
    json_open(&json, NULL, '{');
    json_integer(&json, "clients", plan->clients);
    json_integer(&json, "batch", plan->batch);
    json_integer(&json, "vocab", plan->vocab);
    json_string(&json, "shape", shape_name((int)plan->shape));
    json_string(&json, "dtype", type_name((int)plan->type));
    json_real(&json, "gap_s", (double)plan->gap_ns / NS_PER_S);
    json_real(&json, "seconds", result->seconds);
    json_integer(&json, "requests", (int64_t)result->latency.count);
    json_integer(&json, "rows", (int64_t)result->rows);
    json_real(&json, "rows_per_s", (double)result->rows / result->seconds);
    json_integer(&json, "wrong_tokens", (int64_t)result->wrong_tokens);
    json_open(&json, "latency_us", '{');
    json_real(&json, "mean", latency_mean(&result->latency) * US_PER_S);
    for (size_t i = 0; i < COUNT_OF(QUANTILES); i++)
        json_real(&json, QUANTILES[i].name,
                  latency_quantile(&result->latency, QUANTILES[i].share) * US_PER_S);
    json_close(&json, '}');
    json_close(&json, '}');
}

static void result_text(const struct load_plan *plan, const struct load_result *result)
{
    printf("load      %" PRIu32 " client%s x %s row%s x %s %s logits (%s), ", plan->clients,
           plural(plan->clients), show_count(plan->batch).text, plural(plan->batch),
           show_count(plan->vocab).text, type_name((int)plan->type), shape_name((int)plan->shape));
    if (plan->gap_ns)
        printf("%s apart\n", show_seconds((double)plan->gap_ns / NS_PER_S).text);
    else
        puts("back to back");
    printf("rate      %s rows/s, %s requests/s, over %s\n",
           show_count((double)result->rows / result->seconds).text,
           show_count((double)result->latency.count / result->seconds).text,
           show_seconds(result->seconds).text);
    printf("latency   ");
    for (size_t i = 0; i < COUNT_OF(QUANTILES); i++)
        printf("%s%s %s", i ? ", " : "", QUANTILES[i].name,
               show_seconds(latency_quantile(&result->latency, QUANTILES[i].share)).text);
    if (result->wrong_tokens)
        printf("\ntokens    %s DIFFER from an embedded sampler's\n",
               show_count((double)result->wrong_tokens).text);
    else
        puts("\ntokens    all equal an embedded sampler's");
}

static lpsd_code bench_run(const struct options *options, struct ctl_outcome *outcome)
{
    struct load_plan plan = load_default_plan();
    struct load_result result = {0};
    TRY(plan_read(&plan, options, &outcome->fault));
    TRY(load_run(&plan, &result, &outcome->fault));
    (options->values[OPT_JSON] ? result_json : result_text)(&plan, &result);
    outcome->check_failed = result.wrong_tokens > 0;
    return LPSD_OK;
}

const struct ctl_command BENCH_COMMAND = {
    .name = "bench",
    .bit = FOR_BENCH,
    .summary = "load the daemon from many processes, and time it",
    .description =
        "Starts client processes that sample synthetic logits in shared memory, back to\n"
        "back or paced by --gap, and reports rows a second and the latency of a request.\n"
        "Every token is checked against an embedded sampler's.\n\n"
        "  lpsctl bench --clients 16 --top-p 0.9 --gap 5ms\n",
    .run = bench_run,
};
