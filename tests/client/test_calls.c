/* Blocking calls and buffers. */
#include <math.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/client/fixture.h"

TestSuite(calls, .timeout = SUITE_TIMEOUT_S);

TEST_EACH(calls, masks_strides_and_bad_rows)
{
    float logits[4][4] = {{0, 5, 1, 99}, {1, 0, 7, 99}, {NAN, 1, 2, 99}, {1, 2, 3, 99}};
    uint32_t masks[] = {7, 3, 7, 0};
    int64_t tokens[4][2] = {{9, 9}, {9, 9}, {9, 9}, {9, 9}};
    int32_t status[4];
    lpsd_batch batch = LPSD_BATCH_INIT;
    batch.logits = lpsd_table(logits, LPSD_F32, 4, 3);
    batch.logits.stride = sizeof logits[0];
    batch.bitmask = lpsd_table(masks, LPSD_U32, 4, 1);
    batch.temperature = lpsd_real(0);
    batch.tokens = lpsd_column(tokens, LPSD_I64, 4);
    batch.tokens.stride = sizeof tokens[0];
    batch.status = lpsd_column(status, LPSD_I32, 4);
    assert_ok(lpsd_sample(sampler, &batch));

    int64_t right_tokens[] = {1, 9, 0, 9, -1, 9, -1, 9};
    int32_t right_status[] = {LPSD_ROW_OK, LPSD_ROW_OK, LPSD_ROW_BAD_VALUE, LPSD_ROW_EMPTY};
    assert_same(tokens, right_tokens, sizeof tokens);
    assert_same(status, right_status, sizeof status);
}

TEST_EACH(calls, a_refused_call_names_its_argument_and_writes_nothing)
{
    lpsd_batch batch = batch_new(2, 10, false);
    batch.valid_vocab = lpsd_integer(11);
    assert_fails(lpsd_sample(sampler, &batch), LPSD_INVALID_ARGUMENT, "valid_vocab is 11");
    assert_tokens_untouched(&batch);
    assert_fails(lpsd_sample(sampler, NULL), LPSD_INVALID_ARGUMENT, "batch is NULL");
    assert_fails(lpsd_sample(NULL, &batch), LPSD_INVALID_ARGUMENT, "sampler is NULL");
}

TEST_EACH(calls, no_rows_succeed)
{
    lpsd_batch batch = LPSD_BATCH_INIT;
    batch.logits = lpsd_table(NULL, LPSD_F32, 0, 100);
    batch.tokens = lpsd_column(NULL, LPSD_I32, 0);
    assert_ok(lpsd_sample(sampler, &batch));
}

TEST_EACH(calls, one_row_repeated_by_a_stride_of_zero)
{
    lpsd_batch batch = batch_new(50, 300, false);
    batch.logits.stride = 0;
    assert_ok(lpsd_sample(sampler, &batch));
    assert_tokens_right(&batch);
}

TEST_EACH(calls, batches_that_grow_and_shrink)
{
    static const uint32_t sizes[] = {1, 40, 3, 200, 1, 90, 400, 2};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        lpsd_batch batch = batch_new(sizes[i], 3001, false);
        assert_ok(lpsd_sample(sampler, &batch));
        assert_tokens_right(&batch);
    }
}

TEST_EACH(calls, an_absent_seed_is_fresh_at_each_call)
{
    int32_t first[64];
    lpsd_batch batch = batch_new(64, 100, false);
    batch.seed.place = LPSD_ABSENT;
    assert_ok(lpsd_sample(sampler, &batch));
    memcpy(first, batch.tokens.data, sizeof first);
    assert_ok(lpsd_sample(sampler, &batch));
    assert_true(memcmp(first, batch.tokens.data, sizeof first) != 0);
}

