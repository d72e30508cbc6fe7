/* A daemon that is absent, stalled, killed or restarted. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/client/cases.h"

#define SHORT_NS (10 * NS_PER_MS)
#define PATIENCE_MS (TEST_PATIENCE_S * 1000)

TestSuite(absence, .timeout = SUITE_TIMEOUT_S);

Test(absence, no_daemon)
{
    test_daemon_init(&server);
    assert_fails(lpsd_connect(server.socket, NULL, &sampler), LPSD_UNAVAILABLE, server.socket);
    setenv("LPSD_SOCKET", server.socket, 1);
    assert_fails(lpsd_connect(NULL, NULL, &sampler), LPSD_UNAVAILABLE, server.socket);
    setenv("LPSD_TRANSPORT", "pigeon", 1);
    assert_fails(lpsd_connect(NULL, NULL, &sampler), LPSD_INVALID_ARGUMENT, "pigeon");
    test_daemon_destroy(&server);
}

TEST_CONNECTED(absence, connecting_to_a_stalled_daemon_times_out)
{
    lpsd_options options = {.size = sizeof options, .timeout_ns = SHORT_NS};
    lpsd_sampler *other;
    test_daemon_pause(&server);
    assert_fails(lpsd_connect(server.socket, &options, &other), LPSD_TIMEOUT, server.socket);
}

static void *sample_in_thread(void *batch)
{
    return lpsd_sample(sampler, batch) == LPSD_OK ? batch : NULL;
}

/* The first thread reads the socket for all until it gives up. */
TEST_CONNECTED(absence, waiting_threads_get_their_replies_after_one_times_out)
{
    lpsd_batch batches[8];
    pthread_t threads[8];
    void *result;
    for (size_t i = 0; i < 8; i++)
        batches[i] = batch_new(2, 1000, true);
    batches[0].timeout_ns = 300 * NS_PER_MS;
    test_daemon_pause(&server);
    for (size_t i = 0; i < 8; i++) {
        pthread_create(&threads[i], NULL, sample_in_thread, &batches[i]);
        test_sleep_ms(20);
    }
    pthread_join(threads[0], &result);
    assert_true(result == NULL);
    test_daemon_resume(&server);
    for (size_t i = 1; i < 8; i++) {
        pthread_join(threads[i], NULL);
        assert_tokens_right(&batches[i]);
    }
}

TEST_CONNECTED(absence, nothing_is_written_after_a_timeout)
{
    lpsd_batch batch = batch_new(8, 1000, true);
    lpsd_batch in_place = batch;
    in_place.tokens.place = LPSD_ABSENT;
    in_place.top_k = lpsd_integer(1);
    lpsd_batch before = case_clone(LPSD_OP_FILTER, &in_place);
    lpsd_batch warm = batch_new(8, 1000, false);
    assert_ok(lpsd_sample(sampler, &warm));

    test_daemon_pause(&server);
    lpsd_ticket ticket;
    assert_ok(lpsd_submit(sampler, LPSD_OP_FILTER, &in_place, &ticket));
    assert_ok(lpsd_cancel(sampler, ticket));
    batch.timeout_ns = in_place.timeout_ns = SHORT_NS;
    assert_fails(lpsd_sample(sampler, &batch), LPSD_TIMEOUT, "deadline");
    assert_fails(lpsd_filter(sampler, &in_place), LPSD_TIMEOUT, "deadline");
    test_daemon_resume(&server);

    for (int i = 0; i < 10; i++) {
        lpsd_batch later = batch_new(8, 1000, false);
        assert_ok(lpsd_sample(sampler, &later));
        assert_tokens_right(&later);
    }
    assert_tokens_untouched(&batch);
    case_compare(LPSD_OP_FILTER, &in_place, &before);
}

TEST_CONNECTED(absence, abandoned_calls_free_their_places_once_answered)
{
    lpsd_batch batch = batch_new(1, 10, false);
    lpsd_ticket ticket;
    lpsd_code code;
    test_daemon_pause(&server);
    while ((code = lpsd_submit(sampler, LPSD_OP_SAMPLE, &batch, &ticket)) == LPSD_OK)
        assert_ok(lpsd_cancel(sampler, ticket));
    assert_fails(code, LPSD_BUSY, "in flight");
    batch.timeout_ns = SHORT_NS;
    assert_fails(lpsd_sample(sampler, &batch), LPSD_TIMEOUT, "deadline");
    test_daemon_resume(&server);
    batch.timeout_ns = 0;
    assert_ok(lpsd_sample(sampler, &batch));
    assert_tokens_right(&batch);
}

