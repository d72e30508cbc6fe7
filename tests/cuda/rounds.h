/* Seeded launches that must give the CPU's bytes. They run on the harness and on a real GPU. */
#ifndef LPSD_TEST_ROUNDS_H
#define LPSD_TEST_ROUNDS_H

#include "kernels/cuda/plan.h"

#define ROUND_MAX_JOBS 4

/* One launch. Its jobs lie in host memory, and each has a task of its own. */
struct round {
    struct plan_job jobs[ROUND_MAX_JOBS];
    uint32_t job_count;
    uint32_t threads, cluster; /* to force; zeros leave the choice to the planner */
};

/* Leaves the results in the jobs' arrays. */
typedef lpsd_code round_runner(const struct round *round, struct fault *fault);

/* What rounds are made of. */
struct round_limits {
    uint32_t vocab;
    uint32_t cluster_threads;
};

/* Each returns false with the reason in `why`. */

/* Every operation, type and parameter, mixed, in clusters of every shape: seeds [first, end). */
bool rounds_agree(round_runner *run, struct round_limits limits, uint64_t first, uint64_t end,
                  struct fault *why);

/* Likewise, of the calls that the kernel's fast path takes. */
bool usual_rounds_agree(round_runner *run, struct round_limits limits, uint64_t first, uint64_t end,
                        struct fault *why);

/* The widest rows, the longest lists, and sizes at which the kernel changes its method. */
bool extremes_agree(round_runner *run, struct fault *why);

#endif
