/* How a cluster shares the work. The leader makes every decision and posts one pass at a time. The
 * other blocks only run passes, so they cannot disagree with it about a barrier. */
#ifndef LPSD_CUDA_CLUSTER_CUH
#define LPSD_CUDA_CLUSTER_CUH

#include "kernels/cuda/device/ban.cuh"
#include "kernels/cuda/device/passes.cuh"
#include "kernels/cuda/device/penalties.cuh"
#include "kernels/cuda/device/tile_max.cuh"

/* Every thread of the block calls this, and one runs f. */
template <class F> static INLINE void once(F f)
{
    __syncthreads();
    if (threadIdx.x == 0)
        f();
    __syncthreads();
}

static INLINE void pass_run()
{
    const struct weigher &weigher = shared().pass.weigher;
    switch (shared().pass.kind) {
    case PASS_TILE_MAX:
        return pass_tile_max();
    case PASS_WEIGH:
        return weigher.kind == WEIGH_LOGITS ? pass_weigh_logits() : pass_weigh_any();
    case PASS_WEIGH_RESIDUAL:
        return pass_weigh_any();
    case PASS_COLLECT:
        return pass_collect();
    case PASS_WEIGH_BY_WEIGHT:
        return weigher.kind == WEIGH_LOGITS ? pass_bin_logits() : pass_bin_any();
    case PASS_COUNT_BY_KEY:
    case PASS_WEIGH_BY_KEY:
        return pass_bin_any();
    case PASS_RANK:
        return pass_rank();
    case PASS_RACE:
        return pass_race();
    case PASS_APPLY_MASK:
    case PASS_APPLY_CUT:
        return pass_ban();
    case PASS_STORE_WEIGHTS:
        return pass_store_weights();
    case PASS_CLEAR_MARKS:
        return pass_clear_marks();
    case PASS_MARK:
        return pass_mark();
    case PASS_COUNT_HISTORY:
        return pass_count_history();
    case PASS_PENALIZE:
        return pass_penalize();
    case PASS_DISMISS:
        return;
    }
}

/* The first barrier also shows that every block has started, so its shared memory exists. The
 * second keeps the leader's alive while the others read it. */
NOINLINE void cluster_join()
{
    cluster_sync();
    if (Cluster::block_rank() > 0) {
        for (uint32_t at = threadIdx.x; at < sizeof(Pass) / sizeof(uint64_t); at += blockDim.x)
            reinterpret_cast<uint64_t *>(&shared().pass)[at] =
                reinterpret_cast<const uint64_t *>(&leader().pass)[at];
        __syncthreads();
    }
    pass_run();
    cluster_sync();
}

/* For the leader. One thread runs `prepare`, and all return when the pass's results are in. */
template <class F> static INLINE void cluster_run(PassKind kind, F prepare)
{
    __syncthreads();
    if (threadIdx.x == 0) {
        shared().pass.kind = kind;
        prepare();
    }
    cluster_join();
}

static INLINE void cluster_run(PassKind kind)
{
    cluster_run(kind, [] {});
}

static INLINE void cluster_run_range(PassKind kind, uint64_t low, uint64_t high = KEY_NONE)
{
    Shared &s = shared();
    cluster_run(kind, [&] {
        s.pass.low = low;
        s.pass.high = high;
        if (kind == PASS_COLLECT)
            s.list_length = 0;
    });
}

/* What every block but the leader does, until it is dismissed. */
static INLINE void cluster_serve()
{
    do
        cluster_join();
    while (shared().pass.kind != PASS_DISMISS);
}

#endif
