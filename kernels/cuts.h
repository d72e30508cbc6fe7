/* The stages of a chain, written once for both back ends. docs/samplers.md defines them. */
#ifndef LPSD_CUTS_H
#define LPSD_CUTS_H

#include "kernels/candidates.h"

/* Top-h, and Mirostat 1's estimate, look at this many of the best tokens. */
#define FEW_BEST 100

LANES_INLINE struct ordering by_rank(void)
{
    struct ordering by = {false, 0};
    return by;
}

LANES_STEP void keep_top_k(struct candidates *c, uint32_t k)
{
    if (k < c->count)
        candidates_cut(c, by_rank(), candidates_select(c, by_rank(), NULL, k, 0), 0);
}

/* Tokens this many bits below the best weigh, all together, less than `total` minus `need`. */
LANES_INLINE float negligible_bits(const struct candidates *c, uint64_t need)
{
    uint64_t each = (c->total - need) / c->count;
    return (float)leading_zeros(each | 1) - (63 - WEIGHT_BITS);
}

LANES_STEP void keep_top_p(struct candidates *c, float p, uint32_t rule, uint32_t min_keep)
{
    candidates_weigh(c);
    uint64_t need = top_p_need(p, rule, c->total);
    float guess = c->best - negligible_bits(c, need) * (float)LN_2 * c->temperature;
    uint64_t last = candidates_select(c, by_rank(), c->work->weights, need, value_key(guess));
    bool within = rule == LPSD_TOP_P_WITHIN;
    candidates_cut(c, by_rank(), last + within, min_keep > 1 ? min_keep : within);
}

LANES_STEP void keep_min_p(struct candidates *c, float p, uint32_t min_keep)
{
    struct weigher weigher = weigher_make(c->best, c->temperature, false);
    candidates_cut(c, by_rank(), value_key(min_p_threshold(&weigher, p)), min_keep);
}

/* The gaps to the best are rounded to 31 bits of the widest, so their moments are exact. */
LANES_STEP void keep_top_n_sigma(struct candidates *c, float n)
{
    const float *values = c->work->values;
    union lanes_cell *cell = &c->work->cell;
    double best = c->best;
    float worst = c->best;
    EACH_IN_LANE (i, c->end)
        worst = values[i] < worst ? values[i] : worst;
    worst = -float_from_key(lanes_greatest(cell, float_key(-worst)));
    if (worst == c->best)
        return;
    double scale = 0x1p31 / (best - worst);
    uint64_t sum = 0, squares_high = 0, squares_low = 0;
    EACH_IN_LANE (i, c->end) {
        uint64_t gap = (uint64_t)(int64_t)((best - values[i]) * scale + 0.5);
        sum += gap;
        squares_high += gap * gap >> 32;
        squares_low += gap * gap & UINT32_MAX;
    }
    double mean = (double)lanes_sum(cell, sum) / c->count;
    double squares = (double)lanes_sum(cell, squares_high) * 0x1p32;
    squares += (double)lanes_sum(cell, squares_low);
    double deviation = sqrt(squares / c->count - mean * mean) / scale;
    candidates_cut(c, by_rank(), value_key(float_at_least(best - n * deviation)), 0);
}

/* A token's part of the entropy, -p ln p, is in proportion to its weight times its surprise. */
LANES_STEP void keep_top_h(struct candidates *c, float h)
{
    keep_top_k(c, FEW_BEST);
    candidates_weigh(c);
    uint64_t *parts = c->work->weights;
    float best_bits = (float)(log_total(c->total) * LOG2_E);
    uint64_t sum = 0;
    EACH_IN_LANE (i, c->end) {
        parts[i] =
            weighted_bits(parts[i], best_bits + bits_below_best(&c->weigher, c->work->values[i]));
        sum += parts[i];
    }
    sum = lanes_sum(&c->work->cell, sum);
    /* The parts vanish where the best has all the weight, and the others then hold most of them. */
    if (h < 1 && sum == 0)
        keep_top_k(c, 1);
    else if (h < 1)
        candidates_cut(
            c, by_rank(),
            candidates_select(c, by_rank(), parts, top_p_need(h, LPSD_TOP_P_WITHIN, sum), 0) + 1,
            1);
}

/* A token's surprise lies as far from the entropy as its gap to the best does from the mean gap. */
LANES_STEP void keep_typical(struct candidates *c, float p, uint32_t min_keep)
{
    candidates_weigh(c);
    struct ordering by = {true, (float)((double)candidates_bits(c) / (double)c->total)};
    uint64_t need = top_p_need(p, LPSD_TOP_P_COVER, c->total);
    float reach = negligible_bits(c, need) - by.center;
    uint64_t guess = distance_key(reach > by.center ? reach : by.center, INT32_MAX);
    candidates_cut(c, by, candidates_select(c, by, c->work->weights, need, guess), min_keep);
}

