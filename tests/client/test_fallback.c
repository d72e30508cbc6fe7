/* A connected sampler that runs its calls embedded while the daemon cannot. */
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/client/bytes.h"
#include "tests/client/cases.h"

#define SHORT_STALL_MS 100
#define PATIENCE_MS (TEST_PATIENCE_S * 1000)

TestSuite(fallback, .timeout = SUITE_TIMEOUT_S);

static lpsd_fallback_state state_now(void)
{
    lpsd_fallback_state state = {.size = sizeof state};
    assert_ok(lpsd_get_fallback_state(sampler, &state));
    assert_equal(state.active, state.changes % 2);
    return state;
}

static void assert_fell_back(const char *words)
{
    lpsd_fallback_state state = state_now();
    cr_assert(strstr(state.reason, words) != NULL, "\"%s\" lacks \"%s\"", state.reason, words);
}

/* Runs a call, and asserts that the daemon served it. */
static void assert_served_by_daemon(const lpsd_batch *batch)
{
    uint64_t calls = state_now().calls;
    assert_ok(lpsd_sample(sampler, batch));
    assert_tokens_right(batch);
    assert_equal(state_now().calls, calls);
}

static lpsd_code poll_to_end(lpsd_ticket ticket)
{
    lpsd_code code;
    while ((code = lpsd_poll(sampler, ticket)) == LPSD_PENDING)
        assert_true(descriptor_ready(PATIENCE_MS));
    return code;
}

TEST_CONNECTED(fallback, starts_without_a_daemon_and_uses_one_that_comes)
{
    assert_equal(state_now().changes, 0);
    test_daemon_end(&server, SIGTERM);
    fixture_use_fallback(PATIENCE_MS);
    assert_fell_back("no daemon is listening");
    assert_described(sampler, "\"mode\":\"embedded\"");
    lpsd_batch batch = batch_new(8, 1000, true);
    assert_ok(lpsd_sample(sampler, &batch));
    assert_tokens_right(&batch);
    assert_equal(state_now().calls, 1);
    assert_equal(lpsd_fallback_changes(sampler), 1);

    fixture_restart();
    fixture_await_daemon();
    assert_described(sampler, "\"regions\":4,"); /* the ring, two buffers, and this text */
    assert_served_by_daemon(&batch);
    assert_equal(lpsd_fallback_changes(sampler), 2);
}

TEST_CONNECTED(fallback, every_operation_in_flight_survives_a_death)
{
    fixture_use_fallback(PATIENCE_MS);
    for (lpsd_op op = LPSD_OP_SAMPLE; op <= LPSD_OP_VERIFY; op++) {
        lpsd_batch batch = case_new(op);
        lpsd_batch expected = case_clone(op, &batch);
        case_run(local, op, expected);
        case_run(sampler, op, case_clone(op, &batch)); /* so that a staging area exists */
        lpsd_ticket ticket;
        test_daemon_pause(&server);
        assert_ok(lpsd_submit(sampler, op, &batch, &ticket));
        assert_equal(lpsd_poll(sampler, ticket), LPSD_PENDING);
        test_daemon_end(&server, SIGKILL);
        assert_ok(op % 2 ? lpsd_wait(sampler, ticket) : poll_to_end(ticket));
        case_compare(op, &batch, &expected);
        assert_fell_back("is gone");
        fixture_restart();
        fixture_await_daemon();
    }
    assert_equal(state_now().calls, LPSD_OP_VERIFY);
    assert_equal(state_now().changes, 2 * LPSD_OP_VERIFY);
}

TEST_CONNECTED(fallback, a_large_ticket_goes_on_in_the_background)
{
    fixture_use_fallback(PATIENCE_MS);
    lpsd_batch batch = batch_new(64, 20000, true);
    lpsd_ticket tickets[2];
    lpsd_batch other = batch_new(64, 20000, true);
    test_daemon_pause(&server);
    assert_ok(lpsd_submit(sampler, LPSD_OP_SAMPLE, &batch, &tickets[0]));
    assert_ok(lpsd_submit(sampler, LPSD_OP_SAMPLE, &other, &tickets[1]));
    assert_equal(lpsd_poll(sampler, tickets[0]), LPSD_PENDING);
    test_daemon_end(&server, SIGKILL);
    assert_ok(poll_to_end(tickets[0]));
    assert_tokens_right(&batch);
    assert_ok(lpsd_cancel(sampler, tickets[1]));
    assert_tokens_untouched(&other);
    assert_true(!descriptor_ready(0));
}

