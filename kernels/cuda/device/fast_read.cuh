/* How the fast path reads a row: once whole, for its segments' maxima, and then in places.
 *
 * Penalties stay out of the whole read. It treats the tokens of the history as banned, and each of
 * them then raises its segment's maximum to its penalized value. */
#ifndef LPSD_CUDA_FAST_READ_CUH
#define LPSD_CUDA_FAST_READ_CUH

#include "kernels/cuda/device/fast_state.cuh"
#include "kernels/cuda/device/penalties.cuh"

/* What every load needs, in registers. */
struct FastReader {
    const char *logits = fast().logits;
    const uint32_t *mask = fast().mask;
    const uint32_t *grammar_mask = fast().grammar_mask;
    const uint32_t *marks = fast().marks;
    uint32_t limit = fast().limit;
    uint32_t type = fast().tables.logits_type;

    /* A bit for each allowed token of a segment. Those past the row's end have none. */
    INLINE uint32_t allowed(uint32_t segment) const
    {
        if (segment * SEGMENT >= limit)
            return 0;
        uint32_t bits = UINT32_MAX >> (SEGMENT - smaller(limit - segment * SEGMENT, SEGMENT));
        if (mask)
            bits &= in_global(mask)[segment];
        if (grammar_mask)
            bits &= in_global(grammar_mask)[segment];
        return bits;
    }

    INLINE uint32_t marked(uint32_t segment) const
    {
        return marks && segment * SEGMENT < limit ? in_global(marks)[segment] : 0;
    }

    /* A group past the limit allows nothing, so it loads the last one in its place. */
    template <bool WIDE> INLINE Fetched fetch(uint32_t group) const
    {
        group = smaller(group, (limit - 1) / GROUP);
        const uint4 *vectors =
            reinterpret_cast<const uint4 *>(in_global(logits)) + group * (WIDE ? 2 : 1);
        return {{vectors[0], WIDE ? vectors[1] : uint4{}}, {}};
    }

    INLINE Fetched fetch_any(uint32_t group) const
    {
        return type == LPSD_F32 ? fetch<true>(group) : fetch<false>(group);
    }
};

template <uint32_t TYPE> static INLINE void fetched_widen(float *values, const Fetched &fetched)
{
    group_widen<TYPE == LPSD_F32>(values, {nullptr, nullptr, 0, TYPE == LPSD_BF16, false}, fetched);
}

static INLINE uint32_t run_count()
{
    return (fast().limit + RUN - 1) / RUN;
}

/* Calls f(run) for each run of this warp. */
template <class F> static INLINE void runs_each(F f)
{
    const uint32_t runs = run_count();
    const uint32_t step = blockDim.x / WARP * fast().blocks;
    NO_UNROLL
    for (uint32_t run = threadIdx.x / WARP * fast().blocks + fast().rank; run < runs; run += step)
        f(run);
}

/* ---- Penalties. A block counts the ids of its own runs, so no other need wait for it. ---- */

static INLINE uint32_t *fast_notes()
{
    return in_global(fast().marks) + PLAN_BITMAP_WORDS(fast().tables.logits.cols);
}

NOINLINE float value_penalize(float value, uint32_t id)
{
    uint32_t note = fast_notes()[id];
    if (!(value > -INFINITY))
        return value;
    struct row row;
    row.repetition_penalty = column_real(FAST_REPETITION_PENALTY);
    row.frequency_penalty = column_real(FAST_FREQUENCY_PENALTY);
    row.presence_penalty = column_real(FAST_PRESENCE_PENALTY);
    return row_adjust(&row, value, 0, note & NOTE_REPEATED, note & ~NOTE_REPEATED);
}

/* row_history_id, or UINT32_MAX for an id past 32 bits. No branch waits for the load. */
static INLINE uint32_t history_fetch(uint32_t index)
{
    const History &history = fast().history;
    bool drafted = index >= history.ids.len;
    const id_list &list = drafted ? history.drafts : history.ids;
    bool wide = list.type == LPSD_I64 || list.type == LPSD_U64;
    uint64_t at = (uint64_t)list.start + (drafted ? index - history.ids.len : index);
    const uint32_t *words = reinterpret_cast<const uint32_t *>(in_global(list.row)) + (at << wide);
    uint32_t low = READ_ONCE(uint32_t, words);
    return wide && READ_ONCE(uint32_t, words + 1) ? UINT32_MAX : low;
}