/* Of the weighed tokens whose probability is at least `p`, gives how many there are and the key of
 * the last. With none, it gives a key that keeps the best and its ties. */
LANES_INLINE uint64_t likely_last(const struct candidates *c, double p, uint32_t *count)
{
    struct candidate_work *work = c->work;
    double least = p * (double)c->total;
    uint64_t last = UINT64_MAX;
    uint32_t found = 0;
    EACH_IN_LANE (i, c->end) {
        if ((double)(int64_t)work->weights[i] < least)
            continue;
        uint64_t key = rank_key(work->values[i], work->ids[i]);
        last = key < last ? key : last;
        found++;
    }
    *count = (uint32_t)lanes_sum(&work->cell, found);
    uint32_t high = ~lanes_greatest(&work->cell, ~(uint32_t)(last >> 32));
    uint32_t low = ~lanes_greatest(&work->cell, last >> 32 == high ? ~(uint32_t)last : 0);
    return *count > 0 ? (uint64_t)high << 32 | low : value_key(c->best);
}

/* `eta` lowers the cutoff as the entropy grows. */
LANES_STEP void keep_likely(struct candidates *c, double cutoff, bool eta)
{
    candidates_weigh(c);
    if (eta) {
        double lowered = sqrt(cutoff) * natural_exp(-entropy_of(c->total, candidates_bits(c)));
        cutoff = lowered < cutoff ? lowered : cutoff;
    }
    uint32_t count;
    candidates_cut(c, by_rank(), likely_last(c, cutoff, &count), 0);
}

LANES_STEP void keep_xtc(struct candidates *c, float threshold, uint32_t min_keep)
{
    candidates_weigh(c);
    uint32_t likely;
    uint64_t last = likely_last(c, threshold, &likely);
    if (likely > 1 && c->count - (likely - 1) >= min_keep)
        candidates_keep(c, by_rank(), 0, last);
}

/* With a `range`, the temperature rises with the entropy's share of the most that it could be. */
LANES_STEP void apply_temperature(struct candidates *c, float temperature, float range,
                                  float exponent)
{
    double chosen = temperature;
    if (range > 0 && c->count > 1) {
        candidates_weigh(c);
        double share = entropy_of(c->total, candidates_bits(c)) / natural_log(c->count);
        double power = share > 0 ? natural_exp(exponent * natural_log(share)) : exponent == 0;
        double low = chosen > range ? chosen - range : 0;
        chosen = low + (chosen + range - low) * power;
    }
    chosen *= c->temperature;
    if ((float)(chosen < 1 ? chosen : 1) > 0)
        c->temperature = chosen < FLT_MAX ? (float)chosen : FLT_MAX;
    else
        keep_top_k(c, 1);
}

/* Zipf's exponent, fitted by least squares to the ratios of neighbours among the best tokens. */
LANES_INLINE double zipf_exponent(const struct candidates *c)
{
    struct candidate_work *work = c->work;
    uint32_t count = min_u32(c->count, FEW_BEST);
    uint64_t last = candidates_select(c, by_rank(), NULL, count, 0);
    uint64_t *listed = work->bins, *sorted = work->bins + FEW_BEST;
    lanes_cell_clear(&work->cell);
    EACH_IN_LANE (i, c->end)
        if (rank_key(work->values[i], work->ids[i]) >= last)
            listed[lanes_count_up(&work->cell.narrow)] = rank_key(work->values[i], work->ids[i]);
    lanes_sync();
    EACH_IN_LANE (i, count) {
        uint32_t above = 0;
        for (uint32_t other = 0; other < count; other++)
            above += listed[other] > listed[i];
        sorted[above] = listed[i] >> 32;
    }
    lanes_sync();
    double products = 0, squares = 0;
    LANES_ROLLED
    for (uint32_t i = 1; i < count; i++) {
        double ranks = natural_log((i + 1.0) / i);
        double gap =
            (double)float_from_key((uint32_t)sorted[i - 1]) - float_from_key((uint32_t)sorted[i]);
        products += ranks * gap / c->temperature;
        squares += ranks * ranks;
    }
    return products / squares;
}

/* The k at which a Zipf row of `vocab` tokens has a mean surprise of `mu` bits. */
LANES_STEP void keep_mirostat_1(struct candidates *c, float mu, uint32_t vocab)
{
    if (c->count < 2)
        return;
    double s = zipf_exponent(c);
    double log_vocab = natural_log(vocab);
    double ratio =
        fabs(s - 1) < 1e-9 ? 1 / log_vocab : (s - 1) / (1 - natural_exp((1 - s) * log_vocab));
    double k = natural_exp((natural_log(ratio) + mu * LN_2) / s);
    keep_top_k(c, k < 1 ? 1 : k < c->count ? (uint32_t)k : c->count);
}

#endif
