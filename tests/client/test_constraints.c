/* Tokenizers and constraints, over a vocabulary of the 256 bytes and EOS. */
#include <signal.h>

#include "clients/lib/constraints/constraint.h"
#include "tests/client/bytes.h"
#include "tests/client/fixture.h"

#define SHORT_NS (10 * NS_PER_MS)
#define WORDS 12
#define MANY 1000

TestSuite(constraints, .timeout = SUITE_TIMEOUT_S);

static lpsd_constraint *regex_open(lpsd_sampler *on, const char *pattern)
{
    lpsd_constraint *constraint;
    assert_ok(bytes_regex_open(on, pattern, &constraint));
    return constraint;
}

static lpsd_batch batch_under(const lpsd_constraint *constraint)
{
    lpsd_batch batch = batch_new(1, BYTES_LOGITS, false);
    batch.constraints = lpsd_integer((int64_t)lpsd_constraint_id(constraint));
    return batch;
}

static int32_t draw(const lpsd_batch *batch)
{
    assert_ok(lpsd_sample(sampler, batch));
    return *(int32_t *)batch->tokens.data;
}

/* Asserts that the engine's mask allows `token` alone, and where the record stands. */
static void assert_next(lpsd_constraint *constraint, uint32_t token, size_t position)
{
    uint32_t mask[WORDS];
    uint32_t right[WORDS] = {0};
    right[token / 32] = 1U << token % 32;
    memset(mask, 0xff, sizeof mask);
    assert_ok(lpsd_constraint_mask(constraint, mask, WORDS));
    assert_same(mask, right, sizeof mask);
    assert_equal(lpsd_constraint_position(constraint), position);
}

TEST_EACH(constraints, settings_hold_in_a_fork_and_warnings_are_cut_to_fit)
{
    static const char SCHEMA[] = "{\"type\": \"array\", \"uniqueItems\": true}";
    lpsd_constraint_source source = {.size = sizeof source,
                                     .kind = LPSD_JSON_SCHEMA,
                                     .text = SCHEMA,
                                     .text_len = sizeof SCHEMA - 1,
                                     .after = &(uint32_t){'.'},
                                     .after_count = 1,
                                     .flags = LPSD_CONSTRAINT_LENIENT};
    lpsd_tokenizer *tokenizer = regex_open(sampler, "a")->tokenizer;
    lpsd_constraint *constraint;
    lpsd_constraint *copy;
    char warnings[sizeof "uniqueItems is not enforced"];
    assert_ok(lpsd_constraint_open(tokenizer, &source, &constraint));
    assert_ok(lpsd_constraint_fork(constraint, &copy));
    assert_ok(lpsd_constraint_commit(copy, (uint32_t[]){'x', '.'}, 2));
    assert_next(copy, '[', 2);
    assert_ok(lpsd_constraint_warnings(copy, warnings, sizeof warnings));
    assert_same(warnings, "uniqueItems is not enforced", sizeof warnings);

    source.flags = 2;
    assert_equal(lpsd_constraint_open(tokenizer, &source, &constraint), LPSD_INVALID_ARGUMENT);
}

TEST_EACH(constraints, sampling_commits_up_to_eos)
{
    lpsd_constraint *constraint = regex_open(sampler, "ab");
    lpsd_batch batch = batch_under(constraint);
    lpsd_constraint_state state = {.size = sizeof state};
    assert_equal(draw(&batch), 'a');
    batch.flags = LPSD_BATCH_NO_COMMIT;
    assert_equal(draw(&batch), 'b');
    batch.flags = 0;
    assert_equal(draw(&batch), 'b');
    assert_ok(lpsd_constraint_get_state(constraint, &state));
    assert_true(state.position == 2 && state.accepting && !state.done);
    assert_equal(draw(&batch), BYTES_EOS);
    assert_ok(lpsd_constraint_get_state(constraint, &state));
    assert_true(state.position == 3 && state.done);

    struct {
        lpsd_constraint_state known;
        uint32_t unknown;
    } newer = {{.size = sizeof newer}, POISON};
    assert_ok(lpsd_constraint_get_state(constraint, &newer.known));
    assert_true(newer.known.position == 3 && newer.unknown == 0);
    state.size = offsetof(lpsd_constraint_state, done);
    assert_fails(lpsd_constraint_get_state(constraint, &state), LPSD_INVALID_ARGUMENT,
                 "size is 12");
}

