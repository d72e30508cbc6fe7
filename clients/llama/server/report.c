#include "clients/llama/server/report.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    LINE_BYTES = 1024,
    WORK_BYTES = 32,
    MAX_TALLIES = 32 /* more than llama.cpp has samplers */
};

static struct {
    pthread_mutex_t lock;
    lpsd_sampler *lpsd;
    uint64_t changes; /* of lpsd's fallback, as last logged */
    uint64_t draws;
    uint64_t masks;
    struct {
        char work[WORK_BYTES];
        uint64_t tokens;
    } tallies[MAX_TALLIES];
} report = {.lock = PTHREAD_MUTEX_INITIALIZER};

__attribute__((format(printf, 1, 0))) static void line_print(const char *format, va_list arguments)
{
    char line[LINE_BYTES];
    vsnprintf(line, sizeof line, format, arguments);
    fprintf(stderr, "lpsd: %s\n", line);
}

void report_line(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    line_print(format, arguments);
    va_end(arguments);
}

void report_fatal(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    line_print(format, arguments);
    va_end(arguments);
    _Exit(EXIT_FAILURE);
}

static void report_fallback(void)
{
    lpsd_fallback_state state = {.size = sizeof state};
    if (lpsd_fallback_changes(report.lpsd) == report.changes ||
        lpsd_get_fallback_state(report.lpsd, &state) != LPSD_OK)
        return;
    report.changes = state.changes;
    if (state.active)
        report_line("sampling in this process until the daemon is back: %s", state.reason);
    else
        report_line("sampling through the daemon again");
}

static void report_totals(void)
{
    pthread_mutex_lock(&report.lock);
    report_line("drew %" PRIu64 " tokens", report.draws);
    if (report.masks)
        report_line("masked %" PRIu64 " tokens by their grammars", report.masks);
    for (size_t i = 0; i < MAX_TALLIES && report.tallies[i].tokens; i++)
        report_line("llama.cpp ran %s for %" PRIu64 " tokens", report.tallies[i].work,
                    report.tallies[i].tokens);
    pthread_mutex_unlock(&report.lock);
}

void report_start(lpsd_sampler *lpsd)
{
    report.lpsd = lpsd;
    report_fallback();
    (void)atexit(report_totals);
}

void report_draw(void)
{
    pthread_mutex_lock(&report.lock);
    if (report.lpsd) {
        report.draws++;
        report_fallback();
    }
    pthread_mutex_unlock(&report.lock);
}

void report_stock(const char *work, const char *why)
{
    pthread_mutex_lock(&report.lock);
    size_t i = 0;
    while (i + 1 < MAX_TALLIES && report.tallies[i].tokens &&
           strncmp(report.tallies[i].work, work, WORK_BYTES - 1) != 0)
        i++;
    if (report.tallies[i].tokens++ == 0) {
        snprintf(report.tallies[i].work, WORK_BYTES, "%s", work);
        report_line("llama.cpp runs %s for a request: %s", work, why);
    }
    pthread_mutex_unlock(&report.lock);
}

void report_mask(void)
{
    pthread_mutex_lock(&report.lock);
    report.masks++;
    pthread_mutex_unlock(&report.lock);
}

/* The reason may quote a client's grammar, which must not start a line of the log. */
void report_stock_grammar(const char *why)
{
    report_line("llama.cpp enforces a request's grammar: %.*s", (int)strcspn(why, "\r\n"), why);
}
