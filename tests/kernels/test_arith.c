/* The shared arithmetic against libm, 128-bit integers and published answers. */
#include <criterion/criterion.h>

#include "core/batch/array.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/view.h"
#include "tests/kernels/dice.h"

typedef unsigned __int128 wide;

TestSuite(arith, .timeout = 240);

/* The known answers of Random123, by the generator's authors. */
Test(arith, philox_gives_the_known_answers)
{
    static const struct {
        uint32_t counter[4], key[2], answer[4];
    } known[] = {
        {{0, 0, 0, 0}, {0, 0}, {0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8}},
        {{~0U, ~0U, ~0U, ~0U}, {~0U, ~0U}, {0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD}},
        {{0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344},
         {0xA4093822, 0x299F31D0},
         {0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1}},
    };
    for (size_t i = 0; i < sizeof known / sizeof known[0]; i++) {
        uint32_t words[4];
        memcpy(words, known[i].counter, sizeof words);
        philox4x32(words, known[i].key[0], known[i].key[1]);
        cr_assert_arr_eq(words, known[i].answer, sizeof words);
    }
}

Test(arith, the_highest_random_bits_stay_inside_the_kept_weight)
{
    cr_assert_eq(draw_target(UINT64_MAX, WEIGHT_OF_BEST), WEIGHT_OF_BEST - 1);
    cr_assert_eq(draw_target(0, WEIGHT_OF_BEST), 0);
}

/* How many of the floats in [low, high] weigh less than the one before. */
static uint64_t inversions(struct weigher weigher, float low, float high)
{
    const struct cpu_ops *ops;
    struct fault fault;
    cr_assert_eq(cpu_ops_find(NULL, &ops, &fault), LPSD_OK);
    uint64_t count = 0;
    uint32_t last = float_key(high);
    for (uint32_t key = float_key(low); key < last; key += TILE - 1) {
        float x[TILE];
        uint64_t weights[TILE];
        for (uint32_t at = 0; at < TILE; at++)
            x[at] = float_from_key(min_u32(key + at, last));
        ops->weights(x, TILE, &weigher, weights);
        for (uint32_t at = 1; at < TILE; at++)
            count += weights[at] < weights[at - 1];
    }
    return count;
}

Test(arith, no_weight_falls_as_its_value_rises)
{
#ifdef __SANITIZE_ADDRESS__
    cr_skip_test("it visits 300 million floats, which the plain build does");
#endif
    /* At this scale the values are the exponents themselves, and every one nearer 0 weighs 2^40. */
    struct weigher logits = weigher_make(0, 1, false);
    logits.scale = 1;
    cr_assert_eq(inversions(logits, -64, -0x1p-26F), 0);
    cr_assert_eq(weigh(&logits, -0x1p-26F), WEIGHT_OF_BEST);
    cr_assert_eq(weigh(&logits, 0), WEIGHT_OF_BEST);
    /* Every mantissa, on both sides of a change of exponent and of the subnormals' end. */
    cr_assert_eq(inversions(weigher_make(0.7F, 0.5F, true), 0.2F, 0.7F), 0);
    cr_assert_eq(inversions(weigher_make(3 * FLT_MIN, 2, true), 0.95F * FLT_MIN, 1.1F * FLT_MIN),
                 0);
}

Test(arith, weights_are_close_to_the_real_numbers)
{
    double worst_power = 0;
    double worst_log = 0;
    struct weigher probs = weigher_make(1, 2, true);
    for (int step = 0; step < 1 << 20; step++) {
        float t = (float)step * -0x1p-20F;
        worst_power = fmax(worst_power, fabs(weight_from_exponent(t) / exp2(40.0 + t) - 1));
        worst_log = fmax(worst_log, fabs(power_gap(&probs, 1 + t / 2) - log2(1.0 + t / 2)));
    }
    cr_assert_lt(worst_power, 2e-7, "%g", worst_power);
    cr_assert_lt(worst_log, 3e-7, "%g", worst_log);
}

Test(arith, the_logarithm_agrees_with_libm)
{
    struct dice dice = {1, 0};
    double worst = 0;
    for (int i = 0; i < 100000; i++) {
        double x = float_from_bits(1 + dice_below(&dice, 0x7F7FFFFF));
        worst = fmax(worst, fabs(natural_log(x) - log(x)) / fabs(log(x)));
    }
    cr_assert_lt(worst, 2e-15, "%g", worst);
    cr_assert_eq(natural_log(1), 0);
}

Test(arith, top_p_compares_exactly)
{
    struct dice dice = {2, 0};
    for (int i = 0; i < 20000; i++) {
        /* p = mantissa / 2^shift, often with a product that is a whole number. */
        uint32_t mantissa = dice_below(&dice, 1 << 24) >> dice_below(&dice, 24);
        uint32_t shift = 24 + dice_below(&dice, i % 2 ? 4 : 100);
        uint64_t base = WEIGHT_OF_BEST + (dice_bits(&dice) >> 3 & ~UINT64_C(0) << (i % 3 * 20));
        float p = ldexpf((float)mantissa, -(int)shift);
        wide product = (wide)mantissa * base;
        uint64_t whole = (uint64_t)(product >> shift);
        uint64_t covering = whole + ((wide)whole << shift < product);
        cr_assert_eq(top_p_need(p, LPSD_TOP_P_COVER, base), covering ? covering : 1);
        cr_assert_eq(top_p_need(p, LPSD_TOP_P_EXCEED, base), whole + 1);
    }
    cr_assert_eq(top_p_need(-0.0F, LPSD_TOP_P_COVER, WEIGHT_OF_BEST), 1);
    cr_assert_eq(top_p_need(FLT_TRUE_MIN, LPSD_TOP_P_WITHIN, UINT64_C(1) << 62), 1);
}

Test(arith, min_p_cuts_where_the_gap_first_suffices)
{
    struct dice dice = {3, 0};
    for (int i = 0; i < 5000; i++) {
        float best = (float)(dice_normal(&dice) * DICE_PICK(&dice, 0, 1e-3, 20, 1e9));
        float temperature = (float)DICE_PICK(&dice, 1e-44, 0.01, 0.8, 1, 50);
        float min_p = (float)DICE_PICK(&dice, 1e-30, 0.001, 0.05, 0.5, 0.999, 1);
        struct weigher weigher = weigher_make(best, temperature, false);
        float threshold = min_p_threshold(&weigher, min_p);
        double gap = temperature * log((double)min_p);
        cr_assert_geq(threshold - best, gap);
        cr_assert_lt(float_below(threshold) - best, gap);
    }
}

Test(arith, a_share_unit_is_the_exact_quotient)
{
    struct dice dice = {4, 0};
    for (uint32_t i = 0; i < 5000; i++) {
        uint64_t total = WEIGHT_OF_BEST + (dice_bits(&dice) >> (3 + i % 61));
        cr_assert_eq(share_unit(total), (uint64_t)((((wide)1 << 103) - 1) / total));
    }
}

Test(arith, every_half_widens_exactly)
{
    for (uint32_t bits = 0; bits <= UINT16_MAX; bits++) {
        int exponent = (int)(bits >> 10 & 31);
        float mantissa = (float)(bits & 1023);
        float size = exponent == 31  ? (mantissa != 0 ? NAN : INFINITY)
                     : exponent == 0 ? ldexpf(mantissa, -24)
                                     : ldexpf(mantissa + 1024, exponent - 25);
        float got = f16_to_float((uint16_t)bits);
        if (isnan(size) ? !isnan(got) : float_bits(got) != float_bits(bits >> 15 ? -size : size))
            cr_assert_fail("%#x widens to %a", bits, got);
    }
}
