/* Measures the daemon against its targets. It fails on a wrong token, never on a slow one. */
#include <string.h>
#include <unistd.h>

#include "bench/service/service.h"

static const struct part {
    const char *name;
    const char *title;
    lpsd_code (*run)(struct bench *bench);
} PARTS[] = {
    {"round_trip", "The round trip of one row of 16 logits, from C", bench_round_trip},
    {"paced", "A decoder's calls beside embedded ones (V=128256, prose, top-p 0.9)", bench_paced},
    {"many_clients", "16 clients of 1 row against 1 client of 16 (V=128256, prose)",
     bench_many_clients},
    {"fairness", "1 row beside a client of 512 (V=128256, prose, top-p 0.9)", bench_fairness},
    {"idle", "An idle daemon with 256 connections", bench_idle},
    {"constraints", "8 rows under a JSON Schema (128,256 made-up tokens, top-p 0.9)",
     bench_constraints},
    {"long_outputs", "1 row with 3 drafts, far into a JSON array", bench_long_outputs},
    {"compile_burst", "1 constrained row beside 200 compiles of 1,000 properties",
     bench_compile_burst},
};

static void figure_start(struct bench *bench, const char *key, const char *label, double value,
                         const char *unit)
{
    printf("  %-46s %10.*f %s", label, value < 1 ? 3 : value < 1000 ? 2 : 0, value, unit);
    json_open(&bench->json, key, '{');
    json_real(&bench->json, "value", value);
    json_string(&bench->json, "unit", unit);
}

static void figure_end(struct bench *bench)
{
    json_close(&bench->json, '}');
    putchar('\n');
    fflush(stdout);
}

void report(struct bench *bench, const char *key, const char *label, double value, const char *unit)
{
    figure_start(bench, key, label, value, unit);
    figure_end(bench);
}

void report_against(struct bench *bench, const char *key, const char *label, double value,
                    const char *unit, enum bound bound, double target)
{
    bool met = bound == AT_MOST ? value <= target : value >= target;
    bench->missed += !met;
    figure_start(bench, key, label, value, unit);
    printf("%*s target %s %g: %s", 6 - (int)strlen(unit), "",
           bound == AT_MOST ? "<=" : ">=", target, met ? "met" : "MISSED");
    json_real(&bench->json, bound == AT_MOST ? "at_most" : "at_least", target);
    json_boolean(&bench->json, "met", met);
    figure_end(bench);
}

static lpsd_code part_run(struct bench *bench, const struct part *part)
{
    printf("\n%s\n", part->title);
    fflush(NULL);
    test_daemon_init(&bench->daemon);
    test_daemon_start(&bench->daemon, (const char *const[]){NULL});
    bench->sampler = (struct sampler_choice){
        .socket = bench->daemon.socket,
        .options = {.size = sizeof(lpsd_options), .transport = LPSD_TRANSPORT_RING}};
    json_open(&bench->json, part->name, '{');
    lpsd_code code = part->run(bench);
    json_close(&bench->json, '}');
    test_daemon_destroy(&bench->daemon);
    return fault_within(&bench->fault, code, "%s", part->name);
}

static lpsd_code parts_run(struct bench *bench, const char *only)
{
    size_t ran = 0;
    for (size_t i = 0; i < COUNT_OF(PARTS); i++) {
        if (!only || strcmp(only, PARTS[i].name) == 0) {
            TRY(part_run(bench, &PARTS[i]));
            ran++;
        }
    }
    return ran ? LPSD_OK : refuse(&bench->fault, "there is no part '%s'", only);
}

int main(int argc, char **argv)
{
    if (argc < 2 || argc > 3) {
        fprintf(stderr, "Usage: %s RESULTS.json [PART]\nParts:", argv[0]);
        for (size_t i = 0; i < COUNT_OF(PARTS); i++)
            fprintf(stderr, " %s", PARTS[i].name);
        fputc('\n', stderr);
        return 2;
    }
    struct bench bench = {.json.stream = fopen(argv[1], "we")};
    if (!bench.json.stream) {
        perror(argv[1]);
        return 1;
    }
    long cores = sysconf(_SC_NPROCESSORS_ONLN);
    printf("lpsd %s with default settings, on %ld cores. Times are medians.\n", lpsd_version(),
           cores);
    json_open(&bench.json, NULL, '{');
    json_integer(&bench.json, "cores", cores);
    lpsd_code code = parts_run(&bench, argv[2]);
    json_close(&bench.json, '}');
    if (fclose(bench.json.stream) != 0 && code == LPSD_OK)
        code = fault_errno(&bench.fault, LPSD_INTERNAL_ERROR, "%s", argv[1]);
    if (code != LPSD_OK) {
        fprintf(stderr, "%s\n", bench.fault.message);
        return 1;
    }
    printf("\nTargets missed: %u. The figures are in %s.\n", bench.missed, argv[1]);
    return 0;
}
