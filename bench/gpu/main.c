/* gpu-time: times lpsd alone on GPU 0. bench/gpu/run runs each part and writes the report. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench/gpu/timer.h"

#define USAGE_STATUS 2

static const struct {
    const char *name;
    void (*run)(void);
} parts[] = {
    {"cells", time_cells},
    {"kernels", time_grid},
    {"round-trips", time_round_trips},
    {"profile", launch_profiled_cells},
};

int main(int argc, char **argv)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (size_t i = 0; argc == 2 && i < COUNT(parts); i++) {
        if (strcmp(argv[1], parts[i].name) == 0) {
            parts[i].run();
            return EXIT_SUCCESS;
        }
    }
    fputs("usage: gpu-time cells | kernels | round-trips | profile\n", stderr);
    return USAGE_STATUS;
}
