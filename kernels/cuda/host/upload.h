/* Copies what some outputs of a task need from host memory into a stage. */
#ifndef LPSD_UPLOAD_H
#define LPSD_UPLOAD_H

#include "kernels/cuda/host/stage.h"

/* The name of an array in host memory that the kernel would use, or NULL. */
const char *upload_find_host_array(const struct task *task);

/* Whether the kernel would write to an array in host memory. */
bool upload_has_host_results(const struct task *task);

/* Adds outputs [begin, end) as a job, or returns false and leaves the stage as it was. If the task
 * changes host logits in place, its `rows` must not lie on the device. */
bool upload_job(struct gpu_stage *stage, const struct task *task, uint32_t begin, uint32_t end);

#endif
