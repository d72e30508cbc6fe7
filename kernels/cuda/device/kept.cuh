/* What the leader's block does with each token that Shared::cut keeps: it lists them for the caller
 * or for a chain, or adds up their entropy. Few rows ask for any of it, so no other block helps. */
#ifndef LPSD_CUDA_KEPT_CUH
#define LPSD_CUDA_KEPT_CUH

#include "kernels/cuda/device/open.cuh"
#include "kernels/cuda/device/select.cuh"
#include "kernels/results.h"

static INLINE uint32_t view_groups()
{
    const View &view = shared().pass.view;
    return (view.limit + view.skew + GROUP - 1) / GROUP;
}

struct GroupValues {
    float values[GROUP];
};

/* The group that begins at id `first`, with -inf for what is not kept. */
NOINLINE GroupValues kept_read(int32_t first)
{
    GroupValues group;
    group_read(group.values, reader_make(), first);
    group_cut(group.values, first, shared().cut);
    return group;
}

/* Calls f(value, id) for the kept tokens of every `step`th group from `begin` up to `end`. */
template <class F> static INLINE void kept_visit(uint32_t begin, uint32_t end, uint32_t step, F f)
{
    const Shared &s = shared();
    NO_UNROLL
    for (uint32_t index = begin; index < end; index += step) {
        if (!tile_reaches(index / (s.pass.view.tile_steps * WARP), s.cut))
            continue;
        const uint32_t first = index * GROUP - s.pass.view.skew;
        const GroupValues group = kept_read((int32_t)first);
        NO_UNROLL
        for (uint32_t rest = group_reaching(group.values, -FLT_MAX); rest; rest &= rest - 1)
            f(group_get(group.values, lowest_bit(rest)), first + lowest_bit(rest));
    }
}

NOINLINE void kept_pad(uint32_t depth, uint32_t count)
{
    const Shared &s = shared();
    if (threadIdx.x == 0)
        array_store_integer(&s.task.args.kept_count, s.output, depth, count);
    for (uint32_t i = count + threadIdx.x; i < s.task.kept_n; i += blockDim.x)
        kept_store(&s.task, s.output, depth, i, -1);
}

/* Each thread takes one stretch of ids, and counts its tokens before it learns where they go. */
NOINLINE void kept_write()
{
    Shared &s = shared();
    uint32_t stretch = (view_groups() + blockDim.x - 1) / blockDim.x;
    uint32_t begin = threadIdx.x * stretch;
    uint32_t end = smaller(begin + stretch, view_groups());
    uint32_t count = 0;
    kept_visit(begin, end, 1, [&](float, uint32_t) { count++; });
    __syncthreads();
    s.sums[threadIdx.x] = count;
    sums_accumulate(s.sums, blockDim.x);
    uint32_t at = (uint32_t)sums_before(s.sums, threadIdx.x);
    if (count > 0 && at < s.task.kept_n)
        kept_visit(begin, end, 1,
                   [&](float, uint32_t id) { kept_store(&s.task, s.output, s.depth, at++, id); });
    kept_pad(s.depth, (uint32_t)s.sums[blockDim.x - 1]);
}

NOINLINE void entropy_write(uint64_t total)
{
    Shared &s = shared();
    uint64_t bits = 0;
    kept_visit(threadIdx.x, view_groups(), blockDim.x, [&](float value, uint32_t) {
        bits += weighted_bits(value_weigh(value), bits_below_best(&s.pass.weigher, value));
    });
    bits = lanes_sum(&s.chain.candidates.cell, bits);
    if (threadIdx.x == 0)
        array_store_real(&s.task.args.entropy, s.output, s.depth, (float)entropy_of(total, bits));
}

#endif
