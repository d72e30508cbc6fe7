/* Reads a view's values a group at a time. Fetching only starts the loads, so that a thread can
 * have several groups in flight before it decodes the first. */
#ifndef LPSD_CUDA_READER_CUH
#define LPSD_CUDA_READER_CUH

#include "kernels/cuda/device/state.cuh"

constexpr uint32_t VECTOR_BYTES = sizeof(uint4);
constexpr uint32_t GROUP_BITS = (1U << GROUP) - 1;

/* The part of the view that every load needs, in registers. */
struct Reader {
    const char *logits;
    const uint32_t *mask;
    int32_t limit;
    bool bf16;
    bool special; /* the view does more than apply one mask to logits */
};

/* The bytes of a bitmap that hold a group's bits. */
struct BitBytes {
    uint32_t low, high;
};

struct Fetched {
    uint4 vectors[2]; /* a 16-bit type needs only the first */
    BitBytes mask;
};

static INLINE Reader reader_make()
{
    const View &view = shared().pass.view;
    bool special =
        (view.second_mask != nullptr) | view.probs | view.forgiving | view.stopped | view.penalized;
    return {view.logits, view.mask, (int32_t)view.limit, view.type == LPSD_BF16, special};
}

/* A bit for each of the group's ids that lies in [0, end). */
static INLINE uint32_t group_within(int32_t first, int32_t end)
{
    uint32_t bits = first < 0 ? GROUP_BITS << -first & GROUP_BITS : GROUP_BITS;
    int32_t room = end - first;
    return room >= (int32_t)GROUP ? bits : room <= 0 ? 0 : bits & ((1U << room) - 1);
}

static INLINE bool group_is_whole(int32_t first, int32_t end)
{
    return first >= 0 && first + (int32_t)GROUP <= end;
}

static INLINE const uint8_t *bits_address(const uint32_t *bitmap, int32_t first)
{
    return reinterpret_cast<const uint8_t *>(in_global(bitmap)) + (first >> 3);
}

/* A bitmap may end at `limit`, so no byte past that id's is read. */
static INLINE BitBytes bits_fetch(const uint32_t *bitmap, int32_t first, int32_t limit)
{
    const uint8_t *bytes = bits_address(bitmap, first);
    bool low = (uint32_t)first < (uint32_t)limit;
    bool high = (first & 7) != 0 && (first | 7) + 1 < limit;
    return {low ? bytes[0] : 0U, high ? bytes[1] : 0U};
}

/* The low GROUP bits of the result are the group's; the others mean nothing. */
static INLINE uint32_t bits_decode(BitBytes bytes, int32_t first)
{
    return (bytes.low | bytes.high << 8) >> (first & 7);
}

static INLINE uint32_t bits_read(const uint32_t *bitmap, int32_t first, int32_t limit)
{
    return bits_decode(bits_fetch(bitmap, first, limit), first);
}

/* WIDE says that the type is f32. */
template <bool WIDE> static INLINE const uint4 *group_address(const Reader &reader, int32_t first)
{
    return reinterpret_cast<const uint4 *>(in_global(reader.logits) + first * (WIDE ? 4 : 2));
}

/* A group at either end of the row is left to group_decode. */
template <bool WIDE> static INLINE Fetched group_fetch(const Reader &reader, int32_t first)
{
    Fetched fetched = {{}, {UINT8_MAX, UINT8_MAX}};
    if (group_is_whole(first, reader.limit)) {
        fetched.vectors[0] = group_address<WIDE>(reader, first)[0];
        if (WIDE)
            fetched.vectors[1] = group_address<WIDE>(reader, first)[1];
    }
    if (reader.mask)
        fetched.mask = bits_fetch(reader.mask, first, reader.limit);
    return fetched;
}

/* Registers cannot be indexed, so these two look at the whole group. */
static INLINE float group_get(const float *values, uint32_t place)
{
    float value = values[0];
    UNROLL
    for (uint32_t i = 1; i < GROUP; i++)
        value = i == place ? values[i] : value;
    return value;
}

static INLINE void group_set(float *values, uint32_t place, float value)
{
    UNROLL
    for (uint32_t i = 0; i < GROUP; i++)
        values[i] = i == place ? value : values[i];
}

