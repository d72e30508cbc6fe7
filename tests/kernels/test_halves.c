/* f16 and bf16 are compared as integers, which must order every pattern as floats do. */
#include "core/batch/array.h"
#include "kernels/cpu/view.h"
#include "tests/kernels/checks.h"
#include "tests/kernels/dice.h"
#include "tests/kernels/run.h"

/* Two steps of the widest instruction set, and some tiles that are left over. */
#define TILES 35
#define VOCAB (TILES * TILE)
#define ROUNDS 150

TestSuite(halves, .timeout = 240);

static uint16_t patterns[VOCAB];
static float maxima[TILES + SPAN_ALIGN];

/* Numbers of any size, with the ends of their range. From some tile on they are mostly negative. */
static struct view fill_view(struct dice *dice, const struct cpu_ops *ops)
{
    lpsd_type type = dice_below(dice, 2) ? LPSD_BF16 : LPSD_F16;
    uint32_t infinity = banned_bits(type, false) & 0x7FFF;
    uint32_t negative_from = dice_below(dice, 2 * TILES) * TILE;
    for (uint32_t id = 0; id < VOCAB; id++) {
        uint64_t bits = dice_bits(dice);
        uint32_t ends[] = {0, 1, infinity - 1, infinity | 0x8000};
        uint32_t size = bits % 64 < 4 ? ends[bits % 4] : (uint32_t)(bits >> 32) % infinity;
        bool positive = (bits >> 8) % (id < negative_from ? 2 : 300) == 0;
        patterns[id] = (uint16_t)(size | (positive ? 0 : 0x8000));
    }
    return (struct view){.ops = ops,
                         .data = patterns,
                         .type = type,
                         .len = VOCAB,
                         .tiles = TILES,
                         .whole_tiles = TILES,
                         .maxima = maxima};
}

static void each_view(void (*expect)(struct view *, struct dice *))
{
    const struct cpu_ops *isas[MOST_ISAS];
    size_t count = isas_under_test(isas);
    for (uint64_t seed = 0; seed < ROUNDS; seed++) {
        struct dice dice = {seed, 0};
        struct view view = fill_view(&dice, isas[seed % count]);
        expect(&view, &dice);
    }
}

static void expect_maxima(struct view *view, struct dice *dice)
{
    float expected[TILES];
    for (uint32_t id = 0; id < VOCAB; id++) {
        float value = logit_at(patterns, view->type, id);
        expected[id / TILE] =
            id % TILE && expected[id / TILE] > value ? expected[id / TILE] : value;
    }
    cr_assert(view->ops->tile_max(view));
    for (uint32_t tile = 0; tile < TILES; tile++)
        if (maxima[tile] != expected[tile])
            cr_assert_fail("%s, seed %d, tile %u", view->ops->name, (int)dice->seed, tile);

    uint32_t banned = banned_bits(view->type, false);
    const uint32_t bad[] = {banned & 0x7FFF, (banned & 0x7FFF) + 1, 0x7FFF, banned + 1, 0xFFFF};
    for (size_t i = 0; i < LENGTH(bad); i++) {
        uint16_t *place = &patterns[dice_below(dice, VOCAB)];
        *place = (uint16_t)bad[i];
        cr_assert_not(view->ops->tile_max(view), "%s missed %#x", view->ops->name, bad[i]);
        *place = 0;
    }
}

Test(halves, maxima_are_exact_and_every_bad_pattern_is_found)
{
    each_view(expect_maxima);
}

static void expect_gathered(struct view *view, struct dice *dice)
{
    uint32_t tile = dice_below(dice, TILES);
    float some = logit_at(patterns, view->type, tile * TILE);
    const float thresholds[] = {some,        float_above(some), float_below(some), 0,
                                -0.0F,       FLT_TRUE_MIN,      -FLT_TRUE_MIN,     FLT_MAX,
                                LOWEST_VALUE};
    for (size_t i = some > -INFINITY ? 0 : 3; i < LENGTH(thresholds); i++) {
        float values[TILE + SPAN_ALIGN];
        uint32_t ids[TILE + SPAN_ALIGN], expected[TILE];
        uint32_t count = 0;
        for (uint32_t id = tile * TILE; id < (tile + 1) * TILE; id++)
            if (logit_at(patterns, view->type, id) >= thresholds[i])
                expected[count++] = id;
        cr_assert(view->ops->gather(view, &tile, 1, thresholds[i], values, ids) == count &&
                      memcmp(ids, expected, count * sizeof *ids) == 0,
                  "%s, from %a", view->ops->name, thresholds[i]);
    }
}

Test(halves, a_threshold_between_two_patterns_parts_them)
{
    each_view(expect_gathered);
}
