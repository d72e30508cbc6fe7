/* Bounds on the weight of light tiles, for far less than the exact weight costs. Part of passes.c.
 *
 * Read as a float, the integer (t + 127) * 2^23 is 2^t to within 6%. The same at t + 1/2 errs the
 * other way, so the two together, the second divided by the root of 2, make between 2.0606 and
 * 2.0917 times 2^t. */
#ifndef LPSD_CPU_PASSES_ROUGH_H
#define LPSD_CPU_PASSES_ROUGH_H

#include "kernels/cpu/passes_tile.h"

#define ROUGH_MOST 2.093F /* with room for every rounding */
#define ROOT_OF_HALF 0.70710678F
#define EXPONENT_ONE 0x1p23F
#define EXPONENT_HALF (1U << 22)

/* A tile's sum is kept in these units, so that it fits 32 bits. */
#define ROUGH_UNIT 256U

SPECIALISED uint64_t tile_rough(struct tile tile, float slope, float offset)
{
    const vec lowest = vec_splat((127 + WEIGHT_BITS + LOWEST_EXPONENT) * EXPONENT_ONE);
    vec whole = vec_splat(0);
    vec half = whole;
    UNROLLED
    for (int at = 0; at < TILE; at += LANES) {
        vec t = vec_fma(tile_vec_unordered(tile, at), vec_splat(slope), vec_splat(offset));
        ivec bits = vec_round(vec_max(t, lowest));
        whole += vec_from_bits(bits);
        half += vec_from_bits(bits + EXPONENT_HALF);
    }
    vec units = vec_fma(half, vec_splat(ROOT_OF_HALF), whole) * (1 / (ROUGH_MOST * ROUGH_UNIT));
    uint64_t sum = (uint64_t)ivec_sum(vec_round(units)) * ROUGH_UNIT;
    return sum > ROUGH_MARGIN ? sum - ROUGH_MARGIN : 0;
}

static uint64_t loaded_tile_rough(const struct view *view, uint32_t index, float slope,
                                  float offset)
{
    float buffer[TILE];
    return tile_rough(tile_of_floats(view_tile(view, index, buffer)), slope, offset);
}

SPECIALISED uint64_t tiles_rough(const struct view *whole, struct tile_layout layout,
                                 const uint32_t *tiles, uint32_t count,
                                 const struct weigher *weigher)
{
    const struct view view = *whole;
    float slope = weigher->scale * EXPONENT_ONE;
    float offset = fmaf(-weigher->best, weigher->scale, 127 + WEIGHT_BITS) * EXPONENT_ONE;
    uint64_t total = 0;
    for (uint32_t i = 0; i < count; i++) {
        uint64_t sum = !layout.zero_bans && tile_in_place(&view, tiles[i])
                           ? tile_rough(tile_at(&view, layout, tiles[i]), slope, offset)
                           : loaded_tile_rough(whole, tiles[i], slope, offset);
        view.sums[tiles[i]] = sum;
        total += sum;
    }
    return total;
}

static uint64_t view_weigh_roughly(const struct view *view, const uint32_t *tiles, uint32_t count,
                                   const struct weigher *weigher)
{
    return BY_LAYOUT(tiles_rough, view, tiles, count, weigher);
}

#endif
