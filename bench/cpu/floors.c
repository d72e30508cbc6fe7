/* What the hardware allows: the two loops that the sampler's cost is stated against. The build
 * compiles this once for each instruction set. */
#include "kernels/cpu/passes_weigh.h"

#define CHAINS 4
#define CACHE_LINE 64

uint32_t plain_read(const char *data, size_t bytes, size_t streams, size_t ahead);
uint64_t bare_loop(const float *logits, size_t rows, size_t vocab, float temperature);

static inline void prefetch(const char *tile)
{
    UNROLLED
    for (size_t at = 0; at < TILE * sizeof(float); at += CACHE_LINE)
        __builtin_prefetch(tile + at);
}

/* Loads every byte once, and does the least that keeps the loads alive. It reads `streams`
 * stretches side by side, and asks for memory `ahead` tiles early unless that is 0. Which is
 * fastest depends on the machine, and on where the data lies. */
uint32_t plain_read(const char *data, size_t bytes, size_t streams, size_t ahead)
{
    const size_t tile = TILE * sizeof(float);
    /* An odd number of tiles, so that the stretches do not meet in the caches. */
    size_t stretch = ((bytes / tile + streams - 1) / streams | 1) * tile;
    ivec sums[CHAINS] = {0};
    for (size_t step = 0; step < stretch; step += tile) {
        for (size_t at = step; at + tile <= bytes; at += stretch) {
            if (ahead && at + (ahead + 1) * tile <= bytes)
                prefetch(data + at + ahead * tile);
            UNROLLED
            for (size_t i = 0; i < TILE / LANES; i++)
                sums[i % CHAINS] += vec_bits(vec_load(data + at + i * sizeof(vec)));
        }
    }
    return ivec_sum(sums[0] + sums[1] + sums[2] + sums[3]);
}

static float row_maximum(const float *x, size_t vocab)
{
    size_t stretch = (vocab / TILE + ROW_STREAMS - 1) / ROW_STREAMS * TILE;
    vec tops[CHAINS] = {vec_load(x), vec_load(x), vec_load(x), vec_load(x)};
    for (size_t step = 0; step < stretch; step += TILE) {
        for (size_t at = step; at < vocab; at += stretch) {
            UNROLLED
            for (size_t i = 0; i < TILE / LANES; i++)
                tops[i % CHAINS] = vec_max(tops[i % CHAINS], vec_load(x + at + i * LANES));
        }
    }
    return vec_top(vec_max(vec_max(tops[0], tops[1]), vec_max(tops[2], tops[3])));
}

/* Finds each row's maximum and sums its exact weights, with no mask, no check for NaN, nothing
 * stored and no draw. `vocab` is a multiple of TILE. */
uint64_t bare_loop(const float *logits, size_t rows, size_t vocab, float temperature)
{
    uint64_t total = 0;
    for (const float *x = logits; x < logits + rows * vocab; x += vocab) {
        const struct weigher weigher = weigher_make(row_maximum(x, vocab), temperature, false);
        struct pipeline pipeline = {0};
        for (size_t step = 0; step < vocab / TILE + PIPELINE_DELAY; step++) {
            struct tile tile = tile_of_floats(x + (step < vocab / TILE ? step * TILE : 0));
            uint64_t sum = pipeline_step(&pipeline, tile, weigher.best, weigher.scale, NULL);
            total += step >= PIPELINE_DELAY ? sum : 0;
        }
    }
    return total;
}
