/* Serves the GPU's queue: one launch for whatever is queued, across clients. */
#ifndef LPSD_SCHEDULER_GPU_QUEUE_H
#define LPSD_SCHEDULER_GPU_QUEUE_H

#include "daemon/scheduler/core.h"

struct gpu_launcher *gpu_launcher_new(void); /* release it with free() */

/* Runs one launch. One thread at a time. */
void gpu_queue_turn_unlocking(struct scheduler *scheduler);

#endif
