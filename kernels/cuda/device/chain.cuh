/* Takes a row with a chain from its head to its tail (kernels/chain.h). */
#ifndef LPSD_CUDA_CHAIN_CUH
#define LPSD_CUDA_CHAIN_CUH

#include "kernels/cuda/device/kept.cuh"

NOINLINE void weights_fill(const candidates *c)
{
    EACH_IN_LANE (i, c->end)
        c->work->weights[i] = weigh(&c->weigher, c->work->values[i]);
}

/* For one thread: keeps the row as it was given, and puts its head in its place. */
NOINLINE void head_open()
{
    Shared &s = shared();
    chain_work &work = s.chain;
    const plan_scratch at = plan_scratch_of(&s.task);
    work.mask = s.pass.scratch + at.chain;
    work.logits = reinterpret_cast<float *>(work.mask + at.bitmap);
    work.candidates.values = work.logits + at.tokens;
    work.candidates.ids = reinterpret_cast<uint32_t *>(work.candidates.values + at.tokens);
    work.candidates.weights = reinterpret_cast<uint64_t *>(work.candidates.ids + at.tokens);
    work.candidates.keyed = reinterpret_cast<keyed *>(work.candidates.weights + at.tokens);
    work.candidates.bins = s.sums;
    work.row = s.pass.row;
    chain_head(&work.chain, &work.row, &s.pass.row);
    s.filters = filter_plan_of(&s.pass.row);
}

/* Runs the chain on what the head's cut keeps, and puts the tail in the head's place. */
static INLINE void tail_open()
{
    Shared &s = shared();
    candidate_work &list = s.chain.candidates;
    uint32_t end = threadIdx.x;
    kept_visit(threadIdx.x, view_groups(), blockDim.x, [&](float value, uint32_t id) {
        list.values[end] = value;
        list.ids[end] = id;
        end += blockDim.x;
    });
    /* The kernel has no stack, so each thread's state lies in the scratch. */
    uint32_t *room = s.pass.scratch + plan_scratch_of(&s.task).lanes;
    static_assert(sizeof(candidates) <= PLAN_LANE_WORDS * sizeof *room, "the plan is too small");
    chain_run(&s.chain, s.task.op, end, reinterpret_cast<candidates *>(room) + threadIdx.x,
              &s.pass.row);
    once([&] { s.filters = filter_plan_of(&s.pass.row); });
}

#endif
