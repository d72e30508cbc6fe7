/* The bound on the memory of all workers together. Without `total_mb` these do nothing. */
#ifndef LPSD_GRAMMAR_MEMORY_H
#define LPSD_GRAMMAR_MEMORY_H

#include "grammar/supervisor/service.h"

/* Measures the workers that are due, and ends some if the total is too high. Call it before their
 * answers are taken, so that no tokenizer or grammar opens unmeasured. Drops the lock meanwhile. */
void grammar_memory_enforce(struct grammar_service *service);
/* Schedules a measurement of each worker that owes an answer. Call it after queries are made. */
void grammar_memory_watch(struct grammar_service *service);

#endif
