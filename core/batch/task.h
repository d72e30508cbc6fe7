/* A checked batch: what the embedded client, the daemon and every back end pass around. */
#ifndef LPSD_TASK_H
#define LPSD_TASK_H

#include <stdbool.h>

#include "core/base/fault.h"
#include "core/batch/arguments.h"
#include "core/batch/names.h"

/* Entries of grammar_rows that name no mask. */
#define GRAMMAR_ROW_NONE (-1)
#define GRAMMAR_ROW_FAILED (-2)

/* Columns of `trace`. */
enum {
    TRACE_WEIGHT,
    TRACE_KEPT,
    TRACE_COLS
};

struct task {
    lpsd_op op;

    /* Set by task_check. */
    uint32_t count;      /* outputs */
    uint32_t positions;  /* of each output */
    uint32_t top_n;      /* room for top log-probabilities at each position */
    uint32_t kept_n;     /* room for kept ids at each position */
    uint32_t slot_count; /* the rows of a column that `slots` indexes; `count` without it */
    uint32_t uses;       /* the argument_flags of all the arguments that are present */
    bool on_device;      /* some array lies in CUDA memory */

    lpsd_batch args;

    /* Set after task_check, from args.constraints. A token must pass both kinds of mask. */
    lpsd_array grammar_masks; /* [M, words] of U32 */
    lpsd_array grammar_rows;  /* [count, positions] of I32 */

    /* Set after task_check by tests and self-checks, to pin the integers behind LPSD_OP_SAMPLE.
     * A failed row gets zeros. */
    lpsd_array trace;   /* [count, TRACE_COLS] of U64: the kept tokens' weight and number */
    lpsd_array weights; /* [count, V] of U64: each kept token's weight, and 0 for the others */
};

/* Copies a caller's batch, of this release's size or another's, and checks it. */
lpsd_code task_init(struct task *task, lpsd_op op, const lpsd_batch *batch, struct fault *fault);

/* Checks `op` and `args` for every fault of a whole call. It reads the index columns that lie in
 * host memory, so each array's span must be readable. A back end checks each value again when it
 * uses it, so memory that changes afterwards fails a row at worst. */
lpsd_code task_check(struct task *task, struct fault *fault);

/* Whether an argument is a column that `slots` indexes. */
static inline bool task_reads_by_slot(const struct task *task, size_t id)
{
    return task->args.slots.place != LPSD_ABSENT && argument_table[id].shape == SHAPE_COLUMN &&
           !(argument_table[id].flags & ARGUMENT_STEP);
}

/* XTC tosses a coin in every operation that filters. */
static inline bool task_needs_seed(const struct task *task)
{
    return op_draws(task->op) || task->args.xtc_probability.place != LPSD_ABSENT;
}

/* Whether the tokens drawn move the task's constraints on. */
static inline bool task_commits(const struct task *task)
{
    return op_draws(task->op) && !(task->args.flags & LPSD_BATCH_NO_COMMIT);
}

#endif
