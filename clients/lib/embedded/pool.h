/* Long-lived threads that share the rows of tasks on the CPU. Any number of threads may use one
 * pool at once. Once each has its scratch memory, nothing is allocated. */
#ifndef LPSD_POOL_H
#define LPSD_POOL_H

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "core/batch/limits.h"
#include "kernels/cpu/cpu.h"

struct pool;

/* A task on its way through a pool. The deadline is checked between rows. An in-place operation
 * that has begun runs to its end, since half of one could not be repeated. */
struct pool_job {
    const struct task *task;
    uint64_t deadline;
    /* Optional. Called under the pool's lock, once nothing more will be written. */
    void (*on_end)(struct pool_job *job);

    /* The pool's own. */
    TAILQ_ENTRY(pool_job) link;
    uint32_t next;    /* the first output that nobody has taken */
    uint32_t share;   /* outputs taken at a time */
    uint32_t running; /* threads inside cpu_run */
    bool queued;
    bool background;
    atomic_bool ended;
    struct fault fault;
};

/* `threads` counts the caller, so 1 starts none. */
lpsd_code pool_new(const struct cpu_ops *cpu, uint32_t threads, struct pool **pool,
                   struct fault *fault);

/* Every job must have been joined or cancelled. NULL is allowed. */
void pool_free(struct pool *pool);

/* Runs a task whose arrays lie in host memory, on this thread and the pool's. */
lpsd_code pool_run(struct pool *pool, const struct task *task, uint64_t deadline,
                   struct fault *fault);

/* Starts a job in the background. A pool without threads gains one for such jobs alone. */
lpsd_code pool_start(struct pool *pool, struct pool_job *job, struct fault *fault);

/* Takes part in a started job until it ends, and tells how it did. If the clock reaches `until`
 * first, it returns LPSD_PENDING. */
lpsd_code pool_join(struct pool *pool, struct pool_job *job, uint64_t until, struct fault *fault);

/* Ends a started job as if its deadline had passed. */
void pool_cancel(struct pool *pool, struct pool_job *job);

#endif
