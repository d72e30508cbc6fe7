/* Every instruction set against the reference, and against the hashes that pin the stream. */
#include <criterion/criterion.h>
#include <string.h>

#include "tests/kernels/checks.h"
#include "tests/kernels/float_modes.h"

TestSuite(isas, .timeout = 240);

static struct fault why;

Test(isas, sample_matches_the_reference)
{
    cr_assert(check_against_reference(LPSD_OP_SAMPLE, 0, 250, &why), "%s", why.message);
}

Test(isas, filter_matches_the_reference)
{
    cr_assert(check_against_reference(LPSD_OP_FILTER, 1000, 1080, &why), "%s", why.message);
}

Test(isas, apply_token_bitmask_matches_the_reference)
{
    cr_assert(check_against_reference(LPSD_OP_APPLY_TOKEN_BITMASK, 2000, 2060, &why), "%s",
              why.message);
}

Test(isas, score_matches_the_reference)
{
    cr_assert(check_against_reference(LPSD_OP_SCORE, 3000, 3080, &why), "%s", why.message);
}

Test(isas, verify_matches_the_reference)
{
    cr_assert(check_against_reference(LPSD_OP_VERIFY, 4000, 4100, &why), "%s", why.message);
}

Test(isas, penalised_top_k_matches_the_reference)
{
    cr_assert(check_penalised_top_k(0, 40, &why), "%s", why.message);
}

Test(isas, many_scored_ids_match_the_reference)
{
    cr_assert(check_many_scored(0, 40, &why), "%s", why.message);
}

Test(isas, long_rows_match_the_reference)
{
    cr_assert(check_long_rows(0, 60, &why), "%s", why.message);
}

Test(isas, results_are_pinned)
{
    cr_assert(check_pinned_results(NULL, NULL, &why), "%s", why.message);
}

Test(isas, weights_are_pinned)
{
    cr_assert(check_pinned_weights(NULL, NULL, &why), "%s", why.message);
}

Test(isas, races_are_pinned_in_any_float_mode)
{
    cr_assert(check_pinned_races(round_up_and_flush, restore_float_mode, &why), "%s", why.message);
}

Test(isas, the_callers_float_mode_changes_nothing)
{
    cr_assert(check_pinned_results(round_up_and_flush, restore_float_mode, &why), "%s",
              why.message);
    cr_assert(check_pinned_weights(round_up_and_flush, restore_float_mode, &why), "%s",
              why.message);
}

Test(isas, an_isa_that_is_unknown_or_absent_is_an_error)
{
    const struct cpu_ops *ops;
    setenv("LPSD_ISA", "sse9", 1);
    cr_assert_eq(cpu_ops_find(NULL, &ops, &why), LPSD_INVALID_ARGUMENT);
    cr_assert_not_null(strstr(why.message, "LPSD_ISA is \"sse9\""), "%s", why.message);
#ifdef __x86_64__
    cr_assert_eq(cpu_ops_find("neon", &ops, &why), LPSD_UNSUPPORTED);
#else
    cr_assert_eq(cpu_ops_find("avx2", &ops, &why), LPSD_UNSUPPORTED);
#endif
    setenv("LPSD_ISA", "scalar", 1);
    cr_assert_eq(cpu_ops_find(NULL, &ops, &why), LPSD_OK);
    cr_assert_str_eq(cpu_ops_name(ops), "scalar");
}
