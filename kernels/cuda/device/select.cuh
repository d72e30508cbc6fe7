/* Finds where the filters cut the ranking, without sorting the row.
 *
 * The tiles' maxima give a bound that only a few tokens reach. Those are listed, and most rows are
 * settled there. For the others, histograms narrow down the keys until the rest fits the list. */
#ifndef LPSD_CUDA_SELECT_CUH
#define LPSD_CUDA_SELECT_CUH

#include "kernels/cuda/device/list.cuh"

/* With top_p alone, the search first lists about this many of the best tokens. */
constexpr uint32_t LIKELY_NUCLEUS = 64;
constexpr uint32_t LEVELS_PER_OCTAVE = 1U << 23;

/* The shortest prefix of the ranking that amounts to some number of tokens, or some weight. */
struct Prefix {
    uint64_t cut;    /* KEEP_ALL if there is none */
    uint64_t amount; /* 0 if there is none */
};

/* Needs the view's best value, which view_tile_max finds. */
NOINLINE void weigher_set(float temperature)
{
    Shared &s = shared();
    once([&] {
        s.pass.weigher = weigher_make(float_from_key(s.best), temperature, s.pass.view.probs);
    });
    if (s.listed_from != KEY_NONE)
        list_weigh();
}

/* Leaves running sums of the tiles' weights, and returns the last. */
static INLINE uint64_t tiles_weigh(PassKind kind, uint64_t cut)
{
    Shared &s = shared();
    cluster_run_range(kind, cut);
    sums_accumulate(s.sums, s.pass.view.tiles);
    return s.sums[s.pass.view.tiles - 1];
}

static INLINE uint64_t cut_weigh(uint64_t cut)
{
    if (list_covers(cut))
        return sums_before(shared().list_sums, list_kept(cut));
    return tiles_weigh(PASS_WEIGH, cut);
}

/* A cut that keeps at least `count` tokens, since that many tiles reach it; or KEEP_ALL. */
static INLINE uint64_t tiles_bound(uint32_t count)
{
    const Shared &s = shared();
    if (count == 1)
        return level_cut(s.best);
    if (count > smaller<uint32_t>(s.pass.view.tiles, blockDim.x))
        return KEEP_ALL;

    uint32_t own = LEVEL_BANNED;
    for (uint32_t tile = threadIdx.x; tile < s.pass.view.tiles; tile += blockDim.x)
        own = larger(own, s.tile_max[tile]);
    uint32_t low = key_level(KEEP_ALL);
    uint32_t high = s.best;
    /* A bisection that starts near the best, where the answer usually is. */
    for (uint64_t reach = LEVELS_PER_OCTAVE; low < high; reach *= 2) {
        uint32_t middle = high - (uint32_t)smaller<uint64_t>((high - low) / 2, reach);
        uint32_t reaching = (uint32_t)__syncthreads_count(own >= middle);
        if (reaching < count) {
            high = middle - 1;
            continue;
        }
        low = middle;
        if (reaching <= count + count / 4) /* close enough */
            break;
    }
    return level_cut(low);
}

NOINLINE void bound_find(uint32_t count, uint64_t threshold)
{
    uint64_t bound = count ? larger(threshold, tiles_bound(count)) : threshold;
    once([&] {
        shared().bound = bound;
        shared().sought = count;
    });
}

/* Sets Shared::bound to `threshold`, or higher while that still keeps `count` tokens, and lists
 * what it keeps if that is likely to fit. A `count` of 0 leaves it at `threshold`. */
static INLINE void head_collect(uint32_t count, uint64_t threshold)
{
    const Shared &s = shared();
    bound_find(count, threshold);
    bool sparse = s.sought && s.sought <= smaller<uint32_t>(s.pass.view.tiles, blockDim.x);
    if (s.bound > KEEP_ALL || sparse || s.pass.view.limit <= LIST_SIZE)
        list_collect(s.bound);
}

static INLINE Prefix list_prefix(bool by_weight, uint64_t need)
{
    const Shared &s = shared();
    uint64_t last = by_weight ? sums_search(s.list_sums, s.list_length, need - 1) : need - 1;
    if (last >= s.list_length)
        return {KEEP_ALL, 0};
    return {s.list[last], by_weight ? s.list_sums[last] : need};
}

/* The least key whose weight falls in one of the first `bins` bins; one above the best for none.
 * In each round, every thread tries one level. */
NOINLINE uint64_t weight_bins_cut(uint32_t bins)
{
    uint32_t low = key_level(KEEP_ALL);
    uint32_t high = shared().best + 1;
    while (low < high) {
        uint32_t stride = (high - low - 1) / blockDim.x + 1;
        uint64_t level = low + (uint64_t)threadIdx.x * stride;
        bool outside =
            level < high && weight_bin(value_weigh_real(float_from_key((uint32_t)level))) >= bins;
        uint32_t below = (uint32_t)__syncthreads_count(outside);
        if (below == 0)
            break;
        low += (below - 1) * stride + 1;
        high = low + smaller(stride - 1, high - low);
    }
    return level_cut(low);
}

