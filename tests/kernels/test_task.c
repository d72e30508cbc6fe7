/* A fault of the whole call is refused with the argument's name and value. */
#include <string.h>

#include "core/batch/arguments.h"
#include "tests/kernels/run.h"

TestSuite(task, .timeout = 60);

static float logits[3][4];
static int32_t results[3][2];

static lpsd_batch plain(void)
{
    lpsd_batch batch = LPSD_BATCH_INIT;
    batch.logits = lpsd_table(logits, LPSD_F32, 3, 4);
    batch.tokens = lpsd_column(results, LPSD_I32, 3);
    return batch;
}

static void expect_refusal(lpsd_op op, const lpsd_batch *batch, const char *words)
{
    struct task task;
    struct fault fault = {0};
    cr_expect_eq(task_init(&task, op, batch, &fault), LPSD_INVALID_ARGUMENT, "accepted: %s", words);
    cr_expect_not_null(strstr(fault.message, words), "\"%s\" lacks \"%s\"", fault.message, words);
}

#define COLUMN(...) \
    lpsd_column((int32_t[]){__VA_ARGS__}, LPSD_I32, LENGTH(((int32_t[]){__VA_ARGS__})))
#define REFUSED(words, ...)                        \
    do {                                           \
        lpsd_batch b = plain();                    \
        __VA_ARGS__;                               \
        expect_refusal(LPSD_OP_SAMPLE, &b, words); \
    } while (0)

Test(task, every_argument_has_a_name_and_a_use)
{
    for (size_t id = 0; id < ARGUMENT_COUNT; id++)
        cr_assert(argument_table[id].name && argument_table[id].types && argument_table[id].ops,
                  "number %zu", id);
}

Test(task, shapes)
{
    REFUSED("logits is missing", b.logits = (lpsd_array){0});
    REFUSED("tokens is missing", b.tokens = (lpsd_array){0});
    REFUSED("top_k has 2 values", b.top_k = COLUMN(1, 2));
    REFUSED("tokens has shape [2, 1]", b.tokens.rows = 2);
    REFUSED("bitmask has 2 rows", b.bitmask = COLUMN(1, 1));
    REFUSED("bias_values is missing", b.bias_ids = IDS(1));
    REFUSED("bias_values has shape [1, 2]", b.bias_ids = IDS(1), b.bias_values = FLOATS(1, 2));
    REFUSED("history has 2 rows", b.history = COLUMN(1, 2));
    REFUSED("history_len is given without history", b.history_len = lpsd_integer(1));
    REFUSED("draft_tokens is no argument of sample", b.draft_tokens = COLUMN(1, 2, 3));
}

Test(task, types_and_memory)
{
    REFUSED("logits has type f64; it takes f32, f16, bf16", b.logits.type = LPSD_F64);
    REFUSED("logits has the unknown type 77", b.logits.type = 77);
    REFUSED("top_k has type f64", b.top_k = lpsd_real(2.5));
    REFUSED("tokens is one value", b.tokens = lpsd_integer(0));
    REFUSED("logits has the unknown place 9", b.logits.place = 9);
    REFUSED("but no data", b.logits.data = NULL);
    REFUSED("not aligned to 4 bytes", b.logits.stride = 17);
    REFUSED("overflows", b.logits.stride = UINT64_MAX - 15);
    REFUSED("makes its rows overlap", b.tokens.stride = 0);
    REFUSED("flags is 0x4", b.flags = 4);
}

Test(task, indices_and_names)
{
    REFUSED("rows[1] is 3, outside -1 to 2", b.rows = COLUMN(0, 3, 1));
    REFUSED("rows[0] is -2", b.rows = COLUMN(-2, 0, 1));
    REFUSED("mask_rows[2] is 1", b.bitmask = IDS(1), b.mask_rows = COLUMN(0, -1, 1));
    REFUSED("valid_vocab is 5, outside 1 to 4", b.valid_vocab = lpsd_integer(5));
    REFUSED("valid_vocab is 0", b.valid_vocab = lpsd_integer(0));
    REFUSED("order is 4", b.order = lpsd_integer(4));
    REFUSED("top_p_rule[2] is -1", b.top_p_rule = COLUMN(0, 1, -1));
    REFUSED("logprobs is 2, but this call has room for 0", b.logprobs = lpsd_integer(2));
    REFUSED("history_rows is 1", b.history = IDS(1), b.history_rows = lpsd_integer(1));
    REFUSED("stop_len[0] is 2, but stop_ids has only 1", b.stop_ids = IDS(1, 2),
            b.stop_start = lpsd_integer(1), b.stop_len = lpsd_integer(2));
}

