/* arith.h's weights and their exact sums, over the vector layer. Part of passes.c. */
#ifndef LPSD_CPU_PASSES_WEIGH_H
#define LPSD_CPU_PASSES_WEIGH_H

#include "kernels/cpu/passes_tile.h"

/* A weight is a chain of some 45 cycles, longer than a processor looks ahead. So a tile's vectors
 * go through each step this many at a time. */
#define ABREAST 4

#define EACH_ABREAST(count) UNROLLED for (int i = 0; i < (count); i++)

/* weight_from_exponent, in place. Scaling each coefficient by 2^40 changes no rounding. */
SPECIALISED void exponents_weigh(vec *x, int count)
{
    static const float coefficients[] = {EXP2_C4, EXP2_C3, EXP2_C2, EXP2_C1, 1};
    vec whole[ABREAST], fraction[ABREAST];
    EACH_ABREAST (count) {
        vec t = vec_max(x[i], vec_splat(LOWEST_EXPONENT));
        whole[i] = vec_floor(t);
        fraction[i] = t - whole[i];
        x[i] = vec_splat(EXP2_C5 * WEIGHT_SCALE);
    }
    UNROLLED
    for (size_t step = 0; step < sizeof coefficients / sizeof *coefficients; step++) {
        EACH_ABREAST (count)
            x[i] = vec_fma(fraction[i], x[i], vec_splat(coefficients[step] * WEIGHT_SCALE));
    }
    EACH_ABREAST (count)
        x[i] = vec_scale(x[i], whole[i]);
}

static inline vec exponent_weigh(vec exponent)
{
    exponents_weigh(&exponent, 1);
    return exponent;
}

/* weigh_real. */
SPECIALISED vec vec_weigh(vec x, const struct weigher *w, enum weigher_kind kind)
{
    if (kind == WEIGH_RATIO)
        return vec_max(x, vec_splat(0)) / w->best * WEIGHT_SCALE;
    if (kind == WEIGH_LOGITS)
        return exponent_weigh((x - w->best) * w->scale);
    vec gap = x - w->best;
    if (w->kind == WEIGH_POWER) {
        /* The compiler vectorises this. */
        float lanes[LANES];
        vec_store(lanes, x);
        for (int lane = 0; lane < LANES; lane++)
            lanes[lane] = power_gap(w, lanes[lane]);
        gap = vec_load(lanes);
    }
    return exponent_weigh(gap * w->boost * w->scale);
}

/* The exact sum of up to a tile of rounded weights, with no 64-bit lanes. A float that starts at
 * 2^47 takes in the multiples of 2^24, and what each addition rounds away is added as an integer.
 */
struct exact_sum {
    vec coarse;
    ivec fine;
};

#define COARSE_BASE 0x1p47F
#define COARSE_SHIFT 24

static inline struct exact_sum exact_sum_start(void)
{
    return (struct exact_sum){vec_splat(COARSE_BASE), vec_bits(vec_splat(0))};
}

static inline struct exact_sum exact_sum_add(struct exact_sum sum, vec weight)
{
    vec coarse = sum.coarse + weight;
    return (struct exact_sum){coarse, sum.fine + vec_round(weight - (coarse - sum.coarse))};
}

static inline uint64_t exact_sum_total(struct exact_sum sum)
{
    uint64_t coarse = ivec_sum(vec_bits(sum.coarse) - float_bits(COARSE_BASE));
    return (coarse << COARSE_SHIFT) + (uint64_t)(int64_t)(int32_t)ivec_sum(sum.fine);
}

/* Weights up to 2^30 convert to integers whole, which saves two steps. `fine` is then the sum
 * modulo 2^32, and `coarse` is within TILE * 2^23 = 2^30 of it, so together they still give it
 * exactly. */
#define SMALL_BITS_BELOW 10

static inline struct exact_sum small_sum_add(struct exact_sum sum, const vec w[ABREAST])
{
    return (struct exact_sum){
        sum.coarse + ((w[0] + w[1]) + (w[2] + w[3])),
        sum.fine + ((vec_round(w[0]) + vec_round(w[1])) + (vec_round(w[2]) + vec_round(w[3])))};
}

static inline uint64_t small_sum_total(struct exact_sum sum)
{
    sum.fine -= (vec_bits(sum.coarse) - float_bits(COARSE_BASE)) << COARSE_SHIFT;
    return exact_sum_total(sum);
}

