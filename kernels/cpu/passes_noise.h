/* race.h's random words, noise bounds and logits, over the vector layer. Part of passes.c. */
#ifndef LPSD_CPU_PASSES_NOISE_H
#define LPSD_CPU_PASSES_NOISE_H

#include "kernels/cpu/vec/vec.h"
#include "kernels/cpu/view.h"

/* race_block, with a block in each lane. */
SPECIALISED void race_blocks(const struct race *race, enum rng_purpose purpose, ivec blocks,
                             ivec c[4])
{
    const ivec zero = vec_bits(vec_splat(0));
    c[0] = zero + (uint32_t)race->offset;
    c[1] = zero + (uint32_t)(race->offset >> 32);
    c[2] = zero + race->stream;
    c[3] = blocks << RACE_BLOCK_SHIFT | (uint32_t)purpose;
    UNROLLED
    for (uint32_t round = 0; round < PHILOX_ROUNDS; round++) {
        ivec left_high, left = ivec_multiply(c[0], PHILOX_LEFT, &left_high);
        ivec right_high, right = ivec_multiply(c[2], PHILOX_RIGHT, &right_high);
        c[0] = right_high ^ (c[1] ^ ((uint32_t)race->seed + round * PHILOX_STEP0));
        c[1] = right;
        c[2] = left_high ^ (c[3] ^ ((uint32_t)(race->seed >> 32) + round * PHILOX_STEP1));
        c[3] = left;
    }
}

/* race_word, with an index in each lane. */
SPECIALISED ivec race_words(const struct race *race, enum rng_purpose purpose, ivec indices)
{
    ivec c[4];
    race_blocks(race, purpose, indices >> 2, c);
    ivec odd = -(indices & 1);
    ivec first = c[0] ^ ((c[0] ^ c[1]) & odd);
    ivec second = c[2] ^ ((c[2] ^ c[3]) & odd);
    return first ^ ((first ^ second) & -(indices >> 1 & 1));
}

/* race_noise_bound. */
static inline vec noise_bounds(ivec words, float offset)
{
    vec log = vec_from_integers(vec_bits(vec_from_integers(words >> 1)));
    return vec_fma(log, vec_splat(RACE_BOUND_SLOPE), vec_splat(offset));
}

/* Bounds the noise of the first `groups` groups, and of fewer than 4 * LANES more. */
static void group_noise_bounds(const struct race *shared, uint32_t groups, float *out)
{
    const struct race race = *shared;
    for (uint32_t first = 0; first < groups; first += 4 * LANES) {
        ivec c[4];
        float parts[4][LANES];
        race_blocks(&race, RNG_RACE_GROUP, vec_bits(vec_indices(first / 4)), c);
        UNROLLED
        for (int part = 0; part < 4; part++)
            vec_store(parts[part], noise_bounds(c[part], RACE_GROUP_BOUND));
        for (size_t lane = 0; lane < LANES; lane++) {
            UNROLLED
            for (size_t part = 0; part < 4; part++)
                out[first + 4 * lane + part] = parts[part][lane];
        }
    }
}

/* The race_logit of a span's values: the span itself, or a copy in `out`. */
static inline const float *race_logits(const struct race *shared, const float *x, uint32_t len,
                                       float *out)
{
    const struct race race = *shared;
    if (!race.probs && race.shrink == 1)
        return x;
    for (size_t block = 0; block < len; block += SPAN_ALIGN) {
        /* The compiler vectorises this. */
        float lanes[SPAN_ALIGN];
        memcpy(lanes, x + block, sizeof lanes);
        for (int lane = 0; lane < SPAN_ALIGN; lane++)
            lanes[lane] = race_logit(&race, lanes[lane]);
        memcpy(out + block, lanes, sizeof lanes);
    }
    return out;
}

#endif
