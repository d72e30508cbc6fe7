/* The leader lists the row's best tokens, in rank order and with their running weight.
 *
 * If n segments reach a threshold then so do n tokens, so a histogram of the maxima gives a
 * threshold, and only the segments that reach it are read again. */
#ifndef LPSD_CUDA_FAST_LIST_CUH
#define LPSD_CUDA_FAST_LIST_CUH

#include "kernels/cuda/device/fast_read.cuh"

/* ---- Thresholds ---- */

constexpr float BINS_PER_NAT = 16;
constexpr uint32_t LAST_BIN = GAP_BINS - 1; /* holds all the rest, and is not counted */
/* Up to here, the maxima of whole race groups give a threshold that is nearly as good. */
constexpr uint32_t FEW_SOUGHT = 128;

/* Counts a value by its gap to the best. */
static INLINE void gap_count(float best, float value)
{
    float bin = fmaxf((best - value) * BINS_PER_NAT, 0);
    if (bin < LAST_BIN)
        atomicAdd(&fast().search.bins[(uint32_t)bin], 1);
}

static INLINE uint32_t race_group_count()
{
    return run_count() * (RUN / RACE_GROUP);
}

static INLINE uint4 &race_group_maxima(FastShared &block, uint32_t group)
{
    return reinterpret_cast<uint4 *>(block.found.maxima)[group];
}

static INLINE uint32_t highest(uint4 levels)
{
    return larger(larger(levels.x, levels.y), larger(levels.z, levels.w));
}

/* Brings the crew's maxima to the leader, and counts them. */
static INLINE void maxima_count(float best, uint32_t sought)
{
    FastShared &s = fast();
    const uint32_t groups = race_group_count();
    const bool coarse = sought <= FEW_SOUGHT && sought * 4 <= groups;
    NO_UNROLL
    for (uint32_t group = threadIdx.x; group < groups; group += blockDim.x) {
        uint4 levels =
            race_group_maxima(crew_block(group / (RUN / RACE_GROUP) & (s.blocks - 1)), group);
        race_group_maxima(s, group) = levels;
        gap_count(best, float_from_key(coarse ? highest(levels) : levels.x));
        if (coarse)
            continue;
        gap_count(best, float_from_key(levels.y));
        gap_count(best, float_from_key(levels.z));
        gap_count(best, float_from_key(levels.w));
    }
}

/* Sets FastShared::threshold to a level that `sought` of the counted values reach, but no lower
 * than `least`. A value in bin b has a gap below (b + 1) / 16, exactly
 * as well as rounded, so it is at least best - (b + 1) / 16. */
static INLINE void threshold_find(float best, uint32_t sought, uint32_t least)
{
    FastShared &s = fast();
    __syncthreads();
    if (threadIdx.x < WARP) {
        uint32_t bin = 0;
        uint32_t count;
        NO_UNROLL
        for (;; bin += WARP) {
            count = s.search.bins[bin + lane()];
            uint32_t sum = warp_add(count);
            if (sum >= sought || bin + WARP == GAP_BINS)
                break;
            sought -= sum;
        }
        bin += __popc(__ballot_sync(ALL_LANES, warp_scan(count) < sought));
        uint32_t level = bin < LAST_BIN ? float_key(best - (float)(bin + 1) / BINS_PER_NAT) : 0;
        if (lane() == 0) {
            s.threshold = larger(level, least);
            s.queued = s.listed = 0;
        }
    }
    __syncthreads();
}

/* ---- Candidates ---- */

/* Queues the segments that reach the threshold, and clears the histogram. */
static INLINE void segments_queue()
{
    FastShared &s = fast();
    const uint32_t threshold = s.threshold;
    const uint32_t groups = race_group_count();
    NO_UNROLL
    for (uint32_t group = threadIdx.x; group < groups; group += blockDim.x) {
        uint4 levels = race_group_maxima(s, group);
        uint32_t reaching = (levels.x >= threshold) | (levels.y >= threshold) << 1 |
                            (levels.z >= threshold) << 2 | (levels.w >= threshold) << 3;
        NO_UNROLL
        for (; reaching; reaching &= reaching - 1) {
            uint32_t place = atomicAdd(&s.queued, 1);
            if (place < MAX_CANDIDATES)
                s.search.segments[place] = (uint16_t)(group * 4 + lowest_bit(reaching));
        }
    }
    bins_reset();
    __syncthreads();
}

