/* Runs a batch, for the tests that state their own input. */
#ifndef LPSD_TEST_RUN_H
#define LPSD_TEST_RUN_H

#include <criterion/criterion.h>
#include <math.h>

#include "kernels/cpu/cpu.h"

#define LENGTH(array) (sizeof(array) / sizeof(array)[0])
#define FLOATS(...) \
    lpsd_table((float[]){__VA_ARGS__}, LPSD_F32, 1, LENGTH(((float[]){__VA_ARGS__})))
#define IDS(...) \
    lpsd_table((int32_t[]){__VA_ARGS__}, LPSD_I32, 1, LENGTH(((int32_t[]){__VA_ARGS__})))

static inline void run_batch_on(const struct cpu_ops *ops, lpsd_op op, lpsd_batch batch)
{
    struct fault fault;
    struct task task;
    batch.size = sizeof batch;
    cr_assert_eq(task_init(&task, op, &batch, &fault), LPSD_OK, "%s", fault.message);
    struct cpu_worker *worker = cpu_worker_new(ops);
    cr_assert_not_null(worker);
    cr_assert_eq(cpu_run(worker, &task, 0, task.count, &fault), LPSD_OK, "%s", fault.message);
    cpu_worker_free(worker);
}

/* On the best instruction set. */
static inline void run_batch(lpsd_op op, lpsd_batch batch)
{
    struct fault fault;
    const struct cpu_ops *ops;
    cr_assert_eq(cpu_ops_find(NULL, &ops, &fault), LPSD_OK, "%s", fault.message);
    run_batch_on(ops, op, batch);
}

#endif
