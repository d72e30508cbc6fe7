#include "kernels/cpu/search.h"

/* After this many rounds every other pivot halves the range of values, which bounds the rounds
 * whatever the input. */
#define TRUSTED_ROUNDS 16

/* How often a bisection halves the range of values before it gives up. */
#define BISECTIONS 12

struct search search_start(const struct cpu_ops *ops, struct goal goal)
{
    return (struct search){ops, goal, LOWEST_VALUE, FLT_MAX, {LOWEST_VALUE, 0, 0, 0, 0}};
}

static float median_of_three(const float *x, uint32_t len)
{
    float a = x[len / 4];
    float b = x[len / 2];
    float c = x[len - 1 - len / 4];
    float lesser = a < b ? a : b;
    float greater = a < b ? b : a;
    greater = greater < c ? greater : c;
    return lesser > greater ? lesser : greater;
}

/* Looks for a threshold that `count` values reach, and few more, by counting alone. That is several
 * times cheaper than a round of quickselect, which also copies. */
static bool bisect(const struct cpu_ops *ops, const float *x, uint32_t len, uint32_t count,
                   float *threshold)
{
    uint32_t most = count + count / 8;
    float low = median_of_three(x, len);
    float high = ops->top(x, len);
    uint32_t reach = low > -INFINITY ? ops->count(x, len, low) : 0;
    for (int step = 0; step < BISECTIONS && reach > most; step++) {
        float middle = low / 2 + high / 2;
        uint32_t above = ops->count(x, len, middle);
        bool enough = above >= count;
        reach = enough ? above : reach;
        low = enough ? middle : low;
        high = enough ? high : middle;
    }
    *threshold = low;
    return reach >= count && reach <= 2 * most;
}

/* The cut's own value. Sorting a few has no branch to mispredict, as more rounds would. */
static float sorted_pivot(const struct search *search, const float *x, uint32_t len)
{
    float sorted[MOST_SORTED + SPAN_ALIGN];
    search->ops->sort(x, len, sorted);
    uint64_t rest = search->goal.need - 1;
    if (!search->goal.weigher)
        return sorted[rest < len ? rest : len - 1];
    uint64_t weights[MOST_SORTED];
    search->ops->weights(sorted, len, search->goal.weigher, weights);
    return sorted[walk_sums(weights, len - 1, &rest)];
}

static float choose_pivot(const struct search *search, const float *x, uint32_t len, uint32_t round)
{
    if (round >= TRUSTED_ROUNDS && round % 2) {
        uint32_t low = float_key(search->low);
        return float_from_key(low + (float_key(search->high) - low) / 2);
    }
    if (len <= MOST_SORTED)
        return sorted_pivot(search, x, len);
    float threshold;
    if (round == 0 && !search->goal.weigher && search->goal.need < len / 4 &&
        bisect(search->ops, x, len, (uint32_t)search->goal.need, &threshold))
        return float_below(threshold);
    return median_of_three(x, len);
}

bool search_narrow(struct search *search, struct split split, uint64_t above)
{
    struct goal *goal = &search->goal;
    struct cutoff *cutoff = &search->cutoff;
    if (above >= goal->need) {
        search->low = float_above(split.pivot);
        return false;
    }
    uint64_t each = goal->weigher ? weigh(goal->weigher, split.pivot) : 1;
    uint64_t lacking = goal->need - above;
    bool found = split.equal * each >= lacking;
    uint32_t ties = found && split.equal > 1 ? (uint32_t)((lacking - 1) / each) + 1 : split.equal;
    cutoff->count += split.greater + ties;
    cutoff->measure += above + ties * each;
    if (found) {
        *cutoff = (struct cutoff){split.pivot, ties, split.equal, cutoff->count, cutoff->measure};
        return true;
    }
    search->high = float_below(split.pivot);
    goal->need = lacking - ties * each;
    return false;
}

bool search_span(struct search *search, const float *x, uint32_t len, float *work)
{
    const struct cpu_ops *ops = search->ops;
    const struct weigher *weigher = search->goal.weigher;
    for (uint32_t round = 0; len > 0; round++) {
        float pivot = choose_pivot(search, x, len, round);
        struct split split = {pivot > search->low ? pivot : search->low, 0, 0, 0};
        float next = float_above(split.pivot);
        split.greater = ops->count(x, len, next);
        split.equal = ops->count(x, len, split.pivot) - split.greater;
        uint64_t above =
            weigher && split.greater > 0 ? ops->mass(x, len, weigher, next) : split.greater;
        if (search_narrow(search, split, above))
            return true;
        len = ops->pick(x, len, search->low, search->high, work);
        x = work;
    }
    return false;
}

float search_threshold(const struct cpu_ops *ops, const float *x, uint32_t len, uint32_t count,
                       float *work)
{
    float threshold;
    if (bisect(ops, x, len, count, &threshold))
        return threshold;
    struct search search = search_start(ops, (struct goal){NULL, count});
    search_span(&search, x, len, work);
    return search.cutoff.value;
}
