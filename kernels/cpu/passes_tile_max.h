/* The one pass that every row needs: each tile's maximum. Part of passes.c. */
#ifndef LPSD_CPU_PASSES_TILE_MAX_H
#define LPSD_CPU_PASSES_TILE_MAX_H

#include "kernels/cpu/passes_span.h"
#include "kernels/cpu/passes_tile.h"

/* A row is read in this many stretches side by side. The processor prefetches each by itself, which
 * keeps more of memory in flight than one stretch does, with or without prefetch instructions. */
#define STREAMS 4

SPECIALISED float tile_top(struct tile tile, nan_flags *nans)
{
    vec even = vec_splat(-INFINITY);
    vec odd = even;
    nan_flags found = *nans;
    UNROLLED
    for (int at = 0; at < TILE; at += 2 * LANES) {
        vec a = tile_vec(tile, at);
        vec b = tile_vec(tile, at + LANES);
        found = nan_note(found, a, b);
        even = at ? vec_max(even, a) : a;
        odd = at ? vec_max(odd, b) : b;
    }
    *nans = found;
    return vec_top(vec_max(even, odd));
}

SPECIALISED bool tile_max_whole(const struct view *whole, struct tile_layout layout, float *maxima)
{
    const struct view view = *whole;
    size_t stretch = (view.whole_tiles + STREAMS - 1) / STREAMS;
    nan_flags nans = nan_none();
    for (size_t step = 0; step < stretch; step++) {
        for (size_t index = step; index < view.whole_tiles; index += stretch) {
            struct tile tile = tile_at(&view, layout, index);
            maxima[index] = tile_banned(tile) ? -INFINITY : tile_top(tile, &nans);
        }
    }
    return !nan_found(nans);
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
