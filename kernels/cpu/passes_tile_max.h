/* The one pass that every row needs: each tile's maximum. Part of passes.c. */
#ifndef LPSD_CPU_PASSES_TILE_MAX_H
#define LPSD_CPU_PASSES_TILE_MAX_H

#include "kernels/cpu/passes_span.h"
#include "kernels/cpu/passes_tile.h"

/* What shows whether a row holds NaN. */
struct nan_watch {
    nan_flags floats;
    hvec halves; /* the greatest bit patterns, which are above -inf's only for a negative NaN */
};

SPECIALISED bool compares_as_integers(struct tile_layout layout)
{
    return layout.type != LPSD_F32 && layout_is_plain(layout);
}

/* The maxima of a tile's lanes. */
SPECIALISED vec lanes_of_floats(struct tile tile, struct nan_watch *watch)
{
    vec even = vec_splat(-INFINITY);
    vec odd = even;
    nan_flags found = nan_none();
    UNROLLED
    for (int at = 0; at < TILE; at += 2 * LANES) {
        vec a = tile_vec(tile, at);
        vec b = tile_vec(tile, at + LANES);
        found = nan_note(at ? found : watch->floats, a, b);
        even = at ? vec_max(even, a) : a;
        odd = at ? vec_max(odd, b) : b;
    }
    watch->floats = found;
    return vec_max(even, odd);
}

/* The same for f16 or bf16, compared twice as many at a time and unconverted. Their bits order the
 * positive values as signed integers do, and the negative ones the other way round. So the best is
 * the greatest positive pattern, or else the least pattern of all, which then has its sign bit.
 * Without `negatives` that second case is left out, and a lane with no positive value gives 0. */
SPECIALISED vec lanes_of_halves(struct tile tile, struct nan_watch *watch, bool negatives)
{
    hvec positive = {0}, least = {0}, greatest = {0};
    UNROLLED
    for (size_t at = 0; at < TILE; at += HALF_LANES) {
        hvec x = hvec_load((const uint16_t *)tile.data + at);
        positive = hvec_max_signed(positive, x);
        least = at ? hvec_min(least, x) : x;
        greatest = at ? hvec_max(greatest, x) : x;
    }
    watch->halves = hvec_max(watch->halves, greatest);
    hvec best = negatives ? hvec_max(positive, least) : positive;
    uint16_t halves[HALF_LANES];
    memcpy(halves, &best, sizeof best);
    bool bf16 = tile.layout.type == LPSD_BF16;
    vec a = bf16 ? vec_from_bits(vec_bits(vec_load(halves)) << 16) : vec_load_f16(halves);
    vec b = bf16 ? vec_from_bits(vec_bits(vec_load(halves)) & 0xFFFF0000U)
                 : vec_load_f16(halves + LANES);
    watch->floats = nan_note(watch->floats, a, b);
    return vec_max(a, b);
}

SPECIALISED vec tile_lanes(struct tile tile, struct nan_watch *watch, bool negatives)
{
    if (compares_as_integers(tile.layout))
        return lanes_of_halves(tile, watch, negatives);
    return tile_banned(tile) ? vec_splat(-INFINITY) : lanes_of_floats(tile, watch);
}

/* Takes LANES tiles a step, a run from each stream, so that one transposition reduces them all.
 * Without `negatives` it stops at the first step that needs them. Returns where it stopped. */
SPECIALISED size_t tile_max_steps(const struct view *view, struct tile_layout layout, size_t step,
                                  float *maxima, struct nan_watch *watch, bool negatives)
{
    const size_t run = LANES / ROW_STREAMS;
    const size_t stretch = view->whole_tiles / LANES * run;
    for (; step < stretch; step += run) {
        vec lanes[LANES];
        for (size_t i = 0; i < run; i++) {
            for (size_t stream = 0; stream < ROW_STREAMS; stream++) {
                struct tile tile = tile_at(view, layout, stream * stretch + step + i);
                lanes[stream * run + i] = tile_lanes(tile, watch, negatives);
            }
        }
        float tops[LANES];
        vec_store(tops, vec_tops(lanes));
        if (!negatives && vec_ge_bits(vec_splat(0), vec_load(tops)))
            break;
        UNROLLED
        for (size_t stream = 0; stream < ROW_STREAMS; stream++)
            memcpy(maxima + stream * stretch + step, tops + stream * run, run * sizeof *tops);
    }
    return step;
}

SPECIALISED bool tile_max_whole(const struct view *whole, struct tile_layout layout, float *maxima)
{
    const struct view view = *whole;
    struct nan_watch watch = {.floats = nan_none()};
    /* In most models' rows every tile has a positive logit. */
    size_t step =
        compares_as_integers(layout) ? tile_max_steps(&view, layout, 0, maxima, &watch, false) : 0;
    tile_max_steps(&view, layout, step, maxima, &watch, true);
    for (size_t index = view.whole_tiles - view.whole_tiles % LANES; index < view.whole_tiles;
         index++)
        maxima[index] = vec_top(tile_lanes(tile_at(&view, layout, index), &watch, true));

    uint16_t greatest[HALF_LANES];
    memcpy(greatest, &watch.halves, sizeof greatest);
    bool numbers = !nan_found(watch.floats);
    for (size_t lane = 0; compares_as_integers(layout) && lane < HALF_LANES; lane++)
        numbers &= greatest[lane] <= banned_bits(layout.type, false);
    return numbers;
}

static bool view_tile_max(struct view *view)
{
    bool numbers = BY_LAYOUT(tile_max_whole, view, view->maxima);
    if (view->whole_tiles < view->tiles) {
        float x[TILE];
        read_partial(view, view->whole_tiles, x);
        view->maxima[view->whole_tiles] = span_top(x, view_tile_len(view, view->whole_tiles));
    }
    span_pad(view->maxima, view->tiles);
    view->best = span_top(view->maxima, view->tiles);
    return numbers && view->best < INFINITY;
}

#endif
