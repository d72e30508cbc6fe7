/* The fast path: the usual sample and verify, in little code and with few barriers (docs/gpu.md).
 * It writes only the results of an output that succeeds, and may leave any to the general path. */
#ifndef LPSD_CUDA_FAST_CUH
#define LPSD_CUDA_FAST_CUH

#include "kernels/cuda/device/fast_draw.cuh"
#include "kernels/cuda/device/fast_open.cuh"

/* Every thread of the crew gets the same outcome. Each block reads the row's parameters for itself
 * and may see other values, so all of them reach the first barrier, and then follow the leader. */
static INLINE uint32_t position_settle(bool served)
{
    FastShared &s = fast();
    if (served)
        maxima_find();
    else if (threadIdx.x == 0)
        s.best = LEVEL_BAD;
    crew_sync();
    if (s.rank == 0) {
        uint32_t token = fast_draw();
        uint32_t outcome = token == s.draft ? token | OUTCOME_ACCEPTED : token;
        if (s.blocks > 1) {
            if (threadIdx.x < s.blocks)
                crew_block(threadIdx.x).order.outcome = outcome;
            crew_sync();
        }
        return outcome;
    }
    for (;;) {
        crew_sync();
        if (s.order.outcome != OUTCOME_WEIGH)
            return s.order.outcome;
        runs_weigh();
        crew_sync();
    }
}

/* Gives lane i of every warp the outcome of the cluster's block i. */
static INLINE uint32_t outcomes_exchange(uint32_t outcome)
{
    if (threadIdx.x == 0)
        fast().outcome = outcome;
    cluster_sync();
    outcome = cluster_map(&fast(), lane() & (cluster_blocks() - 1))->outcome;
    cluster_sync();
    return outcome;
}

/* `result` is FAST_TOKENS_AT or one of the two after it. */
static INLINE void result_store(uint32_t result, uint32_t col, int32_t value)
{
    const FastShared &s = fast();
    void *row = reinterpret_cast<void *>(s.columns[result]);
    if (!row)
        return;
    if (s.tables.wide_results >> (result - FAST_TOKENS_AT) & 1)
        static_cast<int64_t *>(row)[col] = value;
    else
        static_cast<int32_t *>(row)[col] = value;
}

constexpr uint32_t FAST_DONE = 0;
constexpr uint32_t FAST_LEFT = UINT32_MAX; /* to the general path */

/* Without draft probabilities no position depends on the token of an earlier one, so a cluster's
 * blocks take one each. A lone block takes them in turn, and stops at the first rejection. */
NOINLINE uint32_t drafts_judge(uint32_t outcome)
{
    const FastShared &s = fast();
    const uint32_t abreast = cluster_blocks();
    if (abreast > 1)
        outcome = outcomes_exchange(outcome);

    /* Lane i holds position first + i. */
    const uint32_t first = s.position - Cluster::block_rank();
    uint32_t accepted =
        lowest_bit(__ballot_sync(ALL_LANES, lane() >= abreast || !(outcome & OUTCOME_ACCEPTED)));
    bool ended = accepted < abreast;
    if (ended && __shfl_sync(ALL_LANES, outcome, accepted) == OUTCOME_LEFT)
        return FAST_LEFT;
    if (cluster_thread() < accepted + ended)
        result_store(FAST_TOKENS_AT, first + lane(), (int32_t)(outcome & ID_MASK));
    if (!ended)
        return first + abreast;
    if (cluster_thread() < WARP) {
        for (uint32_t at = first + accepted + 1 + lane(); at < s.tables.positions; at += WARP)
            result_store(FAST_TOKENS_AT, at, -1);
        if (lane() < 2)
            result_store(FAST_STATUS_AT + lane(), 0,
                         lane() ? (int32_t)(first + accepted) : LPSD_ROW_OK);
    }
    return FAST_DONE;
}

/* Works on the positions that fast_open has opened. The whole cluster returns FAST_DONE, FAST_LEFT
 * or the position to go on from. */
static INLINE uint32_t fast_run(bool served)
{
    uint32_t outcome = position_settle(served);
    if (fast().tables.positions > 1)
        return drafts_judge(outcome);
    if (outcome == OUTCOME_LEFT)
        return FAST_LEFT;
    /* The token, LPSD_ROW_OK, and no draft accepted. */
    if (cluster_thread() < 3)
        result_store(FAST_TOKENS_AT + threadIdx.x, 0, threadIdx.x ? 0 : (int32_t)outcome);
    return FAST_DONE;
}

#endif