TEST_EACH(constraints, commit_rollback_fork_and_reset)
{
    lpsd_constraint *constraint = regex_open(sampler, "abcd");
    lpsd_constraint *copy;
    const uint32_t tokens[] = {'a', 'b', 'x'};
    assert_fails(lpsd_constraint_commit(constraint, tokens, 3), LPSD_GRAMMAR_ERROR, NULL);
    assert_next(constraint, 'a', 0);
    assert_ok(lpsd_constraint_commit(constraint, tokens, 2));
    assert_ok(lpsd_constraint_fork(constraint, &copy));
    assert_fails(lpsd_constraint_rollback(constraint, 3), LPSD_INVALID_ARGUMENT, "count is 3");
    assert_ok(lpsd_constraint_rollback(constraint, 1));
    assert_next(constraint, 'b', 1);
    assert_ok(lpsd_constraint_reset(constraint));
    assert_next(constraint, 'a', 0);

    uint32_t forced = POISON;
    size_t count = POISON;
    assert_ok(lpsd_constraint_forced(constraint, &forced, 1, &count));
    assert_true(count == 0 && forced == POISON); /* a list of bytes cannot tokenize them */
    lpsd_constraint_close(constraint);
    assert_next(copy, 'c', 2);
}

TEST_EACH(constraints, bad_sources_are_refused)
{
    lpsd_constraint *constraint;
    lpsd_tokenizer *tokenizer;
    assert_fails(bytes_regex_open(sampler, "a(", &constraint), LPSD_GRAMMAR_ERROR, NULL);
    lpsd_tokenizer_source source = {.size = sizeof source};
    assert_fails(lpsd_tokenizer_open(sampler, &source, &tokenizer), LPSD_INVALID_ARGUMENT, "json");
    source.json = "{";
    source.json_len = 1;
    assert_fails(lpsd_tokenizer_open(sampler, &source, &tokenizer), LPSD_INVALID_ARGUMENT, "eos");
    source.eos = (const uint32_t[]){0};
    source.eos_count = 1;
    assert_fails(lpsd_tokenizer_open(sampler, &source, &tokenizer), LPSD_GRAMMAR_ERROR, NULL);
}

TEST_EACH(constraints, only_open_constraints_of_this_sampler_can_be_named)
{
    lpsd_constraint *constraint = regex_open(sampler, "a");
    lpsd_batch closed = batch_under(constraint);
    lpsd_batch foreign = batch_under(regex_open(local, "a"));
    lpsd_constraint_close(constraint);
    regex_open(sampler, "a");
    assert_fails(lpsd_sample(sampler, &closed), LPSD_INVALID_ARGUMENT, "no open constraint");
    assert_fails(lpsd_sample(sampler, &foreign), LPSD_INVALID_ARGUMENT, "no open constraint");
}

TEST_EACH(constraints, a_call_that_commits_names_each_once)
{
    lpsd_constraint *constraint = regex_open(sampler, "ab");
    lpsd_batch batch = batch_new(2, BYTES_LOGITS, false);
    batch.constraints = lpsd_integer((int64_t)lpsd_constraint_id(constraint));
    assert_fails(lpsd_sample(sampler, &batch), LPSD_INVALID_ARGUMENT, "named twice");
    batch.flags = LPSD_BATCH_NO_COMMIT;
    assert_ok(lpsd_sample(sampler, &batch));
    assert_same(batch.tokens.data, ((int32_t[]){'a', 'a'}), 2 * sizeof(int32_t));

    lpsd_batch one = batch_under(constraint);
    lpsd_ticket ticket;
    assert_ok(lpsd_submit(sampler, LPSD_OP_SAMPLE, &one, &ticket));
    assert_fails(lpsd_sample(sampler, &batch), LPSD_INVALID_ARGUMENT, "in flight");
    assert_fails(lpsd_constraint_reset(constraint), LPSD_INVALID_ARGUMENT, "in flight");
    lpsd_constraint_close(constraint);
    assert_ok(lpsd_wait(sampler, ticket));
    assert_equal(*(int32_t *)one.tokens.data, 'a');
}

TEST_EACH(constraints, failed_and_skipped_rows_commit_nothing)
{
    lpsd_constraint *constraints[3];
    uint64_t ids[4] = {0};
    for (int i = 0; i < 3; i++)
        ids[i] = lpsd_constraint_id(constraints[i] = regex_open(sampler, "ab"));
    lpsd_batch batch = batch_new(4, BYTES_LOGITS, false);
    batch.constraints = lpsd_column(ids, LPSD_U64, 4);
    batch.rows = lpsd_column((int32_t[]){0, 1, -1, 3}, LPSD_I32, 4);
    batch.top_p = lpsd_column((float[]){1, -1, 1, 1}, LPSD_F32, 4);
    assert_ok(lpsd_sample(sampler, &batch));
    assert_next(constraints[0], 'b', 1);
    assert_next(constraints[1], 'a', 0);
    assert_next(constraints[2], 'a', 0);
    assert_true(((int32_t *)batch.tokens.data)[3] >= 0);
}