TEST_CONNECTED(absence, submitting_does_not_hang_on_a_stalled_daemon)
{
    lpsd_batch batch = batch_new(8, 1000, false);
    lpsd_ticket ticket;
    test_daemon_pause(&server);
    assert_fails(lpsd_submit(sampler, LPSD_OP_SAMPLE, &batch, &ticket), LPSD_BUSY, "submit again");
    test_daemon_resume(&server);
    assert_ok(lpsd_sample(sampler, &batch));
    assert_tokens_right(&batch);
}

TEST_CONNECTED(absence, freeing_never_waits_for_the_daemon)
{
    enum {
        BUFFERS = 40
    };
    void *buffers[BUFFERS];
    for (int i = 0; i < BUFFERS; i++)
        buffers[i] = memory_new(100, true);
    test_daemon_pause(&server);
    for (int i = 0; i < BUFFERS; i++)
        assert_ok(lpsd_free(sampler, buffers[i]));
}

TEST_CONNECTED(absence, the_descriptor_tells_of_a_deadline_and_of_a_death)
{
    lpsd_batch batch = batch_new(1, 10, false);
    lpsd_ticket patient;
    lpsd_ticket hasty;
    test_daemon_pause(&server);
    assert_ok(lpsd_submit(sampler, LPSD_OP_SAMPLE, &batch, &patient));
    assert_equal(lpsd_poll(sampler, patient), LPSD_PENDING);
    batch.timeout_ns = 10 * SHORT_NS;
    assert_ok(lpsd_submit(sampler, LPSD_OP_SAMPLE, &batch, &hasty));
    lpsd_code code = lpsd_poll(sampler, hasty);
    if (code == LPSD_PENDING) {
        assert_true(descriptor_ready(PATIENCE_MS));
        code = lpsd_poll(sampler, hasty);
    }
    assert_fails(code, LPSD_TIMEOUT, "deadline");
    assert_true(!descriptor_ready(0));

    test_daemon_end(&server, SIGKILL);
    assert_true(descriptor_ready(PATIENCE_MS));
    assert_fails(lpsd_poll(sampler, patient), LPSD_UNAVAILABLE, "is gone");
    assert_true(!descriptor_ready(0));
}

TEST_CONNECTED(absence, calls_fail_until_the_daemon_is_back)
{
    lpsd_batch batch = batch_new(8, 1000, true);
    lpsd_ticket ticket;
    test_daemon_pause(&server);
    assert_ok(lpsd_submit(sampler, LPSD_OP_SAMPLE, &batch, &ticket));
    test_daemon_end(&server, SIGKILL);
    assert_fails(lpsd_wait(sampler, ticket), LPSD_UNAVAILABLE, "is gone");
    assert_fails(lpsd_sample(sampler, &batch), LPSD_UNAVAILABLE, "no daemon");
    assert_tokens_untouched(&batch);
    lpsd_batch made_meanwhile = batch_new(8, 1000, true);

    fixture_restart();
    assert_ok(lpsd_sample(sampler, &batch));
    assert_tokens_right(&batch);
    assert_ok(lpsd_sample(sampler, &made_meanwhile));
    assert_tokens_right(&made_meanwhile);
}

TEST_CONNECTED(absence, results_that_came_before_a_death_are_kept)
{
    lpsd_batch batch = batch_new(8, 1000, false);
    lpsd_batch other = batch_new(8, 1000, false);
    lpsd_ticket ticket;
    assert_ok(submit_patiently(sampler, LPSD_OP_SAMPLE, &batch, &ticket));
    assert_ok(lpsd_sample(sampler, &other));
    assert_equal(test_daemon_end(&server, SIGTERM), 0);
    fixture_restart();
    assert_ok(lpsd_sample(sampler, &other));
    assert_ok(lpsd_wait(sampler, ticket));
    assert_tokens_right(&batch);
}

TEST_CONNECTED(absence, restarts_between_calls_go_unseen_and_leak_nothing)
{
    lpsd_batch batch = batch_new(8, 1000, false);
    assert_ok(lpsd_sample(sampler, &batch));
    int descriptors = test_count_entries(getpid(), "fd");
    for (int i = 0; i < 3; i++) {
        fixture_restart();
        assert_ok(lpsd_sample(sampler, &batch));
    }
    assert_equal(test_count_entries(getpid(), "fd"), descriptors);
}