template <bool WIDE>
static INLINE void group_widen(float *values, const Reader &reader, const Fetched &fetched)
{
    const uint4 &a = fetched.vectors[0];
    const uint4 &b = fetched.vectors[1];
    const uint32_t words[GROUP] = {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
    if (WIDE) {
        UNROLL
        for (uint32_t i = 0; i < GROUP; i++)
            values[i] = float_from_bits(words[i]);
    } else if (reader.bf16) {
        UNROLL
        for (uint32_t i = 0; i < GROUP; i++)
            values[i] = bf16_to_float((uint16_t)(words[i / 2] >> i % 2 * 16));
    } else {
        UNROLL
        for (uint32_t i = 0; i < GROUP; i++)
            values[i] = widen_f16((uint16_t)(words[i / 2] >> i % 2 * 16));
    }
}

static INLINE void group_allow(float *values, uint32_t allowed)
{
    UNROLL
    for (uint32_t i = 0; i < GROUP; i++)
        values[i] = allowed >> i & 1 ? values[i] : -INFINITY;
}

/* NaN if any value is. */
static INLINE float group_max(const float *values)
{
    float most = values[0];
    UNROLL
    for (uint32_t i = 1; i < GROUP; i++)
        most = max_or_nan(most, values[i]);
    return most;
}

/* A bit for each value that is at least `least`. */
static INLINE uint32_t group_reaching(const float *values, float least)
{
    uint32_t bits = 0;
    UNROLL
    for (uint32_t i = 0; i < GROUP; i++)
        bits |= (uint32_t)(values[i] >= least) << i;
    return bits;
}

/* Stop ids, bias, penalties, probabilities and the like. Returns what is still allowed. */
static INLINE uint32_t group_refine(float *values, uint32_t allowed, int32_t first)
{
    const View &view = shared().pass.view;
    int32_t limit = (int32_t)view.limit;
    if (view.second_mask)
        allowed &= bits_read(view.second_mask, first, limit);
    if (view.stopped)
        allowed &= ~bits_read(scratch_bitmap(BITMAP_STOPS), first, limit);
    uint32_t penalized =
        view.penalized ? allowed & bits_read(scratch_bitmap(BITMAP_PENALIZED), first, limit) : 0;
    if (penalized & GROUP_BITS) {
        const uint32_t *notes = scratch_notes();
        UNROLL
        for (int32_t i = 0; i < (int32_t)GROUP; i++)
            if (penalized >> i & 1)
                values[i] = float_from_bits(notes[first + i]);
    }
    if (view.probs) {
        UNROLL
        for (uint32_t i = 0; i < GROUP; i++)
            values[i] = values[i] > 0 ? values[i] : values[i] == 0 ? -INFINITY : INFINITY;
    }
    if (view.forgiving) {
        UNROLL
        for (uint32_t i = 0; i < GROUP; i++)
            values[i] = values[i] < INFINITY ? values[i] : -INFINITY;
    }
    return allowed;
}

template <bool WIDE>
static INLINE void group_decode(float *values, const Reader &reader, const Fetched &fetched,
                                int32_t first)
{
    group_widen<WIDE>(values, reader, fetched);
    uint32_t allowed = bits_decode(fetched.mask, first);
    if (!group_is_whole(first, reader.limit)) {
        allowed &= group_within(first, reader.limit);
        uint32_t type = WIDE ? LPSD_F32 : reader.bf16 ? LPSD_BF16 : LPSD_F16;
        NO_UNROLL
        for (uint32_t rest = allowed; rest; rest &= rest - 1)
            group_set(values, lowest_bit(rest),
                      logit_at(in_global(reader.logits), type, (uint32_t)first + lowest_bit(rest)));
    }
    if (reader.special)
        allowed = group_refine(values, allowed, first);
    group_allow(values, allowed);
}

static INLINE void group_read(float *values, const Reader &reader, int32_t first)
{
    if (shared().pass.view.type == LPSD_F32)
        group_decode<true>(values, reader, group_fetch<true>(reader, first), first);
    else
        group_decode<false>(values, reader, group_fetch<false>(reader, first), first);
}

/* Bans the tokens that a cut does not keep. */
static INLINE void group_cut(float *values, int32_t first, uint64_t cut)
{
    float least = key_value(cut);
    int32_t last_tied = (int32_t)key_id(cut) - first;
    UNROLL
    for (int32_t i = 0; i < (int32_t)GROUP; i++)
        values[i] =
            values[i] > least || (values[i] == least && i <= last_tied) ? values[i] : -INFINITY;
}

/* A token's key, or KEY_NONE if the cut does not keep it. `id` is below LPSD_MAX_VOCAB. */
NOINLINE uint64_t token_key(uint32_t id, uint64_t cut)
{
    uint32_t place = (id + shared().pass.view.skew) % GROUP;
    float values[GROUP];
    group_read(values, reader_make(), (int32_t)(id - place));
    float value = group_get(values, place);
    uint64_t key = key_make(value, id);
    return value < INFINITY && key >= cut ? key : KEY_NONE;
}

#endif
