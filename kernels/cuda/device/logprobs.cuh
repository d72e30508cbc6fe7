/* Log-probabilities and ranks. */
#ifndef LPSD_CUDA_LOGPROBS_CUH
#define LPSD_CUDA_LOGPROBS_CUH

#include "kernels/cuda/device/kept.cuh"

NOINLINE float key_logprob(uint64_t key)
{
    const Shared &s = shared();
    return key == KEY_NONE ? -INFINITY
                           : log_probability(&s.pass.weigher, key_value(key), s.log_total);
}

/* The first `count` of the list, and then padding. */
NOINLINE void top_store(uint32_t depth, uint32_t count)
{
    const Shared &s = shared();
    for (uint32_t i = threadIdx.x; i < s.task.top_n; i += blockDim.x) {
        uint64_t key = i < count ? s.list[i] : KEY_NONE;
        uint32_t col = depth * s.task.top_n + i;
        array_store_integer(&s.task.args.top_ids, s.output, col,
                            i < count ? (int64_t)key_id(key) : -1);
        array_store_real(&s.task.args.top_logprobs, s.output, col, key_logprob(key));
    }
}

NOINLINE void logprobs_clear(uint32_t depth)
{
    const Shared &s = shared();
    for (uint32_t which = 0; which < SCORINGS; which++) {
        const scoring ids = task_scoring(&s.task, which, depth);
        for (uint32_t i = threadIdx.x; i < ids.count; i += blockDim.x)
            scoring_store(&ids, s.output, i, -INFINITY, 0);
    }
    if (threadIdx.x == 0)
        array_store_real(&s.task.args.entropy, s.output, depth, NAN);
    top_store(depth, 0);
}

/* Counts, in one pass, the tokens that reach each of `count` keys just written to the list. */
static INLINE void ranks_count(uint32_t count)
{
    Shared &s = shared();
    once([&] {
        s.list_length = count;
        s.listed_from = KEY_NONE;
    });
    list_sort();
    cluster_run_range(PASS_RANK, s.list[count - 1]);
    bins_merge(count);
}

static INLINE uint64_t key_rank(uint64_t key)
{
    const Shared &s = shared();
    return key == KEY_NONE ? 0 : s.sums[keys_above(s.list, s.list_length, key)];
}

static INLINE void scored_write(uint32_t which)
{
    Shared &s = shared();
    const scoring ids = task_scoring(&s.task, which, s.depth);
    if (ids.count == 0)
        return;
    uint64_t *keys = s.list_sums; /* in the caller's order */
    __syncthreads();
    for (uint32_t i = threadIdx.x; i < ids.count; i += blockDim.x) {
        int64_t id = scoring_id(&s.task, &ids, s.output, i, s.token);
        s.list[i] = keys[i] = id_in_row(id) ? token_key((uint32_t)id, s.cut) : KEY_NONE;
    }
    bool ranked = array_present(ids.rank);
    if (ranked)
        ranks_count(ids.count);
    for (uint32_t i = threadIdx.x; i < ids.count; i += blockDim.x)
        scoring_store(&ids, s.output, i, key_logprob(keys[i]),
                      ranked ? (int64_t)key_rank(keys[i]) : 0);
}

static INLINE void top_write()
{
    const Shared &s = shared();
    uint32_t count = (uint32_t)s.pass.row.logprobs;
    if (count > 0) {
        uint64_t cut = best_find(count, s.cut);
        if (!list_covers(cut))
            list_collect(cut);
        count = smaller((uint32_t)s.pass.row.logprobs, s.list_length);
    }
    top_store(s.depth, count);
}

/* Switches from the view that the draw used to the one that logprobs_mode names. */
static INLINE lpsd_status mode_tile_max()
{
    Shared &s = shared();
    const struct row &row = s.pass.row;
    const View &view = s.pass.view;
    if (chain_needs_original(&s.chain)) {
        once([&] { s.pass.row = s.chain.row; });
        if (row_tile_max() != LPSD_ROW_OK)
            return LPSD_ROW_BAD_VALUE;
    }
    bool masked = view.mask || view.stopped || view.limit != row.valid_vocab;
    if (row.logprobs_mode == LPSD_LOGPROBS_RAW && (masked || view.penalized))
        return view_tile_max(
            [&] { view_set(row.logits, row.type, row.valid_vocab, row.probs).forgiving = true; });
    if (row.logprobs_mode == LPSD_LOGPROBS_MASKED && view.penalized)
        return row_tile_max_as(view.stopped, false);
    if (row.logprobs_mode != LPSD_LOGPROBS_PROCESSED)
        once([&] { s.cut = KEEP_ALL; });
    return LPSD_ROW_OK;
}

/* Writes the log-probabilities of the token drawn or the ids to score, and of the best tokens. */
static INLINE void logprobs_write()
{
    Shared &s = shared();
    if (s.pass.row.logprobs < 0 || mode_tile_max() != LPSD_ROW_OK)
        return logprobs_clear(s.depth);
    weigher_set(row_logprobs_temperature(&s.pass.row));
    uint64_t total = cut_weigh(s.cut);
    once([&] { s.log_total = log_total(total); });
    if (array_present(&s.task.args.entropy))
        entropy_write(total);
    top_write();
    NO_UNROLL
    for (uint32_t which = 0; which < SCORINGS; which++)
        scored_write(which);
}

#endif
