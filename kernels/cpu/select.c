#include "kernels/cpu/select.h"

#include "kernels/cpu/pivot_estimate.h"

/* Counts a view's values about a pivot, and copies the lesser from `low` up to worker->side. */
static struct split split_to_side(struct cpu_worker *worker, const struct view *view, float low,
                                  float pivot)
{
    uint32_t live = view_live_tiles(view, low, worker->indices);
    return view->ops->split(view, worker->indices, live, low, pivot, worker->side);
}

/* Overwrites the view's sums. */
static uint64_t weight_above(struct cpu_worker *worker, struct view view,
                             const struct weigher *weigher, float pivot)
{
    view_trim(&view, pivot, 0);
    uint32_t live = view_live_tiles(&view, float_above(pivot), worker->indices);
    return view.ops->weigh(&view, worker->indices, live, weigher);
}

/* False if the cutoff lies outside the bracket, and the search then knows on which side. */
static bool search_bracket(struct search *search, struct cpu_worker *worker,
                           const struct view *view, struct bracket bracket)
{
    const struct weigher *weigher = search->goal.weigher;
    struct split split = split_to_side(worker, view, bracket.low, bracket.high);
    uint64_t above = weigher ? weight_above(worker, *view, weigher, split.pivot) : split.greater;
    if (search_narrow(search, split, above))
        return true;
    if (search->low > split.pivot)
        return false;
    /* A pivot below the bracket would pass over tokens that worker->side does not hold. */
    search->low = bracket.low;
    bool found = search_span(search, worker->side, split.lesser, worker->work);
    search->low = LOWEST_VALUE;
    return found;
}

struct cutoff select_cutoff(struct cpu_worker *worker, const struct view *view, struct goal goal,
                            uint64_t weight)
{
    struct search search = search_start(view->ops, goal);
    if (view->len <= PROBED_LENGTH ||
        !search_bracket(&search, worker, view, estimate_bracket(view, goal, weight))) {
        struct split rest = split_to_side(worker, view, search.low, float_above(search.high));
        search_span(&search, worker->side, rest.lesser, worker->work);
    }
    return search.cutoff;
}
