#include "kernels/cpu/truncate.h"

#include "kernels/cpu/compact.h"
#include "kernels/cpu/pivot_estimate.h"
#include "kernels/cpu/select.h"

/* Top-p first looks for its cutoff among the tokens that weigh more than 2^-FIRST_GUESS of what it
 * drops. Each further try lowers that threshold by a factor of 2^GUESS_STEP. */
#define FIRST_GUESS 7
#define GUESS_STEP 4

/* Compacts a view to the tokens from `threshold` up, or to the best k of them and a few more. */
static const struct view *compact_near_k(struct cpu_worker *worker, const struct view *view,
                                         uint32_t k, float threshold)
{
    /* If k tiles reach a value, so do k tokens. Loose maxima may take more tiles. */
    uint32_t tiles =
        view->allowed_share < 1 ? (uint32_t)((float)k / view->allowed_share) + k / 8 + 2 : k;
    for (; tiles <= view->tiles; tiles *= 2) {
        float bound = search_threshold(view->ops, view->maxima, view->tiles, tiles, worker->work);
        if (bound <= threshold)
            return compact_to_threshold(worker, view, threshold);
        if (estimate_many(view, bound))
            break;
        if (list_from(worker, view, bound)->len >= k)
            return &worker->list;
    }
    /* An estimate may list too few, and a list that was compacted in place could not try again. */
    float bound =
        view == &worker->list ? threshold : estimate_threshold(view, (struct goal){NULL, k}, 0);
    if (bound > threshold && list_from(worker, view, bound)->len >= k)
        return &worker->list;
    return compact_to_threshold(worker, view, threshold);
}

const struct view *truncate_top_k(struct cpu_worker *worker, const struct view *view, uint32_t k,
                                  float threshold)
{
    if (k == 1)
        return list_best(worker, view);
    view = compact_near_k(worker, view, k, threshold);
    if (view->len <= k)
        return view;
    return compact_to_cutoff(worker, view, select_cutoff(worker, view, (struct goal){NULL, k}, 0));
}

/* Lists the tokens from `threshold` up, and returns their weight if that meets the goal, or else 0.
 */
static uint64_t list_meeting(struct cpu_worker *worker, const struct view *view, struct goal goal,
                             float threshold)
{
    uint64_t weight = total_exact(worker, list_from(worker, view, threshold), goal.weigher);
    return weight >= goal.need ? weight : 0;
}

/* Lists enough of a weighed view's best tokens for the goal, and returns their weight. Returns 0 if
 * that would take many. */
static uint64_t list_enough(struct cpu_worker *worker, const struct view *view, struct goal goal,
                            uint64_t weight)
{
    int dropped_bits = 63 - __builtin_clzll((weight - goal.need) | 1);
    int bits_below = WEIGHT_BITS - dropped_bits + FIRST_GUESS;
    for (bits_below = bits_below > 0 ? bits_below : 0; bits_below <= WEIGHT_BITS;
         bits_below += GUESS_STEP) {
        float threshold = value_below_best(goal.weigher, bits_below);
        uint32_t live = view_live_tiles(view, threshold, worker->indices);
        if (live > view->tiles / 2)
            break;
        /* The tokens from the threshold up weigh no more than their tiles do. */
        uint64_t in_tiles = 0;
        for (uint32_t i = 0; i < live; i++)
            in_tiles += view->sums[worker->indices[i]];
        uint64_t listed = in_tiles >= goal.need ? list_meeting(worker, view, goal, threshold) : 0;
        if (listed > 0)
            return listed;
    }
    float threshold = estimate_threshold(view, goal, weight);
    return threshold > LOWEST_VALUE ? list_meeting(worker, view, goal, threshold) : 0;
}

/* Truncates a weighed view at top_p of `base`. The view's weight is an estimate only if it is
 * itself the base.
 *
 * An estimated base leaves the need between need(low) and most_need = need(low + error). The cutoff
 * is found for need(low), so every token that it keeps is surely kept. If its prefix weighs
 * m >= most_need, the cutoff is exact. Otherwise the exact prefix passes most_need by less than one
 * token, which weighs no more than this prefix's last. So
 *     weight that is kept but not returned <= most_need - m + last,
 * which becomes the result's error bound. */
