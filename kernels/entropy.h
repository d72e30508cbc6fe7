/* Entropy, from sums of integers, which every order of adding gives alike. */
#ifndef LPSD_ENTROPY_H
#define LPSD_ENTROPY_H

#include "kernels/arith.h"

/* log2(best's probability / value's). */
PORTABLE float bits_below_best(const struct weigher *w, float value)
{
    return -((weighs_probs(w) ? power_gap(w, value) : value - w->best) * w->boost * w->scale);
}

/* weight * bits, rounded down. A token of any weight lies fewer than 42 bits below the best. */
PORTABLE uint64_t weighted_bits(uint64_t weight, float bits)
{
    bool counts = bits > 0 && bits < 128;
    return (uint64_t)(int64_t)((float)(int64_t)weight * (counts ? bits : 0));
}

/* In nats, from the sum of the weights and the sum of their weighted_bits below the best. */
PORTABLE double entropy_of(uint64_t total, uint64_t bits)
{
    return log_total(total) + (double)(int64_t)bits / (double)(int64_t)total * LN_2;
}

/* e^x to about 1e-13, from operations that round alike everywhere. It saturates at e^-700 and
 * e^700, and takes NaN for the first. */
PORTABLE double natural_exp(double x)
{
    x = x > -700 ? (x < 700 ? x : 700) : -700;
    int64_t whole = (int64_t)(x * LOG2_E + (x < 0 ? -0.5 : 0.5));
    double rest = x - (double)whole * LN_2;
    double sum = 1;
    for (int term = 12; term > 0; term--)
        sum = 1 + sum * rest / term;
    uint64_t bits = (uint64_t)(whole + 1023) << 52;
    double power;
    memcpy(&power, &bits, sizeof power);
    return sum * power;
}

#endif
