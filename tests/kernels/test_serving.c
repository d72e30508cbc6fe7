/* Rules, slots, ragged drafts and trees, on inputs whose results can be worked out by hand. */
#include "tests/kernels/run.h"

TestSuite(serving, .timeout = 120);

#define V 6
#define ALL ((1 << V) - 1)
#define BUT(id) (ALL & ~(1 << (id)))
#define FLAT .logits = FLOATS(0, 0, 0, 0, 0, 0)
#define COLUMN(...) \
    lpsd_column((int32_t[]){__VA_ARGS__}, LPSD_I32, LENGTH(((int32_t[]){__VA_ARGS__})))
#define GREEDY .temperature = lpsd_real(0)

/* The ids that a row keeps, as bits, or minus its status. */
static int kept(lpsd_batch batch)
{
    int32_t token, status, ids[V], count;
    batch.tokens = lpsd_results(&token, LPSD_I32, 1, 1);
    batch.status = lpsd_results(&status, LPSD_I32, 1, 1);
    batch.kept_ids = lpsd_results(ids, LPSD_I32, 1, V);
    batch.kept_count = lpsd_results(&count, LPSD_I32, 1, 1);
    run_batch(LPSD_OP_SAMPLE, batch);
    int set = 0;
    for (int i = 0; i < V; i++) {
        cr_assert_eq(ids[i] >= 0, i < count);
        set |= i < count ? 1 << ids[i] : 0;
    }
    return status == LPSD_ROW_OK ? set : -status;
}

#define KEPT(...) kept((lpsd_batch){FLAT, __VA_ARGS__})

/* How far the edits move one id of a flat row against id 0, which they must leave alone. */
static float moved(int32_t id, lpsd_batch batch)
{
    float logprobs[2];
    batch.token_ids = IDS(0, id);
    batch.logprob = lpsd_results(logprobs, LPSD_F32, 1, 2);
    batch.logprobs_mode = lpsd_integer(LPSD_LOGPROBS_SCALED);
    run_batch(LPSD_OP_SCORE, batch);
    return logprobs[1] - logprobs[0];
}

#define EXPECT_MOVED(id, by, ...) \
    cr_expect_float_eq(moved(id, (lpsd_batch){FLAT, __VA_ARGS__}), by, 1e-5)

Test(serving, allowed_ids_combine_with_the_mask)
{
    cr_expect_eq(KEPT(.allowed_ids = IDS(4, 1, -1, 99)), 1 << 1 | 1 << 4);
    cr_expect_eq(KEPT(.allowed_ids = IDS(4, 1), .bitmask = IDS(BUT(1))), 1 << 4);
    cr_expect_eq(KEPT(.allowed_ids = IDS(4), .allowed_len = lpsd_integer(0)), -LPSD_ROW_EMPTY);
    cr_expect_eq(KEPT(.allowed_ids = IDS(4), .allowed_rows = lpsd_integer(-1)), ALL);
}

Test(serving, a_bad_word_bans_its_last_id)
{
    lpsd_array words = IDS(1, 2, 3, -1, 5, -1, -1, 4, 0);
    cr_expect_eq(KEPT(.bad_words = words, .history = IDS(0, 1, 2)), BUT(3) & BUT(5));
    cr_expect_eq(KEPT(.bad_words = words, .history = IDS(2)), BUT(5));
    cr_expect_eq(KEPT(.bad_words = words, .history = IDS(1, 2), .sequence_from = lpsd_integer(1)),
                 BUT(5));
    cr_expect_eq(KEPT(.bad_words = words, .allowed_ids = IDS(5)), 1 << 5, "the ban gives way");
}

