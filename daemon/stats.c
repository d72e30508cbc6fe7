#include "daemon/stats.h"

#include "core/base/clock.h"

#define STEPS(unit) (unit), 2 * (unit), 5 * (unit)

const struct bounds ROW_BOUNDS = {
    14, {1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 4096, 16384, LPSD_MAX_ROWS}};

const struct bounds LATENCY_BOUNDS = {
    21,
    {STEPS(NS_PER_US), STEPS(10 * NS_PER_US), STEPS(100 * NS_PER_US), STEPS(NS_PER_MS),
     STEPS(10 * NS_PER_MS), STEPS(100 * NS_PER_MS), STEPS(NS_PER_S)}};

static void histogram_add(struct histogram *histogram, const struct bounds *bounds, uint64_t value)
{
    size_t bucket = 0;
    while (bucket < bounds->count && value > bounds->values[bucket])
        bucket++;
    histogram->counts[bucket]++;
    histogram->sum += value;
}

static void tally_add(struct request_tally *tally, const struct request_tally *more)
{
    tally->requests += more->requests;
    tally->failed_requests += more->failed_requests;
    tally->rows += more->rows;
    tally->failed_rows += more->failed_rows;
    tally->latency_ns += more->latency_ns;
}

void stats_record(struct stats *stats, struct request_tally *client,
                  const struct request_outcome *outcome)
{
    struct request_tally one = {.requests = 1, .latency_ns = outcome->latency_ns};
    stats->by_code[outcome->code]++;
    histogram_add(&stats->latency, &LATENCY_BOUNDS, outcome->latency_ns);
    if (outcome->code == LPSD_OK) {
        uint32_t read = 0;
        for (size_t status = 0; status < STATUS_COUNT; status++) {
            stats->by_status[status] += outcome->statuses[status];
            read += outcome->statuses[status];
        }
        stats->unread_rows += outcome->rows - read;
        histogram_add(&stats->rows, &ROW_BOUNDS, outcome->rows);
        one.rows = outcome->rows;
        one.failed_rows =
            read - outcome->statuses[LPSD_ROW_OK] - outcome->statuses[LPSD_ROW_SKIPPED];
    } else {
        one.failed_requests = 1;
    }
    tally_add(&stats->tally, &one);
    tally_add(client, &one);
}
