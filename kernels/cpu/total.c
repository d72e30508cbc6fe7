#include "kernels/cpu/total.h"

/* A shorter row is always weighed exactly. */
#define ESTIMATED_TILES 32

/* The first estimate skips the tiles whose maximum weighs under 2^-LIGHT_BITS_BELOW of the best
 * token. No token outweighs its tile's maximum, so
 *     skipped weight <= TILE * (sum of the skipped maxima's weights) = error.
 * It is used if those tiles are most of the row, and the error is at most MOST_ERROR. */
#define LIGHT_BITS_BELOW 20
#define MOST_ERROR (WEIGHT_OF_BEST / 64)

/* The second weighs the low-mass tiles with a fast exponential, whose bounds are in view.h. It is
 * used only if the row is peaked: their maxima weigh at most MOST_ROUGH, and the other tiles at
 * most MOST_HEAVY. Otherwise its error bound would too often force an exact second pass. */
#define MOST_ROUGH (WEIGHT_OF_BEST / 4)
#define MOST_HEAVY (WEIGHT_OF_BEST * 16)

/* A row's peak is the tiles within this many bits of its best, if at most one in PEAK_SHARE is.
 * Under a mask it reaches further down, since loose maxima are no lower bound for the other tiles.
 */
#define PEAK_BITS_BELOW 4
#define MASKED_PEAK_BITS_BELOW 9
#define PEAK_SHARE 4

float value_below_best(const struct weigher *weigher, int bits_below)
{
    float steps = (float)bits_below * weigher->temperature;
    float value = weighs_probs(weigher)
                      ? weigher->best * (weight_from_exponent(-steps) / WEIGHT_SCALE)
                      : weigher->best - steps * (float)LN_2;
    return value > LOWEST_VALUE ? value : LOWEST_VALUE;
}

/* The weight of the tile maxima below `threshold`. If those tiles are under half of the view, the
 * result is WEIGHT_OF_BEST, which rules out both estimates. */
static uint64_t light_maxima(struct cpu_worker *worker, const struct view *view,
                             const struct weigher *weigher, float threshold)
{
    const struct cpu_ops *ops = view->ops;
    if (ops->count(view->maxima, view->tiles, threshold) > view->tiles / 2)
        return WEIGHT_OF_BEST;
    uint32_t light =
        ops->pick(view->maxima, view->tiles, LOWEST_VALUE, float_below(threshold), worker->work);
    return ops->mass(worker->work, light, weigher, LOWEST_VALUE);
}

static uint64_t weigh_from(struct cpu_worker *worker, const struct view *view,
                           const struct weigher *weigher, float threshold)
{
    uint32_t count = view_live_tiles(view, threshold, worker->indices);
    if (count < view->tiles)
        memset(view->sums, 0, view->tiles * sizeof *view->sums);
    return view->ops->weigh(view, worker->indices, count, weigher);
}

uint64_t total_exact(struct cpu_worker *worker, const struct view *view,
                     const struct weigher *weigher)
{
    return weigh_from(worker, view, weigher, LOWEST_VALUE);
}

struct total total_of_peak(struct cpu_worker *worker, const struct view *view,
                           const struct weigher *weigher)
{
    float threshold =
        value_below_best(weigher, view->mask ? MASKED_PEAK_BITS_BELOW : PEAK_BITS_BELOW);
    if (view->ops->count(view->maxima, view->tiles, threshold) > view->tiles / PEAK_SHARE)
        return TOTAL_UNKNOWN;
    uint64_t maxima = light_maxima(worker, view, weigher, threshold);
    uint64_t known = view->mask ? 0 : maxima;
    return (struct total){weigh_from(worker, view, weigher, threshold) + known,
                          TILE * maxima - known};
}

static bool weighs_roughly(const struct weigher *weigher)
{
    return weigher->kind == WEIGH_LOGITS && weigher->temperature < ROUGH_REACH &&
           fabsf(weigher->best * weigher->scale) < ROUGH_REACH;
}

static struct total total_rough(struct cpu_worker *worker, const struct view *view,
                                const struct weigher *weigher, float threshold)
{
    uint64_t heavy = weigh_from(worker, view, weigher, threshold);
    uint32_t count = view->ops->locate(view->maxima, view->tiles, LOWEST_VALUE,
                                       float_below(threshold), worker->indices);
    if (heavy > MOST_HEAVY)
        return (struct total){heavy + view->ops->weigh(view, worker->indices, count, weigher), 0};
    uint64_t light = view->ops->weigh_roughly(view, worker->indices, count, weigher);
    return (struct total){heavy + light, light / ROUGH_SHARE + (uint64_t)count * 2 * ROUGH_MARGIN};
}

struct total total_estimate(struct cpu_worker *worker, const struct view *view,
                            const struct weigher *weigher)
{
    if (view->tiles >= ESTIMATED_TILES) {
        float threshold = value_below_best(weigher, LIGHT_BITS_BELOW);
        uint64_t error = TILE * light_maxima(worker, view, weigher, threshold);
        if (error <= MOST_ERROR)
            return (struct total){weigh_from(worker, view, weigher, threshold), error};
        threshold = value_below_best(weigher, ROUGH_BITS_BELOW);
        if (weighs_roughly(weigher) && light_maxima(worker, view, weigher, threshold) <= MOST_ROUGH)
            return total_rough(worker, view, weigher, threshold);
    }
    return (struct total){total_exact(worker, view, weigher), 0};
}
