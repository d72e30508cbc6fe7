/* A process's memory, as /proc gives it, and its processor time. */
#include <glob.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "bench/service/service.h"

#define LINE_SIZE 256

double process_kib(pid_t pid, const char *file, const char *field)
{
    char line[LINE_SIZE];
    snprintf(line, sizeof line, "/proc/%d/%s", (int)pid, file);
    FILE *stream = fopen(line, "re");
    double kib = NAN;
    while (stream && fgets(line, sizeof line, stream))
        if (strncmp(line, field, strlen(field)) == 0)
            kib = strtod(line + strlen(field), NULL);
    if (stream)
        fclose(stream);
    return kib;
}

double process_tree_kib(pid_t pid)
{
    char line[LINE_SIZE];
    snprintf(line, sizeof line, "/proc/%d/task/*/children", (int)pid);
    glob_t lists;
    if (glob(line, 0, NULL, &lists) != 0)
        return NAN;
    double kib = process_kib(pid, "smaps_rollup", "Pss:");
    for (size_t i = 0; i < lists.gl_pathc; i++) {
        FILE *stream = fopen(lists.gl_pathv[i], "re");
        while (stream && fscanf(stream, "%15s", line) == 1)
            kib += process_tree_kib((pid_t)strtol(line, NULL, 10));
        if (stream)
            fclose(stream);
    }
    globfree(&lists);
    return kib;
}

lpsd_code daemon_cpu_time(struct bench *bench, double *ns)
{
    clockid_t clock;
    struct timespec used;
    if (clock_getcpuclockid(bench->daemon.pid, &clock) != 0 || clock_gettime(clock, &used) != 0)
        return fault_set(&bench->fault, LPSD_INTERNAL_ERROR, "cannot read the daemon's CPU time");
    *ns = (double)used.tv_sec * NS_PER_S + (double)used.tv_nsec;
    return LPSD_OK;
}