Test(serving, an_ngram_does_not_repeat)
{
    lpsd_array history = IDS(1, 2, 3, 4, 2, 5, 1, 2);
#define NGRAMS(n) .history = history, .no_repeat_ngram_size = lpsd_integer(n)
    cr_expect_eq(KEPT(NGRAMS(1)), 1 << 0);
    cr_expect_eq(KEPT(NGRAMS(2)), BUT(3) & BUT(5));
    cr_expect_eq(KEPT(NGRAMS(3)), BUT(3));
    cr_expect_eq(KEPT(NGRAMS(4)), ALL);
    cr_expect_eq(KEPT(NGRAMS(3), .ngram_from = lpsd_integer(1)), ALL);
    cr_expect_eq(KEPT(NGRAMS(2), .ngram_exempt = IDS(5)), BUT(3));
    cr_expect_eq(KEPT(NGRAMS(1), .bitmask = IDS(BUT(0))), BUT(0), "the bans give way");
    cr_expect_eq(KEPT(NGRAMS(LPSD_MAX_MATCH + 1)), -LPSD_ROW_BAD_PARAM);
}

Test(serving, a_spent_budget_forces_the_thought_to_end)
{
#define THINKING(budget, ...)                                               \
    KEPT(.thinking_budget = lpsd_integer(budget), .thinking_start = IDS(1), \
         .thinking_end = IDS(4, 5), .history = IDS(__VA_ARGS__))
    cr_expect_eq(THINKING(2, 0, 0, 0), ALL);
    cr_expect_eq(THINKING(2, 0, 1, 0), ALL);
    cr_expect_eq(THINKING(2, 1, 0, 0), 1 << 4);
    cr_expect_eq(THINKING(2, 1, 0, 0, 4), 1 << 5);
    cr_expect_eq(THINKING(2, 1, 0, 0, 4, 5), ALL);
    cr_expect_eq(THINKING(2, 1, 0, 0, 4, 5, 1, 0), ALL);
    cr_expect_eq(THINKING(0, 1), 1 << 4);
    cr_expect_eq(THINKING(-1, 1, 0, 0), ALL);
    cr_expect_eq(KEPT(.thinking_budget = lpsd_integer(3)), -LPSD_ROW_BAD_PARAM);
}

Test(serving, sequence_biases_add_up_before_the_penalties)
{
#define BIASES \
    .sequence_ids = IDS(3, -1, 2, 3, -1, 1, 3), .sequence_values = FLOATS(1, 0, 0, 2, 0, 0, 4)
    EXPECT_MOVED(3, 1, BIASES);
    EXPECT_MOVED(3, 3, BIASES, .history = IDS(1, 2));
    EXPECT_MOVED(3, 1.5, BIASES, .history = IDS(3, 2), .repetition_penalty = lpsd_real(2));
}

Test(serving, dry_grows_with_the_repetition)
{
#define DRY .history = IDS(1, 2, 3, 4, 5, 1, 2, 3, 4), .dry_multiplier = lpsd_real(0.5)
    EXPECT_MOVED(5, -0.5 * 1.75 * 1.75, DRY);
    EXPECT_MOVED(4, 0, DRY);
    EXPECT_MOVED(5, -0.5 * 3, DRY, .dry_base = lpsd_real(3), .dry_allowed_length = lpsd_integer(3));
    EXPECT_MOVED(5, -0.5 * 1.75, DRY, .dry_from = lpsd_integer(-8));
    EXPECT_MOVED(5, -0.5, DRY, .dry_breakers = IDS(1, 2));
    EXPECT_MOVED(5, 0, DRY, .dry_breakers = IDS(0, -1, 3));
    EXPECT_MOVED(5, 0, DRY, .dry_breakers = IDS(5));
}

Test(serving, dry_never_bans_a_token)
{
    static int32_t ones[200];
    for (size_t i = 0; i < LENGTH(ones); i++)
        ones[i] = 1;
    cr_expect_eq(KEPT(.history = lpsd_table(ones, LPSD_I32, 1, LENGTH(ones)), .allowed_ids = IDS(1),
                      .dry_multiplier = lpsd_real(1.5)),
                 1 << 1);
}

