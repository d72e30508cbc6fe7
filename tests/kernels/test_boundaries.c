/* Draws that rest on an estimate of a row's weight, aimed where a wrong error bound would show:
 * next to the boundaries of heavy tokens, with top_p within an ulp of a prefix's share. */
#include "core/batch/array.h"
#include "tests/kernels/checks.h"
#include "tests/kernels/dice.h"
#include "tests/kernels/reference.h"
#include "tests/kernels/run.h"
#include "tests/kernels/trial_rows.h"

#define VOCAB 8192
#define HEAVY 6
#define ROWS 240
#define DRAWS 48

TestSuite(boundaries, .timeout = 240);

/* A few heavy tokens over a light tail, and the oracle's integers for them. */
struct peaked_row {
    float logits[VOCAB];
    lpsd_type type;
    float temperature;
    uint32_t heavy[HEAVY];   /* in rank order */
    uint64_t weights[VOCAB]; /* 0 for a token that top_p drops */
    uint64_t total;
    uint64_t reach; /* about how far an estimate of the total can move a draw */
};

/* A level tail makes an estimate err by nearly its whole bound, and heavy tokens at one end put all
 * of that error on one side of them. */
static void fill_peaked(struct peaked_row *row, struct dice *dice)
{
    row->type = (lpsd_type)DICE_PICK(dice, LPSD_F32, LPSD_BF16);
    row->temperature = (float)DICE_PICK(dice, 0.6, 0.8, 1);
    double bit = row->temperature * LN_2;
    double bits_below = DICE_PICK(dice, 12, 14, 16, 20.5, 23) + dice_below(dice, 1000) / 1000.0;
    double spread = DICE_PICK(dice, 0, 0, 0.2);
    for (uint32_t id = 0; id < VOCAB; id++)
        store_logit(row->logits, row->type, id,
                    (float)(9 - bit * (bits_below + (spread ? spread * dice_normal(dice) : 0))));
    uint32_t width = (uint32_t)DICE_PICK(dice, 20, 200, (double)VOCAB / HEAVY);
    uint32_t first = dice_below(dice, 2) * (VOCAB - HEAVY * width);
    for (uint32_t rank = 0; rank < HEAVY; rank++) {
        row->heavy[rank] = first + (rank * 5 + 2) % HEAVY * width + dice_below(dice, width);
        store_logit(row->logits, row->type, row->heavy[rank], (float)(9 - bit * rank * 0.9));
    }
    struct weigher weigher = weigher_make(9, row->temperature, false);
    row->total = 0;
    for (uint32_t id = 0; id < VOCAB; id++)
        row->total += row->weights[id] = weigh(&weigher, logit_at(row->logits, row->type, id));
    row->reach = VOCAB * row->weights[first ? 0 : VOCAB - 1] / (bits_below < 20 ? 60 : 1);
    row->reach = row->reach < row->total / 50 ? row->reach : row->total / 50;
}

/* Chooses a top_p next to the share of some heavy tokens, and drops what it drops. */
static float apply_top_p(struct peaked_row *row, struct dice *dice, uint32_t rule)
{
    uint64_t prefixes[HEAVY + 1] = {0};
    for (uint32_t rank = 0; rank < HEAVY; rank++)
        prefixes[rank + 1] = prefixes[rank] + row->weights[row->heavy[rank]];
    float share = (float)((double)prefixes[2 + dice_below(dice, HEAVY - 2)] / (double)row->total);
    float top_p = float_from_bits(float_bits(share) + dice_below(dice, 3) - 1);

    /* Both sides of `prefix / total` against `top_p`, times 2^32 * total, are whole numbers. */
    unsigned __int128 bar = (unsigned __int128)(uint64_t)(top_p * 0x1p32F) * row->total;
    uint32_t kept = 1;
    while (((unsigned __int128)prefixes[kept] << 32) < bar + (rule != LPSD_TOP_P_COVER))
        kept++;
    kept -= rule == LPSD_TOP_P_WITHIN && kept > 1;
    memset(row->weights, 0, sizeof row->weights);
    for (uint32_t rank = 0; rank < kept; rank++)
        row->weights[row->heavy[rank]] = prefixes[rank + 1] - prefixes[rank];
    row->total = prefixes[kept];
    row->reach = row->total;
    return top_p;
}