TEST_CONNECTED(fallback, a_stopped_daemon_is_left_and_writes_nothing_afterwards)
{
    fixture_use_fallback(SHORT_STALL_MS);
    lpsd_batch batch = batch_new(8, 1000, true);
    batch.tokens.place = LPSD_ABSENT;
    batch.top_k = lpsd_integer(1);
    lpsd_batch before = case_clone(LPSD_OP_FILTER, &batch);
    lpsd_batch expected = case_clone(LPSD_OP_FILTER, &batch);
    assert_ok(lpsd_filter(local, &expected));
    assert_ok(lpsd_filter(sampler, &batch));
    size_t size = array_span(&batch.logits);
    memcpy(batch.logits.data, before.logits.data, size);

    test_daemon_pause(&server);
    assert_ok(lpsd_filter(sampler, &batch));
    case_compare(LPSD_OP_FILTER, &batch, &expected);
    assert_fell_back("has stalled");

    memcpy(batch.logits.data, before.logits.data, size);
    test_daemon_resume(&server);
    fixture_await_daemon();
    case_compare(LPSD_OP_FILTER, &batch, &before);
}

TEST_CONNECTED(fallback, a_stall_shows_to_the_descriptor_to_short_deadlines_and_at_the_start)
{
    fixture_use_fallback(SHORT_STALL_MS);
    lpsd_batch batch = batch_new(1, 100, false);
    lpsd_ticket ticket;
    test_daemon_pause(&server);
    assert_ok(lpsd_submit(sampler, LPSD_OP_SAMPLE, &batch, &ticket));
    assert_ok(poll_to_end(ticket));
    assert_tokens_right(&batch);
    assert_fell_back("has stalled");

    test_daemon_resume(&server);
    fixture_await_daemon();
    test_daemon_pause(&server);
    lpsd_batch needs_staging = batch_new(8, 1000, false);
    needs_staging.timeout_ns = SHORT_STALL_MS * NS_PER_MS / 10;
    while (lpsd_sample(sampler, &needs_staging) == LPSD_TIMEOUT)
        continue;
    assert_tokens_right(&needs_staging);

    fixture_use_fallback(SHORT_STALL_MS);
    assert_fell_back("has stalled");
    assert_ok(lpsd_sample(sampler, &batch));
}

static void descendants_signal(pid_t parent, int number)
{
    char text[TEST_PATH_SIZE];
    glob_t lists;
    snprintf(text, sizeof text, "/proc/%d/task/*/children", (int)parent);
    assert_equal(glob(text, 0, NULL, &lists), 0);
    for (size_t i = 0; i < lists.gl_pathc; i++) {
        FILE *list = fopen(lists.gl_pathv[i], "re");
        cr_assert_not_null(list);
        while (fscanf(list, "%15s", text) == 1) {
            pid_t child = (pid_t)strtol(text, NULL, 10);
            kill(child, number);
            descendants_signal(child, number);
        }
        fclose(list);
    }
    globfree(&lists);
}

/* The ticket waits behind a grammar worker that is stopped, while the daemon itself answers. */
Test(fallback, a_slow_request_is_no_stall)
{
    enum {
        STALL_MS = 600
    };
    lpsd_constraint *constraint;
    fixture_open(RING,
                 (const char *const[]){"--backend", "cpu", "--grammar-mask-ms", "60000", NULL});
    fixture_use_fallback(STALL_MS);
    assert_ok(bytes_regex_open(sampler, "abc", &constraint));
    uint64_t changes = lpsd_fallback_changes(sampler);
    lpsd_batch batch = batch_new(1, BYTES_LOGITS, false);
    batch.constraints = lpsd_integer((int64_t)lpsd_constraint_id(constraint));
    lpsd_ticket ticket;
    assert_ok(lpsd_sample(sampler, &batch));
    descendants_signal(server.pid, SIGSTOP);
    lpsd_code code = LPSD_OK;
    while (code == LPSD_OK) { /* masks are computed ahead */
        assert_ok(lpsd_submit(sampler, LPSD_OP_SAMPLE, &batch, &ticket));
        code = lpsd_wait_for(sampler, ticket, 2 * NS_PER_MS * STALL_MS);
    }
    assert_equal(code, LPSD_PENDING);
    descendants_signal(server.pid, SIGCONT);
    assert_ok(lpsd_wait(sampler, ticket));
    assert_equal(lpsd_fallback_changes(sampler), changes);
    fixture_close();
}

