#include "daemon/status.h"

#include <cjson/cJSON.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "core/base/clock.h"
#include "daemon/client.h"

/* cJSON takes NULL for any item, so a failure need only be remembered. */
struct document {
    bool failed;
};

/* With a NULL key, `parent` is an array. */
static cJSON *put(struct document *document, cJSON *parent, const char *key, cJSON *item)
{
    if (key ? cJSON_AddItemToObjectCS(parent, key, item) : cJSON_AddItemToArray(parent, item))
        return item;
    cJSON_Delete(item);
    document->failed = true;
    return NULL;
}

/* cJSON would round a large one. */
static cJSON *count(uint64_t value)
{
    char digits[sizeof "18446744073709551615"];
    (void)snprintf(digits, sizeof digits, "%" PRIu64, value);
    return cJSON_CreateRaw(digits);
}

static cJSON *seconds(uint64_t ns)
{
    return cJSON_CreateNumber((double)ns / (double)NS_PER_S);
}

static cJSON *text(const char *value)
{
    char plain[TEXT_ESCAPE_GROWTH * FAULT_MESSAGE_SIZE];
    return cJSON_CreateString(text_escape(value, strlen(value), plain, sizeof plain));
}

static void gpu_put(struct document *document, cJSON *root, const struct backends *backends)
{
    cJSON *gpu = put(document, root, "gpu", cJSON_CreateObject());
    put(document, gpu, "available", cJSON_CreateBool(backends->gpu != NULL));
    if (!backends->gpu) {
        put(document, gpu, "reason", text(backends->no_gpu.message));
        return;
    }
    const struct gpu_info *info = gpu_info(backends->gpu);
    put(document, gpu, "name", text(info->name));
    put(document, gpu, "uuid", text(info->uuid_text));
    put(document, gpu, "index", count((uint64_t)info->index));
}

static void grammar_put(struct document *document, cJSON *root, const struct backends *backends)
{
    struct grammar_stats stats;
    grammar_service_stats(backends->grammar, &stats);
    cJSON *grammar = put(document, root, "grammar", cJSON_CreateObject());
    bool available = backends->engine_found || stats.compiles > 0;
    put(document, grammar, "available", cJSON_CreateBool(available));
    put(document, grammar, available ? "engine" : "reason",
        text(available == backends->engine_found ? backends->engine : "installed since the start"));
    put(document, grammar, "tokenizers", count(stats.tokenizers));
    put(document, grammar, "grammars", count(stats.grammars));
    put(document, grammar, "constraints", count(stats.constraints));
    put(document, grammar, "compiles", count(stats.compiles));
    put(document, grammar, "cache_hits", count(stats.cache_hits));
    put(document, grammar, "masks", count(stats.masks));
    put(document, grammar, "mask_waits", count(stats.mask_waits));
    put(document, grammar, "restarts", count(stats.restarts));
}

static void limits_put(struct document *document, cJSON *root, const struct config *config)
{
    cJSON *limits = put(document, root, "limits", cJSON_CreateObject());
    for (const struct setting *setting = SETTINGS; setting->key; setting++)
        if (strncmp(setting->key, "max_", strlen("max_")) == 0)
            put(document, limits, setting->key, count(setting_number(setting, config)));
}

static void histogram_put(struct document *document, cJSON *object,
                          const struct histogram *histogram, const struct bounds *bounds,
                          cJSON *(*number)(uint64_t))
{
    cJSON *limits = put(document, object, "bounds", cJSON_CreateArray());
    cJSON *counts = put(document, object, "counts", cJSON_CreateArray());
    for (size_t i = 0; i < bounds->count; i++)
        put(document, limits, NULL, number(bounds->values[i]));
    for (size_t i = 0; i <= bounds->count; i++)
        put(document, counts, NULL, count(histogram->counts[i]));
    put(document, object, "sum", number(histogram->sum));
}