TEST_EACH(calls, buffers_are_checked)
{
    char *data;
    assert_ok(lpsd_alloc(sampler, 0, LPSD_DEVICE_HOST, (void **)&data));
    assert_fails(lpsd_free(sampler, data + 1), LPSD_INVALID_ARGUMENT, "not a buffer");
    assert_fails(lpsd_free(local, data), LPSD_INVALID_ARGUMENT, "not a buffer");
    assert_ok(lpsd_free(sampler, data));
    assert_fails(lpsd_free(sampler, data), LPSD_INVALID_ARGUMENT, "not a buffer");
    assert_ok(lpsd_free(sampler, NULL));
    assert_fails(lpsd_alloc(sampler, 1, -2, (void **)&data), LPSD_INVALID_ARGUMENT, "device is -2");
    assert_fails(lpsd_alloc(sampler, PTRDIFF_MAX, LPSD_DEVICE_HOST, (void **)&data), LPSD_NO_MEMORY,
                 NULL);
}

TEST_CONNECTED(calls, freed_buffers_leave_the_daemon)
{
    for (int i = 0; i < 3000; i++) {
        void *data;
        assert_ok(lpsd_alloc(sampler, 4096, LPSD_DEVICE_HOST, &data));
        assert_ok(lpsd_free(sampler, data));
    }
    assert_true(test_count_mappings(server.pid) < 1000);
}

TEST_EACH(calls, describe_gives_json)
{
    char *json;
    assert_ok(lpsd_describe(sampler, &json));
    assert_true(json[0] == '{' && strstr(json, lpsd_version()) != NULL);
    free(json);
}

TEST_EACH(calls, closing_leaves_no_descriptor_and_no_thread)
{
    int descriptors = test_count_entries(getpid(), "fd");
    lpsd_sampler *kept = sampler;
    sampler = fixture_connect(0);
    int threads = test_count_entries(getpid(), "task") - (kind == EMBEDDED);
    lpsd_batch shared = batch_new(40, 4000, true);
    lpsd_batch copied = batch_new(40, 4000, false);
    lpsd_ticket ticket;
    assert_ok(lpsd_submit(sampler, LPSD_OP_SAMPLE, &shared, &ticket));
    assert_ok(submit_patiently(sampler, LPSD_OP_SAMPLE, &copied, &ticket));
    descriptor_ready(0);
    lpsd_close(sampler);
    sampler = kept;
    assert_equal(test_count_entries(getpid(), "fd"), descriptors);
    while (test_count_entries(getpid(), "task") > threads) /* a joined thread lingers in /proc */
        test_sleep_ms(1);
}

/* Runs in a child, where Criterion's assertions do not reach. */
static bool child_behaves(const lpsd_batch *batch, uint64_t *seed)
{
    lpsd_sampler *own = NULL;
    *seed = lpsd_random_seed();
    if (lpsd_sample(sampler, batch) != LPSD_INVALID_ARGUMENT ||
        strstr(lpsd_error_message(), "fork") == NULL)
        return false;
    lpsd_close(sampler);
    lpsd_code code =
        kind == EMBEDDED ? lpsd_embedded(NULL, &own) : lpsd_connect(server.socket, NULL, &own);
    return code == LPSD_OK && lpsd_sample(own, batch) == LPSD_OK;
}

TEST_EACH(calls, a_child_of_a_fork_leaves_its_parent_alone)
{
    lpsd_batch batch = batch_new(4, 100, true);
    int seeds[2];
    uint64_t seed = lpsd_random_seed();
    assert_equal(pipe(seeds), 0);
    pid_t child = test_fork();
    if (child == 0)
        _exit(!child_behaves(&batch, &seed) || write(seeds[1], &seed, sizeof seed) < 0);
    int status;
    assert_equal(waitpid(child, &status, 0), child);
    assert_equal(status, 0);
    assert_equal(read(seeds[0], &seed, sizeof seed), sizeof seed);
    assert_true(seed != lpsd_random_seed());
    assert_ok(lpsd_sample(sampler, &batch));
    assert_tokens_right(&batch);
}

TEST_EACH(calls, an_announcement_changes_no_token)
{
    lpsd_batch batch = batch_new(2, 100, false);
    const uint64_t delays[] = {0, NS_PER_MS, UINT64_MAX};
    for (size_t i = 0; i < sizeof delays / sizeof *delays; i++) {
        lpsd_announce(sampler, delays[i]);
        assert_ok(lpsd_sample(sampler, &batch));
        assert_tokens_right(&batch);
    }
    lpsd_announce(NULL, 0);
    lpsd_shutdown(sampler);
    lpsd_announce(sampler, 0);
}
