#include "kernels/cpu/compact.h"

#include "kernels/cpu/pivot_estimate.h"
#include "kernels/cpu/tile.h"

/* Makes a view of the first `len` of worker->values. */
static const struct view *list_finish(struct cpu_worker *worker, uint32_t len)
{
    struct view *list = &worker->list;
    list->data = worker->values;
    list->ids = worker->ids;
    list->type = LPSD_F32;
    list->len = len;
    list->tiles = list->whole_tiles = tiles_in(len);
    list->trimmed = false;
    list->allowed_share = 1;
    for (uint32_t at = len; at <= list->tiles * TILE; at += SPAN_ALIGN)
        span_pad(worker->values, at);
    worker->ops->tile_max(list);
    return list;
}

static uint32_t gather(struct cpu_worker *worker, const struct view *view, const uint32_t *tiles,
                       uint32_t count, float threshold)
{
    return worker->ops->gather(view, tiles, count, threshold, worker->values, worker->ids);
}

const struct view *list_from(struct cpu_worker *worker, const struct view *view, float threshold)
{
    uint32_t live = view_live_tiles(view, threshold, worker->indices);
    return list_finish(worker, gather(worker, view, worker->indices, live, threshold));
}

const struct view *list_best(struct cpu_worker *worker, const struct view *view)
{
    uint32_t live = view_live_tiles(view, view->best, worker->indices);
    uint32_t found = 0;
    /* Only loose maxima take more than one turn. */
    for (uint32_t i = 0; i < live && found == 0; i++)
        found = gather(worker, view, worker->indices + i, 1, view->best);
    return list_finish(worker, min_u32(found, 1));
}

const struct view *compact_by_trim(struct cpu_worker *worker, const struct view *view,
                                   float threshold, uint32_t ties_end)
{
    struct view *out = view == &worker->list ? &worker->list : &worker->trimmed;
    struct view trimmed = *view;
    view_trim(&trimmed, threshold, ties_end);
    trimmed.sums = out->sums;
    trimmed.maxima = out->maxima;

    /* A tile that shows nothing gets a maximum of -inf. Only the first `tied` may show a tie. */
    float *maxima = out->maxima;
    uint32_t tied = tiles_in(trimmed.ties_end);
    view->ops->strike(view->maxima, view->tiles, trimmed.threshold, maxima);
    span_pad(maxima, view->tiles);
    view->ops->strike(maxima + tied, view->tiles - tied, float_above(trimmed.threshold),
                      maxima + tied);
    *out = trimmed;
    return out;
}

/* The index after the last tie that a cutoff keeps. */
static uint32_t find_ties_end(const struct view *view, struct cutoff cutoff)
{
    if (cutoff.ties == cutoff.equal)
        return view->len;
    for (uint32_t tile = 0; tile < view->tiles && cutoff.ties > 0; tile++) {
        if (view->maxima[tile] < cutoff.value)
            continue;
        float buffer[TILE];
        const float *x = view_tile(view, tile, buffer);
        uint32_t equal = view->ops->count(x, TILE, cutoff.value) -
                         view->ops->count(x, TILE, float_above(cutoff.value));
        if (equal >= cutoff.ties) {
            uint32_t at = 0;
            for (; at < view_tile_len(view, tile) && cutoff.ties > 0; at++)
                cutoff.ties -= x[at] == cutoff.value;
            return tile * TILE + at;
        }
        cutoff.ties -= equal;
    }
    return 0;
}

const struct view *compact_to_threshold(struct cpu_worker *worker, const struct view *view,
                                        float threshold)
{
    if (threshold == LOWEST_VALUE)
        return view;
    return estimate_many(view, threshold) ? compact_by_trim(worker, view, threshold, view->len)
                                          : list_from(worker, view, threshold);
}

const struct view *compact_to_cutoff(struct cpu_worker *worker, const struct view *view,
                                     struct cutoff cutoff)
{
    bool listed = view->tiles > 1 && cutoff.count <= view->len / LISTED_SHARE;
    /* A threshold alone cannot part ties, so a list is then gathered through a trim. */
    if (!listed || cutoff.ties < cutoff.equal)
        view = compact_by_trim(worker, view, cutoff.value, find_ties_end(view, cutoff));
    return listed ? list_from(worker, view, cutoff.value) : view;
}
