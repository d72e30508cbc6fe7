/* Runs the checks of every instruction set with no framework: under an emulator, or for more seeds
 * than the quick suite has time for. Usage: standalone [SEEDS] */
#include <stdio.h>
#include <stdlib.h>

#include "tests/kernels/checks.h"
#include "tests/kernels/float_modes.h"

/* Only a run of this many seeds has time to wait for tokens of probability 1e-9. */
#define LONG_RUN 1000

static int passed, failed;

static void count(bool holds, const struct fault *why)
{
    if (!holds)
        printf("FAILED %s\n", why->message);
    *(holds ? &passed : &failed) += 1;
}

int main(int argc, char **argv)
{
    uint64_t seeds = argc > 1 ? strtoull(argv[1], NULL, 10) : 100;
    const struct cpu_ops *isas[MOST_ISAS];
    for (size_t i = 0, paths_count = isas_under_test(isas); i < paths_count; i++)
        printf("path %s\n", cpu_ops_name(isas[i]));

    struct fault why;
    for (lpsd_op op = LPSD_OP_SAMPLE; op <= LPSD_OP_VERIFY; op++)
        count(check_against_reference(op, 0, seeds, &why), &why);
    count(check_penalised_top_k(0, seeds / 4, &why), &why);
    count(check_many_scored(0, seeds / 4, &why), &why);
    count(check_long_rows(0, seeds / 2, &why), &why);
    count(check_pinned_results(NULL, NULL, &why), &why);
    count(check_pinned_weights(NULL, NULL, &why), &why);
    count(check_pinned_results(round_up_and_flush, restore_float_mode, &why), &why);
    count(check_pinned_weights(round_up_and_flush, restore_float_mode, &why), &why);
    count(check_pinned_races(round_up_and_flush, restore_float_mode, &why), &why);
    if (seeds >= LONG_RUN)
        count(check_rare_rate(1e-9, 262144, 400000, &why), &why);
    printf("%d passed, %d failed\n", passed, failed);
    return failed != 0;
}
