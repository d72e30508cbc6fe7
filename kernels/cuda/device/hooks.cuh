/* A task's `trace` and `weights`: the integers behind a draw, for the self-check and the tests. */
#ifndef LPSD_CUDA_HOOKS_CUH
#define LPSD_CUDA_HOOKS_CUH

#include "kernels/cuda/device/logprobs.cuh"

static INLINE bool task_has_hooks()
{
    return array_present(&shared().task.trace) || array_present(&shared().task.weights);
}

static INLINE void hooks_write()
{
    Shared &s = shared();
    if (array_present(&s.task.weights))
        cluster_run(PASS_STORE_WEIGHTS, [&] {
            s.pass.low = s.cut;
            s.pass.weights = reinterpret_cast<uint64_t *>(array_row(&s.task.weights, s.output));
        });
    uint64_t total = cut_weigh(s.cut);
    once([&] {
        array_store_integer(&s.task.trace, s.output, TRACE_WEIGHT, (int64_t)total);
        s.list[0] = s.cut;
    });
    ranks_count(1);
    once([&] { array_store_integer(&s.task.trace, s.output, TRACE_KEPT, (int64_t)s.sums[0]); });
}

NOINLINE void hooks_clear()
{
    const Shared &s = shared();
    if (threadIdx.x < TRACE_COLS)
        array_store_integer(&s.task.trace, s.output, threadIdx.x, 0);
    if (array_present(&s.task.weights))
        for (uint32_t id = threadIdx.x; id < s.task.weights.cols; id += blockDim.x)
            array_store_integer(&s.task.weights, s.output, id, 0);
}

#endif
