/* Rows that mislead the guesses and the pivots of a selection still keep the reference's tokens. */
#include "kernels/cpu/view.h"
#include "tests/kernels/reference.h"
#include "tests/kernels/run.h"

#define VOCAB 65536

TestSuite(select, .timeout = 240);

static float logits[VOCAB];

/* Whether guess.c's sample, a run of 8 from each of 128 tiles, looks at this place in a tile. */
static bool sampled(uint32_t id)
{
    return id % TILE / 8 == id / (VOCAB / 128) % 16;
}

/* Two humps keep a median of three near the top, round after round. The tokens that a sample
 * passes over lie `hidden` higher. */
static void fill_humps(float hidden)
{
    for (uint32_t id = 0; id < VOCAB; id++) {
        float from_peak = fabsf((float)(id % (VOCAB / 2)) / VOCAB - 0.25F);
        logits[id] = 10 - from_peak + (sampled(id) ? 0 : hidden);
    }
}

static void expect_kept_as_by_the_reference(lpsd_batch batch)
{
    static float got[VOCAB];
    static float expected[VOCAB];
    struct task task;
    struct fault fault;
    batch.size = sizeof batch;
    batch.logits = lpsd_table(memcpy(expected, logits, sizeof logits), LPSD_F32, 1, VOCAB);
    cr_assert_eq(task_init(&task, LPSD_OP_FILTER, &batch, &fault), LPSD_OK, "%s", fault.message);
    reference_run(&task);
    batch.logits.data = memcpy(got, logits, sizeof logits);
    run_batch(LPSD_OP_FILTER, batch);
    uint32_t differing = 0;
    for (uint32_t id = 0; id < VOCAB; id++)
        differing += got[id] != expected[id];
    cr_assert_eq(differing, 0, "%u tokens differ", differing);
}

Test(select, a_cut_may_lie_on_either_side_of_its_bracket)
{
    const float hidden[] = {-0.5F, 0, 0.5F};
    for (size_t i = 0; i < LENGTH(hidden); i++) {
        fill_humps(hidden[i]);
        expect_kept_as_by_the_reference((lpsd_batch){.top_k = lpsd_integer(VOCAB / 2)});
        expect_kept_as_by_the_reference((lpsd_batch){.top_p = lpsd_real(0.5)});
    }
}

Test(select, a_guessed_threshold_may_list_too_few_tokens)
{
    fill_humps(-0.5F);
    expect_kept_as_by_the_reference((lpsd_batch){.top_k = lpsd_integer(VOCAB / 32)});
    expect_kept_as_by_the_reference((lpsd_batch){.top_p = lpsd_real(0.05)});
}

Test(select, biases_may_lift_more_tokens_than_a_shortlist_holds)
{
    enum {
        LIFTED = 2000
    };
    int32_t ids[LIFTED];
    float biases[LIFTED];
    fill_humps(0);
    for (int32_t i = 0; i < LIFTED; i++) {
        ids[i] = i * (VOCAB / LIFTED);
        biases[i] = 1 + (float)i / LIFTED;
    }
    expect_kept_as_by_the_reference(
        (lpsd_batch){.top_k = lpsd_integer(3),
                     .bias_ids = lpsd_table(ids, LPSD_I32, 1, LIFTED),
                     .bias_values = lpsd_table(biases, LPSD_F32, 1, LIFTED)});
}
