/* The leader filters the ranked candidates and draws, and weighs the whole row only if it must.
 *
 * top_p needs the weight of its base, which may reach past the candidates. Let low <= weight <=
 * high. top_p_need never falls as the weight rises, so what top_p keeps at `low` is surely kept,
 * and what it drops at `high` is surely dropped. The cdf draw is settled if the two agree. The race
 * is settled as soon as its winner among the tokens not surely dropped is surely kept. */
#ifndef LPSD_CUDA_FAST_DRAW_CUH
#define LPSD_CUDA_FAST_DRAW_CUH

#include "kernels/cuda/device/fast_list.cuh"

/* Each rejected winner of a race costs a read, and 1 + ln(1 / top_p) rounds are expected. */
constexpr uint32_t MAX_ROUNDS = 8;

/* Adds up what the warps of the crew's first `blocks` blocks have left in `weights`. */
NOINLINE WeightPair weights_merge(uint32_t blocks)
{
    WeightPair sums = {};
    for (uint32_t rank = 0; rank < blocks && lane() < blockDim.x / WARP; rank++) {
        const WeightPair pair = crew_block(rank).weights[lane()];
        sums = {sums.first + pair.first, sums.second + pair.second};
    }
    return {warp_add_wide<64>(sums.first), warp_add_wide<64>(sums.second)};
}

/* Bounds on the weight of the tokens that are not listed. A race group whose maximum is one of them
 * holds at least that, and no group holds more than RACE_GROUP times its best unlisted value. */
NOINLINE WeightPair unlisted_bounds()
{
    FastShared &s = fast();
    WeightPair bounds = {};
    NO_UNROLL
    for (uint32_t group = threadIdx.x; group < race_group_count(); group += blockDim.x) {
        uint32_t level = highest(race_group_maxima(s, group));
        uint64_t weight = weight_round(s.scale(float_from_key(smaller(level, s.threshold))));
        bounds.first += level < s.threshold ? weight : 0;
        bounds.second += weight * RACE_GROUP;
    }
    bounds = {warp_add_wide<54>(bounds.first), warp_add_wide<54>(bounds.second)};
    if (lane() == 0)
        s.weights[threadIdx.x / WARP] = bounds;
    __syncthreads();
    return weights_merge(1);
}

/* ---- The race ---- */

/* Races a thread's group of values, whose noise is at most `bound`, and bans those that ran. The
 * greatest value runs first, since the others are surely out once its bound is. */
static INLINE Runner group_race(Runner best, float *values, int32_t first, float bound)
{
    for (;;) {
        float value = -INFINITY;
        uint32_t place = 0;
        UNROLL
        for (uint32_t i = 0; i < GROUP; i++) {
            place = values[i] > value ? i : place;
            value = values[i] > value ? values[i] : value;
        }
        if (!may_lead(&fast().race, value, bound, &fast().lead))
            return best;
        uint64_t key = key_make(value, (uint32_t)first + place);
        best = runner_better(best, {token_race(&fast().race, key, &fast().lead), key});
        group_set(values, place, -INFINITY);
    }
}

static INLINE float unlisted_best(uint32_t level)
{
    return float_from_key(smaller(level, fast().threshold));
}

/* Races a race group's tokens that `cut` keeps and the list does not hold, on half a warp. */
static INLINE Runner race_group_open(Runner best, uint32_t group, float bound, uint64_t cut)
{
    FastShared &s = fast();
    uint32_t first = group * RACE_GROUP + lane() % (WARP / 2) * GROUP;
    if (!may_lead(&s.race, unlisted_best(s.found.maxima[first / SEGMENT]), bound, &s.lead))
        return best;
    float values[GROUP];
    fast_group_read(values, FastReader(), first);
    group_cut(values, (int32_t)first, cut);
    group_allow(values, ~group_reaching(values, float_from_key(s.threshold)));
    return group_race(best, values, (int32_t)first, bound);
}

/* Queues the race groups that could beat the list's winner. */
static INLINE void race_groups_queue(uint64_t cut)
{
    FastShared &s = fast();
    __syncthreads();
    NO_UNROLL
    for (uint32_t group = threadIdx.x; group < race_group_count(); group += blockDim.x) {
        uint32_t level = highest(race_group_maxima(s, group));
        if (level >= key_level(cut) &&
            may_lead(&s.race, unlisted_best(level), race_group_bound(&s.race, group), &s.lead))
            s.race_groups[atomicAdd(&s.queued, 1)] = (uint16_t)group;
    }
    __syncthreads();
}

/* The warps take the queued groups two at a time. Each lane watches one, so that a group is passed
 * over once the lead has risen above its bound. */
