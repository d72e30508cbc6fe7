/* What the daemon has done since it started. Nothing here locks. */
#ifndef LPSD_STATS_H
#define LPSD_STATS_H

#include "lpsd_batch.h"

enum {
#define STATS_CODE_ENTRY(name, number, text) STATS_CODE_##name,
    LPSD_CODE_MAP(STATS_CODE_ENTRY)
#undef STATS_CODE_ENTRY
    CODE_COUNT
};

enum {
#define STATS_STATUS_ENTRY(name, number, text) STATS_STATUS_##name,
    LPSD_STATUS_MAP(STATS_STATUS_ENTRY)
#undef STATS_STATUS_ENTRY
    STATUS_COUNT
};

#define HISTOGRAM_MAX_BOUNDS 24

struct bounds {
    size_t count;
    uint64_t values[HISTOGRAM_MAX_BOUNDS];
};

extern const struct bounds ROW_BOUNDS;
extern const struct bounds LATENCY_BOUNDS; /* in nanoseconds */

/* counts[i] holds the values up to bound i that no lower bucket holds, and the last the rest. */
struct histogram {
    uint64_t counts[HISTOGRAM_MAX_BOUNDS + 1];
    uint64_t sum;
};

/* How one request ended. */
struct request_outcome {
    lpsd_code code;
    uint32_t rows;
    const uint32_t *statuses; /* [STATUS_COUNT] rows of each, among those that were read */
    uint64_t latency_ns;
};

/* Of one client, or of all. Rows count only for requests that succeeded. */
struct request_tally {
    uint64_t requests, failed_requests;
    uint64_t rows, failed_rows;
    uint64_t latency_ns;
};

struct stats {
    struct request_tally tally;
    uint64_t by_code[CODE_COUNT];
    uint64_t by_status[STATUS_COUNT];
    uint64_t unread_rows; /* fetching their statuses from the GPU would slow each request */
    struct histogram rows, latency;
};

void stats_record(struct stats *stats, struct request_tally *client,
                  const struct request_outcome *outcome);

#endif
