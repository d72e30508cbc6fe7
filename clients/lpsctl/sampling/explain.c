/* explain: prints a row's filter trace. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "clients/lpsctl/base/errors.h"
#include "clients/lpsctl/commands.h"
#include "clients/lpsctl/output/screen.h"
#include "clients/lpsctl/output/table.h"
#include "clients/lpsctl/sampling/filter_trace.h"

#define BAR_WIDTH 24
#define STAGE_WIDTH 18
#define EIGHTHS 8

struct bar {
    char text[BAR_WIDTH * sizeof "█"];
};

/* Solid for a token that can be drawn, and shaded for one that cannot. Never empty. */
static struct bar bar_draw(double share, bool kept)
{
    static const char *const tips[EIGHTHS] = {"", "▏", "▎", "▍", "▌", "▋", "▊", "▉"};
    bool unicode = screen_is_unicode();
    const char *block = unicode ? (kept ? "█" : "░") : (kept ? "#" : ".");
    int steps = unicode && kept ? EIGHTHS : 1;
    long length = lround(fmax(1, fmin(share, 1) * BAR_WIDTH * steps));
    struct bar bar;
    char *end = bar.text;
    for (long i = 0; i < length / steps; i++)
        end = stpcpy(end, block);
    stpcpy(end, tips[length % steps]);
    return bar;
}

static struct short_text show_share(double share)
{
    struct short_text shown;
    double percent = share * 100;
    snprintf(shown.text, sizeof shown.text, percent >= 0.01 || percent == 0 ? "%.2f%%" : "%.0e%%",
             percent);
    return shown;
}

static struct short_text show_stage(const struct traced_stage *stage)
{
    struct short_text shown;
    if (isnan(stage->setting))
        snprintf(shown.text, sizeof shown.text, "%s", stage->name);
    else
        snprintf(shown.text, sizeof shown.text, "%s %.7g", stage->name, stage->setting);
    return shown;
}

static void stages_text(const struct filter_trace *trace, uint32_t vocab)
{
    int width = STAGE_WIDTH;
    for (size_t i = 0; i < trace->stage_count; i++)
        width = (int)fmax(width, (double)strlen(show_stage(&trace->stages[i]).text));
    uint32_t left = vocab;
    for (size_t i = 0; i < trace->stage_count; i++) {
        const struct traced_stage *stage = &trace->stages[i];
        if (stage->kept != left)
            printf("  %-*s keeps %s\n", width, show_stage(stage).text,
                   show_count(stage->kept).text);
        else if (i > 0)
            printf("  %-*s %s\n", width, show_stage(stage).text,
                   stage->kind == STAGE_BANS       ? "bans nothing"
                   : stage->kind == STAGE_RESHAPES ? "reshapes the probabilities"
                                                   : "cuts nothing more");
        left = stage->kept;
    }
}

static void candidate_text(const struct ctl_job *job, struct table *table,
                           const struct candidate *token)
{
    table_cell(table, "%" PRId64, token->rank);
    table_cell(table, "%" PRId64, token->id);
    table_cell(table, "%s", job_show_word(job, token->id).text);
    table_cell(table,
               job->batch.probs.place     ? "%.4g"
               : fabs(token->value) < 1e6 ? "%.2f"
                                          : "%.2e",
               token->value);
    table_cell(table, "%s", show_share(token->before).text);
}

static void allowed_text(const struct ctl_job *job, const struct filter_trace *trace,
                         struct table *table, const struct candidate *token)
{
    candidate_text(job, table, token);
    table_cell(table, "%s", token->cut_by ? "-" : show_share(token->after).text);
    bool by_band = token->cut_by && token->cut_by->kind == STAGE_KEEPS_BAND;
    table_cell(table, "%s%s%s", bar_draw(token->before / trace->top[0].before, !token->cut_by).text,
               token->id == trace->drawn.id ? " <- drawn"
               : by_band                    ? " cut by "
                                            : "",
               by_band ? token->cut_by->name : "");
}

/* Draws a line for each filter that cuts after a rank from `first` to `last`. */
static void cuts_text(const struct filter_trace *trace, struct table *table, int64_t first,
                      int64_t last)
{
    const char *rule = screen_is_unicode() ? "────────" : "--------";
    for (size_t i = trace->stage_count; i-- > 1;) {
        const struct traced_stage *stage = &trace->stages[i];
        if (stage->kind == STAGE_KEEPS_PREFIX && stage->kept < stage[-1].kept &&
            stage->kept >= first && stage->kept <= last)
            table_note(table, "%s %s cuts after rank %s %s", rule, show_stage(stage).text,
                       show_count(stage->kept).text, rule);
    }
}

