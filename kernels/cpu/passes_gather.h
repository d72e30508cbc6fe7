/* Lists the tokens of some tiles that reach a threshold. Part of passes.c. */
#ifndef LPSD_CPU_PASSES_GATHER_H
#define LPSD_CPU_PASSES_GATHER_H

#include "kernels/cpu/passes_tile.h"

/* So many tiles are compared before their hits are listed, so that no mispredicted branch has to
 * wait for memory. */
#define GATHERED_TOGETHER 32

/* More hits than this in a tile are listed sooner by compressing its vectors. */
#define DENSE_TILE 16

#define HIT_WORDS (TILE / 64)

/* A bit for each of 64 values that reaches `threshold`. */
SPECIALISED uint64_t float_hits(struct tile tile, int first, float threshold)
{
    uint64_t bits = 0;
    UNROLLED
    for (int at = 0; at < 64; at += LANES)
        bits |= (uint64_t)vec_ge_bits(tile_vec(tile, first + at), vec_splat(threshold)) << at;
    return bits;
}

/* The same for bf16, unconverted. Those that reach a positive threshold have the patterns from its
 * own, rounded up, to the last positive one. Those that reach any other have the patterns from 0 to
 * its own, rounded toward zero. A positive NaN counts as a hit. */
SPECIALISED uint64_t bf16_hits(const uint16_t *x, float threshold)
{
    uint32_t pattern = float_bits(threshold);
    uint16_t low = threshold > 0 ? (uint16_t)((pattern + 0xFFFF) >> 16) : 0;
    uint16_t width = (uint16_t)(threshold > 0 ? 0x7FFFU - low : pattern >> 16 | 0x8000);
    uint64_t bits = 0;
    UNROLLED
    for (int at = 0; at < 64; at += 2 * HALF_LANES)
        bits |= hvec_within_bits(hvec_load(x + at), hvec_load(x + at + HALF_LANES), low, width)
                << at;
    return bits;
}

/* Sets a bit for each allowed token from `threshold` up. */
SPECIALISED void tile_hits(struct tile tile, float threshold, uint64_t hits[HIT_WORDS])
{
    struct tile bare = {tile.data, NULL, {tile.layout.type, false, tile.layout.zero_bans}};
    UNROLLED
    for (int word = 0; word < HIT_WORDS; word++) {
        uint64_t bits = tile.layout.type == LPSD_BF16 && !tile.layout.zero_bans
                            ? bf16_hits((const uint16_t *)tile.data + (size_t)word * 64, threshold)
                            : float_hits(bare, word * 64, threshold);
        if (tile.layout.masked) {
            const uint32_t *mask = tile.mask + (size_t)word * 2;
            bits &= mask[0] | (uint64_t)mask[1] << 32;
        }
        hits[word] = bits;
    }
}

/* For at most GATHERED_TOGETHER tiles of a row, which can be read in place. */
SPECIALISED uint32_t fetch_tiles(const struct view *whole, struct tile_layout layout,
                                 const uint32_t *tiles, uint32_t count, float threshold,
                                 float *values, uint32_t *ids)
{
    const struct view view = *whole;
    uint64_t hits[GATHERED_TOGETHER][HIT_WORDS];
    for (size_t i = 0; i < count; i++)
        tile_hits(tile_at(&view, layout, tiles[i]), threshold, hits[i]);
    size_t len = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t first = tiles[i] * TILE;
        UNROLLED
        for (uint32_t word = 0; word < HIT_WORDS; word++) {
            list_bits(hits[i][word], first + word * 64, 4, ids + len);
            len += (size_t)__builtin_popcountll(hits[i][word]);
        }
    }
    for (size_t at = 0; at < len; at++)
        values[at] = logit_at(view.data, layout.type, ids[at]);
    return (uint32_t)len;
}

/* For any tile. It never writes ahead of what it has read, so a list can be gathered in place. */
static uint32_t compress_tile(const struct view *view, uint32_t index, float threshold,
                              float *values, uint32_t *ids)
{
    float buffer[TILE];
    const float *x = view_tile(view, index, buffer);
    const uint32_t *from = view->ids;
    uint32_t first = index * TILE;
    uint32_t count = 0;
    for (uint32_t at = 0, len = view_tile_len(view, index); at < len; at += LANES) {
        vec next = vec_load(x + at);
        uint32_t bits = vec_ge_bits(next, vec_splat(threshold));
        vec next_ids = from ? vec_load(from + first + at) : vec_indices(first + at);
        vec_store(values + count, vec_compress(next, bits));
        vec_store(ids + count, vec_compress(next_ids, bits));
        count += (uint32_t)__builtin_popcount(bits);
    }
    return count;
}

static uint32_t view_gather(const struct view *view, const uint32_t *tiles, uint32_t count,
                            float threshold, float *values, uint32_t *ids)
{
    uint32_t len = 0;
    bool dense = false; /* going by the tiles before */
    for (uint32_t i = 0; i < count;) {
        uint32_t most = view->ids || dense ? 0 : min_u32(count - i, GATHERED_TOGETHER);
        uint32_t run = 0;
        while (run < most && tile_in_place(view, tiles[i + run]))
            run++;
        len +=
            run ? BY_LAYOUT(fetch_tiles, view, tiles + i, run, threshold, values + len, ids + len)
                : compress_tile(view, tiles[i], threshold, values + len, ids + len);
        i += run ? run : 1;
        dense = len > i * DENSE_TILE;
    }
    return len;
}

#endif
