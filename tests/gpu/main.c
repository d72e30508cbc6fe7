/* gpu-check: runs one step against GPU 0. bench/gpu/run runs them all and writes the report. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/gpu/checks.h"

#define USAGE_STATUS 2

static void describe(void)
{
    rig_open();
    const struct gpu_info *info = gpu_info(rig.gpu);
    printf("%s, sm_%d%d, with a driver for CUDA %d.%d; lpsd %s\n", info->name, info->major,
           info->minor, info->driver_version / 1000, info->driver_version % 1000 / 10,
           lpsd_version());
}

enum step_kind {
    UNLISTED = 0, /* the bundle runs it by name, before all else */
    SAFE = 1,
    STALLING = 2 /* it holds a stream back or has a second process, and so could hang */
};

static const struct check_step {
    const char *name;
    void (*run)(void);
    enum step_kind kind;
    const char *ipc; /* the value of LPSD_CUDA_IPC */
} steps[] = {
    {"describe", describe, UNLISTED, NULL},
    {"self-check", check_self, UNLISTED, NULL},
    {"random-batches", check_random, SAFE, NULL},
    {"kernel-rounds", check_rounds, SAFE, NULL},
    {"real-sizes", check_sizes, SAFE, NULL},
    {"staging", check_staging, SAFE, NULL},
    {"workspace", check_workspace, SAFE, NULL},
    {"graph", check_graph, SAFE, NULL},
    {"graph-instances", check_graph_instances, SAFE, NULL},
    {"graph-allocations", check_graph_allocations, SAFE, NULL},
    {"threads", check_threads, SAFE, NULL},
    {"misplaced-arrays", check_misplaced, SAFE, NULL},
    {"stream-order", check_stream_order, STALLING, NULL},
    {"timeouts", check_timeouts, STALLING, NULL},
    {"free-during-capture", check_free_during_capture, STALLING, NULL},
    {"ipc-by-descriptor", check_ipc, STALLING, "descriptor"},
    {"ipc-by-handle", check_ipc, STALLING, "handle"},
    {"bad-descriptors", check_bad_regions, STALLING, "descriptor"},
    {"bad-handles", check_bad_regions, STALLING, "handle"},
    {"daemon-apart", check_daemon_apart, STALLING, NULL},
    {"stalled-client", check_stalled_client, STALLING, NULL},
    {"killed-client-by-descriptor", check_killed_client, STALLING, "descriptor"},
    {"killed-client-by-handle", check_killed_client, STALLING, "handle"},
    {"daemon-restart", check_restart, STALLING, NULL},
};

int main(int argc, char **argv)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    const char *name = argc == 2 ? argv[1] : "";
    unsigned listing = strcmp(name, "list") == 0            ? SAFE | STALLING
                       : strcmp(name, "list-safe") == 0     ? SAFE
                       : strcmp(name, "list-stalling") == 0 ? STALLING
                                                            : 0;
    for (const struct check_step *step = steps; step < steps + sizeof steps / sizeof *steps;
         step++) {
        if (listing & step->kind)
            puts(step->name);
        if (strcmp(name, step->name) != 0)
            continue;
        if (step->ipc)
            setenv("LPSD_CUDA_IPC", step->ipc, 1);
        step->run();
        return EXIT_SUCCESS;
    }
    if (listing)
        return EXIT_SUCCESS;
    fputs("usage: gpu-check describe | self-check | list | list-safe | list-stalling | CHECK\n",
          stderr);
    return USAGE_STATUS;
}
