/* The CPU back end. */
#ifndef LPSD_CPU_H
#define LPSD_CPU_H

#include "core/batch/task.h"

/* The kernels, compiled for one instruction set. */
struct cpu_ops;

/* `name` is scalar, avx2, avx512 or neon. NULL takes $LPSD_ISA, or else the fastest one. */
lpsd_code cpu_ops_find(const char *name, const struct cpu_ops **ops, struct fault *fault);
const char *cpu_ops_name(const struct cpu_ops *ops);

/* One thread's scratch memory. It grows to the widest row met, and then allocates no more. */
struct cpu_worker;

struct cpu_worker *cpu_worker_new(const struct cpu_ops *ops); /* NULL without memory */
void cpu_worker_free(struct cpu_worker *worker);

/* Runs outputs [begin, end) of a task whose arrays all lie in host memory. Threads may run
 * different outputs of one task at once. It sets the floating-point mode that it needs and
 * restores the caller's. The only failure is LPSD_NO_MEMORY, before anything is written. */
lpsd_code cpu_run(struct cpu_worker *worker, const struct task *task, uint32_t begin, uint32_t end,
                  struct fault *fault);

/* The argument that makes an output of a task in host memory BAD_PARAM, or NULL if none does. */
const char *cpu_bad_parameter(const struct task *task, uint32_t output);

#endif
