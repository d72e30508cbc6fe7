/* arith.h's weights and their exact sums, over the vector layer. Part of passes.c. */
#ifndef LPSD_CPU_PASSES_WEIGH_H
#define LPSD_CPU_PASSES_WEIGH_H

#include "kernels/cpu/passes_tile.h"

/* The two halves of weight_from_exponent. */
struct exponent {
    vec whole;
    vec fraction;
};

static inline struct exponent exponent_split(vec exponent)
{
    vec t = vec_max(exponent, vec_splat(LOWEST_EXPONENT));
    vec whole = vec_floor(t);
    return (struct exponent){whole, t - whole};
}

/* Scaling each coefficient by 2^40 changes no rounding. */
static inline vec exponent_weight(struct exponent exponent)
{
    vec f = exponent.fraction;
    vec power = vec_fma(f, vec_splat(EXP2_C5 * WEIGHT_SCALE), vec_splat(EXP2_C4 * WEIGHT_SCALE));
    power = vec_fma(f, power, vec_splat(EXP2_C3 * WEIGHT_SCALE));
    power = vec_fma(f, power, vec_splat(EXP2_C2 * WEIGHT_SCALE));
    power = vec_fma(f, power, vec_splat(EXP2_C1 * WEIGHT_SCALE));
    return vec_scale(vec_fma(f, power, vec_splat(WEIGHT_SCALE)), exponent.whole);
}

/* weigh_real. */
SPECIALISED vec vec_weigh(vec x, const struct weigher *w, enum weigher_kind kind)
{
    if (kind == WEIGH_RATIO)
        return vec_max(x, vec_splat(0)) / w->best * WEIGHT_SCALE;
    if (kind == WEIGH_LOGITS)
        return exponent_weight(exponent_split((x - w->best) * w->scale));
    vec gap = x - w->best;
    if (w->kind == WEIGH_POWER) {
        /* The compiler vectorises this. */
        float lanes[LANES];
        vec_store(lanes, x);
        for (int lane = 0; lane < LANES; lane++)
            lanes[lane] = power_gap(w, lanes[lane]);
        gap = vec_load(lanes);
    }
    return exponent_weight(exponent_split(gap * w->boost * w->scale));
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

/* Weighs tile after tile of logits. A weight is a chain of some 45 cycles, longer than a processor
 * looks ahead, so each step works on three tiles at once, each a third further along. */
struct pipeline {
    struct exponent exponents[TILE / LANES];
    vec weights[TILE / LANES];
};

#define PIPELINE_DELAY 2

/* Fewer tiles do not repay filling and draining the pipeline. */
#define PIPELINED_TILES 8

/* Takes in a tile, and returns the weight of the one taken in PIPELINE_DELAY steps before. With
 * a `threshold`, only the values from there up count. */
SPECIALISED uint64_t pipeline_step(struct pipeline *pipeline, struct tile tile, float best,
                                   float scale, const float *threshold)
{
    struct exact_sum sum = exact_sum_start();
    for (int word = 0; word < TILE_WORDS; word++) {
        UNROLLED
        for (int bit = 0; bit < 32; bit += LANES) {
            int i = word * (32 / LANES) + bit / LANES;
            sum = exact_sum_add(sum, pipeline->weights[i]);
            pipeline->weights[i] = exponent_weight(pipeline->exponents[i]);
            vec x = tile_vec_unordered(tile_from_word(tile, word), bit);
            if (threshold)
                x = vec_select_ge(x, vec_splat(*threshold), x, vec_splat(-INFINITY));
            pipeline->exponents[i] = exponent_split((x - best) * scale);
        }
    }
    return exact_sum_total(sum);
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

static uint64_t step_loaded(struct pipeline *pipeline, const struct view *view, uint32_t index,
                            const struct weigher *weigher)
{
    float buffer[TILE];
    struct tile tile = tile_of_floats(view_tile(view, index, buffer));
    return pipeline_step(pipeline, tile, weigher->best, weigher->scale, NULL);
}

SPECIALISED void weigh_pipelined(const struct view *whole, struct tile_layout layout,
                                 const uint32_t *tiles, uint32_t count,
                                 const struct weigher *weigher)
{
    const struct view view = *whole;
    const struct weigher w = *weigher;
    struct pipeline pipeline = {0};
    for (uint32_t i = 0; i < count + PIPELINE_DELAY; i++) {
        uint32_t index = tiles[min_u32(i, count - 1)];
        uint64_t sum;
        if (layout.zero_bans || !tile_unpenalised(&view, index) ||
            (view.trimmed && tile_ends_ties(&view, index))) {
            sum = step_loaded(&pipeline, whole, index, weigher);
        } else if (view.trimmed) {
            float threshold = tile_threshold(&view, index);
            sum = pipeline_step(&pipeline, tile_at(&view, layout, index), w.best, w.scale,
                                &threshold);
        } else {
            sum = pipeline_step(&pipeline, tile_at(&view, layout, index), w.best, w.scale, NULL);
        }
        if (i >= PIPELINE_DELAY)
            view.sums[tiles[i - PIPELINE_DELAY]] = sum;
    }
}

static inline uint64_t view_weigh(const struct view *view, const uint32_t *tiles, uint32_t count,
                                  const struct weigher *weigher)
{
    bool pipelined = weigher->kind == WEIGH_LOGITS && count >= PIPELINED_TILES;
    if (pipelined)
        BY_LAYOUT(weigh_pipelined, view, tiles, count, weigher);
    uint64_t total = 0;
    for (uint32_t i = 0; i < count; i++) {
        float buffer[TILE];
        if (!pipelined)
            view->sums[tiles[i]] = span_mass(view_tile(view, tiles[i], buffer),
                                             view_tile_len(view, tiles[i]), weigher, LOWEST_VALUE);
        total += view->sums[tiles[i]];
    }
    return total;
}

#endif
