/* A score depends on no other token. So the winner among some candidates that include all the kept
 * tokens is the answer if it is itself kept, and top_p need only be asked about that one token. */
#include "kernels/cpu/race_draw.h"

#include "kernels/cpu/compact.h"
#include "kernels/cpu/truncate.h"

/* Each winner that top_p drops leaves a uniformly random share of the weight above it, so a few
 * rounds nearly always do. After this many the cutoff is found, which bounds the cost of any row.
 */
#define MOST_ROUNDS 8

/* If more tiles than this hold tokens above a winner, their maxima are tried first. */
#define MOST_WEIGHED_FIRST 32

/* Top_p's base, the weight of worker->row, between bounds that tighten only as far as needed. */
struct top_p_base {
    struct weigher weigher;
    struct total total;
    uint32_t steps;
};

static void base_tighten(struct cpu_worker *worker, struct top_p_base *base)
{
    const struct view *row = &worker->row;
    base->total = base->steps == 0   ? total_of_peak(worker, row, &base->weigher)
                  : base->steps == 1 ? total_estimate(worker, row, &base->weigher)
                                     : (struct total){total_exact(worker, row, &base->weigher), 0};
    base->steps++;
}

/* Whether top_p keeps a token of weight `own`, when those ranked before it weigh `above`.
 *
 * The first token is always kept. Any other is if measure < need(base), where the measure is
 * `above`, plus `own` under LPSD_TOP_P_WITHIN. The need never falls as the base rises, so
 * measure < need(low) keeps the token, and measure >= need(low + error) drops it. */
static bool top_p_keeps(struct cpu_worker *worker, const struct filter_plan *plan,
                        struct top_p_base *base, uint64_t above, uint64_t own)
{
    uint64_t measure = plan->top_p_rule == LPSD_TOP_P_WITHIN ? above + own : above;
    if (above == 0 || measure < filter_plan_need(plan, above + own))
        return true;
    for (;; base_tighten(worker, base)) {
        if (measure < filter_plan_need(plan, base->total.low))
            return true;
        if (measure >= filter_plan_need(plan, base->total.low + base->total.error))
            return false;
    }
}

/* Whether top_p keeps a token, given the view of those ranked before it. */
static bool winner_kept(struct cpu_worker *worker, const struct filter_plan *plan,
                        struct top_p_base *base, const struct view *before, float value)
{
    const struct cpu_ops *ops = before->ops;
    uint64_t own = weigh(&base->weigher, value);
    float next = float_above(value);
    /* Unmasked maxima are tokens, so they bound the weight above from below. That is mostly enough
     * to drop a token far down the ranking. */
    if (!before->mask && ops->count(before->maxima, before->tiles, next) > MOST_WEIGHED_FIRST &&
        !top_p_keeps(worker, plan, base,
                     ops->mass(before->maxima, before->tiles, &base->weigher, next), own))
        return false;
    return top_p_keeps(worker, plan, base, total_exact(worker, before, &base->weigher), own);
}

static struct winner winner_of(struct cpu_worker *worker, const struct view *view,
                               const struct race *race)
{
    return view->ops->race(view, race, worker->side, worker->work, worker->indices);
}

static int32_t token_of(const struct view *view, struct winner winner)
{
    return winner.index < view->len ? (int32_t)view_id(view, winner.index) : NO_TOKEN;
}

/* For a row whose top_p, if it has one, takes its share of the whole row. Gives NO_TOKEN if the
 * rounds run out. */
static int32_t race_before_top_p(struct cpu_worker *worker, const struct filter_plan *plan,
                                 const struct race *race)
{
    const struct view *view = &worker->row;
    struct top_p_base base = {weigher_make(view->best, plan->filter_temperature, race->probs),
                              TOTAL_UNKNOWN, 0};
    float threshold = plan->min_p > 0 ? min_p_threshold(&base.weigher, plan->min_p) : LOWEST_VALUE;
    if (plan->top_k > 0)
        view = truncate_top_k(worker, view, plan->top_k, threshold);
    else if (plan->min_p > 0)
        view = compact_by_trim(worker, view, threshold, view->len);
    for (int round = 0; round < MOST_ROUNDS; round++) {
        struct winner winner = winner_of(worker, view, race);
        int32_t token = token_of(view, winner);
        if (plan->top_p >= 1 || token == NO_TOKEN)
            return token;
        /* Only the tokens ranked before the winner are left, to weigh and then to race again. */
        view = compact_by_trim(worker, view, winner.value, winner.index);
        if (winner_kept(worker, plan, &base, view, winner.value))
            return token;
    }
    return NO_TOKEN;
}

int32_t race_draw(struct cpu_worker *worker, const struct row *row, struct kept *kept)
{
    const struct filter_plan plan = filter_plan_of(row);
    const struct race race =
        race_make(row->seed, row->offset, row->stream, plan.draw_temperature, row->probs);
    bool base_is_cut =
        (plan.top_k > 0 && plan.top_k_in_base) || (plan.min_p > 0 && plan.min_p_in_base);
    int32_t token =
        plan.top_p < 1 && base_is_cut ? NO_TOKEN : race_before_top_p(worker, &plan, &race);
    if (token != NO_TOKEN)
        return token;
    const struct view *view = truncate_settle(worker, row, kept);
    return token_of(view, winner_of(worker, view, &race));
}