Test(serving, the_rules_see_the_history_without_its_padding)
{
    cr_expect_eq(KEPT(.bad_words = IDS(1, 3), .history = IDS(5, 1, -1, -1)), BUT(3));
    cr_expect_eq(THINKING(3, 1, 0, 0, -1, -1), ALL);
    EXPECT_MOVED(3, 0, .history = IDS(-1, -1, -1, 3, -1, -1, -1), .dry_multiplier = lpsd_real(1));
    EXPECT_MOVED(3, -1, .history = IDS(2, 3, -1, -1), .bad_words = IDS(5),
                 .presence_penalty = lpsd_real(1), .count_from = lpsd_integer(-3));
    EXPECT_MOVED(3, 0, .history = IDS(2, 3, -1, -1), .bad_words = IDS(5),
                 .presence_penalty = lpsd_real(1), .count_from = lpsd_integer(-1));
}

Test(serving, a_search_that_could_take_seconds_is_refused)
{
    static int32_t zeros[1 << 20];
    lpsd_array marker = lpsd_table(zeros, LPSD_I32, 1, LPSD_MAX_MARKER);
    cr_expect_eq(KEPT(.history = lpsd_table(zeros, LPSD_I32, 1, LENGTH(zeros)),
                      .thinking_budget = lpsd_integer(5), .thinking_start = marker,
                      .thinking_end = marker),
                 -LPSD_ROW_BAD_PARAM);
}

Test(serving, top_h_keeps_only_a_token_that_has_all_the_weight)
{
    cr_expect_eq(kept((lpsd_batch){.logits = FLOATS(0, -43, -71, -89), .top_h = lpsd_real(0.95)}),
                 1);
}

Test(serving, slots_index_all_but_the_steps_columns)
{
    int32_t by_slot[2], by_output[2];
    float logits[2 * 1000] = {0};
    lpsd_batch batch = {.logits = lpsd_table(logits, LPSD_F32, 2, 1000),
                        .offset = COLUMN(5, 9),
                        .seed = COLUMN(30, 10),
                        .top_k = COLUMN(900, 400),
                        .tokens = lpsd_results(by_output, LPSD_I32, 2, 1)};
    run_batch(LPSD_OP_SAMPLE, batch);
    batch.slots = COLUMN(2, 0);
    batch.seed = COLUMN(10, 20, 30);
    batch.top_k = COLUMN(400, 1, 900);
    batch.order = COLUMN(0, 77, 0); /* an idle slot may hold anything */
    batch.tokens = lpsd_results(by_slot, LPSD_I32, 2, 1);
    run_batch(LPSD_OP_SAMPLE, batch);
    cr_expect_arr_eq(by_slot, by_output, sizeof by_slot);
}

/* Row r of these logits has its best token at id r + 1. */
static lpsd_array staircase(void)
{
    static float logits[V - 1][V];
    for (int row = 0; row < V - 1; row++)
        logits[row][row + 1] = 1;
    return lpsd_table(logits, LPSD_F32, V - 1, V);
}

Test(serving, ragged_drafts_lie_beside_their_rows)
{
    int32_t tokens[3][3], status[3];
    run_batch(LPSD_OP_VERIFY, (lpsd_batch){.logits = staircase(),
                                           GREEDY,
                                           .cu_rows = COLUMN(0, 2, 2, 5),
                                           .draft_tokens = COLUMN(0, 1, 0, 3, 0),
                                           .tokens = lpsd_results(tokens, LPSD_I32, 3, 3),
                                           .status = lpsd_results(status, LPSD_I32, 3, 1)});
    cr_expect_arr_eq(tokens, ((int32_t[]){1, 2, -1, -1, -1, -1, 3, 4, -1}), sizeof tokens);
    cr_expect_eq(status[1], LPSD_ROW_SKIPPED);
}