/* Finds streams whose draws fall within reach of a heavy token's ends, and their tokens. */
static void aim(const struct peaked_row *row, uint64_t seed, int32_t *streams, int32_t *tokens)
{
    static uint64_t running[VOCAB + 1];
    for (uint32_t id = 0; id < VOCAB; id++)
        running[id + 1] = running[id] + row->weights[id];
    for (uint32_t stream = 0, found = 0; found < DRAWS; stream++) {
        uint64_t target = draw_target(rng_bits(seed, 0, stream, RNG_DRAW), row->total);
        bool aimed = false;
        for (uint32_t end = 0; end < 2 * HEAVY; end++)
            aimed |= target + row->reach - running[row->heavy[end / 2] + end % 2] < 2 * row->reach;
        if (!aimed)
            continue;
        streams[found] = (int32_t)stream;
        tokens[found] = 0;
        while (running[tokens[found] + 1] <= target)
            tokens[found]++;
        found++;
    }
}

/* The winner among the tokens that top_p kept, for each stream. */
static void race_kept(const struct peaked_row *row, uint64_t seed, const int32_t *streams,
                      int32_t *tokens)
{
    for (uint32_t i = 0; i < DRAWS; i++) {
        struct race race = race_make(seed, 0, (uint32_t)streams[i], row->temperature, false);
        uint64_t best = 0;
        for (uint32_t rank = 0; rank < HEAVY && row->weights[row->heavy[rank]] > 0; rank++) {
            uint32_t id = row->heavy[rank];
            uint64_t score =
                race_score(&race, logit_at(row->logits, row->type, id), plain_noise(&race, id));
            tokens[i] = score > best ? (int32_t)id : tokens[i];
            best = score > best ? score : best;
        }
    }
}

static void expect_oracles_tokens(bool with_top_p, lpsd_draw draw)
{
    static struct peaked_row row;
    const struct cpu_ops *isas[MOST_ISAS];
    size_t count = isas_under_test(isas);
    for (uint64_t seed = 0; seed < ROWS; seed++) {
        struct dice dice = {seed, 0};
        fill_peaked(&row, &dice);
        uint32_t rule = dice_below(&dice, 3);
        float top_p = with_top_p ? apply_top_p(&row, &dice, rule) : 1;
        int32_t rows[DRAWS] = {0}, streams[DRAWS], expected[DRAWS], tokens[DRAWS];
        aim(&row, seed, streams, expected);
        if (draw == LPSD_DRAW_RACE)
            race_kept(&row, seed, streams, expected);
        run_batch_on(isas[seed % count], LPSD_OP_SAMPLE,
                     (lpsd_batch){.logits = lpsd_table(row.logits, row.type, 1, VOCAB),
                                  .rows = lpsd_column(rows, LPSD_I32, DRAWS),
                                  .temperature = lpsd_real(row.temperature),
                                  .top_p = lpsd_real(top_p),
                                  .top_p_rule = lpsd_integer(rule),
                                  .draw = lpsd_integer(draw),
                                  .seed = lpsd_integer((int64_t)seed),
                                  .stream = lpsd_column(streams, LPSD_I32, DRAWS),
                                  .tokens = lpsd_results(tokens, LPSD_I32, DRAWS, 1)});
        cr_assert_arr_eq(tokens, expected, sizeof tokens, "row %d", (int)seed);
    }
}

Test(boundaries, a_draw_beside_a_heavy_token_is_exact)
{
    expect_oracles_tokens(false, LPSD_DRAW_CDF);
}

Test(boundaries, a_top_p_within_an_ulp_of_a_prefix_is_exact)
{
    expect_oracles_tokens(true, LPSD_DRAW_CDF);
}

Test(boundaries, a_race_under_such_a_top_p_is_exact)
{
    expect_oracles_tokens(true, LPSD_DRAW_RACE);
}
