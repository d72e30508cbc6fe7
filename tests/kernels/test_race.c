/* The race draw: its noise, its rates, and that only the winner matters. */
#include "tests/kernels/checks.h"
#include "tests/kernels/dice.h"
#include "tests/kernels/reference.h"
#include "tests/kernels/run.h"
#include "tests/kernels/trial_rows.h"

#define DRAWS 40000
#define VOCAB 4096

/* Chi-square with 63 and with 127 degrees of freedom passes these once in 100,000 times. */
#define LIMIT_OF_64_BINS 123
#define LIMIT_OF_128_BINS 207

TestSuite(race, .timeout = 240);

static float logits[VOCAB];
static int32_t tokens[DRAWS];

/* Races `logits` at the offsets from 0 up. */
static void race_many(lpsd_batch batch, uint32_t vocab, uint32_t draws)
{
    static int32_t rows[DRAWS];
    static int64_t offsets[DRAWS];
    for (uint32_t i = 0; i < draws; i++)
        offsets[i] = i;
    batch.logits = lpsd_table(logits, LPSD_F32, 1, vocab);
    batch.rows = lpsd_column(rows, LPSD_I32, draws);
    batch.offset = lpsd_column(offsets, LPSD_I64, draws);
    batch.stream = lpsd_integer(0);
    batch.draw = lpsd_integer(LPSD_DRAW_RACE);
    batch.tokens = lpsd_results(tokens, LPSD_I32, draws, 1);
    run_batch(LPSD_OP_SAMPLE, batch);
}

static double chi_square_of_even(const uint32_t *counts, uint32_t bins)
{
    double total = 0;
    double squares = 0;
    for (uint32_t bin = 0; bin < bins; bin++) {
        total += counts[bin];
        squares += (double)counts[bin] * counts[bin];
    }
    return squares * bins / total - total;
}

Test(race, the_noise_is_accurate_and_bounded_at_every_scale)
{
    struct dice dice = {1, 0};
    for (uint32_t round = 0; round < 400000; round++) {
        uint64_t near_end = (dice_bits(&dice) >> (1 + round % 63) & ~UINT64_C(127)) + 64;
        uint64_t bits = round % 2 ? near_end : 0 - near_end;
        double u = (double)near_end * 0x1p-64;
        double least = (round % 2 ? -log1p(-u) : -log(u)) / RACE_GROUP;
        struct race_leader leader = {0, race_exponential(bits) / RACE_GROUP};
        uint32_t word = (uint32_t)(dice_bits(&dice) >> (32 + round / 2 % 32));
        float noise = race_leader_noise(leader);
        float other = race_follower_noise(leader, word);
        if (fabs(noise + log(least)) > 4e-6 ||
            fabs(other + log(least - log1p(-(word + 0.5) * 0x1p-32))) > 4e-6 || other > noise ||
            noise > race_noise_bound((uint32_t)(bits >> 32), RACE_GROUP_BOUND) ||
            other > race_noise_bound(word, RACE_FOLLOWER_BOUND))
            cr_assert_fail("bits %#llx, word %#x", (unsigned long long)bits, word);
    }
}

Test(race, a_score_never_falls_as_the_value_or_the_noise_rises)
{
    struct dice dice = {2, 0};
    for (uint32_t round = 0; round < 300000; round++) {
        float temperature = (float)DICE_PICK(&dice, 1e-45, 1e-30, 1e-6, 0.8, 1, 1e19, 2e19, 3e38);
        struct race race = race_make(0, 0, 0, temperature, round % 4 == 0);
        float value = (float)(dice_normal(&dice) * DICE_PICK(&dice, 1e-43, 1e-9, 1, 20, 1e7, 9e37));
        float noise = (float)dice_below(&dice, 48000) / 1000 - 3;
        float logit = race_logit(&race, value);
        float next = race_logit(&race, nextafterf(value, INFINITY));
        uint64_t score = race_score(&race, logit, noise);
        if (race_score(&race, next, noise) < score ||
            race_score(&race, logit, nextafterf(noise, INFINITY)) < score)
            cr_assert_fail("%a with noise %a at %a", value, noise, temperature);
    }
}

/* An eighth of the noise's distribution. */
static uint32_t octile(uint64_t offset, uint32_t id)
{
    struct race race = race_make(3, offset, 0, 1, false);
    return (uint32_t)(7.9999999 * exp(-exp(-(double)plain_noise(&race, id))));
}