/* Lists the keys that reach the threshold, as far as they fit, and counts their gaps. */
static INLINE void segments_collect(float best)
{
    FastShared &s = fast();
    const FastReader reader;
    const float least = float_from_key(s.threshold);
    NO_UNROLL
    for (uint32_t at = threadIdx.x; at < s.queued * SEGMENT_LANES; at += blockDim.x) {
        uint32_t first =
            s.search.segments[at / SEGMENT_LANES] * SEGMENT + at % SEGMENT_LANES * GROUP;
        float values[GROUP];
        fast_group_read(values, reader, first);
        NO_UNROLL
        for (uint32_t rest = group_reaching(values, least); rest; rest &= rest - 1) {
            float value = group_get(values, lowest_bit(rest));
            uint32_t place = atomicAdd(&s.listed, 1);
            if (place < MAX_CANDIDATES)
                s.found.keys[place] = key_make(value, first + lowest_bit(rest));
            gap_count(best, value);
        }
    }
    __syncthreads();
}

/* Lists every token that reaches FastShared::threshold, which is `least` or leaves at least
 * FastShared::sought tokens. False if they do not fit. */
static INLINE bool candidates_find(float best, uint32_t least)
{
    const FastShared &s = fast();
    const uint32_t sought = s.sought;
    maxima_count(best, sought);
    /* Where the best tokens crowd into few segments, the first list is too long. Its tokens' own
     * histogram then gives a closer threshold. */
    NO_UNROLL
    for (bool again = false;; again = true) {
        threshold_find(best, sought, least);
        segments_queue();
        if (s.queued > MAX_CANDIDATES)
            return false;
        segments_collect(best);
        if (again || s.listed <= smaller(2 * sought + FEW_SOUGHT, MAX_CANDIDATES))
            return s.listed > 0 && s.listed <= MAX_CANDIDATES;
    }
}

/* ---- Sorting ---- */

constexpr uint32_t COUNT_SHIFT = 52;
constexpr uint64_t ONE_ENTRY = UINT64_C(1) << COUNT_SHIFT;
static_assert(MAX_CANDIDATES * WEIGHT_OF_BEST < ONE_ENTRY &&
                  MAX_CANDIDATES < 1 << (64 - COUNT_SHIFT),
              "neither half of an amount may overflow");

constexpr uint32_t CHUNK = 64;

static INLINE uint64_t amount_weight(uint64_t amount)
{
    return amount & (ONE_ENTRY - 1);
}

/* Each entry adds up the amounts of its chunk's entries that are not below it. The count in that
 * sum is its place. 2^SHIFT lanes share an entry. */
template <uint32_t SHIFT> static INLINE void chunks_sort(uint32_t from, uint32_t to, uint32_t count)
{
    constexpr uint32_t LANES = 1U << SHIFT;
    Entry *entries = fast().entries;
    NO_UNROLL
    for (uint32_t at = threadIdx.x; at - lane() < count * LANES; at += blockDim.x) {
        const uint32_t own = smaller(at / LANES, count - 1);
        const uint32_t begin = own / CHUNK * CHUNK;
        const uint64_t key = entries[from + own].key;
        const uint32_t end = from + smaller(begin + CHUNK, count);
        uint64_t sum = 0;
        NO_UNROLL
        for (uint32_t other = from + begin + at % LANES; other < end; other += LANES) {
            const Entry entry = entries[other];
            sum += entry.key >= key ? entry.amount : 0;
        }
        UNROLL
        for (uint32_t distance = 1; distance < LANES; distance *= 2)
            sum += (uint64_t)__shfl_xor_sync(ALL_LANES, (uint32_t)(sum >> 32), distance) << 32 |
                   __shfl_xor_sync(ALL_LANES, (uint32_t)sum, distance);
        if (at == own * LANES)
            entries[to + begin + (uint32_t)(sum >> COUNT_SHIFT) - 1] = {key, sum};
    }
}

