/* The passes over spans, over the vector layer. Part of passes.c. */
#ifndef LPSD_CPU_PASSES_SPAN_H
#define LPSD_CPU_PASSES_SPAN_H

#include "kernels/cpu/vec/vec.h"
#include "kernels/cpu/view.h"

/* Sets `at` to each vector of a span and of its padding, several to a turn of the loop. */
#define EACH_VECTOR(len)                                          \
    for (size_t block_ = 0; block_ < (len); block_ += SPAN_ALIGN) \
    UNROLLED for (size_t lane_ = 0, at = block_; lane_ < SPAN_ALIGN; lane_ += LANES, at += LANES)

static float span_top(const float *x, uint32_t len)
{
    vec top = vec_splat(-INFINITY);
    nan_flags nans = nan_none();
    EACH_VECTOR (len) {
        vec next = vec_load(x + at);
        nans = nan_note(nans, next, next);
        top = vec_max(top, next);
    }
    return nan_found(nans) ? NAN : vec_top(top);
}

static uint32_t span_count(const float *x, uint32_t len, float threshold)
{
    ivec counts = vec_bits(vec_splat(0));
    EACH_VECTOR (len)
        counts = ivec_count_ge(counts, vec_load(x + at), vec_splat(threshold));
    return ivec_sum(counts);
}

static void span_strike(const float *x, uint32_t len, float threshold, float *out)
{
    EACH_VECTOR (len) {
        vec next = vec_load(x + at);
        vec_store(out + at, vec_select_ge(next, vec_splat(threshold), next, vec_splat(-INFINITY)));
    }
}

/* A value's place is the number of values that reach it, so only the last of some ties is set. */
static void span_sort(const float *x, uint32_t len, float *out)
{
    uint32_t places[MOST_SORTED + SPAN_ALIGN];
    for (uint32_t block = 0; block < len; block += SPAN_ALIGN) {
        ivec counts[SPAN_ALIGN / LANES] = {0};
        for (uint32_t other = 0; other < len; other++) {
            UNROLLED
            for (size_t i = 0; i < SPAN_ALIGN / LANES; i++)
                counts[i] =
                    ivec_count_ge(counts[i], vec_splat(x[other]), vec_load(x + block + i * LANES));
        }
        memcpy(places + block, counts, sizeof counts);
    }
    float placed[1 + MOST_SORTED];
    for (uint32_t i = 0; i <= MOST_SORTED; i++)
        placed[i] = -INFINITY;
    for (uint32_t i = 0; i < len; i++)
        placed[places[i]] = x[i];
    float value = -INFINITY;
    for (uint32_t i = len; i > 0; i--)
        out[i - 1] = value = placed[i] > value ? placed[i] : value;
    span_pad(out, len);
}

static uint32_t span_pick(const float *x, uint32_t len, float low, float high, float *out)
{
    const vec end = vec_splat(float_above(high));
    size_t count = 0;
    EACH_VECTOR (len) {
        vec next = vec_load(x + at);
        uint32_t bits = vec_between_bits(next, vec_splat(low), end);
        vec_store(out + count, vec_compress(next, bits));
        count += (size_t)__builtin_popcount(bits);
    }
    span_pad(out, (uint32_t)count);
    return (uint32_t)count;
}

static uint32_t span_locate(const float *x, uint32_t len, float low, float high, uint32_t *indices)
{
    const vec end = vec_splat(float_above(high));
    size_t count = 0;
    ivec next = vec_bits(vec_indices(0));
    EACH_VECTOR (len) {
        uint32_t bits = vec_between_bits(vec_load(x + at), vec_splat(low), end);
        vec_store(indices + count, vec_compress(vec_from_bits(next), bits));
        count += (size_t)__builtin_popcount(bits);
        next += LANES;
    }
    return (uint32_t)count;
}

#endif