Test(serving, a_tree_descends_to_the_first_child_that_matches)
{
    int32_t tokens[5], path[4], accepted;
    run_batch(LPSD_OP_VERIFY, (lpsd_batch){.logits = staircase(),
                                           GREEDY,
                                           .draft_tokens = IDS(3, 1, 3, 3),
                                           .draft_parents = IDS(-1, -1, 0, 1),
                                           .tokens = lpsd_results(tokens, LPSD_I32, 1, 5),
                                           .path = lpsd_results(path, LPSD_I32, 1, 4),
                                           .accepted = lpsd_results(&accepted, LPSD_I32, 1, 1)});
    cr_expect_arr_eq(tokens, ((int32_t[]){1, 3, 5, -1, -1}), sizeof tokens);
    cr_expect_arr_eq(path, ((int32_t[]){1, 3, -1, -1}), sizeof path);
    cr_expect_eq(accepted, 2);
}

Test(serving, a_budget_runs_out_inside_a_tree)
{
    int32_t tokens[5];
    run_batch(LPSD_OP_VERIFY, (lpsd_batch){.logits = staircase(),
                                           GREEDY,
                                           .draft_tokens = IDS(3, 1, 3, 0),
                                           .draft_parents = IDS(-1, -1, 1, 1),
                                           .history = IDS(4),
                                           .thinking_budget = lpsd_integer(1),
                                           .thinking_start = IDS(4),
                                           .thinking_end = IDS(0),
                                           .tokens = lpsd_results(tokens, LPSD_I32, 1, 5)});
    cr_expect_arr_eq(tokens, ((int32_t[]){1, 0, 5, -1, -1}), sizeof tokens);
}

Test(serving, only_a_failed_row_gets_the_error_token)
{
    int32_t tokens[3];
    run_batch(LPSD_OP_SAMPLE,
              (lpsd_batch){.logits = lpsd_table((float[]){1, 2, NAN, 0}, LPSD_F32, 2, 2),
                           GREEDY,
                           .rows = COLUMN(0, 1, -1),
                           .error_token = lpsd_integer(7),
                           .tokens = lpsd_results(tokens, LPSD_I32, 3, 1)});
    cr_expect_arr_eq(tokens, ((int32_t[]){1, 7, -1}), sizeof tokens);
}

Test(serving, a_mask_that_is_not_packed_is_refused)
{
    static float logits[32000];
    static int32_t mask[32000] = {[7] = 1};
    int32_t token;
    struct task task;
    struct fault fault;
    lpsd_batch batch = LPSD_BATCH_INIT;
    batch.logits = lpsd_table(logits, LPSD_F32, 1, 32000);
    batch.bitmask = lpsd_table(mask, LPSD_I32, 1, 32000);
    batch.tokens = lpsd_results(&token, LPSD_I32, 1, 1);
    cr_assert_eq(task_init(&task, LPSD_OP_SAMPLE, &batch, &fault), LPSD_INVALID_ARGUMENT);
    cr_expect(strstr(fault.message, "not packed"), "%s", fault.message);
    mask[7] = 2;
    cr_expect_eq(task_init(&task, LPSD_OP_SAMPLE, &batch, &fault), LPSD_OK, "it is merely wide");
}

static const char *blamed(lpsd_batch batch)
{
    struct task task;
    struct fault fault;
    batch.size = sizeof batch;
    cr_assert_eq(task_init(&task, LPSD_OP_FILTER, &batch, &fault), LPSD_OK, "%s", fault.message);
    const char *name = cpu_bad_parameter(&task, 0);
    return name ? name : "nothing";
}

#define EXPECT_BLAMED(name, ...) cr_expect_str_eq(blamed((lpsd_batch){FLAT, __VA_ARGS__}), name)

Test(serving, a_bad_parameter_is_named)
{
    EXPECT_BLAMED("nothing", .bias_ids = IDS(1, 2), .bias_values = FLOATS(1, 1));
    EXPECT_BLAMED("bias_ids", .bias_ids = IDS(1, 1), .bias_values = FLOATS(1, 1));
    EXPECT_BLAMED("bias_values", .bias_ids = IDS(1, 2), .bias_values = FLOATS(1, NAN));
    EXPECT_BLAMED("min_p", .min_p = lpsd_real(2));
    EXPECT_BLAMED("dry_multiplier", .dry_multiplier = lpsd_real(-1));
}
