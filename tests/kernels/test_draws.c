/* The draws follow the distribution, and a seed keeps its tokens. */
#include "tests/kernels/run.h"

#define DRAWS 60000
#define VOCAB 16

/* Chi-square with 15 degrees of freedom passes this once in 100,000 times. */
#define CHI_SQUARE_LIMIT 50.5

TestSuite(draws, .timeout = 120);

static int64_t counting[DRAWS];
static int32_t tokens[DRAWS][2];

static lpsd_array repeated(const void *row, lpsd_type type, uint32_t rows, uint32_t cols)
{
    lpsd_array array = lpsd_table(row, type, rows, cols);
    array.stride = 0;
    return array;
}

static lpsd_array count_up(void)
{
    for (int i = 0; i < DRAWS; i++)
        counting[i] = i;
    return lpsd_column(counting, LPSD_I64, DRAWS);
}

static lpsd_array token_table(uint32_t rows, uint32_t cols)
{
    lpsd_array array = lpsd_table(tokens, LPSD_I32, rows, cols);
    array.stride = sizeof tokens[0];
    return array;
}

static double chi_square(const float *logits, double temperature)
{
    double counts[VOCAB] = {0};
    double total = 0;
    double sum = 0;
    for (int i = 0; i < DRAWS; i++)
        counts[tokens[i][0]]++;
    for (int id = 0; id < VOCAB; id++)
        total += exp(logits[id] / temperature);
    for (int id = 0; id < VOCAB; id++) {
        double expected = DRAWS * exp(logits[id] / temperature) / total;
        sum += (counts[id] - expected) * (counts[id] - expected) / expected;
    }
    return sum;
}

static const float flat[VOCAB];
static const float sloped[VOCAB] = {0, 1, 2, 3, 0.5F, -1, 2.5F, 0, 1, 1, -0.5F, 2, 0, 3, 1, 0.25F};

static void expect_the_distribution_along_each_counter(lpsd_draw draw)
{
    const float *rows[] = {flat, sloped};
    const size_t counters[] = {ARGUMENT_ID(offset), ARGUMENT_ID(seed), ARGUMENT_ID(stream)};
    for (size_t row = 0; row < LENGTH(rows); row++) {
        for (size_t counter = 0; counter < LENGTH(counters); counter++) {
            lpsd_batch batch = {.logits = repeated(rows[row], LPSD_F32, DRAWS, VOCAB),
                                .temperature = lpsd_real(0.8),
                                .stream = lpsd_integer(0),
                                .draw = lpsd_integer(draw),
                                .tokens = token_table(DRAWS, 1)};
            *batch_argument(&batch, counters[counter]) = count_up();
            run_batch(LPSD_OP_SAMPLE, batch);
            cr_assert_lt(chi_square(rows[row], 0.8), CHI_SQUARE_LIMIT);
        }
    }
    cr_assert_gt(chi_square(sloped, 0.85), CHI_SQUARE_LIMIT, "a wrong temperature goes unnoticed");
}

Test(draws, follow_the_distribution_along_each_counter)
{
    expect_the_distribution_along_each_counter(LPSD_DRAW_CDF);
}

Test(draws, races_follow_the_distribution_along_each_counter)
{
    expect_the_distribution_along_each_counter(LPSD_DRAW_RACE);
}

Test(draws, verification_keeps_the_targets_distribution)
{
    static int32_t drafts[DRAWS];
    static const float proposal[VOCAB] = {9, 1, 1, 1, 5, 7, 1, 2, 3, 4, 5, 1, 1, 2, 8, 1};
    run_batch(LPSD_OP_SAMPLE, (lpsd_batch){.logits = repeated(proposal, LPSD_F32, DRAWS, VOCAB),
                                           .probs = lpsd_integer(1),
                                           .tokens = lpsd_column(drafts, LPSD_I32, DRAWS)});
    run_batch(LPSD_OP_VERIFY,
              (lpsd_batch){.logits = repeated(sloped, LPSD_F32, 2 * DRAWS, VOCAB),
                           .draft_tokens = lpsd_column(drafts, LPSD_I32, DRAWS),
                           .draft_probs = repeated(proposal, LPSD_F32, DRAWS, VOCAB),
                           .tokens = token_table(DRAWS, 2)});
    cr_assert_lt(chi_square(sloped, 1), CHI_SQUARE_LIMIT);
}

/* The float64 reference gives these too: they are the first of the conformance cases. */
Test(draws, golden_tokens)
{
    static const float logits[] = {-0.916291F, -1.386294F, -1.89712F, -2.120264F, -2.525729F};
    static const int32_t golden[] = {2, 2, 0, 0, 4, 0, 1, 1, 4, 0, 4, 3};
    lpsd_batch batch = {.logits = repeated(logits, LPSD_F32, LENGTH(golden), LENGTH(logits)),
                        .seed = lpsd_integer(7),
                        .offset = count_up(),
                        .stream = lpsd_integer(0),
                        .tokens = token_table(LENGTH(golden), 1)};
    batch.offset.rows = LENGTH(golden);
    run_batch(LPSD_OP_SAMPLE, batch);
    for (size_t i = 0; i < LENGTH(golden); i++)
        cr_assert_eq(tokens[i][0], golden[i]);
}

Test(draws, a_row_keeps_its_seed_in_any_batch)
{
    lpsd_batch batch = {.logits = repeated(flat, LPSD_F32, DRAWS, VOCAB),
                        .seed = count_up(),
                        .tokens = token_table(DRAWS, 1)};
    run_batch(LPSD_OP_SAMPLE, batch);
    for (int seed = 0; seed < 50; seed++) {
        int32_t alone;
        run_batch(LPSD_OP_SAMPLE, (lpsd_batch){.logits = lpsd_table(flat, LPSD_F32, 1, VOCAB),
                                               .seed = lpsd_integer(seed),
                                               .tokens = lpsd_results(&alone, LPSD_I32, 1, 1)});
        cr_assert_eq(alone, tokens[seed][0]);
    }
}
