/* status: the daemon's state, once. */
#include "clients/lpsctl/watching/status.h"

#include <math.h>
#include <string.h>

#include "clients/lpsctl/base/errors.h"
#include "clients/lpsctl/commands.h"
#include "clients/lpsctl/output/screen.h"
#include "clients/lpsctl/output/table.h"

static struct short_text count_at(const cJSON *node, const char *path)
{
    return show_count(state_number(node, path));
}

void status_print_title(const cJSON *state, FILE *stream)
{
    screen_line(stream, "lpsd %s on %s, pid %.0f, up %s%s%s", state_text(state, "version"),
                state_text(state, "socket"), state_number(state, "pid"),
                show_seconds(state_number(state, "uptime_s")).text,
                state_flag(state, "draining") ? ", SHUTTING DOWN" : "",
                state_flag(state, "healthy") ? "" : ", STUCK");
}

void status_print_latency(const cJSON *state, const cJSON *earlier, FILE *stream)
{
    const cJSON *now = state_at(state, "latency_s");
    const cJSON *then = state_at(earlier, "latency_s");
    double count = state_total(now, "counts") - state_total(then, "counts");
    if (count <= 0) {
        fputs("latency   -\n", stream);
        return;
    }
    fprintf(stream, "latency   mean %s",
            show_seconds((state_number(now, "sum") - state_number(then, "sum")) / count).text);
    static const int percents[] = {50, 99};
    for (size_t i = 0; i < COUNT_OF(percents); i++) {
        double bound = state_quantile(now, then, percents[i] / 100.0);
        if (isfinite(bound))
            fprintf(stream, ", %d%% within %s", percents[i], show_seconds(bound).text);
    }
    fputs(" (inside the daemon)\n", stream);
}

static void counts_print(const cJSON *state, const char *total, const char *kinds)
{
    printf("%-10s%s", total, count_at(state, total).text);
    const cJSON *counts = state_at(state, kinds);
    for (const cJSON *count = counts ? counts->child : NULL; count; count = count->next)
        if (count->string && count->valuedouble > 0 && strcmp(count->string, "OK") != 0)
            printf(", %s %s", show_count(count->valuedouble).text, count->string);
    putchar('\n');
}

static void engines_print(const cJSON *state)
{
    double threads = state_number(state, "threads");
    screen_line(stdout, "back end  %s; %s, %.0f thread%s", state_text(state, "backend"),
                state_text(state, "isa"), threads, plural(threads));
    if (state_flag(state, "gpu.available"))
        screen_line(stdout, "gpu       %s (%s)", state_text(state, "gpu.name"),
                    state_text(state, "gpu.uuid"));
    else
        screen_line(stdout, "gpu       none: %s", state_text(state, "gpu.reason"));
    if (!state_flag(state, "grammar.available")) {
        screen_line(stdout, "grammar   none: %s", state_text(state, "grammar.reason"));
        return;
    }
    screen_line(stdout, "grammar   %s", state_text(state, "grammar.engine"));
    printf("          tokenizers %s, grammars %s, constraints %s, worker restarts %s\n",
           count_at(state, "grammar.tokenizers").text, count_at(state, "grammar.grammars").text,
           count_at(state, "grammar.constraints").text, count_at(state, "grammar.restarts").text);
}

static lpsd_code clients_print(const cJSON *state, struct fault *fault)
{
    static const char *const titles[] = {">PID",  ">UID",    "<TRANSPORT", ">AGE",  ">REQUESTS",
                                         ">ROWS", ">FAILED", ">MAPPED",    "<NAME", NULL};
    struct table table;
    table_start(&table, titles);
    const cJSON *clients = state_at(state, "clients");
    for (const cJSON *client = clients ? clients->child : NULL; client; client = client->next) {
        if (state_is_self(client))
            continue;
        table_cell(&table, "%.0f", state_number(client, "pid"));
        table_cell(&table, "%.0f", state_number(client, "uid"));
        table_cell(&table, "%s", state_text(client, "transport"));
        table_cell(&table, "%s", show_seconds(state_number(client, "connected_s")).text);
        table_cell(&table, "%s", count_at(client, "requests").text);
        table_cell(&table, "%s", count_at(client, "rows").text);
        table_cell(&table, "%s", show_count(state_client_failures(client)).text);
        table_cell(&table, "%s", show_bytes(state_number(client, "mapped_bytes")).text);
        table_cell(&table, "%s", state_text(client, "name"));
    }
    size_t others = table.cell_count / table.columns;
    printf("clients   %zu besides this one; since the start %s accepted, %s refused\n", others,
           count_at(state, "connections.accepted").text,
           count_at(state, "connections.refused").text);
    if (others == 0)
        return LPSD_OK;
    putchar('\n');
    return table_finish(&table, stdout, fault);
}

static lpsd_code state_print(const cJSON *state, struct fault *fault)
{
    status_print_title(state, stdout);
    engines_print(state);
    counts_print(state, "requests", "requests_by_code");
    counts_print(state, "rows", "rows_by_status");
    status_print_latency(state, NULL, stdout);
    printf("queue     %s in flight\n", count_at(state, "queue_depth").text);
    printf("memory    %s mapped in %s region%s\n",
           show_bytes(state_number(state, "mapped_bytes")).text, count_at(state, "regions").text,
           plural(state_number(state, "regions")));
    return clients_print(state, fault);
}

static lpsd_code status_run(const struct options *options, struct ctl_outcome *outcome)
{
    struct watch watch;
    TRY(watch_init(&watch, options, &outcome->fault));
    lpsd_code code = watch_refresh(&watch, &outcome->fault);
    if (code == LPSD_OK && options->values[OPT_JSON])
        puts(watch.text);
    else if (code == LPSD_OK)
        code = state_print(watch.state, &outcome->fault);
    watch_free(&watch);
    return code;
}

const struct ctl_command STATUS_COMMAND = {
    .name = "status",
    .bit = FOR_STATUS,
    .summary = "show the daemon's state and its clients",
    .description = "Shows the daemon's back ends, its counts since the start, and its clients.\n",
    .run = status_run,
};