Test(task, limits)
{
    REFUSED("4194305 tokens a row", b.logits.cols = LPSD_MAX_VOCAB + 1);
    REFUSED("0 tokens a row", b.logits.cols = 0);
    REFUSED("65537 rows; the limit is 65536", b.logits.rows = LPSD_MAX_ROWS + 1);
    REFUSED("1025 logprobs", b.top_ids = lpsd_table(results, LPSD_I32, 3, 1025),
            b.top_logprobs = lpsd_table(results, LPSD_F32, 3, 1025));
    REFUSED("history has 4194305 ids",
            b.history = lpsd_table(results, LPSD_I32, 1, LPSD_MAX_LIST + 1));
}

Test(task, one_output_of_verify_is_bounded)
{
    lpsd_batch batch = LPSD_BATCH_INIT;
    batch.logits = lpsd_table(logits, LPSD_F32, 17, LPSD_MAX_VOCAB);
    batch.draft_tokens = lpsd_table(results, LPSD_I32, 1, 16);
    batch.tokens = lpsd_table(results, LPSD_I32, 1, 17);
    expect_refusal(LPSD_OP_VERIFY, &batch, "with 4194304 tokens a row the limit is 15");
    batch.logits.cols = 4;
    batch.history = lpsd_table(results, LPSD_I32, 1, LPSD_MAX_LIST);
    expect_refusal(LPSD_OP_VERIFY, &batch, "the limit is 3947580");
}

Test(task, a_skipped_output_may_hold_anything)
{
    int32_t status[3];
    lpsd_batch batch = plain();
    batch.rows = COLUMN(0, -1, 2);
    batch.valid_vocab = COLUMN(4, 0, 4);
    batch.order = COLUMN(0, 99, 1);
    batch.history = IDS(1);
    batch.history_len = COLUMN(1, 7, 0);
    batch.status = lpsd_results(status, LPSD_I32, 3, 1);
    run_batch(LPSD_OP_SAMPLE, batch);
    cr_assert_arr_eq(status, ((int32_t[]){0, LPSD_ROW_SKIPPED, 0}), sizeof status);

    run_batch(LPSD_OP_VERIFY, (lpsd_batch){.logits = batch.logits,
                                           .bitmask = IDS(1),
                                           .rows = IDS(-1, 2),
                                           .valid_vocab = COLUMN(0),
                                           .draft_tokens = IDS(0),
                                           .tokens = lpsd_results(results, LPSD_I32, 1, 2),
                                           .status = lpsd_results(status, LPSD_I32, 1, 1)});
    cr_assert_eq(status[0], LPSD_ROW_SKIPPED);
}

Test(task, in_place_refuses_a_row_named_twice)
{
    lpsd_batch batch = LPSD_BATCH_INIT;
    batch.logits = lpsd_table(logits, LPSD_F32, 3, 4);
    batch.rows = COLUMN(2, -1, -1, 2);
    expect_refusal(LPSD_OP_FILTER, &batch, "row 2 twice");
    expect_refusal(LPSD_OP_APPLY_TOKEN_BITMASK, &batch, "row 2 twice");
}

Test(task, no_rows_is_no_fault)
{
    run_batch(LPSD_OP_SAMPLE, (lpsd_batch){.logits = lpsd_table(NULL, LPSD_F32, 0, 4),
                                           .tokens = lpsd_column(NULL, LPSD_I64, 0)});
}

Test(task, a_later_releases_batch_works_until_it_sets_a_new_argument)
{
    struct {
        lpsd_batch batch;
        lpsd_array added;
    } later = {.batch = plain()};
    struct task task;
    struct fault fault;
    later.batch.size = sizeof later;
    cr_assert_eq(task_init(&task, LPSD_OP_SAMPLE, &later.batch, &fault), LPSD_OK);
    later.added = lpsd_real(1);
    cr_assert_eq(task_init(&task, LPSD_OP_SAMPLE, &later.batch, &fault), LPSD_UNSUPPORTED);
    REFUSED("batch->size is 0", b.size = 0);
}
