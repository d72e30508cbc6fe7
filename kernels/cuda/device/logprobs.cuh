/* Log-probabilities and ranks. */
#ifndef LPSD_CUDA_LOGPROBS_CUH
#define LPSD_CUDA_LOGPROBS_CUH

#include "kernels/cuda/device/open.cuh"
#include "kernels/cuda/device/select.cuh"

static INLINE uint32_t scored_count()
{
    const struct task &task = shared().task;
    return task.op == LPSD_OP_SCORE ? task.args.token_ids.cols : 1;
}

NOINLINE float key_logprob(uint64_t key)
{
    const Shared &s = shared();
    return key == KEY_NONE ? -INFINITY
                           : log_probability(&s.pass.weigher, key_value(key), s.log_total);
}

static INLINE void scored_store(uint32_t col, uint64_t key, uint64_t rank)
{
    const Shared &s = shared();
    array_store_real(&s.task.args.logprob, s.output, col, key_logprob(key));
    array_store_integer(&s.task.args.rank, s.output, col, (int64_t)rank);
}

/* The first `count` of the list, and then padding. */
NOINLINE void top_store(uint32_t position, uint32_t count)
{
    const Shared &s = shared();
    for (uint32_t i = threadIdx.x; i < s.task.top_n; i += blockDim.x) {
        uint64_t key = i < count ? s.list[i] : KEY_NONE;
        uint32_t col = position * s.task.top_n + i;
        array_store_integer(&s.task.args.top_ids, s.output, col,
                            i < count ? (int64_t)key_id(key) : -1);
        array_store_real(&s.task.args.top_logprobs, s.output, col, key_logprob(key));
    }
}

NOINLINE void logprobs_clear(uint32_t position)
{
    for (uint32_t i = threadIdx.x; i < scored_count(); i += blockDim.x)
        scored_store(position + i, KEY_NONE, 0);
    top_store(position, 0);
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

static INLINE void scored_write()
{
    Shared &s = shared();
    uint64_t *keys = s.list_sums; /* in the caller's order */
    __syncthreads();
    for (uint32_t i = threadIdx.x; i < scored_count(); i += blockDim.x) {
        int64_t id = array_integer(&s.task.args.token_ids, s.output, i, s.token);
        s.list[i] = keys[i] = id_in_row(id) ? token_key((uint32_t)id, s.cut) : KEY_NONE;
    }
    bool ranked = array_present(&s.task.args.rank) && scored_count() > 0;
    if (ranked)
        ranks_count(scored_count());
    for (uint32_t i = threadIdx.x; i < scored_count(); i += blockDim.x)
        scored_store(s.position + i, keys[i], ranked ? key_rank(keys[i]) : 0);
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
    top_store(s.position, count);
}

/* Switches from the view that the draw used to the one that logprobs_mode names. */
static INLINE lpsd_status mode_tile_max()
{
    Shared &s = shared();
    const struct row &row = s.pass.row;
    const View &view = s.pass.view;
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
        return logprobs_clear(s.position);
    weigher_set(row_logprobs_temperature(&s.pass.row));
    uint64_t total = cut_weigh(s.cut);
    once([&] { s.log_total = log_total(total); });
    top_write();
    scored_write();
}

#endif
