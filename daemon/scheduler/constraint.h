/* Jobs that need the grammar service: tasks with constraints, and the calls on those. While the
 * service has a job it is one of its holders. */
#ifndef LPSD_SCHEDULER_CONSTRAINT_H
#define LPSD_SCHEDULER_CONSTRAINT_H

#include "daemon/scheduler/job.h"

/* Gets a held job's masks, queues it once they are there, and lets go of it. */
void constraint_prepare_unlocking(struct job *job);
void constraint_commit_unlocking(struct job *job);

#endif
