/* How a job is cut into slices, and what follows each on either back end. Only slice_end_unlocking
 * needs the lock. */
#ifndef LPSD_SCHEDULER_SLICE_H
#define LPSD_SCHEDULER_SLICE_H

#include "daemon/scheduler/job.h"

/* Checks a job's task, fills in its defaults, and sets its output_cost, `*queue` and `*slice`. */
lpsd_code slice_plan(struct job *job, enum backend_queue *queue, uint32_t *slice);

/* Adds the statuses of outputs [begin, end) to `statuses`, if they lie on the host. */
void slice_count(const struct job *job, uint32_t begin, uint32_t end,
                 uint32_t statuses[STATUS_COUNT]);

/* Adds a slice's statuses, commits the tokens after the last slice, and lets go of the job. */
void slice_end_unlocking(struct job *job, uint32_t outputs, const uint32_t statuses[STATUS_COUNT]);

#endif