static struct kept truncate_top_p(struct cpu_worker *worker, struct kept from,
                                  const struct filter_plan *plan, const struct weigher *weigher,
                                  struct total base)
{
    const struct view *view = from.view;
    uint64_t weight = from.weight.low;
    struct goal goal = {weigher, filter_plan_need(plan, base.low)};
    /* Another filter may already have cut higher up. */
    if (weight < goal.need)
        return from;
    uint64_t listed = view == &worker->list ? 0 : list_enough(worker, view, goal, weight);
    if (listed > 0) {
        view = &worker->list;
        weight = listed;
    } else if (from.weight.error > 0) {
        /* The prefix is long, so most of its tokens weigh less than the error bound would, and a
         * draw that lands on one could not be decided. Weighing exactly now saves a second try. */
        weight = total_exact(worker, view, weigher);
        base = (struct total){weight, 0};
        goal.need = filter_plan_need(plan, weight);
    }
    struct cutoff cutoff = select_cutoff(worker, view, goal, weight);

    uint64_t most_need = filter_plan_need(plan, base.low + base.error);
    uint64_t last = weigh(weigher, cutoff.value);
    uint64_t error =
        base.error > 0 && cutoff.measure < most_need ? most_need - cutoff.measure + last : 0;
    if (plan->top_p_rule == LPSD_TOP_P_WITHIN && cutoff.count > 1 && cutoff.ties > 0) {
        cutoff.ties--;
        cutoff.measure -= last;
    }
    return (struct kept){compact_to_cutoff(worker, view, cutoff), {cutoff.measure, error}};
}

static const struct view *truncate_by_rank(struct cpu_worker *worker, const struct view *view,
                                           uint32_t top_k, float threshold)
{
    return top_k ? truncate_top_k(worker, view, top_k, threshold)
                 : compact_to_threshold(worker, view, threshold);
}

static struct kept kept_unweighed(const struct view *view)
{
    return (struct kept){view, {0, 0}};
}

static struct kept kept_weighed(struct cpu_worker *worker, const struct view *view,
                                const struct weigher *weigher)
{
    return (struct kept){view, {total_exact(worker, view, weigher), 0}};
}

/* Without `estimate`, the result is exact. */
static struct kept truncate_row(struct cpu_worker *worker, const struct filter_plan *plan,
                                bool probs, bool estimate)
{
    const struct view *view = &worker->row;
    struct weigher weigher = weigher_make(view->best, plan->filter_temperature, probs);
    float threshold = plan->min_p > 0 ? min_p_threshold(&weigher, plan->min_p) : LOWEST_VALUE;
    uint32_t k_after = plan->top_k_in_base ? 0 : plan->top_k;
    float threshold_after = plan->min_p_in_base ? LOWEST_VALUE : threshold;
    view = truncate_by_rank(worker, view, plan->top_k - k_after,
                            plan->min_p_in_base ? threshold : LOWEST_VALUE);
    if (plan->top_p >= 1)
        return kept_unweighed(view);
    struct kept kept = estimate && view == &worker->row
                           ? (struct kept){view, total_estimate(worker, view, &weigher)}
                           : kept_weighed(worker, view, &weigher);
    struct total base = kept.weight;
    if (k_after > 0 || threshold_after > LOWEST_VALUE)
        kept = kept_weighed(worker, truncate_by_rank(worker, view, k_after, threshold_after),
                            &weigher);
    return truncate_top_p(worker, kept, plan, &weigher, base);
}

const struct view *truncate_settle(struct cpu_worker *worker, const struct row *row,
                                   struct kept *kept)
{
    const struct filter_plan plan = filter_plan_of(row);
    if (kept->weight.error > 0)
        *kept = truncate_row(worker, &plan, row->probs, false);
    return kept->view;
}

struct kept truncate_estimate(struct cpu_worker *worker, const struct row *row)
{
    const struct filter_plan plan = filter_plan_of(row);
    struct kept kept = truncate_row(worker, &plan, row->probs, true);
    /* A weight is of use only at the temperature of the draw. */
    if (plan.filter_temperature != plan.draw_temperature)
        return kept_unweighed(truncate_settle(worker, row, &kept));
    return kept;
}