TEST_CONNECTED(fallback, constraints_go_on_across_every_change)
{
    fixture_use_fallback(PATIENCE_MS);
    lpsd_constraint *constraint;
    lpsd_constraint *fork;
    assert_ok(bytes_regex_open(sampler, "abcdefg", &constraint));
    lpsd_batch batch = batch_new(1, BYTES_LOGITS, true);
    batch.seed.place = LPSD_ABSENT;
    batch.constraints = lpsd_integer((int64_t)lpsd_constraint_id(constraint));
    const int32_t *token = batch.tokens.data;

    lpsd_ticket ticket;
    test_daemon_pause(&server);
    assert_ok(lpsd_submit(sampler, LPSD_OP_SAMPLE, &batch, &ticket));
    test_daemon_end(&server, SIGKILL);
    assert_ok(lpsd_wait(sampler, ticket));
    assert_equal(*token, 'a');
    assert_ok(lpsd_constraint_commit(constraint, (uint32_t[]){'b'}, 1));

    fixture_restart();
    fixture_await_daemon();
    assert_described(sampler, "\"tokenizers\":1,\"grammars\":1,");
    assert_ok(lpsd_sample(sampler, &batch));
    assert_equal(*token, 'c');
    assert_equal(state_now().calls, 1);

    test_daemon_end(&server, SIGTERM);
    assert_ok(lpsd_constraint_fork(constraint, &fork));
    assert_ok(lpsd_constraint_commit(fork, (uint32_t[]){'d', 'e'}, 2));
    assert_ok(lpsd_sample(sampler, &batch));
    assert_equal(*token, 'd');
    assert_equal(state_now().changes, 3);
}

Test(fallback, a_daemon_that_cannot_serve_a_call_is_left_until_it_is_replaced)
{
    lpsd_constraint *constraint;
    fixture_open(RING,
                 (const char *const[]){"--backend", "cpu", "--grammar-engine", "/dev/null", NULL});
    fixture_use_fallback(PATIENCE_MS);
    assert_ok(bytes_regex_open(sampler, "abc", &constraint));
    assert_fell_back("/dev/null");
    test_sleep_ms(100);
    assert_equal(lpsd_fallback_changes(sampler), 1);

    test_daemon_end(&server, SIGTERM);
    test_daemon_start(&server, NULL);
    fixture_await_daemon();
    assert_ok(lpsd_constraint_commit(constraint, (uint32_t[]){'a'}, 1));
    assert_described(sampler, "\"constraints\":1,");
    fixture_close();
}

Test(fallback, mistakes_are_still_reported)
{
    lpsd_sampler *other;
    lpsd_options options = {.size = sizeof options, .fallback = 1};
    fixture_open(RING, NULL);
    assert_fails(lpsd_connect("", &options, &other), LPSD_INVALID_ARGUMENT, "socket path");
    options.threads = 99999;
    assert_fails(lpsd_connect(server.socket, &options, &other), LPSD_INVALID_ARGUMENT, "threads");

    fixture_use_fallback(PATIENCE_MS);
    lpsd_batch batch = batch_new(1, 100, false);
    batch.valid_vocab = lpsd_integer(101);
    assert_fails(lpsd_sample(sampler, &batch), LPSD_INVALID_ARGUMENT, "valid_vocab");
    assert_equal(lpsd_fallback_changes(sampler), 0);
    lpsd_fallback_state state = {.size = 8};
    assert_fails(lpsd_get_fallback_state(sampler, &state), LPSD_INVALID_ARGUMENT, "state->size");

    test_daemon_end(&server, SIGTERM);
    test_daemon_start(&server,
                      (const char *const[]){"--backend", "cpu", "--allowed-uids", "54321", NULL});
    options.threads = 0;
    assert_fails(lpsd_connect(server.socket, &options, &other), LPSD_DENIED, "allowed_uids");
    fixture_close();
}

TEST_CONNECTED(fallback, changes_leak_nothing)
{
    fixture_use_fallback(PATIENCE_MS);
    lpsd_batch batch = batch_new(8, 1000, false);
    assert_served_by_daemon(&batch);
    int descriptors = test_count_entries(getpid(), "fd");
    for (int i = 0; i < 3; i++) {
        fixture_restart();
        assert_ok(lpsd_sample(sampler, &batch));
        fixture_await_daemon();
        assert_served_by_daemon(&batch);
    }
    assert_equal(test_count_entries(getpid(), "fd"), descriptors);
}

