#include "tests/kernels/trial_rows.h"

#include "core/batch/array.h"

enum shape {
    CHAT,
    PROSE,
    FLAT,
    EQUAL,
    RISING,
    FALLING,
    TWO_VALUES,
    STEPS,
    CLUSTERED,
    COMB,
    ANY_BITS,
    SHAPES
};

void store_logit(void *row, lpsd_type type, uint32_t index, float value)
{
    uint32_t bits = float_bits(value);
    if (type == LPSD_F32) {
        ((float *)row)[index] = value;
    } else if (type == LPSD_BF16) {
        ((uint16_t *)row)[index] = (uint16_t)(bits >> 16);
    } else {
        float size = fabsf(value);
        uint32_t rest = isnan(size)       ? 0x7E00
                        : isinf(size)     ? 0x7C00
                        : size > 65504    ? 0x7BFF
                        : size < 0x1p-14F ? (uint32_t)(size * 0x1p24F)
                                          : (float_bits(size) - 0x38000000U) >> 13;
        ((uint16_t *)row)[index] = (uint16_t)((bits >> 16 & 0x8000) | rest);
    }
}

static double shaped(struct dice *dice, enum shape shape, uint32_t id, uint32_t rank)
{
    double noise = dice_normal(dice);
    switch (shape) {
    case CHAT:
        return rank < 60 ? 21 - 2.6 * natural_log(rank + 1) : 2.2 * noise;
    case PROSE:
        return 15 - 1.3 * natural_log(rank + 1) + 0.3 * noise;
    case EQUAL:
        return noise < 0 ? -0.0 : 0.0;
    case RISING:
        return id * 1e-3;
    case FALLING:
        return id * -1e-4;
    case TWO_VALUES:
        return noise > 1 ? 2 : 1;
    case STEPS:
        return (int)(noise * 3) - 100;
    case CLUSTERED:
        return 10 - 1.6 * natural_log(id + 1) + noise;
    case COMB: /* misleads an evenly spaced sample */
        return noise * 0.1 + (id / 8 % 16 == 5 ? 0 : 3) * (rank % 2 ? 1 : -1);
    case ANY_BITS:
        return float_from_bits((uint32_t)dice_bits(dice) & 0xFF7FFFFFU);
    default:
        return noise;
    }
}

uint32_t fill_row(struct dice *dice, void *row, lpsd_type type, uint32_t vocab, bool probs)
{
    enum shape shape = dice_below(dice, 2) ? dice_below(dice, EQUAL) : dice_below(dice, SHAPES);
    uint32_t best = dice_below(dice, vocab);
    uint32_t banned_one_in = (uint32_t)DICE_PICK(dice, 0, 0, 0, 0, 2, 50);
    float scale = (float)DICE_PICK(dice, 0x1p-40, 0x1p-40, 0x1p-30, 0x1p-150 * 2);
    for (uint32_t id = 0; id < vocab; id++) {
        /* A prime step visits every rank. */
        uint32_t rank = (uint32_t)((uint64_t)(id + vocab - best) * 2654435761U % vocab);
        float value = (float)shaped(dice, shape, id, rank);
        if (banned_one_in && dice_one_in(dice, banned_one_in))
            value = -INFINITY;
        if (probs && shape == ANY_BITS)
            value = isinf(value) ? -0.0F : fabsf(value);
        else if (probs)
            value = isinf(value) ? 0 : weight_from_exponent(value - 21) * scale;
        store_logit(row, type, id, value);
    }
    if (dice_one_in(dice, 12)) {
        float bad = (float)DICE_PICK(dice, NAN, -NAN, INFINITY, -INFINITY, -1);
        store_logit(row, type, dice_below(dice, vocab), bad);
    }
    return best;
}

void fill_mask(struct dice *dice, uint32_t *mask, uint32_t words)
{
    enum {
        FULL,
        DENSE,
        HALF,
        SPARSE,
        RUNS,
        FEW,
        KINDS
    } kind = dice_below(dice, KINDS);
    for (uint32_t word = 0; word < words; word++) {
        uint64_t bits = dice_bits(dice);
        uint32_t one = 1U << bits % 32;
        uint32_t choices[KINDS] = {[FULL] = ~0U,
                                   [DENSE] = ~one,
                                   [HALF] = (uint32_t)bits,
                                   [SPARSE] = bits >> 62 ? 0 : one,
                                   [RUNS] = word / 11 % 2 ? 0 : ~0U};
        mask[word] = choices[kind];
    }
    for (uint32_t left = kind == FEW ? dice_below(dice, 4) : 0; left > 0; left--) {
        uint32_t id = dice_below(dice, words * 32);
        mask[id / 32] |= 1U << id % 32;
    }
}
