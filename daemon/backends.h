/* What the daemon samples with: the CPU, the GPU if there is one, and the grammar service. */
#ifndef LPSD_BACKENDS_H
#define LPSD_BACKENDS_H

#include "daemon/config.h"
#include "grammar/grammar.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cuda/gpu.h"

struct backends {
    const struct cpu_ops *cpu;
    uint32_t threads;
    uint32_t processors; /* that this process may run on */

    struct gpu *gpu; /* may be NULL */
    bool host_rows_on_gpu;
    struct fault no_gpu;

    struct grammar_service *grammar;
    bool engine_found;
    char engine[FAULT_MESSAGE_SIZE]; /* its version and path, or what is missing */
};

/* `quota_file` is a cgroup's cpu.max, and need not exist. */
uint32_t backends_default_threads(uint32_t processors, const char *quota_file);

/* Call backends_close whatever it returns. */
lpsd_code backends_open(struct backends *backends, const struct config *config,
                        struct fault *fault);

/* Looks for the grammar engine again, which blocks for a moment. */
void backends_probe_engine(struct backends *backends, const struct config *config);

void backends_close(struct backends *backends);

#endif