static void assert_stays_embedded(const lpsd_batch *batch, uint64_t changes)
{
    for (int i = 0; i < 20; i++) {
        assert_ok(lpsd_sample(sampler, batch));
        test_sleep_ms(5);
    }
    assert_equal(lpsd_fallback_changes(sampler), changes);
}

Test(fallback, a_full_daemon_is_left_until_it_has_room)
{
    void *hoard;
    fixture_open(RING,
                 (const char *const[]){"--backend", "cpu", "--max-mapped-bytes", "12MiB", NULL});
    lpsd_sampler *other = fixture_connect(0);
    fixture_use_fallback(PATIENCE_MS);
    fixture_await_daemon();
    uint64_t changes = lpsd_fallback_changes(sampler);
    for (int shared = 0; shared <= 1; shared++) {
        while (lpsd_alloc(other, 6 << 20, LPSD_DEVICE_HOST, &hoard) == LPSD_BUSY)
            test_sleep_ms(1);
        lpsd_batch batch = batch_new(8, 100000, shared);
        assert_stays_embedded(&batch, changes + 1);
        assert_tokens_right(&batch);
        assert_fell_back("max_mapped_bytes");
        assert_ok(lpsd_free(other, hoard));
        fixture_await_daemon();
        assert_served_by_daemon(&batch);
        if (shared)
            break;
        fixture_use_fallback(PATIENCE_MS); /* which gives the copy's room back */
        fixture_await_daemon();
        changes = lpsd_fallback_changes(sampler);
    }
    lpsd_batch past_the_limit = batch_new(40, 100000, false);
    assert_ok(lpsd_sample(sampler, &past_the_limit));
    assert_tokens_right(&past_the_limit);
    lpsd_close(other);
    fixture_close();
}

Test(fallback, too_many_constraints_run_embedded_but_too_many_tickets_are_busy)
{
    lpsd_constraint *constraints[2];
    lpsd_ticket tickets[2];
    fixture_open(RING, (const char *const[]){"--backend", "cpu", "--max-constraints", "2",
                                             "--max-requests", "1", NULL});
    fixture_use_fallback(PATIENCE_MS);
    lpsd_batch batch = batch_new(1, BYTES_LOGITS, false);
    assert_ok(lpsd_submit(sampler, LPSD_OP_SAMPLE, &batch, &tickets[0]));
    assert_fails(lpsd_submit(sampler, LPSD_OP_SAMPLE, &batch, &tickets[1]), LPSD_BUSY, "in flight");
    assert_ok(lpsd_wait(sampler, tickets[0]));
    assert_equal(lpsd_fallback_changes(sampler), 0);

    assert_ok(bytes_regex_open(sampler, "a*b", &constraints[0]));
    assert_ok(lpsd_constraint_fork(constraints[0], &constraints[1]));
    for (int i = 0; i < 40; i++) {
        assert_ok(lpsd_constraint_commit(constraints[i % 2], (uint32_t[]){'a'}, 1));
        test_sleep_ms(5);
    }
    /* The daemon may have been taken back once, while the fork was still being made. */
    assert_true(lpsd_fallback_changes(sampler) == 1 || lpsd_fallback_changes(sampler) == 3);
    lpsd_constraint_close(constraints[1]);
    fixture_await_daemon();
    assert_ok(lpsd_constraint_commit(constraints[0], (uint32_t[]){'a'}, 1));
    assert_true(!state_now().active);
    fixture_close();
}

Test(fallback, the_default_stall_is_half_of_a_short_timeout)
{
    fixture_open(RING, NULL);
    lpsd_options options = {.size = sizeof options, .timeout_ns = 240 * NS_PER_MS, .fallback = 1};
    lpsd_close(sampler);
    assert_ok(lpsd_connect(server.socket, &options, &sampler));
    fixture_await_daemon();
    lpsd_batch batch = batch_new(1, 100, false);
    test_daemon_pause(&server);
    batch.timeout_ns = TEST_PATIENCE_S * NS_PER_S; /* so that a slow machine cannot fail it */
    assert_ok(lpsd_sample(sampler, &batch));
    assert_fell_back("not answered for 120 ms");
    fixture_close();
}