TEST_EACH(constraints, a_skipped_row_may_name_anything)
{
    lpsd_constraint *constraint = regex_open(sampler, "ab");
    uint64_t id = lpsd_constraint_id(constraint);
    lpsd_batch batch = batch_new(3, BYTES_LOGITS, false);
    batch.constraints = lpsd_column((uint64_t[]){POISON, id, id}, LPSD_U64, 3);
    batch.rows = lpsd_column((int32_t[]){-1, -1, 2}, LPSD_I32, 3);
    assert_ok(lpsd_sample(sampler, &batch));
    assert_same(batch.tokens.data, ((int32_t[]){-1, -1, 'a'}), 3 * sizeof(int32_t));
    assert_next(constraint, 'b', 1);
}

TEST_EACH(constraints, a_ragged_output_without_rows_may_name_anything)
{
    lpsd_constraint *constraint = regex_open(sampler, "ab");
    uint64_t id = lpsd_constraint_id(constraint);
    int32_t tokens[3];
    lpsd_batch batch = batch_new(1, BYTES_LOGITS, false);
    batch.constraints = lpsd_column((uint64_t[]){POISON, id, id}, LPSD_U64, 3);
    batch.cu_rows = lpsd_column((int32_t[]){0, 0, 0, 1}, LPSD_I32, 4);
    batch.draft_tokens = lpsd_column((int32_t[]){0}, LPSD_I32, 1);
    batch.tokens = lpsd_results(tokens, LPSD_I32, 3, 1);
    assert_ok(lpsd_verify(sampler, &batch));
    assert_same(tokens, ((int32_t[]){-1, -1, 'a'}), sizeof tokens);
    assert_next(constraint, 'b', 1);
}

TEST_EACH(constraints, verify_commits_the_tokens_returned)
{
    lpsd_constraint *constraint = regex_open(sampler, "abcde");
    int32_t tokens[4];
    lpsd_batch batch = batch_new(4, BYTES_LOGITS, false);
    batch.constraints = lpsd_integer((int64_t)lpsd_constraint_id(constraint));
    batch.draft_tokens = lpsd_table((int32_t[]){'a', 'b', 'x'}, LPSD_I32, 1, 3);
    batch.tokens = lpsd_table(tokens, LPSD_I32, 1, 4);
    assert_ok(lpsd_verify(sampler, &batch));
    assert_same(tokens, ((int32_t[]){'a', 'b', 'c', -1}), sizeof tokens);
    assert_next(constraint, 'd', 3);
}

TEST_EACH(constraints, a_cancelled_call_commits_nothing)
{
    lpsd_constraint *constraint = regex_open(sampler, "abc");
    lpsd_batch batch = batch_under(constraint);
    lpsd_ticket ticket;
    assert_equal(draw(&batch), 'a');
    assert_ok(lpsd_submit(sampler, LPSD_OP_SAMPLE, &batch, &ticket));
    test_sleep_ms(20); /* so that a daemon has most likely committed */
    assert_ok(lpsd_cancel(sampler, ticket));
    assert_next(constraint, 'b', 1);
}

/* The daemon may still be walking the cancelled call's drafts when the commit comes. */
TEST_CONNECTED(constraints, a_cancelled_reader_does_not_block_a_commit)
{
    enum {
        DRAFTS = 200
    };
    int32_t drafts[DRAFTS];
    for (int i = 0; i < DRAFTS; i++)
        drafts[i] = 'a';
    lpsd_constraint *constraint = regex_open(sampler, "a*");
    lpsd_batch writer = batch_under(constraint);
    ((float *)writer.logits.data)[BYTES_EOS] = -1000;
    lpsd_batch reader = batch_new(DRAFTS + 1, BYTES_LOGITS, true);
    reader.flags = LPSD_BATCH_NO_COMMIT;
    reader.constraints = writer.constraints;
    reader.draft_tokens = lpsd_table(drafts, LPSD_I32, 1, DRAFTS);
    reader.tokens = lpsd_results(reader.tokens.data, LPSD_I32, 1, DRAFTS + 1);
    for (int round = 0; round < 20; round++) {
        lpsd_ticket ticket;
        assert_ok(lpsd_submit(sampler, LPSD_OP_VERIFY, &reader, &ticket));
        assert_ok(lpsd_cancel(sampler, ticket));
        if (round % 2 == 0)
            assert_equal(draw(&writer), 'a');
        else
            assert_ok(lpsd_constraint_commit(constraint, (const uint32_t[]){'a'}, 1));
    }
    assert_equal(lpsd_constraint_position(constraint), 20);
}

