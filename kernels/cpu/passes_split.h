/* A selection's first round, over a view where it lies. Part of passes.c. */
#ifndef LPSD_CPU_PASSES_SPLIT_H
#define LPSD_CPU_PASSES_SPLIT_H

#include "kernels/cpu/passes_tile.h"

struct splitter {
    float low;
    float pivot;
    ivec greater;
    ivec reaching;
    float *out;
};

SPECIALISED void tile_split(struct splitter *splitter, struct tile tile)
{
    struct splitter s = *splitter;
    vec above = vec_splat(float_above(s.pivot));
    UNROLLED
    for (int at = 0; at < TILE; at += LANES) {
        vec x = tile_vec(tile, at);
        s.greater = ivec_count_ge(s.greater, x, above);
        s.reaching = ivec_count_ge(s.reaching, x, vec_splat(s.pivot));
        uint32_t bits = vec_between_bits(x, vec_splat(s.low), vec_splat(s.pivot));
        vec_store(s.out, vec_compress(x, bits));
        s.out += __builtin_popcount(bits);
    }
    *splitter = s;
}

static void loaded_tile_split(struct splitter *splitter, const struct view *view, uint32_t index)
{
    float buffer[TILE];
    tile_split(splitter, tile_of_floats(view_tile(view, index, buffer)));
}

SPECIALISED void tiles_split(const struct view *view, struct tile_layout layout,
                             const uint32_t *tiles, uint32_t count, struct splitter *splitter)
{
    for (uint32_t i = 0; i < count; i++) {
        if (!layout.zero_bans && tile_in_place(view, tiles[i]))
            tile_split(splitter, tile_at(view, layout, tiles[i]));
        else
            loaded_tile_split(splitter, view, tiles[i]);
    }
}

static struct split view_split(const struct view *view, const uint32_t *tiles, uint32_t count,
                               float low, float pivot, float *out)
{
    const ivec none = vec_bits(vec_splat(0));
    struct splitter splitter = {low, pivot, none, none, out};
    BY_LAYOUT(tiles_split, view, tiles, count, &splitter);
    uint32_t greater = ivec_sum(splitter.greater);
    uint32_t lesser = (uint32_t)(splitter.out - out);
    span_pad(out, lesser);
    return (struct split){pivot, greater, ivec_sum(splitter.reaching) - greater, lesser};
}

#endif
