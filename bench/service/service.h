/* The parts of the daemon's benchmark. Each gets a daemon of its own, with default settings. */
#ifndef LPSD_BENCH_SERVICE_H
#define LPSD_BENCH_SERVICE_H

#include "clients/lpsctl/base/errors.h"
#include "clients/lpsctl/load/load.h"
#include "clients/lpsctl/output/json.h"
#include "tests/support/support.h"

/* Two things that are compared take turns this often, so that a drift in speed meets both. */
#define ROUNDS 3
#define DECODER_GAP_NS (5 * NS_PER_MS)
#define US_PER_S 1e6
#define TEMPERATURE 0.8
#define TOP_P 0.9

struct bench {
    struct test_daemon daemon;
    struct sampler_choice sampler;
    struct json json;
    struct fault fault;
    unsigned missed;
};

enum bound {
    AT_MOST,
    AT_LEAST
};

/* These print a figure, and add it to the JSON under `key`. */
void report(struct bench *bench, const char *key, const char *label, double value,
            const char *unit);
void report_against(struct bench *bench, const char *key, const char *label, double value,
                    const char *unit, enum bound bound, double target);

static inline double median_us(const struct latency *latency)
{
    return latency_quantile(latency, 0.5) * US_PER_S;
}

/* A field of a file in /proc/PID that counts kB, such as "VmRSS:" in "status". NaN if absent. */
double process_kib(pid_t pid, const char *file, const char *field);

/* The proportional memory of a process and its descendants. */
double process_tree_kib(pid_t pid);

lpsd_code daemon_cpu_time(struct bench *bench, double *ns);

lpsd_code bench_round_trip(struct bench *bench);
lpsd_code bench_paced(struct bench *bench);
lpsd_code bench_many_clients(struct bench *bench);
lpsd_code bench_fairness(struct bench *bench);
lpsd_code bench_idle(struct bench *bench);
lpsd_code bench_constraints(struct bench *bench);
lpsd_code bench_long_outputs(struct bench *bench);
lpsd_code bench_compile_burst(struct bench *bench);

/* A made-up byte-level vocabulary of LOAD_DEFAULT_VOCAB tokens, in which token N is byte N below
 * 256, and the last is EOS. */
lpsd_code tokenizer_invent(lpsd_sampler *sampler, lpsd_tokenizer **tokenizer, struct fault *fault);

#endif
