/* What the host and the CUDA kernel agree on: its name, its parameter, and the shape of a launch.
 *
 * A cluster of blocks takes one output at a time. When outputs are many, a cluster is one block. */
#ifndef LPSD_CUDA_PLAN_H
#define LPSD_CUDA_PLAN_H

#include "kernels/chain.h"
#include "kernels/cuda/plan_fast.h"
#include "kernels/rules.h"

/* The one kernel, which runs every operation. Its only parameter is a struct plan_params. */
#define PLAN_KERNEL_NAME "lpsd_run_tasks"

#define PLAN_MAX_JOBS 64
#define PLAN_MAX_THREADS 512    /* leaves each thread 128 registers, so that none spills */
#define PLAN_MAX_CLUSTER 8      /* the largest that every GPU with clusters must support */
#define PLAN_SHARED_BYTES 49152 /* dynamic; 48 KiB is the most that needs no opt-in */
#define PLAN_MAX_SCRATCH ((size_t)256 << 20)

/* Outputs [begin, end) of a checked task. The kernel touches no other output's cells. It treats
 * LPSD_HOST and LPSD_CUDA alike, never reads args.constraints, and uses no atomics on results. */
struct plan_job {
    struct task task;
    uint32_t begin, end;
};

/* A task is a head of scalars, and then nothing but arrays. */
#define PLAN_HEAD_BYTES offsetof(struct task, args.logits)
#define PLAN_ARRAYS ((sizeof(struct task) - PLAN_HEAD_BYTES) / sizeof(lpsd_array))
#define PLAN_ARRAY_BYTES offsetof(lpsd_array, reserved)

/* A job as the kernel receives it. A launch's parameters hold only 4 KiB, and leaving out each
 * array's `reserved` makes room for every argument. */
struct plan_packed_job {
    uint32_t end;
    uint32_t fast_positions; /* the task's positions if `fast` is filled in, and otherwise 0 */
    uint32_t present[(PLAN_ARRAYS + 31) / 32];    /* a bit for each array that `arrays` holds */
    uint32_t columns[(ARGUMENT_COUNT + 31) / 32]; /* a bit for each column that lies in memory */
    uint32_t by_slot[(ARGUMENT_COUNT + 31) / 32]; /* and for each that `slots` indexes */
    uint32_t head[PLAN_HEAD_BYTES / sizeof(uint32_t)];
    union {
        uint32_t arrays[PLAN_ARRAYS][PLAN_ARRAY_BYTES / sizeof(uint32_t)];
        struct {
            char arrays[FAST_MAX_ARRAYS * PLAN_ARRAY_BYTES];
            struct fast_call call;
        } fast;
    };
};

void plan_pack(struct plan_packed_job *packed, const struct plan_job *job);

#define PLAN_AHEAD_BYTES 64 /* that each thread prefetches */

struct plan_params {
    /* The caller sets these two after plan_make. */
    uint64_t jobs;    /* with several jobs: the device address of their packed array */
    uint64_t scratch; /* the device address of plan.scratch_bytes, aligned to 16 */

    uint64_t slot_bytes; /* of scratch for each cluster */
    /* Where each output's first row lies, and its bytes as `cols`; zeros if the host cannot tell.
     */
    struct fast_table logits_ahead, mask_ahead;
    uint32_t cluster_shift; /* log2 of the blocks in a cluster */
    uint32_t job_count;
    uint32_t outputs;             /* of all jobs */
    uint32_t ends[PLAN_MAX_JOBS]; /* outputs up to and including each job's */
    struct plan_packed_job job;   /* a single job travels here, so its launch needs no copy */
};

struct plan_device {
    uint32_t multiprocessors;
    /* PLAN_MAX_CLUSTER if the device has clusters and the loaded kernel was compiled for sm_90 or
     * later, and otherwise 1. */
    uint32_t max_cluster;
    /* Unless 0, a limit below PLAN_MAX_SCRATCH. One cluster's scratch may still exceed it. */
    size_t scratch_limit;
    /* For tests and self-checks: unless 0, these replace the planner's choice. */
    uint32_t force_threads; /* a multiple of 32; PLAN_MAX_THREADS still holds */
    uint32_t force_cluster; /* a power of two; max_cluster still holds */
};

struct launch_plan {
    uint32_t blocks;  /* the grid's x; 0 if there is nothing to launch */
    uint32_t threads; /* the block's x */
    uint32_t cluster; /* the cluster's x; 1 needs no launch attribute */
    uint32_t shared_bytes;
    /* Nonzero only with biases, penalties, stop ids, rules or chains, and at most PLAN_MAX_SCRATCH.
     * It may hold anything at the start, and no other launch may use it at the same time. */
    size_t scratch_bytes;
    struct plan_params params;
};

/* Plans one launch for 1 to PLAN_MAX_JOBS jobs. It reads none of their arrays. */
void plan_make(struct launch_plan *plan, const struct plan_device *device,
               const struct plan_job *jobs, uint32_t job_count);

#define PLAN_LANE_WORDS 16
#define PLAN_BITMAPS 3
#define PLAN_BITMAP_WORDS(vocab) (((vocab) + 31) / 32)

/* Where the parts of a cluster's scratch begin, in words. The penalties' part lies at 0:
 * PLAN_BITMAPS bitmaps of the vocabulary, then a word for each token. */
struct plan_scratch {
    size_t rules; /* two bitmaps */
    size_t terms; /* a bitmap, and two words for each token */
    size_t chain; /* a bitmap, and nine words for each token */
    size_t lanes; /* PLAN_LANE_WORDS for each thread that runs a chain */
    size_t end;
    size_t bitmap, tokens; /* the room for each in those three parts, which keeps them aligned */
};

PORTABLE struct plan_scratch plan_scratch_of(const struct task *task)
{
    const lpsd_batch *args = &task->args;
    /* Drafts count as history. */
    bool penalized =
        (array_present(&args->history) || task->op == LPSD_OP_VERIFY) &&
        (array_present(&args->repetition_penalty) || array_present(&args->frequency_penalty) ||
         array_present(&args->presence_penalty));
    bool marked = penalized || array_present(&args->bias_ids) || array_present(&args->stop_ids) ||
                  task_has_terms(task);
    struct plan_scratch at;
    at.bitmap = ((size_t)args->logits.cols + 127) / 128 * 4;
    /* A thread lists whole groups of 8 tokens, and some threads one group more than others. */
    at.tokens = at.bitmap * 32 + (task_has_chains(task) ? 16 * PLAN_MAX_THREADS : 0);
    at.rules = marked ? PLAN_BITMAPS * at.bitmap + at.tokens : 0;
    at.terms = at.rules + (task_has_rules(task) ? 2 * at.bitmap : 0);
    at.chain = at.terms + (task_has_terms(task) ? at.bitmap + 2 * at.tokens : 0);
    at.lanes = at.chain + (task_has_chains(task) ? at.bitmap + 9 * at.tokens : 0);
    at.end = at.lanes + (task_has_chains(task) ? PLAN_LANE_WORDS * PLAN_MAX_THREADS : 0);
    return at;
}

#endif