/* The weight of a tile of logits. With a `threshold`, only the values from there up count. */
SPECIALISED uint64_t tile_weight(struct tile tile, float best, float scale, const float *threshold,
                                 bool small)
{
    struct exact_sum sum = exact_sum_start();
    for (int word = 0; word < TILE_WORDS; word += (ABREAST * LANES + 31) / 32) {
        UNROLLED
        for (int bit = 0; bit < 32; bit += ABREAST * LANES) {
            vec x[ABREAST];
            EACH_ABREAST (ABREAST) {
                x[i] = tile_vec_unordered(tile_from_word(tile, word), bit + i * LANES);
                if (threshold)
                    x[i] = vec_select_ge(x[i], vec_splat(*threshold), x[i], vec_splat(-INFINITY));
                x[i] = (x[i] - best) * scale;
            }
            exponents_weigh(x, ABREAST);
            if (small) {
                sum = small_sum_add(sum, x);
            } else {
                EACH_ABREAST (ABREAST)
                    sum = exact_sum_add(sum, x[i]);
            }
        }
    }
    return small ? small_sum_total(sum) : exact_sum_total(sum);
}

SPECIALISED uint64_t mass_of_kind(const float *x, uint32_t len, const struct weigher *weigher,
                                  float threshold, enum weigher_kind kind)
{
    const struct weigher w = *weigher;
    uint64_t total = 0;
    for (uint32_t start = 0; start < len; start += TILE) {
        struct exact_sum sum = exact_sum_start();
        for (uint32_t i = start, end = min_u32(len, start + TILE); i < end; i += LANES) {
            vec next = vec_load(x + i);
            if (threshold > LOWEST_VALUE)
                next = vec_select_ge(next, vec_splat(threshold), next, vec_splat(-INFINITY));
            sum = exact_sum_add(sum, vec_weigh(next, &w, kind));
        }
        total += exact_sum_total(sum);
    }
    return total;
}

static inline uint64_t span_mass(const float *x, uint32_t len, const struct weigher *weigher,
                                 float threshold)
{
    if (weigher->kind == WEIGH_LOGITS)
        return mass_of_kind(x, len, weigher, threshold, WEIGH_LOGITS);
    if (weigher->kind == WEIGH_RATIO)
        return mass_of_kind(x, len, weigher, threshold, WEIGH_RATIO);
    return mass_of_kind(x, len, weigher, threshold, weigher->kind);
}

static inline void span_weights(const float *x, uint32_t len, const struct weigher *weigher,
                                uint64_t *out)
{
    float reals[TILE];
    for (uint32_t i = 0; i < len; i += LANES)
        vec_store(reals + i, vec_weigh(vec_load(x + i), weigher, weigher->kind));
    /* A row that changed under us can hold anything, which llrintf may be given. */
    for (uint32_t i = 0; i < len; i++)
        out[i] = (uint64_t)llrintf(reals[i]);
}

static uint64_t loaded_tile_weight(const struct view *view, uint32_t index,
                                   const struct weigher *weigher)
{
    float buffer[TILE];
    const float *x = view_tile(view, index, buffer);
    uint32_t len = view_tile_len(view, index);
    if (weigher->kind != WEIGH_LOGITS || len < TILE / 2)
        return span_mass(x, len, weigher, LOWEST_VALUE);
    return tile_weight(tile_of_floats(x), weigher->best, weigher->scale, NULL, false);
}

SPECIALISED uint64_t tiles_weigh(const struct view *whole, struct tile_layout layout,
                                 const uint32_t *tiles, uint32_t count,
                                 const struct weigher *weigher)
{
    const struct view view = *whole;
    const struct weigher w = *weigher;
    uint64_t total = 0;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t index = tiles[i];
        struct tile tile = tile_at(&view, layout, index);
        uint64_t sum;
        if (layout.zero_bans || w.kind != WEIGH_LOGITS || !tile_unpenalised(&view, index) ||
            view.len < TILE / 2 || (view.trimmed && tile_ends_ties(&view, index))) {
            sum = loaded_tile_weight(whole, index, weigher);
        } else if (view.trimmed) {
            float threshold = tile_threshold(&view, index);
            sum = tile_weight(tile, w.best, w.scale, &threshold, false);
        } else if ((view.maxima[index] - w.best) * w.scale <= -SMALL_BITS_BELOW) {
            sum = tile_weight(tile, w.best, w.scale, NULL, true);
        } else {
            sum = tile_weight(tile, w.best, w.scale, NULL, false);
        }
        total += view.sums[index] = sum;
    }
    return total;
}

static inline uint64_t view_weigh(const struct view *view, const uint32_t *tiles, uint32_t count,
                                  const struct weigher *weigher)
{
    return BY_LAYOUT(tiles_weigh, view, tiles, count, weigher);
}

#endif