static void stats_put(struct document *document, cJSON *root, const struct stats *stats)
{
    put(document, root, "requests", count(stats->tally.requests));
    put(document, root, "rows", count(stats->tally.rows));
    cJSON *codes = put(document, root, "requests_by_code", cJSON_CreateObject());
    for (int code = 0; code < CODE_COUNT; code++)
        if (code != LPSD_PENDING)
            put(document, codes, code_name(code), count(stats->by_code[code]));
    cJSON *statuses = put(document, root, "rows_by_status", cJSON_CreateObject());
    for (int status = 0; status < STATUS_COUNT; status++)
        put(document, statuses, status_name(status), count(stats->by_status[status]));
    put(document, statuses, "UNREAD", count(stats->unread_rows));
    histogram_put(document, put(document, root, "batch_rows", cJSON_CreateObject()), &stats->rows,
                  &ROW_BOUNDS, count);
    histogram_put(document, put(document, root, "latency_s", cJSON_CreateObject()), &stats->latency,
                  &LATENCY_BOUNDS, seconds);
}

static void client_put(struct document *document, cJSON *clients, const struct client *client)
{
    struct session_report report;
    session_report(client->session, &report);
    cJSON *item = put(document, clients, NULL, cJSON_CreateObject());
    put(document, item, "id", count(client->id));
    put(document, item, "pid", count((uint64_t)client->peer.pid));
    put(document, item, "uid", count(client->peer.uid));
    put(document, item, "name", text(client->name));
    put(document, item, "transport", text(report.has_ring ? "ring" : "socket"));
    put(document, item, "connected_s", seconds(clock_now() - client->connected_at));
    put(document, item, "requests", count(report.tally.requests));
    put(document, item, "rows", count(report.tally.rows));
    put(document, item, "failed_requests", count(report.tally.failed_requests));
    put(document, item, "failed_rows", count(report.tally.failed_rows));
    put(document, item, "in_flight", count(report.in_flight));
    put(document, item, "regions", count(report.regions));
    put(document, item, "mapped_bytes", count(report.mapped_bytes));
    put(document, item, "latency_s", seconds(report.tally.latency_ns));
}

static void connections_put(struct document *document, cJSON *root, const struct server *server)
{
    cJSON *connections = put(document, root, "connections", cJSON_CreateObject());
    put(document, connections, "open", count(server->client_count));
    put(document, connections, "accepted", count(server->accepted));
    put(document, connections, "refused", count(server->refused));
    cJSON *clients = put(document, root, "clients", cJSON_CreateArray());
    foreach (node, &server->clients) {
        const struct client *client = LIST_ITEM(node, struct client, member);
        if (!client->closed && client->session)
            client_put(document, clients, client);
    }
}

static void identity_put(struct document *document, cJSON *root, const struct server *server)
{
    put(document, root, "mode", text("daemon"));
    put(document, root, "version", text(LPSD_VERSION));
    put(document, root, "protocol", count(WIRE_VERSION));
    put(document, root, "pid", count((uint64_t)getpid()));
    put(document, root, "uptime_s", seconds(clock_now() - server->started_at));
    put(document, root, "socket", text(server->listener.address.sun_path));
    put(document, root, "backend", text(BACKEND_NAMES[server->config->backend]));
    put(document, root, "isa", text(cpu_ops_name(server->backends.cpu)));
    put(document, root, "threads", count(server->backends.threads));
    put(document, root, "draining", cJSON_CreateBool(server->draining));
}

char *status_render(const struct server *server)
{
    struct scheduler_report report;
    scheduler_report(server->scheduler, &report);
    struct document document = {0};
    cJSON *root = cJSON_CreateObject();
    identity_put(&document, root, server);
    put(&document, root, "healthy", cJSON_CreateBool(report_is_healthy(&report, server->config)));
    gpu_put(&document, root, &server->backends);
    grammar_put(&document, root, &server->backends);
    limits_put(&document, root, server->config);
    put(&document, root, "regions", count(report.regions));
    put(&document, root, "mapped_bytes", count(report.mapped_bytes));
    put(&document, root, "queue_depth", count(report.in_flight));
    stats_put(&document, root, &report.stats);
    connections_put(&document, root, server);
    char *json = document.failed ? NULL : cJSON_PrintUnformatted(root);
    cJSON_Delete(root);
    return json;
}
