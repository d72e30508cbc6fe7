/* What the two halves of task_check share. */
#ifndef LPSD_VALUES_H
#define LPSD_VALUES_H

#include "core/batch/task.h"

#define refuse(fault, ...) fault_set(fault, LPSD_INVALID_ARGUMENT, __VA_ARGS__)

static inline const char *name_of(const struct task *task, const lpsd_array *array)
{
    return argument_name((size_t)(array - batch_argument(&task->args, 0)));
}

/* The task has at least one output, and its shapes have been checked. */
lpsd_code task_check_values(const struct task *task, struct fault *fault);

#endif