/* Calls f(id, index) for each penalized entry of the history that lies in this block's runs. */
template <class F> static INLINE void history_each(F f)
{
    constexpr uint32_t DEPTH = 2; /* loads in flight */
    const FastShared &s = fast();
    NO_UNROLL
    for (uint32_t at = smaller(s.history.repetition_from, s.history.count_from) + threadIdx.x;
         at < s.history.len; at += DEPTH * blockDim.x) {
        uint32_t ids[DEPTH];
        UNROLL
        for (uint32_t i = 0; i < DEPTH; i++)
            ids[i] = history_fetch(smaller(at + i * blockDim.x, s.history.len - 1));
        UNROLL
        for (uint32_t i = 0; i < DEPTH; i++)
            if (at + i * blockDim.x < s.history.len && ids[i] < s.limit &&
                (ids[i] / RUN & (s.blocks - 1)) == s.rank)
                f(ids[i], at + i * blockDim.x);
    }
}

/* Leaves the marks ready to read, and the notes ready after the next barrier. */
NOINLINE void history_count()
{
    const FastShared &s = fast();
    uint32_t *marks = in_global(s.marks);
    uint32_t *notes = fast_notes();
    runs_each([&](uint32_t run) {
        if (run * RUN + lane() * SEGMENT < s.limit)
            marks[run * WARP + lane()] = 0;
    });
    __syncthreads();
    history_each([&](uint32_t id, uint32_t) {
        atomicOr(marks + id / SEGMENT, 1U << id % SEGMENT);
        atomicExch(notes + id, 0);
    });
    __syncthreads();
    history_each([&](uint32_t id, uint32_t index) {
        if (index >= s.history.repetition_from)
            atomicOr(notes + id, NOTE_REPEATED);
        if (index >= s.history.count_from)
            atomicAdd(notes + id, 1);
    });
}

/* Returns the highest level that this thread has seen. */
NOINLINE uint32_t history_maxima()
{
    const FastReader reader;
    uint32_t best = LEVEL_BANNED;
    __syncthreads();
    history_each([&](uint32_t id, uint32_t) {
        float value = value_penalize(logit_at(in_global(reader.logits), reader.type, id), id);
        if (reader.allowed(id / SEGMENT) >> id % SEGMENT & 1) {
            atomicMax(&fast().found.maxima[id / SEGMENT], value_level(value));
            best = larger(best, value_level(value));
        }
    });
    return best;
}

/* ---- The whole read ---- */

/* Each load of a warp is contiguous, so four neighbouring lanes share a segment. Returns the
 * highest level that this thread has stored. */
template <uint32_t TYPE> static INLINE uint32_t runs_read()
{
    constexpr uint32_t LOADS = RUN / STEP;
    static_assert(LOADS == SEGMENT_LANES, "each of a segment's lanes stores one load's maximum");
    const FastReader reader;
    const uint32_t part = lane() % SEGMENT_LANES;
    uint32_t best = LEVEL_BANNED;
    runs_each([&](uint32_t run) {
        Fetched fetched[LOADS];
        UNROLL
        for (uint32_t i = 0; i < LOADS; i++)
            fetched[i] = reader.fetch<TYPE == LPSD_F32>((run * LOADS + i) * WARP + lane());
        uint32_t segment = run * WARP + lane();
        uint32_t allowed = reader.allowed(segment) & ~reader.marked(segment);
        float own = 0;
        UNROLL
        for (uint32_t i = 0; i < LOADS; i++) {
            float values[GROUP];
            fetched_widen<TYPE>(values, fetched[i]);
            uint32_t holder = i * (STEP / SEGMENT) + lane() / SEGMENT_LANES;
            group_allow(values, __shfl_sync(ALL_LANES, allowed, holder) >> part * GROUP);
            float most = group_max(values);
            UNROLL
            for (uint32_t distance = 1; distance < SEGMENT_LANES; distance *= 2)
                most = max_or_nan(
                    most, float_from_bits(__shfl_xor_sync(ALL_LANES, float_bits(most), distance)));
            own = part == i ? most : own;
        }
        fast().found.maxima[run * WARP + part * (STEP / SEGMENT) + lane() / SEGMENT_LANES] =
            value_level(own);
        best = larger(best, value_level(own));
    });
    return best;
}

