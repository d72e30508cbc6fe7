/* Draws one of the tokens that Shared::cut keeps, into Shared::token. If the row has changed so
 * that the weights no longer add up, the token stays as it was. */
#ifndef LPSD_CUDA_DRAW_CUH
#define LPSD_CUDA_DRAW_CUH

#include "kernels/cuda/device/select.cuh"

NOINLINE uint64_t target_find(enum rng_purpose purpose, uint64_t total)
{
    return draw_target(row_random(&shared().pass.row, purpose), total);
}

/* The list is in rank order and the draw in id order, so each thread adds up what comes before its
 * own token. */
static INLINE void draw_from_list(uint32_t kept, enum rng_purpose purpose)
{
    Shared &s = shared();
    uint64_t target = target_find(purpose, sums_before(s.list_sums, kept));
    __syncthreads();
    for (uint32_t own = threadIdx.x; own < kept; own += blockDim.x) {
        uint32_t id = key_id(s.list[own]);
        uint64_t before = 0;
        uint64_t previous = 0;
        for (uint32_t i = 0; i < kept; i++) {
            before += key_id(s.list[i]) < id ? s.list_sums[i] - previous : 0;
            previous = s.list_sums[i];
        }
        uint64_t weight = s.list_sums[own] - sums_before(s.list_sums, own);
        if (before <= target && target - before < weight)
            s.token = id;
    }
    __syncthreads();
}

static INLINE void draw_from_tile(uint32_t tile, uint64_t target, bool residual)
{
    Shared &s = shared();
    const View &view = s.pass.view;
    uint32_t size = view.tile_steps * STEP;
    uint32_t end = smaller((tile + 1) * size - view.skew, view.limit);
    for (uint32_t begin = tile ? tile * size - view.skew : 0; begin < end; begin += BINS) {
        uint32_t count = smaller(end - begin, BINS);
        __syncthreads();
        for (uint32_t i = threadIdx.x; i < count; i += blockDim.x) {
            uint64_t key = token_key(begin + i, s.cut);
            s.sums[i] = key == KEY_NONE ? 0 : token_weigh(key_value(key), begin + i, residual);
        }
        sums_accumulate(s.sums, count);
        uint32_t index = sums_search(s.sums, count, target);
        if (index < count)
            return once([&] { s.token = begin + index; });
        target -= s.sums[count - 1];
    }
}

/* False if nothing has any weight. */
static INLINE bool draw_from_row(enum rng_purpose purpose, bool residual)
{
    const Shared &s = shared();
    uint64_t total = tiles_weigh(residual ? PASS_WEIGH_RESIDUAL : PASS_WEIGH, s.cut);
    uint64_t target = target_find(purpose, total);
    uint32_t tile = sums_search(s.sums, s.pass.view.tiles, target);
    if (tile == s.pass.view.tiles)
        return false;
    draw_from_tile(tile, target - sums_before(s.sums, tile), residual);
    return true;
}

NOINLINE void race_list(uint32_t kept)
{
    Shared &s = shared();
    Runner best = {};
    for (uint32_t i = threadIdx.x; i < kept; i += blockDim.x)
        best = runner_better(best, {token_race(&s.pass.race, s.list[i], &s.lead), s.list[i]});
    best = warp_winner(best);
    if (lane() == 0)
        warp_winners()[threadIdx.x / WARP] = best;
}

NOINLINE void race_finish(uint32_t warps)
{
    __syncthreads();
    if (threadIdx.x < WARP) {
        Runner best = {};
        for (uint32_t warp = lane(); warp < warps; warp += WARP)
            best = runner_better(best, warp_winners()[warp]);
        best = warp_winner(best);
        if (lane() == 0 && best.score)
            shared().token = key_id(best.key);
    }
    __syncthreads();
}

static INLINE void draw_by_race()
{
    Shared &s = shared();
    const struct row &row = s.pass.row;
    once([&] {
        s.pass.race = race_make(row.seed, row.offset, row.stream, row.temperature, row.probs);
        s.lead = LEVEL_BANNED;
    });
    if (list_covers(s.cut)) {
        race_list(list_kept(s.cut));
        return race_finish(blockDim.x / WARP);
    }
    /* The best tokens run first, so that the lead they set rules out most tiles. */
    if (level_cut(s.best) > s.cut)
        cluster_run_range(PASS_RACE, level_cut(s.best));
    cluster_run_range(PASS_RACE, s.cut);
    race_finish(cluster_threads() / WARP);
}

static INLINE void draw(enum rng_purpose purpose)
{
    const Shared &s = shared();
    if (purpose == RNG_DRAW && s.pass.row.draw == LPSD_DRAW_RACE && !row_greedy(&s.pass.row))
        return draw_by_race();
    if (purpose == RNG_RESIDUAL && draw_from_row(purpose, true))
        return;
    uint32_t kept = list_covers(s.cut) ? list_kept(s.cut) : UINT32_MAX;
    if (kept <= SHORT_LIST)
        draw_from_list(kept, purpose);
    else
        draw_from_row(purpose, false);
}

#endif
