#include "kernels/cpu/pivot_estimate.h"

#include "kernels/cpu/tile.h"

#define PROBE_SIZE 1024

/* A probe takes this many neighbours from each tile that it visits. */
#define PROBE_RUN 8

/* How many standard deviations of a probe's rank a bracket spans on each side. */
#define BRACKET_WIDTH 2.5F

struct probe {
    const struct cpu_ops *ops;
    float x[PROBE_SIZE];
};

static void probe_take(struct probe *probe, const struct view *view)
{
    const size_t runs = PROBE_SIZE / PROBE_RUN;
    probe->ops = view->ops;
    for (size_t run = 0; run < runs; run++) {
        float buffer[TILE];
        const float *x = view_tile(view, (uint32_t)(run * view->whole_tiles / runs), buffer);
        memcpy(probe->x + run * PROBE_RUN, x + run * PROBE_RUN % TILE, PROBE_RUN * sizeof *x);
    }
}

static struct cutoff probe_cutoff(const struct probe *probe, struct goal goal)
{
    float work[PROBE_SIZE + SPAN_ALIGN];
    struct search search = search_start(probe->ops, goal);
    search_span(&search, probe->x, PROBE_SIZE, work);
    return search.cutoff;
}

/* LOWEST_VALUE past the probe's last. */
static float probe_value(const struct probe *probe, float rank)
{
    return probe_cutoff(probe, (struct goal){NULL, rank > 1 ? (uint64_t)rank : 1}).value;
}

/* Where in the probe a view's cutoff would fall. */
static float probe_rank(const struct probe *probe, const struct view *view, struct goal goal,
                        uint64_t weight)
{
    float fraction = (float)PROBE_SIZE / (float)view->len;
    if (!goal.weigher)
        return (float)goal.need * fraction;
    /* A probe misses the few heavy tokens but not the many light ones, so go by what is cut. */
    uint64_t dropped = (uint64_t)((float)((weight - goal.need) >> 2) * fraction) << 2;
    uint64_t mass = probe->ops->mass(probe->x, PROBE_SIZE, goal.weigher, LOWEST_VALUE);
    if (dropped >= mass)
        return 0;
    return (float)probe_cutoff(probe, (struct goal){goal.weigher, mass - dropped}).count;
}

/* A rank in the probe is binomial. */
static float rank_margin(float rank)
{
    return 2 + BRACKET_WIDTH * sqrtf(fabsf(rank * (1 - rank / PROBE_SIZE)));
}

static bool probe_has_many(const struct probe *probe, float threshold)
{
    return probe->ops->count(probe->x, PROBE_SIZE, threshold) > PROBE_SIZE / LISTED_SHARE;
}

struct bracket estimate_bracket(const struct view *view, struct goal goal, uint64_t weight)
{
    struct probe probe;
    probe_take(&probe, view);
    float rank = probe_rank(&probe, view, goal, weight);
    return (struct bracket){probe_value(&probe, rank + rank_margin(rank)),
                            probe_value(&probe, rank - rank_margin(rank))};
}

float estimate_threshold(const struct view *view, struct goal goal, uint64_t weight)
{
    if (view->len <= PROBED_LENGTH)
        return LOWEST_VALUE;
    struct probe probe;
    probe_take(&probe, view);
    float rank = probe_rank(&probe, view, goal, weight);
    if (rank * LISTED_SHARE > PROBE_SIZE)
        return LOWEST_VALUE;
    float threshold = probe_value(&probe, rank + rank_margin(rank));
    return probe_has_many(&probe, threshold) ? LOWEST_VALUE : threshold;
}

bool estimate_many(const struct view *view, float threshold)
{
    if (view->len <= PROBED_LENGTH ||
        view->ops->count(view->maxima, view->tiles, threshold) <= view->tiles / LISTED_SHARE)
        return false;
    struct probe probe;
    probe_take(&probe, view);
    return probe_has_many(&probe, threshold);
}
