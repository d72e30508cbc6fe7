#include "kernels/cpu/draw.h"

#include "kernels/cpu/tile.h"

/* When the total is known, tiles are weighed in batches of this many until the target is passed. */
#define WEIGHED_TOGETHER 48

/* The place among some weights that `target` falls on, or `len` if the error bound leaves it open.
 *
 * Let u be the uniform number, and p the target's distance into a token of weight w. The estimate
 * may have missed weight B before the token and A after it, with B + A <= error. The exact target
 * then lies at p + u A - (1 - u) B, give or take 1 for rounding, so the token stands if
 *     p >= (1 - u) error   and   p + u error < w,
 * with both products rounded up. */
static uint32_t place_drawn(const uint64_t *weights, uint32_t len, uint64_t target, uint64_t random,
                            uint64_t error)
{
    uint64_t on = error ? draw_target(random, error) + 1 : 0;
    uint64_t back = error ? error + 1 - on : 0;
    uint32_t at = walk_sums(weights, len, &target);
    return at < len && target >= back && target + on < weights[at] ? at : len;
}

/* The token that `random` draws from a weighed view, or NO_TOKEN. */
static int32_t token_at(const struct view *view, const struct weigher *weigher, uint64_t random,
                        struct total total)
{
    uint64_t target = draw_target(random, total.low);
    uint32_t tile = view->tiles == 1 ? 0 : walk_sums(view->sums, view->tiles, &target);
    if (tile == view->tiles)
        return NO_TOKEN;
    float buffer[TILE];
    uint64_t weights[TILE];
    uint32_t len = view_tile_len(view, tile);
    view->ops->weights(view_tile(view, tile, buffer), len, weigher, weights);
    uint32_t at = place_drawn(weights, len, target, random, total.error);
    return at < len ? (int32_t)view_id(view, tile * TILE + at) : NO_TOKEN;
}

int32_t draw_token(struct cpu_worker *worker, const struct view *view,
                   const struct weigher *weigher, uint64_t random)
{
    if (view->len == 1)
        return (int32_t)view_id(view, 0);
    struct total total = total_estimate(worker, view, weigher);
    int32_t token = token_at(view, weigher, random, total);
    if (token != NO_TOKEN || total.error == 0)
        return token;
    return token_at(view, weigher, random, (struct total){total_exact(worker, view, weigher), 0});
}

/* Fills the sums as far as a target needs them, from the nearer end of a view of known weight. */
static void weigh_to_target(struct cpu_worker *worker, const struct view *view,
                            const struct weigher *weigher, uint64_t total, uint64_t target)
{
    uint32_t *tiles = worker->indices;
    uint32_t left = view_live_tiles(view, LOWEST_VALUE, tiles);
    bool from_end = target > total / 2;
    uint64_t needed = from_end ? total - target : target + 1;
    uint64_t weighed = 0;
    memset(view->sums, 0, view->tiles * sizeof *view->sums);
    while (left > 0 && weighed < needed) {
        uint32_t count = min_u32(left, WEIGHED_TOGETHER);
        left -= count;
        weighed += view->ops->weigh(view, from_end ? tiles + left : tiles, count, weigher);
        tiles += from_end ? 0 : count;
    }
    if (left > 0) /* one tile takes the weight of all that were not weighed */
        view->sums[*tiles] = total - weighed;
}

int32_t draw_kept(struct cpu_worker *worker, struct kept kept, const struct weigher *weigher,
                  uint64_t random)
{
    struct total total = kept.weight;
    if (total.low == 0)
        return total.error ? NO_TOKEN : draw_token(worker, kept.view, weigher, random);
    if (kept.view->tiles > 1)
        weigh_to_target(worker, kept.view, weigher, total.low, draw_target(random, total.low));
    return token_at(kept.view, weigher, random, total);
}
