/* One thread's scratch memory, and the views that lie in it. */
#ifndef LPSD_CPU_WORKER_H
#define LPSD_CPU_WORKER_H

#include "kernels/chain_run.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/penalties.h"
#include "kernels/rules_apply.h"

/* A mask is sparse if it allows at most one token in this many. */
#define SPARSE_SHARE 32

struct cpu_worker {
    const struct cpu_ops *ops;

    struct view row;     /* the row being sampled */
    struct view list;    /* its candidates, in `values` and `ids` */
    struct view trimmed; /* or, if they are many, where they lie */
    struct view draft;   /* a drafter's probabilities */
    struct penalties penalties;

    /* Each has room for a value for every token. */
    float *values;
    uint32_t *ids;
    float *side;       /* the values that a selection starts from */
    float *work;       /* and its partitions */
    uint32_t *indices; /* of tiles or of tokens, within one function */
    uint32_t *mask;    /* the row's mask, when it is not the caller's alone */

    /* The tokens of a sparse mask or of a shortlist, which then stand for the row. */
    float *sparse_values;
    uint32_t *sparse_ids;

    /* Their arrays have room only once a task has needed them. */
    struct rules_work rules;
    struct chain_work chain;
    uint64_t bins[SELECT_BINS];

    void *memory;
    size_t bytes;
    size_t vocab_room;
    size_t penalty_room;
    uint32_t extras; /* ARGUMENT_RULE and ARGUMENT_CHAIN, where there is room for them */
};

/* Makes room for any row of the task. */
lpsd_code worker_reserve(struct cpu_worker *worker, const struct task *task, struct fault *fault);

#endif
