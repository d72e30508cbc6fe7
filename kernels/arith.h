/* The arithmetic that decides every result, for all back ends (docs/numerics.md). Frozen: any
 * change here changes users' tokens.
 *
 * It uses only operations that IEEE 754 defines exactly, and needs round-to-nearest, subnormals
 * and no contraction. A "value" is an adjusted logit or a probability, and -inf if banned. */
#ifndef LPSD_ARITH_H
#define LPSD_ARITH_H

#include "core/base/portable.h"
#include "lpsd_batch.h"

#define WEIGHT_BITS 40
#define WEIGHT_OF_BEST (UINT64_C(1) << WEIGHT_BITS)
#define WEIGHT_SCALE 0x1p40F
#define LOWEST_EXPONENT (-42.0F) /* a quarter, which rounds to no weight */
#define LOG2_E 1.4426950408889634
#define LN_2 0.6931471805599453

/* 2^f = 1 + f (C1 + f (C2 + ...)) on [0, 1], exact at both ends. Positive coefficients make every
 * step monotone. */
#define EXP2_C1 0x1.62e4c8p-1F
#define EXP2_C2 0x1.ebd8ap-3F
#define EXP2_C3 0x1.c9444p-5F
#define EXP2_C4 0x1.269dfp-7F
#define EXP2_C5 0x1.eca6fp-10F

/* Below this, 1 / temperature could overflow, so it and the gaps are scaled up first. */
#define TINY_TEMPERATURE 0x1p-64F
#define TINY_BOOST 0x1p64F

/* ln x for a positive, normal x, to about 1e-15. */
PORTABLE double natural_log(double x)
{
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    int exponent = (int)(bits >> 52) - 1023;
    bits = (bits & ((UINT64_C(1) << 52) - 1)) | UINT64_C(1023) << 52;
    double m;
    memcpy(&m, &bits, sizeof m);
    if (m > 1.4142135623730951) {
        m *= 0.5;
        exponent++;
    }
    double s = (m - 1) / (m + 1);
    double z = s * s;
    double sum = 1.0 / 11 + z * (1.0 / 13 + z * (1.0 / 15 + z * (1.0 / 17)));
    sum = 1 + z * (1.0 / 3 + z * (1.0 / 5 + z * (1.0 / 7 + z * (1.0 / 9 + z * sum))));
    return exponent * LN_2 + 2 * s * sum;
}

/* log2((1 + s) / (1 - s)) / s for z = s * s and s up to 1/3: a series of positive terms. */
PORTABLE float log2_series(float z)
{
    float sum = fmaf(z, fmaf(z, 0x1.c68f56p-3F, 0x1.0c9a84p-2F), 0x1.484b14p-2F);
    sum = fmaf(z, fmaf(z, sum, 0x1.a61762p-2F), 0x1.2776c6p-1F);
    return fmaf(z, fmaf(z, sum, 0x1.ec709ep-1F), 0x1.715476p+1F);
}

/* log2 p is whole - part plus a constant. Both are on grids, so their differences are exact. */
struct split_log {
    float whole;
    float part; /* in [1, 2], and never rising with the mantissa */
};

PORTABLE struct split_log split_log2(float p)
{
    bool subnormal = p < FLT_MIN;
    uint32_t bits = float_bits(p * (subnormal ? 0x1p24F : 1.0F));
    float m = float_from_bits((bits & 0x007FFFFFU) | 0x3F800000U);
    float s = (2 - m) / (2 + m); /* so that (1 + s) / (1 - s) = 2 / m */
    float part = fmaf(s, log2_series(s * s), 1);
    struct split_log log = {(float)((int32_t)(bits >> 23) - (subnormal ? 24 : 0)),
                            part < 2 ? part : 2};
    return log;
}

enum weigher_kind {
    WEIGH_LOGITS,
    WEIGH_TINY,  /* logits at a tiny temperature */
    WEIGH_RATIO, /* probabilities at temperature 1 */
    WEIGH_POWER  /* probabilities at any other */
};

/* Turns the values of one row into weights. */
struct weigher {
    enum weigher_kind kind;
    float best;
    float temperature;
    float boost; /* a power of two */
    float scale; /* from a boosted gap to an exponent of two */
    struct split_log best_log;
};

/* `temperature` is finite and above 0. */
PORTABLE struct weigher weigher_make(float best, float temperature, bool probs)
{
    bool tiny = temperature < TINY_TEMPERATURE;
    struct weigher w = {
        tiny ? WEIGH_TINY : WEIGH_LOGITS, best, temperature, tiny ? TINY_BOOST : 1, 0, {0, 0}};
    w.scale = (probs ? 1.0F : (float)LOG2_E) / (temperature * w.boost);
    if (probs) {
        w.kind = temperature == 1 ? WEIGH_RATIO : WEIGH_POWER;
        w.best_log = split_log2(best);
    }
    return w;
}

PORTABLE bool weighs_probs(const struct weigher *w)
{
    return w->kind == WEIGH_RATIO || w->kind == WEIGH_POWER;
}

/* log2(value / best), for probabilities. */
PORTABLE float power_gap(const struct weigher *w, float value)
{
    struct split_log log = split_log2(value);
    float gap = (log.whole - w->best_log.whole) + (w->best_log.part - log.part);
    return value > 0 ? gap : -INFINITY;
}