/* Narrows `search` to the bin in which the prefix ends; false if the range has too little. */
static INLINE bool search_narrow(PassKind kind)
{
    Shared &s = shared();
    Search &search = s.search;
    cluster_run_range(kind, search.low, search.high);
    bins_merge(BINS);
    uint32_t bin = sums_search(s.sums, BINS, search.need - search.above - 1);
    if (bin == BINS)
        return false;

    uint64_t low, high;
    if (s.pass.kind == PASS_WEIGH_BY_WEIGHT) {
        low = weight_bins_cut(bin + 1);
        high = weight_bins_cut(bin) - 1;
    } else {
        uint32_t shift = key_bin_shift(search.low, search.high);
        high = search.high - ((uint64_t)bin << shift);
        low = high - smaller(high, (UINT64_C(1) << shift) - 1);
    }
    once([&] {
        search.low = larger(search.low, low);
        search.high = smaller(search.high, high);
        search.above += sums_before(s.sums, bin);
        search.inside = s.sums[bin] - sums_before(s.sums, bin);
    });
    return true;
}

/* Every round but the first takes KEY_BIN_BITS off the range, and a single key fits the list, so
 * there are at most seven. */
static INLINE Prefix prefix_search(bool by_weight, uint64_t need, uint64_t threshold)
{
    Shared &s = shared();
    const Search &search = s.search;
    once([&] { s.search = {threshold, level_cut(s.best) | ID_MASK, need, 0, 0}; });
    for (PassKind kind = by_weight ? PASS_WEIGH_BY_WEIGHT : PASS_COUNT_BY_KEY;;
         kind = by_weight ? PASS_WEIGH_BY_KEY : PASS_COUNT_BY_KEY) {
        if (!search_narrow(kind))
            return {KEEP_ALL, 0};
        /* No token in the range amounts to less, so this bounds their number. */
        uint64_t least = by_weight ? value_weigh(key_value(search.low)) : 1;
        if (search.inside <= least * LIST_SIZE)
            break;
    }

    /* If the whole prefix fits the list, what follows can use it too. */
    if (!by_weight && search.above + search.inside <= LIST_SIZE)
        once([&] { s.search.high = KEY_NONE, s.search.above = 0; });
    list_collect(search.low, search.high);
    Prefix prefix = list_prefix(by_weight, search.need - search.above);
    return {prefix.cut, prefix.amount ? search.above + prefix.amount : 0};
}

/* A prefix that would reach below `threshold` may be reported as none. */
static INLINE Prefix prefix_find(bool by_weight, uint64_t need, uint64_t threshold)
{
    if (shared().listed_from != KEY_NONE) {
        Prefix prefix = list_prefix(by_weight, need);
        if (prefix.amount || list_covers(threshold))
            return prefix;
    }
    return prefix_search(by_weight, need, threshold);
}

/* The cut that keeps the best `count` tokens of those that `threshold` keeps. */
static INLINE uint64_t best_find(uint32_t count, uint64_t threshold)
{
    head_collect(count, threshold);
    uint64_t cut = prefix_find(false, shared().sought, shared().bound).cut;
    return larger(shared().bound, cut);
}

NOINLINE void min_p_apply()
{
    Shared &s = shared();
    once([&] { s.cut = level_cut(float_key(min_p_threshold(&s.pass.weigher, s.filters.min_p))); });
}

static INLINE void cut_raise(uint64_t cut)
{
    once([&] { shared().cut = larger(shared().cut, cut); });
}

/* Narrows Shared::cut, and returns the cut whose weight top_p takes its share of. */
static INLINE uint64_t top_k_apply()
{
    const Shared &s = shared();
    const filter_plan &filters = s.filters;
    uint64_t by_top_k = KEEP_ALL;
    if (filters.top_k) {
        /* If top_p takes its share of what top_k alone keeps, min_p must not cut that short. */
        bool is_base = filters.top_k_in_base && !filters.min_p_in_base;
        by_top_k = best_find(filters.top_k, is_base ? KEEP_ALL : s.cut);
        cut_raise(by_top_k);
    } else {
        head_collect(filters.top_p < 1 ? LIKELY_NUCLEUS : 0, s.cut);
    }
    return filters.min_p_in_base ? s.cut : filters.top_k_in_base ? by_top_k : KEEP_ALL;
}

static INLINE void top_p_apply(uint64_t base)
{
    const Shared &s = shared();
    uint64_t need = top_p_need(s.filters.top_p, s.filters.top_p_rule, cut_weigh(base));
    Prefix prefix = prefix_find(true, need, s.cut);
    /* A prefix has two tokens or more if it outweighs the best. Keys are distinct integers, so
     * raising the cut by one drops exactly the last token. */
    bool drop_last = s.filters.top_p_rule == LPSD_TOP_P_WITHIN && prefix.amount > WEIGHT_OF_BEST;
    cut_raise(prefix.cut + drop_last);
}

/* After row_tile_max: sets Shared::cut, and the weigher for the draw. */
static INLINE void cut_find()
{
    const filter_plan &filters = shared().filters;
    weigher_set(filters.filter_temperature);
    if (filters.min_p > 0)
        min_p_apply();
    uint64_t base = top_k_apply();
    if (filters.top_p < 1)
        top_p_apply(base);
    if (filters.draw_temperature != filters.filter_temperature)
        weigher_set(filters.draw_temperature);
}

#endif
