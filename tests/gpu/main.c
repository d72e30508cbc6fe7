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

static const struct check_step {
    const char *name;
    void (*run)(void);
    const char *ipc; /* the value of LPSD_CUDA_IPC */
    bool is_check;
} steps[] = {
    {"describe", describe, NULL, false},
    {"self-check", check_self, NULL, true},
    {"random-batches", check_random, NULL, true},
    {"kernel-rounds", check_rounds, NULL, true},
    {"real-sizes", check_sizes, NULL, true},
    {"staging", check_staging, NULL, true},
    {"stream-order", check_stream_order, NULL, true},
    {"timeouts", check_timeouts, NULL, true},
    {"graph", check_graph, NULL, true},
    {"free-during-capture", check_free_during_capture, NULL, true},
    {"threads", check_threads, NULL, true},
    {"misplaced-arrays", check_misplaced, NULL, true},
    {"ipc-by-descriptor", check_ipc, "descriptor", true},
    {"ipc-by-handle", check_ipc, "handle", true},
    {"bad-descriptors", check_bad_regions, "descriptor", true},
    {"bad-handles", check_bad_regions, "handle", true},
    {"daemon-apart", check_daemon_apart, NULL, true},
    {"stalled-client", check_stalled_client, NULL, true},
    {"killed-client-by-descriptor", check_killed_client, "descriptor", true},
    {"killed-client-by-handle", check_killed_client, "handle", true},
    {"daemon-restart", check_restart, NULL, true},
};

int main(int argc, char **argv)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    const char *name = argc == 2 ? argv[1] : "";
    bool listing = strcmp(name, "list") == 0;
    for (const struct check_step *step = steps; step < steps + sizeof steps / sizeof *steps;
         step++) {
        if (listing && step->is_check)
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
    fputs("usage: gpu-check describe | list | CHECK\n", stderr);
    return USAGE_STATUS;
}