static INLINE Runner unlisted_race(Runner best, uint64_t cut)
{
    FastShared &s = fast();
    race_groups_queue(cut);
    NO_UNROLL
    for (uint32_t base = threadIdx.x / WARP * 2; base < s.queued; base += blockDim.x) {
        uint32_t at = base + lane() / 2 * (blockDim.x / WARP * 2) + lane() % 2;
        uint32_t own = s.race_groups[at < s.queued ? at : base];
        float value = at < s.queued ? unlisted_best(highest(race_group_maxima(s, own))) : -INFINITY;
        float own_bound = race_group_bound(&s.race, own);
        uint32_t wanted = ALL_LANES;
        while ((wanted &= __ballot_sync(ALL_LANES, may_lead(&s.race, value, own_bound, &s.lead)))) {
            uint32_t rest = wanted & (wanted - 1);
            uint32_t source = lowest_bit(lane() < WARP / 2 || !rest ? wanted : rest);
            uint32_t group = __shfl_sync(ALL_LANES, own, source);
            float bound = float_from_bits(__shfl_sync(ALL_LANES, float_bits(own_bound), source));
            if (lane() < WARP / 2 || rest)
                best = race_group_open(best, group, bound, cut);
            wanted = rest & (rest - 1);
        }
    }
    return best;
}

/* The key of the winner among the tokens that `cut` keeps, or 0 if the row has changed. */
NOINLINE uint64_t fast_race(uint64_t cut)
{
    FastShared &s = fast();
    if (threadIdx.x == 0) {
        s.lead = LEVEL_BANNED;
        s.queued = 0;
    }
    __syncthreads();
    const Ranking ranking = ranked();
    Runner best = {};
    NO_UNROLL
    for (uint32_t i = threadIdx.x; i < ranking.count && ranking[i].key >= cut; i += blockDim.x)
        best = runner_better(best, {token_race(&s.race, ranking[i].key, &s.lead), ranking[i].key});
    if (cut < listed_from())
        best = unlisted_race(best, cut);
    best = warp_winner(best);
    if (lane() == 0)
        s.winners[threadIdx.x / WARP] = best;
    __syncthreads();
    best = warp_winner(lane() < blockDim.x / WARP ? s.winners[lane()] : Runner{});
    return best.score ? best.key : 0;
}

/* ---- The cdf draw ---- */

NOINLINE uint64_t draw_amount(uint64_t key)
{
    const FastShared &s = fast();
    float scale = weigher_make(0, s.filters.draw_temperature, false).scale;
    return key_amount({s.scale.best, scale}, key);
}

/* Sorts the first `kept` candidates again, by id, which is the order of the draw. */
static INLINE uint32_t cdf_draw(uint32_t kept)
{
    FastShared &s = fast();
    const Ranking ranking = ranked();
    const uint32_t spare = ranking.count - ranking.begin;
    NO_UNROLL
    for (uint32_t i = threadIdx.x; i < kept; i += blockDim.x) {
        const Entry entry = ranking[i];
        uint64_t amount = entry.amount - (i > 0 ? ranking[i - 1].amount : 0);
        if (s.filters.draw_temperature != s.filters.filter_temperature)
            amount = draw_amount(entry.key);
        s.entries[spare + i] = {entry.key & ID_MASK, amount};
    }
    entries_sort(spare, ranking.begin, kept);
    const Ranking by_id = {sorted_at(spare, ranking.begin, kept), kept};
    uint64_t target = draw_target(s.random, by_id.weight(kept));
    return key_id(by_id[smaller(by_id.reaching(target + 1), kept - 1)].key);
}

/* ---- Filters ---- */

NOINLINE uint64_t min_p_cut_find(float best)
{
    const filter_plan &filters = fast().filters;
    struct weigher weigher = {WEIGH_LOGITS, best, filters.filter_temperature, 1, 0, {0, 0}};
    return level_cut(float_key(min_p_threshold(&weigher, filters.min_p)));
}

/* The cut whose weight top_p takes its share of, unless top_k narrows it. */
static INLINE uint64_t wide_base()
{
    return fast().filters.min_p_in_base ? fast().min_p_cut : KEEP_ALL;
}

/* Where top_p cuts if its base weighs `weight`, or 0 if that is past the candidates. */
NOINLINE uint64_t top_p_cut(uint64_t weight)
{
    const filter_plan &filters = fast().filters;
    const Ranking ranking = ranked();
    uint32_t last = ranking.reaching(filter_plan_need(&filters, weight));
    if (last == ranking.count)
        return 0;
    return ranking[last - (filters.top_p_rule == LPSD_TOP_P_WITHIN && last > 0)].key;
}

