/* Structs as an older or a newer release lays them out, and names of numbers from a newer one. */
#include "core/batch/arguments.h"
#include "tests/client/fixture.h"

TestSuite(growth, .timeout = SUITE_TIMEOUT_S);

Test(growth, a_size_that_no_release_had_is_refused)
{
    lpsd_options options = {.size = sizeof(lpsd_options *), .threads = 99999};
    assert_fails(lpsd_embedded(&options, &sampler), LPSD_INVALID_ARGUMENT, "options->size is 8");
    options.size = sizeof options;
    assert_fails(lpsd_embedded(&options, &sampler), LPSD_INVALID_ARGUMENT, "threads is 99999");
    options.size = 0;
    assert_fails(lpsd_embedded(&options, &sampler), LPSD_INVALID_ARGUMENT, "options->size is 0");
}

Test(growth, newer_options_work_while_their_fields_are_zero)
{
    struct {
        lpsd_options known;
        uint64_t unknown;
    } options = {.known.size = sizeof options};
    assert_ok(lpsd_embedded(&options.known, &sampler));
    lpsd_close(sampler);
    options.unknown = 1;
    assert_fails(lpsd_embedded(&options.known, &sampler), LPSD_UNSUPPORTED, "does not know");
}

TEST_EACH(growth, a_newer_batch_works_while_its_arguments_are_absent)
{
    struct {
        lpsd_batch known;
        lpsd_array unknown;
    } batch = {.known = batch_new(3, 100, false)};
    batch.known.size = sizeof batch;
    assert_ok(lpsd_sample(sampler, &batch.known));
    batch.unknown = lpsd_real(1);
    assert_fails(lpsd_sample(sampler, &batch.known), LPSD_UNSUPPORTED, "does not know");
    batch.known.size = sizeof batch.known;
    assert_tokens_right(&batch.known);
}

Test(growth, the_first_layouts_stay)
{
    assert_equal(sizeof(lpsd_array), 32);
    assert_equal(offsetof(lpsd_batch, logits), 24);
    assert_equal(offsetof(lpsd_batch, tokens), 24 + 40 * 32);
    assert_equal(offsetof(lpsd_batch, top_logprobs), 24 + 46 * 32);
    assert_equal(offsetof(lpsd_options, backend), 28);
    assert_equal(offsetof(lpsd_options, stall_ms), 36);
    assert_equal(offsetof(lpsd_fallback_state, reason), 24);
    assert_equal(offsetof(lpsd_tokenizer_source, eos_count), 48);
    assert_equal(offsetof(lpsd_constraint_source, timeout_ns), 40);
    assert_equal(offsetof(lpsd_constraint_state, done), 12);
}

Test(growth, unknown_numbers_have_names)
{
    cr_assert_str_eq(lpsd_code_name(LPSD_TIMEOUT), "TIMEOUT");
    cr_assert_str_eq(lpsd_status_name(LPSD_ROW_BAD_VALUE), "BAD_VALUE");
    cr_assert_str_eq(lpsd_code_name((lpsd_code)15), "UNKNOWN");
    cr_assert_str_eq(lpsd_status_name((lpsd_status)7), "UNKNOWN");
    cr_assert_not_null(lpsd_status_message((lpsd_status)7));
}

/* More entries than the first release's requests could hold, once the batch has that many. */
TEST_CONNECTED(growth, a_request_holds_every_column_at_once)
{
    lpsd_batch batch = batch_new(3, 100, false);
    const int32_t id = 7;
    const float bias = 2;
    batch.bias_values = lpsd_table(&bias, LPSD_F32, 1, 1);
    batch.history = batch.bias_ids = batch.stop_ids = lpsd_table(&id, LPSD_I32, 1, 1);
    int32_t tokens[3];
    for (size_t argument = 0; argument < ARGUMENT_COUNT; argument++) {
        if (argument_table[argument].shape != SHAPE_COLUMN)
            continue;
        lpsd_batch wider = batch;
        wider.tokens = lpsd_results(tokens, LPSD_I32, 3, 1);
        *batch_argument(&wider, argument) = lpsd_integer(0);
        if (lpsd_sample(local, &wider) == LPSD_OK && tokens[0] >= 0)
            *batch_argument(&batch, argument) = lpsd_integer(0);
    }
    assert_ok(lpsd_sample(sampler, &batch));
    assert_tokens_right(&batch);
}
