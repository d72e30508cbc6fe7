/* metrics: the daemon's state in Prometheus' text format. The names are permanent. */
#include "clients/lpsctl/base/errors.h"
#include "clients/lpsctl/commands.h"
#include "clients/lpsctl/watching/http.h"
#include "clients/lpsctl/watching/watch.h"

struct metric {
    const char *name;
    const char *type;
    const char *path;  /* in the state */
    const char *label; /* for an object of counts: what its keys are */
    const char *help;
};

static const char GAUGE[] = "gauge";
static const char COUNTER[] = "counter";
static const char HISTOGRAM[] = "histogram";

static const struct metric UP = {"up", GAUGE, NULL, NULL, "Whether the daemon answered."};
static const struct metric INFO = {"info", GAUGE, NULL, NULL, "The daemon's version and back end."};

static const struct metric METRICS[] = {
    {"healthy", GAUGE, "healthy", NULL, "0 while a back end is stuck."},
    {"draining", GAUGE, "draining", NULL, "1 while the daemon shuts down."},
    {"uptime_seconds", GAUGE, "uptime_s", NULL, "Time since the daemon started."},
    {"threads", GAUGE, "threads", NULL, "Sampling threads."},
    {"gpu_available", GAUGE, "gpu.available", NULL, "Whether the daemon has a GPU."},
    {"requests_total", COUNTER, "requests_by_code", "code", "Requests, by how they ended."},
    {"rows_total", COUNTER, "rows_by_status", "status", "Rows, by how they ended."},
    {"queue_depth", GAUGE, "queue_depth", NULL, "Requests accepted and not yet answered."},
    {"batch_rows", HISTOGRAM, "batch_rows", NULL, "Rows in a request."},
    {"request_duration_seconds", HISTOGRAM, "latency_s", NULL,
     "Time from taking a request to its reply."},
    {"connections", GAUGE, "connections.open", NULL, "Open connections, the scraper's included."},
    {"connections_accepted_total", COUNTER, "connections.accepted", NULL, "Connections accepted."},
    {"connections_refused_total", COUNTER, "connections.refused", NULL, "Connections refused."},
    {"regions", GAUGE, "regions", NULL, "Regions that clients have registered."},
    {"mapped_bytes", GAUGE, "mapped_bytes", NULL, "The size of those regions."},
    {"limit", GAUGE, "limits", "name", "The limits in force."},
    {"grammar_available", GAUGE, "grammar.available", NULL,
     "Whether the grammar engine was found."},
    {"tokenizers", GAUGE, "grammar.tokenizers", NULL, "Tokenizers in use or cached."},
    {"grammars", GAUGE, "grammar.grammars", NULL, "Compiled grammars in use or cached."},
    {"constraints", GAUGE, "grammar.constraints", NULL, "Open constraints."},
    {"grammar_compiles_total", COUNTER, "grammar.compiles", NULL, "Grammars compiled."},
    {"grammar_cache_hits_total", COUNTER, "grammar.cache_hits", NULL,
     "Constraints opened without a compile."},
    {"grammar_masks_total", COUNTER, "grammar.masks", NULL, "Masks computed."},
    {"grammar_mask_waits_total", COUNTER, "grammar.mask_waits", NULL,
     "Requests that waited for a mask."},
    {"grammar_restarts_total", COUNTER, "grammar.restarts", NULL,
     "Grammar workers that were lost."},
};

static void header_print(const struct metric *metric, FILE *stream)
{
    fprintf(stream, "# HELP lpsd_%s %s\n# TYPE lpsd_%s %s\n", metric->name, metric->help,
            metric->name, metric->type);
}

static void label_print(const char *name, const char *value, FILE *stream)
{
    fprintf(stream, "%s=\"", name);
    for (; *value; value++) {
        if (*value == '"' || *value == '\\' || *value == '\n')
            fputc('\\', stream);
        fputc(*value == '\n' ? 'n' : *value, stream);
    }
    fputc('"', stream);
}

static void histogram_print(const char *name, const cJSON *histogram, FILE *stream)
{
    const cJSON *bounds = state_at(histogram, "bounds");
    const cJSON *counts = state_at(histogram, "counts");
    double below = 0;
    for (int i = 0; i < cJSON_GetArraySize(bounds); i++) {
        below += state_number(cJSON_GetArrayItem(counts, i), "");
        fprintf(stream, "lpsd_%s_bucket{le=\"%.15g\"} %.0f\n", name,
                state_number(cJSON_GetArrayItem(bounds, i), ""), below);
    }
    double total = state_total(counts, "");
    fprintf(stream, "lpsd_%s_bucket{le=\"+Inf\"} %.0f\n", name, total);
    fprintf(stream, "lpsd_%s_sum %.15g\n", name, state_number(histogram, "sum"));
    fprintf(stream, "lpsd_%s_count %.0f\n", name, total);
}

static void metric_print(const struct metric *metric, const cJSON *node, FILE *stream)
{
    header_print(metric, stream);
    if (metric->type == HISTOGRAM) {
        histogram_print(metric->name, node, stream);
    } else if (metric->label) {
        for (const cJSON *count = node->child; count && count->string; count = count->next) {
            fprintf(stream, "lpsd_%s{", metric->name);
            label_print(metric->label, count->string, stream);
            fprintf(stream, "} %.15g\n", state_number(count, ""));
        }
    } else {
        fprintf(stream, "lpsd_%s %.15g\n", metric->name,
                cJSON_IsTrue(node) ? 1 : state_number(node, ""));
    }
}

/* `state` is NULL if the daemon did not answer. */
static void metrics_print(const cJSON *state, FILE *stream)
{
    header_print(&UP, stream);
    fprintf(stream, "lpsd_up %d\n", state != NULL);
    if (!state)
        return;
    header_print(&INFO, stream);
    static const char *const facts[] = {"version", "backend", "isa"};
    for (size_t i = 0; i < COUNT_OF(facts); i++) {
        fputs(i ? "," : "lpsd_info{", stream);
        label_print(facts[i], state_text(state, facts[i]), stream);
    }
    fputs("} 1\n", stream);
    for (size_t i = 0; i < COUNT_OF(METRICS); i++) {
        const cJSON *node = state_at(state, METRICS[i].path);
        if (node)
            metric_print(&METRICS[i], node, stream);
    }
}

static void scrape_print(void *context, FILE *stream)
{
    struct watch *watch = context;
    struct fault fault;
    metrics_print(watch_refresh(watch, &fault) == LPSD_OK ? watch->state : NULL, stream);
}

static lpsd_code metrics_run(const struct options *options, struct ctl_outcome *outcome)
{
    struct watch watch;
    TRY(watch_init(&watch, options, &outcome->fault));
    lpsd_code code;
    if (options->values[OPT_LISTEN]) {
        struct http_page page = {"/metrics", "text/plain; version=0.0.4; charset=utf-8",
                                 scrape_print, &watch};
        code = http_serve(options->values[OPT_LISTEN], &page, &outcome->fault);
    } else {
        code = watch_refresh(&watch, &outcome->fault);
        metrics_print(watch.state, stdout);
    }
    watch_free(&watch);
    return code;
}

const struct ctl_command METRICS_COMMAND = {
    .name = "metrics",
    .bit = FOR_METRICS,
    .summary = "print or serve metrics for Prometheus",
    .description = "Prints the daemon's metrics in Prometheus' text format, or serves them at\n"
                   "/metrics until it is stopped. While the daemon is absent, lpsd_up is 0.\n\n"
                   "  lpsctl metrics --listen 9464\n",
    .run = metrics_run,
};
