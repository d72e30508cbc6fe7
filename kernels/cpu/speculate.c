#include "kernels/cpu/speculate.h"

#include "kernels/cpu/draw.h"
#include "kernels/cpu/tile.h"

/* A distribution as shares. */
struct side {
    const struct view *view;
    struct weigher weigher;
    uint64_t unit;
};

static struct side side_make(struct cpu_worker *worker, const struct view *view,
                             struct weigher weigher)
{
    return (struct side){view, weigher, share_unit(total_exact(worker, view, &weigher))};
}

static uint64_t side_share(const struct side *side, float value)
{
    return share_of(weigh(&side->weigher, value), side->unit);
}

/* The residual shares of one of the target's tiles. Returns their sum. */
static uint64_t residual_tile(const struct side *target, const struct side *drafter, uint32_t tile,
                              uint64_t *shares)
{
    const struct view *p = target->view;
    const struct view *q = drafter->view;
    uint32_t len = view_tile_len(p, tile);
    float buffer[TILE];
    uint64_t proposed[TILE];
    p->ops->weights(view_tile(p, tile, buffer), len, &target->weigher, shares);
    if (p->ids) {
        memset(buffer, 0, sizeof buffer);
        for (uint32_t at = 0; at < len; at++)
            buffer[at] = logit_at(q->data, q->type, p->ids[tile * TILE + at]);
    } else {
        q->ops->read(q, tile, buffer);
    }
    q->ops->weights(buffer, len, &drafter->weigher, proposed);
    uint64_t sum = 0;
    for (uint32_t at = 0; at < len; at++) {
        shares[at] = residual_share(share_of(shares[at], target->unit),
                                    share_of(proposed[at], drafter->unit));
        sum += shares[at];
    }
    return sum;
}

static int32_t draw_residual(struct cpu_worker *worker, const struct side *target,
                             const struct side *drafter, uint64_t random)
{
    const struct view *p = target->view;
    uint64_t shares[TILE];
    uint64_t total = 0;
    for (uint32_t tile = 0; tile < p->tiles; tile++) {
        if (p->sums[tile] > 0)
            p->sums[tile] = residual_tile(target, drafter, tile, shares);
        total += p->sums[tile];
    }
    if (total == 0)
        return draw_token(worker, p, &target->weigher, random);
    uint64_t rest = draw_target(random, total);
    uint32_t tile = walk_sums(p->sums, p->tiles, &rest);
    if (tile == p->tiles)
        return NO_TOKEN;
    residual_tile(target, drafter, tile, shares);
    uint32_t at = walk_sums(shares, view_tile_len(p, tile), &rest);
    return at < view_tile_len(p, tile) ? (int32_t)view_id(p, tile * TILE + at) : NO_TOKEN;
}

int32_t speculate(struct cpu_worker *worker, const struct row *row, const struct view *kept,
                  const struct weigher *weigher, int64_t draft, bool *accepted)
{
    const struct view *q = &worker->draft;
    struct side target = side_make(worker, kept, *weigher);
    struct side drafter = side_make(worker, q, weigher_make(q->best, 1, true));
    *accepted = false;
    if (draft >= 0 && draft < q->len) {
        float proposed = view_value(q, (uint32_t)draft);
        if (!(proposed > 0))
            return NO_TOKEN;
        float value = view_value(kept, view_index(kept, draft));
        *accepted = draft_accepted(row_random(row, RNG_ACCEPT), side_share(&target, value),
                                   side_share(&drafter, proposed));
    }
    if (*accepted)
        return (int32_t)draft;
    return draw_residual(worker, &target, &drafter, row_random(row, RNG_RESIDUAL));
}