/* 2^(40 + exponent), before rounding to an integer. NaN weighs nothing. */
PORTABLE float weight_from_exponent(float exponent)
{
    float t = exponent > LOWEST_EXPONENT ? exponent : LOWEST_EXPONENT;
    t = t < 0 ? t : 0; /* only a row that changed under us is above its best */
    float whole = floorf(t);
    float f = t - whole;
    float power = fmaf(f, fmaf(f, EXP2_C5, EXP2_C4), EXP2_C3);
    power = fmaf(f, fmaf(f, fmaf(f, power, EXP2_C2), EXP2_C1), 1);
    return float_from_bits(float_bits(power) + ((uint32_t)((int32_t)whole + WEIGHT_BITS) << 23));
}

/* A value's weight before rounding, in [0, 2^40]. */
PORTABLE float weigh_real(const struct weigher *w, float value)
{
    if (w->kind == WEIGH_RATIO) {
        float ratio = value > 0 ? value / w->best : 0;
        return (ratio < 1 ? ratio : 1) * WEIGHT_SCALE;
    }
    float gap = w->kind == WEIGH_POWER ? power_gap(w, value) : value - w->best;
    return weight_from_exponent(gap * w->boost * w->scale);
}

/* To the nearest integer, ties to even. */
PORTABLE uint64_t weight_round(float real)
{
    return (uint64_t)(int64_t)rintf(real);
}

PORTABLE uint64_t weigh(const struct weigher *w, float value)
{
    return weight_round(weigh_real(w, value));
}

/* The least float that is not below x. */
PORTABLE float float_at_least(double x)
{
    float nearest = x < -(double)FLT_MAX ? -FLT_MAX : (float)x;
    return nearest < x ? float_from_key(float_key(nearest) + 1) : nearest;
}

/* The lowest value that a min_p in (0, 1] keeps. */
PORTABLE float min_p_threshold(const struct weigher *w, float min_p)
{
    if (w->kind == WEIGH_RATIO)
        return float_at_least((double)min_p * w->best);
    bool power = w->kind == WEIGH_POWER;
    float least_gap = float_at_least(natural_log(min_p) * w->temperature * (power ? LOG2_E : 1));
    /* A gap is rounded, so the value where it first suffices is found by bisection. */
    uint32_t low = float_key(-FLT_MAX);
    uint32_t high = float_key(w->best);
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        float value = float_from_key(middle);
        if ((power ? power_gap(w, value) : value - w->best) >= least_gap)
            high = middle;
        else
            low = middle + 1;
    }
    return float_from_key(high);
}

/* top_p keeps the shortest prefix of the ranking that weighs at least this, less its last token
 * under LPSD_TOP_P_WITHIN (unless that is the only one). For top_p in [0, 1) it is in [1, base]. */
PORTABLE uint64_t top_p_need(float top_p, uint32_t rule, uint64_t base)
{
    /* top_p = mantissa / 2^(64 + shift), so the product is exact in 128 bits. */
    uint32_t bits = float_bits(top_p) & 0x7FFFFFFFU;
    uint64_t mantissa = (uint64_t)((bits & 0x007FFFFFU) | 0x00800000U) << 40;
    uint32_t shift = 126 - (bits >> 23);
    if (shift >= 64)
        return 1;
    uint64_t high = multiply_high(mantissa, base);
    uint64_t whole = high >> shift;
    bool exact = mantissa * base == 0 && whole << shift == high;
    return rule == LPSD_TOP_P_COVER && exact && whole > 0 ? whole : whole + 1;
}

/* ln(total / 2^40), which every log-probability of a row subtracts. */
PORTABLE double log_total(uint64_t total)
{
    return natural_log((double)(int64_t)total * 0x1p-40);
}

/* Finite for every value that is not banned. */
PORTABLE float log_probability(const struct weigher *w, float value, double log_of_total)
{
    if (!(value > -INFINITY))
        return -INFINITY;
    double gap = weighs_probs(w) ? natural_log((double)value / w->best) : (double)(value - w->best);
    double result = gap / w->temperature - log_of_total;
    return (result > -(double)FLT_MAX ? (float)result : -FLT_MAX) + 0.0F; /* never -0 */
}

/* Speculative verification compares two distributions as shares of 2^62.
 * This is floor((2^103 - 1) / total), for a total in [2^40, 2^62]. */
PORTABLE uint64_t share_unit(uint64_t total)
{
    uint64_t remainder = (UINT64_C(1) << 39) - 1;
    uint64_t quotient = 0;
    for (int bit = 0; bit < 64; bit++) {
        remainder = remainder << 1 | 1;
        bool fits = remainder >= total;
        remainder -= fits ? total : 0;
        quotient = quotient << 1 | (fits ? 1 : 0);
    }
    return quotient;
}

PORTABLE uint64_t share_of(uint64_t weight, uint64_t unit)
{
    return multiply_high(weight << 23, unit);
}

/* True with probability min(1, target / draft), and never for a target share of 0. */
PORTABLE bool draft_accepted(uint64_t random, uint64_t target_share, uint64_t draft_share)
{
    return multiply_high(random, draft_share) < target_share;
}

/* What a token weighs in the draw after a rejection. */
PORTABLE uint64_t residual_share(uint64_t target_share, uint64_t draft_share)
{
    return target_share > draft_share ? target_share - draft_share : 0;
}

#endif