/* Finds the maxima of this block's runs, and FastShared::best. */
static INLINE void maxima_find()
{
    FastShared &s = fast();
    if (s.marks)
        history_count();
    uint32_t best = s.tables.logits_type == LPSD_BF16  ? runs_read<LPSD_BF16>()
                    : s.tables.logits_type == LPSD_F32 ? runs_read<LPSD_F32>()
                                                       : runs_read<LPSD_F16>();
    if (s.marks)
        best = larger(best, history_maxima());
    best = warp_max(best);
    if (lane() == 0)
        atomicMax(&s.best, best);
}

/* ---- Later reads ---- */

/* The low bits of `allowed` and `marked` are the group's. */
static INLINE void fast_group_decode(float *values, const FastReader &reader,
                                     const Fetched &fetched, uint32_t first, uint32_t allowed,
                                     uint32_t marked)
{
    if (reader.type == LPSD_BF16)
        fetched_widen<LPSD_BF16>(values, fetched);
    else if (reader.type == LPSD_F32)
        fetched_widen<LPSD_F32>(values, fetched);
    else
        fetched_widen<LPSD_F16>(values, fetched);
    group_allow(values, allowed);
    NO_UNROLL
    for (marked &= allowed & GROUP_BITS; marked; marked &= marked - 1) {
        uint32_t place = lowest_bit(marked);
        group_set(values, place, value_penalize(group_get(values, place), first + place));
    }
}

/* A group's values as the filters see them. */
static INLINE void fast_group_read(float *values, const FastReader &reader, uint32_t first)
{
    const Fetched fetched = reader.fetch_any(first / GROUP);
    fast_group_decode(values, reader, fetched, first,
                      reader.allowed(first / SEGMENT) >> first % SEGMENT,
                      reader.marked(first / SEGMENT) >> first % SEGMENT);
}

static INLINE uint64_t group_weigh(const float *values, LogitScale scale)
{
    uint64_t sum = 0;
    UNROLL
    for (uint32_t i = 0; i < GROUP; i++)
        sum += weight_round(scale(values[i]));
    return sum;
}

/* Leaves in each warp's `weights` what its tokens weigh: those that the order's base keeps, and
 * those above its pivot. */
NOINLINE void runs_weigh()
{
    const Order order = fast().order;
    const FastReader reader;
    WeightPair sums = {};
    runs_each([&](uint32_t run) {
        const uint32_t segment = run * WARP + lane();
        const uint32_t allowed = reader.allowed(segment);
        const uint32_t marked = reader.marked(segment);
        uint32_t first = run * RUN + lane() * GROUP;
        Fetched next = reader.fetch_any(first / GROUP);
        NO_UNROLL
        for (uint32_t holder = lane() / SEGMENT_LANES; holder < WARP;
             holder += STEP / SEGMENT, first += STEP) {
            float values[GROUP];
            fast_group_decode(values, reader, next, first,
                              __shfl_sync(ALL_LANES, allowed, holder) >> first % SEGMENT,
                              __shfl_sync(ALL_LANES, marked, holder) >> first % SEGMENT);
            if (holder + STEP / SEGMENT < WARP)
                next = reader.fetch_any((first + STEP) / GROUP);
            if (order.base != KEEP_ALL)
                group_cut(values, (int32_t)first, order.base);
            sums.first += group_weigh(values, order.scale);
            if (order.pivot != KEY_NONE && group_max(values) >= key_value(order.pivot)) {
                group_cut(values, (int32_t)first, order.pivot + 1);
                sums.second += group_weigh(values, order.scale);
            }
        }
    });
    sums = {warp_add_wide<64>(sums.first), warp_add_wide<64>(sums.second)};
    if (lane() == 0)
        fast().weights[threadIdx.x / WARP] = sums;
}

#endif