static lpsd_code top_text(const struct ctl_job *job, const struct filter_trace *trace)
{
    const char *const titles[] = {
        ">RANK",   ">TOKEN", "<WORD", job->batch.probs.place ? ">INPUT" : ">LOGIT",
        ">BEFORE", ">AFTER", "<",     NULL};
    struct table table;
    table_start(&table, titles);
    int64_t shown = 0;
    for (size_t i = 0; i < trace->top_count; i++) {
        allowed_text(job, trace, &table, &trace->top[i]);
        shown = trace->top[i].rank;
        cuts_text(trace, &table, shown, shown);
    }
    if (trace->drawn.rank > shown) {
        if (trace->drawn.rank > shown + 1)
            table_note(&table, " ...");
        allowed_text(job, trace, &table, &trace->drawn);
        cuts_text(trace, &table, trace->drawn.rank, trace->drawn.rank);
        shown = trace->drawn.rank;
    }
    if (trace->allowed > shown)
        table_note(&table, " ...");
    cuts_text(trace, &table, shown + 1, INT64_MAX);
    putchar('\n');
    return table_finish(&table, stdout, job->fault);
}

static lpsd_code banned_text(const struct ctl_job *job, const struct filter_trace *trace)
{
    const char *const titles[] = {
        ">RANK", ">TOKEN",     "<WORD", job->batch.probs.place ? ">INPUT" : ">LOGIT",
        ">RAW",  "<BANNED BY", NULL};
    if (trace->banned_count == 0)
        return LPSD_OK;
    puts("\nThe input's best tokens that were banned:");
    struct table table;
    table_start(&table, titles);
    for (size_t i = 0; i < trace->banned_count; i++) {
        candidate_text(job, &table, &trace->banned[i]);
        table_cell(&table, "%s", trace->banned[i].cut_by->name);
    }
    return table_finish(&table, stdout, job->fault);
}

static lpsd_code trace_text(const struct ctl_job *job, const struct filter_trace *trace,
                            uint32_t output)
{
    printf("Row %" PRIu32 ": %s token%s, seed %" PRIu64 "\n", output, show_count(job->vocab).text,
           plural(job->vocab), (uint64_t)trace->seed);
    stages_text(trace, job->vocab);
    if (trace->status != LPSD_ROW_OK)
        return LPSD_OK;
    TRY(top_text(job, trace));
    return banned_text(job, trace);
}

static void candidate_json(const struct ctl_job *job, struct json *json, const char *key,
                           const struct candidate *token)
{
    json_open(json, key, '{');
    job_json_token(job, json, token->id);
    json_integer(json, "rank", token->rank);
    json_real(json, "value", token->value);
    json_real(json, "before", token->before);
    json_real(json, "after", token->after);
    json_string(json, "cut_by", token->cut_by ? token->cut_by->name : NULL);
    json_close(json, '}');
}

static void trace_json(const struct ctl_job *job, const struct filter_trace *trace)
{
    struct json json = {.stream = stdout};
    json_open(&json, NULL, '{');
    json_string(&json, "status", lpsd_status_name(trace->status));
    job_json_seed(&json, trace->seed);
    json_open(&json, "stages", '[');
    for (size_t i = 0; i < trace->stage_count; i++) {
        json_open(&json, NULL, '{');
        json_string(&json, "name", trace->stages[i].name);
        json_integer(&json, "kept", trace->stages[i].kept);
        json_close(&json, '}');
    }
    json_close(&json, ']');
    if (trace->status == LPSD_ROW_OK)
        candidate_json(job, &json, "drawn", &trace->drawn);
    json_open(&json, "top", '[');
    for (size_t i = 0; i < trace->top_count; i++)
        candidate_json(job, &json, NULL, &trace->top[i]);
    json_close(&json, ']');
    json_open(&json, "banned", '[');
    for (size_t i = 0; i < trace->banned_count; i++)
        candidate_json(job, &json, NULL, &trace->banned[i]);
    json_close(&json, ']');
    json_close(&json, '}');
}

static lpsd_code job_explain(struct ctl_job *job, struct ctl_outcome *outcome)
{
    uint32_t output = 0;
    uint32_t top = DEFAULT_TOP;
    if (job->outputs == 0)
        return refuse(job->fault, "there is no row to explain");
    TRY(option_count(job->options, OPT_ROW, 0, job->outputs - 1, &output, job->fault));
    TRY(option_count(job->options, OPT_TOP, 1, LPSD_MAX_LOGPROBS, &top, job->fault));
    job_ensure_seed(job);

    struct filter_trace trace = {0};
    TRY(filter_trace_run(&trace, job, output, top));
    if (job->options->values[OPT_JSON])
        trace_json(job, &trace);
    else
        TRY(trace_text(job, &trace, output));
    ((int64_t *)job->batch.status.data)[output] = trace.status;
    job_report_failures(job, LPSD_OP_FILTER, outcome);
    return LPSD_OK;
}

const struct ctl_command EXPLAIN_COMMAND = {
    .name = "explain",
    .bit = FOR_EXPLAIN,
    .operand = "FILE",
    .summary = "chart a row's best tokens, and show which filter cut where",
    .description =
        "Charts a row's best tokens, and shows what each mask and filter removed.\n"
        "BEFORE is a token's probability after the masks, penalties and temperature, and\n"
        "AFTER its chance of being drawn. The token is the one that sample gives.\n\n"
        "  lpsctl explain logits.npy --row 1 --top-p 0.9 --tokenizer tokenizer.json\n",
    .work = job_explain,
};