/* Merges each two sorted chunks of `size`. An entry finds by bisection what the other chunk holds
 * above it. */
static INLINE void chunks_merge(uint32_t from, uint32_t to, uint32_t count, uint32_t size)
{
    Entry *entries = fast().entries;
    NO_UNROLL
    for (uint32_t own = threadIdx.x; own < count; own += blockDim.x) {
        Entry entry = entries[from + own];
        const uint32_t other = (own ^ size) & ~(size - 1);
        uint32_t low = other;
        uint32_t high = smaller(other + size, count);
        NO_UNROLL
        while (low < high) {
            uint32_t middle = (low + high) / 2;
            bool above = entries[from + middle].key > entry.key;
            low = above ? middle + 1 : low;
            high = above ? high : middle;
        }
        entry.amount += low > other ? entries[from + low - 1].amount : 0;
        entries[to + (own & ~(2 * size - 1)) + (uint32_t)(entry.amount >> COUNT_SHIFT) - 1] = entry;
    }
}

/* Where entries_sort leaves its result, since each of its passes moves the entries across. */
static INLINE uint32_t sorted_at(uint32_t from, uint32_t spare, uint32_t count)
{
    return __clz((int)((count - 1) / CHUNK)) % 2 ? from : spare;
}

/* Sorts the entries at `from` by descending key, and makes their amounts running sums. Their keys
 * must differ. */
NOINLINE void entries_sort(uint32_t from, uint32_t spare, uint32_t count)
{
    __syncthreads();
    if (count <= 2 * CHUNK)
        chunks_sort<3>(from, spare, count);
    else
        chunks_sort<0>(from, spare, count);
    __syncthreads();
    NO_UNROLL
    for (uint32_t size = CHUNK; size < count; size *= 2) {
        const uint32_t sorted = spare;
        spare = from;
        from = sorted;
        chunks_merge(from, spare, count, size);
        __syncthreads();
    }
}

/* Sorted entries. All lanes of a warp search them together. */
struct Ranking {
    uint32_t begin, count;

    INLINE const Entry &operator[](uint32_t index) const
    {
        return fast().entries[begin + index];
    }

    /* How many of the first entries satisfy f, which holds for a prefix. */
    template <class F> INLINE uint32_t leading(F f) const
    {
        uint32_t passed = 0;
        uint32_t votes;
        NO_UNROLL
        do {
            votes =
                __ballot_sync(ALL_LANES, passed + lane() < count && f((*this)[passed + lane()]));
            passed += __popc(votes);
        } while (votes == ALL_LANES);
        return passed;
    }

    INLINE uint32_t kept(uint64_t cut) const
    {
        return leading([&](const Entry &entry) { return entry.key >= cut; });
    }

    /* The first entry whose running weight is at least `need`, or `count`. */
    INLINE uint32_t reaching(uint64_t need) const
    {
        return leading([&](const Entry &entry) { return amount_weight(entry.amount) < need; });
    }

    /* Of the first `length` entries, which is not 0. */
    INLINE uint64_t weight(uint32_t length) const
    {
        return amount_weight((*this)[length - 1].amount);
    }
};

static INLINE uint64_t key_amount(LogitScale scale, uint64_t key)
{
    return ONE_ENTRY + weight_round(scale(key_value(key)));
}

static INLINE void candidates_rank()
{
    FastShared &s = fast();
    const uint32_t count = s.listed;
    NO_UNROLL
    for (uint32_t i = threadIdx.x; i < count; i += blockDim.x)
        s.entries[count + i] = {s.found.keys[i], key_amount(s.scale, s.found.keys[i])};
    if (threadIdx.x == 0)
        s.ranked_at = sorted_at(count, 0, count);
    entries_sort(count, 0, count);
}

/* After candidates_rank. */
static INLINE Ranking ranked()
{
    return {fast().ranked_at, fast().listed};
}

/* The candidates are exactly the tokens that this cut keeps. */
static INLINE uint64_t listed_from()
{
    return level_cut(fast().threshold);
}

#endif