/* Whether top_p keeps a token other than the best, given the base's weight and that above it. */
static INLINE bool top_p_keeps(uint64_t key, WeightPair weights)
{
    const filter_plan &filters = fast().filters;
    if (filters.top_p_rule == LPSD_TOP_P_WITHIN)
        weights.second += amount_weight(key_amount(fast().scale, key));
    return weights.second < filter_plan_need(&filters, weights.first);
}

/* Has the crew weigh top_p's base, and the tokens above `pivot`. */
static INLINE WeightPair row_weigh(uint64_t pivot)
{
    if (threadIdx.x < fast().blocks)
        crew_block(threadIdx.x).order = {OUTCOME_WEIGH, fast().scale, wide_base(), pivot};
    crew_sync();
    runs_weigh();
    crew_sync();
    return weights_merge(fast().blocks);
}

/* Draws when top_p's base reaches past the candidates. `cut` is the other filters', and `unlisted`
 * bounds the rest of the base's weight. Returns the winner's key for the race, the cut of all the
 * filters for the cdf draw, or 0 to give up. */
static INLINE uint64_t bounded_settle(uint64_t cut, WeightPair unlisted)
{
    const FastShared &s = fast();
    const uint64_t listed = ranked().weight(s.listed);
    /* top_p surely keeps what `sure` keeps, and `cut` still keeps all that the filters do. */
    uint64_t sure = top_p_cut(listed + (wide_base() == KEEP_ALL ? unlisted.first : 0));
    cut = larger(cut, top_p_cut(listed + unlisted.second));
    if (!row_races() && !sure && cut < listed_from())
        return 0;
    NO_UNROLL
    for (uint32_t round = 0; round < MAX_ROUNDS; round++) {
        uint64_t chosen = row_races() ? fast_race(cut) : cut;
        if (chosen == 0 || chosen >= larger(sure, listed_from()))
            return chosen;
        WeightPair weights = row_weigh(row_races() ? chosen : KEY_NONE);
        if (row_races() && top_p_keeps(chosen, weights))
            return chosen;
        sure = top_p_cut(weights.first);
        if (!row_races())
            return larger(chosen, sure);
        cut = larger(chosen + 1, sure);
    }
    return 0;
}

/* Lists the tokens that the filters are likely to keep. False leaves the row to the general path.
 */
static INLINE bool head_list()
{
    FastShared &s = fast();
    const filter_plan &filters = s.filters;
    uint32_t level = warp_max(crew_block(lane() & (s.blocks - 1)).best);
    if (level == LEVEL_BAD || level == LEVEL_BANNED)
        return false;
    const float best = float_from_key(level);
    const uint64_t cut = filters.min_p > 0 ? min_p_cut_find(best) : KEEP_ALL;
    if (threadIdx.x == 0) {
        s.scale.best = best;
        s.min_p_cut = cut;
    }
    if (!candidates_find(best, key_level(filters.top_k ? KEEP_ALL : cut)))
        return false;
    /* Too few are listed only if the row has changed. A race past the list needs the maxima. */
    return filters.top_k ? s.listed >= filters.top_k || listed_from() == KEEP_ALL
                         : !row_races() || cut >= listed_from() || s.listed <= FEW_CANDIDATES;
}

/* For the leader, once the crew has found the maxima. Returns a token, or OUTCOME_LEFT. */
static INLINE uint32_t fast_draw()
{
    const FastShared &s = fast();
    const filter_plan &filters = s.filters;
    if (!head_list())
        return OUTCOME_LEFT;
    const bool bounded = filters.top_p < 1 && wide_base() < listed_from() &&
                         !(filters.top_k && filters.top_k_in_base);
    const WeightPair unlisted = bounded ? unlisted_bounds() : WeightPair{};
    candidates_rank();

    const uint32_t top = filters.top_k ? smaller(filters.top_k, s.listed) : s.listed;
    uint64_t cut = larger(s.min_p_cut, filters.top_k ? ranked()[top - 1].key : 0);
    if (bounded) {
        cut = bounded_settle(cut, unlisted);
        if (row_races())
            return cut ? key_id(cut) : OUTCOME_LEFT;
    } else if (filters.top_p < 1) {
        uint32_t base = filters.min_p_in_base   ? larger(ranked().kept(cut), 1U)
                        : filters.top_k_in_base ? top
                                                : s.listed;
        cut = larger(cut, top_p_cut(ranked().weight(base)));
    }

    const uint32_t kept = ranked().kept(cut);
    if (cut >= listed_from() && kept <= 1)
        return key_id(ranked()[0].key);
    if (row_races()) {
        uint64_t winner = fast_race(cut);
        return winner ? key_id(winner) : OUTCOME_LEFT;
    }
    return cut >= listed_from() ? cdf_draw(kept) : OUTCOME_LEFT;
}

#endif
