/* The pass that writes over banned tokens. It may store a kept token's own bits again, so if two
 * outputs name one row, each token ends up either banned or as it was. */
#ifndef LPSD_CUDA_BAN_CUH
#define LPSD_CUDA_BAN_CUH

#include "kernels/cuda/device/passes.cuh"

/* Writes `banned` over the elements of one aligned vector whose bit in `kept` is 0. */
template <class Element>
static INLINE void vector_ban(Element *elements, uint32_t kept, uint32_t banned)
{
    constexpr uint32_t COUNT = VECTOR_BYTES / sizeof(Element);
    constexpr uint32_t ALL = (1U << COUNT) - 1;
    if ((kept & ALL) == ALL)
        return;

    uint4 *vector = reinterpret_cast<uint4 *>(elements);
    uint4 old = kept & ALL ? *vector : uint4{};
    uint32_t words[] = {old.x, old.y, old.z, old.w};
    UNROLL
    for (uint32_t i = 0; i < COUNT; i++) {
        constexpr uint32_t ONES = (Element)UINT32_MAX;
        uint32_t shift = i * sizeof(Element) % 4 * 8;
        uint32_t &word = words[i * sizeof(Element) / 4];
        word = kept >> i & 1 ? word : (word & ~(ONES << shift)) | banned << shift;
    }
    *vector = {words[0], words[1], words[2], words[3]};
}

template <class Element> static INLINE void group_ban(int32_t first, uint32_t kept)
{
    const View &view = shared().pass.view;
    Element *row = reinterpret_cast<Element *>(in_global(view.logits));
    uint32_t banned = banned_bits(view.type, view.probs);
    if (group_is_whole(first, (int32_t)view.vocab)) {
        UNROLL
        for (uint32_t i = 0; i < GROUP; i += VECTOR_BYTES / sizeof(Element))
            vector_ban(row + first + i, kept >> i, banned);
        return;
    }
    for (uint32_t rest = group_within(first, (int32_t)view.vocab) & ~kept; rest; rest &= rest - 1)
        row[first + (int32_t)lowest_bit(rest)] = (Element)banned;
}

static INLINE uint32_t group_unmasked(int32_t first)
{
    const View &view = shared().pass.view;
    int32_t limit = (int32_t)view.limit;
    uint32_t kept = group_within(first, limit);
    if (view.mask)
        kept &= bits_read(view.mask, first, limit);
    if (view.second_mask)
        kept &= bits_read(view.second_mask, first, limit);
    return kept;
}

static INLINE uint32_t group_kept(int32_t first)
{
    float values[GROUP];
    group_read(values, reader_make(), first);
    group_cut(values, first, shared().pass.low);
    return group_reaching(values, -FLT_MAX);
}

NOINLINE void pass_ban()
{
    const Pass &pass = shared().pass;
    bool by_mask = pass.kind == PASS_APPLY_MASK;
    const Tiling tiling;
    for (uint32_t tile = cluster_thread() / WARP; tile < tiling.count;
         tile += cluster_threads() / WARP) {
        bool reached = !by_mask && tile_reaches(tile, pass.low);
        for (uint32_t at = 0; at < tiling.size; at += STEP) {
            int32_t first = tiling.first(tile, at);
            uint32_t kept = by_mask ? group_unmasked(first) : reached ? group_kept(first) : 0;
            if (pass.view.type == LPSD_F32)
                group_ban<uint32_t>(first, kept);
            else
                group_ban<uint16_t>(first, kept);
        }
    }
}

#endif