Test(race, neighbouring_ids_and_offsets_have_independent_noise)
{
    static const struct {
        uint32_t ids, offsets;
    } apart[] = {{1, 0}, {4, 0}, {RACE_GROUP, 0}, {4 * RACE_GROUP, 0}, {0, 1}, {1, 1}};
    for (size_t i = 0; i < LENGTH(apart); i++) {
        uint32_t counts[64] = {0};
        for (uint64_t pair = 0; pair < DRAWS; pair++) {
            uint32_t id = pair % 1000;
            counts[8 * octile(2 * pair, id) +
                   octile(2 * pair + apart[i].offsets, id + apart[i].ids)]++;
        }
        cr_assert_lt(chi_square_of_even(counts, 64), LIMIT_OF_64_BINS, "pair %zu", i);
    }
}

Test(race, equal_logits_race_fairly_at_any_size_and_temperature)
{
    static const struct {
        float value, temperature;
        bool probs;
    } cases[] = {{0, 1, false},         {20, 1e-45F, false}, {0, 1e-45F, false},
                 {-1e30F, 0.8F, false}, {FLT_MAX, 1, false}, {-FLT_MAX, 3e38F, false},
                 {1e-44F, 1, true},     {0.3F, 1e-20F, true}};
    for (size_t i = 0; i < LENGTH(cases); i++) {
        for (uint32_t id = 0; id < 256; id++)
            logits[id] = cases[i].value;
        race_many((lpsd_batch){.temperature = lpsd_real(cases[i].temperature),
                               .probs = lpsd_integer(cases[i].probs)},
                  256, 1500);
        uint32_t counts[64] = {0};
        for (uint32_t draw = 0; draw < 1500; draw++)
            counts[tokens[draw] / 4]++;
        cr_assert_lt(chi_square_of_even(counts, 64), LIMIT_OF_64_BINS, "case %zu", i);
    }
}

Test(race, rare_tokens_win_evenly)
{
    for (uint32_t id = 0; id < VOCAB; id++)
        logits[id] = id == 700 ? 0 : logf(2e-5F);
    race_many((lpsd_batch){0}, VOCAB, DRAWS);
    uint32_t places[RACE_GROUP] = {0};
    uint32_t stretches[64] = {0};
    for (uint32_t draw = 0; draw < DRAWS; draw++) {
        places[tokens[draw] % RACE_GROUP] += tokens[draw] != 700;
        stretches[tokens[draw] / (VOCAB / 64)] += tokens[draw] != 700;
    }
    cr_assert_lt(chi_square_of_even(places, RACE_GROUP), LIMIT_OF_128_BINS);
    cr_assert_lt(chi_square_of_even(stretches, 64), LIMIT_OF_64_BINS);
}

Test(race, rare_tokens_win_at_their_rate)
{
    struct fault why;
    cr_assert(check_rare_rate(1e-6, 32768, 20000, &why), "%s", why.message);
}

Test(race, banning_or_removing_losers_never_changes_the_winner)
{
    for (uint64_t seed = 0; seed < 300; seed++) {
        struct dice dice = {seed, 0};
        bool probs = seed % 4 == 0;
        uint32_t best = fill_row(&dice, logits, LPSD_F32, VOCAB, probs);
        lpsd_batch batch = {.seed = lpsd_integer((int64_t)seed),
                            .probs = lpsd_integer(probs),
                            .temperature = lpsd_real(DICE_PICK(&dice, 1e-40, 0.8, 1, 3, 1e37))};
        race_many(batch, VOCAB, 1);
        int32_t winner = tokens[0];
        if (winner < 0)
            continue;
        uint32_t mask[VOCAB / 32];
        fill_mask(&dice, mask, LENGTH(mask));
        mask[best / 32] &= ~(1U << best % 32);
        mask[winner / 32] |= 1U << winner % 32;
        race_many(batch, (uint32_t)winner + 1, 1);
        cr_assert_eq(tokens[0], winner, "seed %d, shortened", (int)seed);
        batch.bitmask = lpsd_table(mask, LPSD_U32, 1, LENGTH(mask));
        race_many(batch, VOCAB, 1);
        cr_assert_eq(tokens[0], winner, "seed %d, masked", (int)seed);
    }
}

/* The lower a logit is, the higher its score, so each winner that top_p drops takes only itself out
 * of the race. */
Test(race, a_row_made_against_its_seed_still_gives_the_kept_winner)
{
    struct race race = race_make(0, 0, 0, 1, false);
    uint32_t first = 0;
    for (uint32_t id = 0; id < VOCAB; id++) {
        logits[id] = -plain_noise(&race, id) / 2;
        first = logits[id] > logits[first] ? id : first;
    }
    race_many((lpsd_batch){.top_p = lpsd_real(0)}, VOCAB, 1);
    cr_assert_eq(tokens[0], (int32_t)first);
}