TEST_CONNECTED(constraints, a_call_that_timed_out_commits_nothing)
{
    lpsd_constraint *constraint = regex_open(sampler, "abc");
    lpsd_batch batch = batch_under(constraint);
    assert_equal(draw(&batch), 'a');
    test_daemon_pause(&server);
    batch.timeout_ns = SHORT_NS;
    assert_fails(lpsd_sample(sampler, &batch), LPSD_TIMEOUT, "deadline");
    assert_fails(lpsd_sample(sampler, &batch), LPSD_TIMEOUT, "deadline");
    test_daemon_resume(&server);
    assert_next(constraint, 'b', 1);
}

TEST_CONNECTED(constraints, restarts_change_no_token)
{
    const char *pattern = "([a-z][0-9]){20}";
    lpsd_constraint *constraint = regex_open(sampler, pattern);
    lpsd_constraint *twin = regex_open(local, pattern);
    for (int step = 0; step < 12; step++) {
        lpsd_batch batch = batch_under(constraint);
        if (step % 5 == 3) {
            test_daemon_end(&server, SIGKILL);
            assert_fails(lpsd_sample(sampler, &batch), LPSD_UNAVAILABLE, "daemon");
            fixture_restart();
            regex_open(sampler, "other"); /* which takes the old handles' numbers */
        }
        assert_ok(lpsd_sample(sampler, &batch));
        batch.constraints = lpsd_integer((int64_t)lpsd_constraint_id(twin));
        assert_tokens_right(&batch);
    }
}

TEST_CONNECTED(constraints, one_that_cannot_be_rebuilt_fails_alone)
{
    lpsd_constraint *refused = regex_open(sampler, "ab");
    lpsd_constraint *sound = regex_open(sampler, "cd");
    uint64_t ids[] = {lpsd_constraint_id(refused), lpsd_constraint_id(sound), 0};
    int32_t status[3];
    uint32_t mask[WORDS];
    lpsd_batch batch = batch_new(3, BYTES_LOGITS, false);
    const int32_t *tokens = batch.tokens.data;
    batch.constraints = lpsd_column(ids, LPSD_U64, 3);
    batch.status = lpsd_results(status, LPSD_I32, 3, 1);
    refused->text[0] = '('; /* as if the next daemon's engine refused it */
    fixture_restart();

    assert_ok(lpsd_sample(sampler, &batch));
    assert_same(status, ((int32_t[]){LPSD_ROW_CONSTRAINT_FAILED, 0, 0}), sizeof status);
    assert_true(tokens[0] == -1 && tokens[1] == 'c' && tokens[2] >= 0);
    assert_next(sound, 'd', 1);
    assert_fails(lpsd_constraint_mask(refused, mask, WORDS), LPSD_GRAMMAR_ERROR, NULL);

    ids[1] = 0;
    assert_ok(lpsd_sample(sampler, &batch));
    assert_same(status, ((int32_t[]){LPSD_ROW_CONSTRAINT_FAILED, 0, 0}), sizeof status);
    assert_equal(lpsd_constraint_position(refused), 0);
}

TEST_CONNECTED(constraints, closing_many_never_waits_for_the_daemon)
{
    lpsd_constraint *constraint = regex_open(sampler, "ab");
    lpsd_constraint *copies[MANY];
    for (int i = 0; i < MANY; i++)
        assert_ok(lpsd_constraint_fork(constraint, &copies[i]));
    test_daemon_pause(&server);
    for (int i = 0; i < MANY; i++)
        lpsd_constraint_close(copies[i]);
    test_daemon_resume(&server);
    assert_next(constraint, 'a', 0);
}

static const char *const one_place[] = {"--backend", "cpu", "--max-requests", "1", NULL};

TEST_CONNECTED_WITH(constraints, closing_takes_no_place_from_a_call, one_place)
{
    lpsd_constraint *constraint = regex_open(sampler, "ab");
    lpsd_constraint *copies[MANY];
    lpsd_batch batch = batch_new(1, 10, false);
    for (int i = 0; i < MANY; i++)
        assert_ok(lpsd_constraint_fork(constraint, &copies[i]));
    for (int i = 0; i < MANY; i++) {
        lpsd_constraint_close(copies[i]);
        assert_ok(lpsd_sample(sampler, &batch));
    }
}

TEST_EACH(constraints, can_be_closed_after_a_shutdown)
{
    lpsd_constraint *constraint = regex_open(sampler, "ab");
    lpsd_shutdown(sampler);
    assert_fails(lpsd_constraint_reset(constraint), LPSD_INVALID_ARGUMENT, "closed");
    lpsd_constraint_close(constraint);
}
