/* The tile loader, through which every pass sees a view's type, masks, penalties and trim. */
#ifndef LPSD_CPU_TILE_H
#define LPSD_CPU_TILE_H

#include "kernels/cpu/penalties.h"

/* Whether a tile can be read where it lies, given its type and mask, if it is then trimmed. */
static inline bool tile_unpenalised(const struct view *view, uint32_t tile)
{
    return tile < view->whole_tiles && !view_tile_penalised(view, tile);
}

static inline bool tile_in_place(const struct view *view, uint32_t tile)
{
    return tile_unpenalised(view, tile) && !view->trimmed;
}

/* The least value that a trimmed view shows in a tile, unless its ties end there. */
static inline float tile_threshold(const struct view *view, uint32_t tile)
{
    return tile * TILE < view->ties_end ? view->threshold : float_above(view->threshold);
}

static inline bool tile_ends_ties(const struct view *view, uint32_t tile)
{
    return view->ties_end % TILE != 0 && tile == view->ties_end / TILE;
}

static inline const float *tile_untrimmed(const struct view *view, uint32_t tile, float *buffer)
{
    if (view_tile_penalised(view, tile))
        return penalties_tile(view, tile);
    if (view->type == LPSD_F32 && !view->mask && !view->zero_bans && tile < view->whole_tiles)
        return (const float *)view->data + (size_t)tile * TILE;
    view->ops->read(view, tile, buffer);
    return buffer;
}

/* TILE values, in place if they need no change and otherwise in `buffer`. */
static inline const float *view_tile(const struct view *view, uint32_t tile, float *buffer)
{
    const float *x = tile_untrimmed(view, tile, buffer);
    if (!view->trimmed)
        return x;
    view->ops->strike(x, TILE, tile_threshold(view, tile), buffer);
    if (tile_ends_ties(view, tile))
        for (uint32_t at = view->ties_end % TILE; at < view_tile_len(view, tile); at++)
            buffer[at] = buffer[at] == view->threshold ? -INFINITY : buffer[at];
    return buffer;
}

/* -inf past the view's end. */
static inline float view_value(const struct view *view, uint32_t index)
{
    float buffer[TILE];
    return index < view->len ? view_tile(view, index / TILE, buffer)[index % TILE] : -INFINITY;
}

#endif
