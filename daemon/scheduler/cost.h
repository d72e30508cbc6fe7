/* What a task costs, counted in logits read. It sizes slices, and orders the clients' turns. */
#ifndef LPSD_SCHEDULER_COST_H
#define LPSD_SCHEDULER_COST_H

#include "core/batch/task.h"

/* Work that takes about as long as a turn's own bookkeeping. */
#define BRIEF_COST 8192

/* True if the whole task should take only microseconds. It need not be checked yet. */
bool task_is_brief(const struct task *task);

/* The cost of a checked task's dearest output, on the CPU or the GPU. Never 0. */
uint64_t output_cost(const struct task *task, bool on_gpu);

#endif
