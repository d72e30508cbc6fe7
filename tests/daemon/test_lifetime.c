/* Starting, stopping, reloading, and who may connect. */
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/backends.h"
#include "tests/daemon/fixture.h"

#define EXIT_USAGE 2

DAEMON_SUITE(lifetime);

ON_BOTH_TRANSPORTS(lifetime, killed_under_load_and_restarted)
{
    fixture_start(NO_FLAGS);
    cr_expect(peer_samples_rightly(&peer, SPLIT_ROWS, 8));
    witness_stop();
    for (size_t slot = 0; slot < 16; slot++)
        endless_submit(&peer, slot);
    cr_expect_eq(test_daemon_end(&lpsd, SIGKILL), 128 + SIGKILL);
    expect_answer(peer_await(&peer), LPSD_UNAVAILABLE, "");
    cr_expect_eq(access(lpsd.socket, F_OK), 0, "the stale socket is still there");
    fixture_start(NO_FLAGS);
    cr_expect(peer_samples_rightly(&peer, SPLIT_ROWS, 8));
}

static double first_client_accepted(struct peer *asker)
{
    cJSON *status = status_fetch(asker);
    double count = json_at(status, "clients.0.requests")->valuedouble +
                   json_at(status, "clients.0.in_flight")->valuedouble;
    cJSON_Delete(status);
    return count;
}

ON_BOTH_TRANSPORTS(lifetime, sigterm_answers_what_was_accepted_and_refuses_the_rest)
{
    enum {
        REQUESTS = 16,
        ROWS = 200
    };
    fixture_start(FLAGS("--drain-ms", "200000"));
    witness_stop();
    uint64_t endless = endless_submit(&peer, REQUESTS); /* it keeps the drain going */
    for (size_t slot = 0; slot < REQUESTS; slot++) {
        peer_request(&peer, slot, ROWS, slot);
        peer_submit(&peer, slot);
    }
    struct peer watcher;
    peer_open(&watcher, lpsd.socket, false);
    await(status_number(&watcher, "connections.open") == 2);
    await(first_client_accepted(&watcher) == REQUESTS + 1);
    kill(lpsd.pid, SIGTERM);
    expect_answer(peer_await(&watcher), LPSD_UNAVAILABLE, "");

    bool answered[REQUESTS] = {0};
    for (size_t i = 0; i < REQUESTS; i++) {
        answer reply = peer_await(&peer);
        size_t slot = reply.id - endless - 1;
        cr_assert(reply.code == LPSD_OK && slot < REQUESTS && !answered[slot]);
        answered[slot] = true;
        cr_expect(peer_tokens_right(&peer, slot, ROWS, slot));
    }
    expect_answer(peer_run(&peer, 0), LPSD_UNAVAILABLE, "shutting down");
    cancel_send(&peer, endless);
    cr_expect_eq(peer_await(&peer).id, endless);
    cr_expect_eq(peer_await(&peer).id, 0, "nothing is answered twice");
    cr_expect_eq(test_daemon_end(&lpsd, 0), 0);
    cr_expect_neq(access(lpsd.socket, F_OK), 0);
}

ON_BOTH_TRANSPORTS(lifetime, sigterm_waits_neither_for_long_work_nor_for_a_stalled_client)
{
    /* The last quarter is for the answers, and must outlast a stall of a busy machine. */
    fixture_start(FLAGS("--drain-ms", "4000", "--threads", "1"));
    witness_stop();
    struct peer stalled;
    peer_open(&stalled, lpsd.socket, on_ring);
    for (int i = 0; i < 400; i++) /* more replies than its socket holds */
        peer_send(&stalled, CALL(remove_region, 99), NO_FD);
    for (size_t slot = 1; slot <= 64; slot++) {
        peer_request(&peer, slot, LPSD_MAX_ROWS, 0);
        peer_submit(&peer, slot);
    }
    cr_expect(peer_samples_rightly(&peer, 1, 0));
    cr_expect_eq(test_daemon_end(&lpsd, SIGTERM), 0);
    for (size_t slot = 1; slot <= 64; slot++)
        expect_answer(peer_await(&peer), LPSD_UNAVAILABLE, "drain_ms");
    cr_expect_eq(peer_await(&peer).id, 0);
}

static void rival_launch(struct test_daemon *rival)
{
    *rival = lpsd;
    test_daemon_launch(rival, NO_FLAGS);
}

ON_BOTH_TRANSPORTS(lifetime, a_second_daemon_leaves_the_first_alone)
{
    fixture_start(NO_FLAGS);
    struct test_daemon rival;
    rival_launch(&rival);
    cr_expect_eq(test_daemon_end(&rival, 0), EXIT_FAILURE);
    cr_expect(log_holds("another daemon is already serving"));

    cr_assert_eq(unlink(file_put("lpsd.sock.lock", "")), 0); /* as a cleaner of /tmp might */
    rival_launch(&rival);
    cr_expect_eq(test_daemon_end(&rival, 0), EXIT_FAILURE);
    peer_open(&peer, lpsd.socket, on_ring);
    cr_expect(peer_samples_rightly(&peer, 1, 0));
}

ON_THE_RING(lifetime, of_two_that_start_together_one_serves)
{
    for (int round = 0; round < 5; round++) {
        struct test_daemon pair[2];
        rival_launch(&pair[0]);
        rival_launch(&pair[1]);
        int status;
        pid_t loser = wait(&status);
        cr_assert(WIFEXITED(status) && WEXITSTATUS(status) == EXIT_FAILURE);
        lpsd = pair[loser == pair[0].pid];
        struct fault fault;
        await(wire_connect(lpsd.socket, 0, &peer.socket, &fault) == LPSD_OK);
        peer_open(&peer, lpsd.socket, true);
        cr_expect(peer_samples_rightly(&peer, 1, 0));
        test_daemon_end(&lpsd, round % 2 ? SIGTERM : SIGKILL);
    }
}

ON_THE_RING(lifetime, a_bad_start_says_why)
{
    const struct {
        const char *const *flags;
        int status;
        const char *words;
    } starts[] = {
        {FLAGS("--thread", "2"), EXIT_USAGE, "unknown argument \"--thread\""},
        {FLAGS("--threads"), EXIT_USAGE, "--threads needs a value"},
        {FLAGS("--threads=-1"), EXIT_USAGE, "--threads is \"-1\""},
        {FLAGS("--allowed-uids", ""), EXIT_USAGE, "--allowed-uids is \"\""},
        {FLAGS("--config", "tests/absent.json"), EXIT_USAGE, "tests/absent.json: cannot open"},
        {FLAGS("--socket-group", "no such", "--check-config"), EXIT_USAGE, "no such group"},
        {FLAGS("--backend", "cuda", "--device", "9999"), EXIT_FAILURE, "needs a usable GPU"},
        {FLAGS("--check-config"), EXIT_SUCCESS, "is valid"},
        {FLAGS("--check-config", "--max-regions", "1"), EXIT_SUCCESS, "warning: max_regions is 1,"},
        {FLAGS("--check-config", "--max-client-bytes", "16"), EXIT_SUCCESS,
         "warning: max_client_bytes is 16,"},
        {FLAGS("--check-config", "--max-mapped-bytes", "2MiB"), EXIT_SUCCESS,
         "warning: max_mapped_bytes is 2097152,"},
        {FLAGS("--version"), EXIT_SUCCESS, "lpsd " LPSD_VERSION},
        {FLAGS("--help"), EXIT_SUCCESS, "--max-requests N"},
    };
    for (size_t i = 0; i < sizeof starts / sizeof *starts; i++) {
        test_daemon_launch(&lpsd, starts[i].flags);
        cr_expect_eq(test_daemon_end(&lpsd, 0), starts[i].status, "%s", starts[i].words);
        cr_expect(log_holds(starts[i].words), "%s", starts[i].words);
        cr_expect_neq(access(lpsd.socket, F_OK), 0);
    }
    file_put("lpsd.sock", "precious");
    test_daemon_launch(&lpsd, NO_FLAGS);
    cr_expect_eq(test_daemon_end(&lpsd, 0), EXIT_FAILURE);
    cr_expect(log_holds("is not a socket") && access(lpsd.socket, F_OK) == 0);
}

ON_THE_RING(lifetime, serves_and_stops_with_its_standard_streams_closed)
{
    char program[2 * TEST_PATH_SIZE];
    snprintf(program, sizeof program, "%s/bin/lpsd", test_build_folder());
    lpsd.pid = fork();
    cr_assert_geq(lpsd.pid, 0);
    if (lpsd.pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        closefrom(STDIN_FILENO);
        _exit(execl(program, program, "--socket", lpsd.socket, "--backend", "cpu", NULL));
    }
    struct fault fault;
    await(wire_connect(lpsd.socket, 0, &peer.socket, &fault) == LPSD_OK);
    peer_open(&peer, lpsd.socket, true);
    cr_expect(peer_samples_rightly(&peer, 1, 0));
    cr_expect_eq(test_daemon_end(&lpsd, SIGTERM), 0);
}

ON_THE_RING(lifetime, the_default_threads_follow_the_processors_and_the_quota)
{
    cr_expect_eq(backends_default_threads(8, "tests/absent"), 8);
    cr_expect_eq(backends_default_threads(96, file_put("cpu.max", "max 100000\n")), 16);
    cr_expect_eq(backends_default_threads(96, file_put("cpu.max", "250000 100000\n")), 3);
    cr_expect_eq(backends_default_threads(96, file_put("cpu.max", "10000 100000\n")), 1);
    cr_expect_eq(backends_default_threads(2, file_put("cpu.max", "400000 100000\n")), 2);
}

static mode_t socket_mode_with(const char *const *flags)
{
    struct stat file;
    test_daemon_start(&lpsd, flags);
    cr_assert_eq(stat(lpsd.socket, &file), 0);
    cr_expect_eq(test_daemon_end(&lpsd, SIGINT), 0);
    return file.st_mode & ALLPERMS;
}

ON_THE_RING(lifetime, the_socket_is_private_unless_opened)
{
    char group[16];
    snprintf(group, sizeof group, "%u", getgid());
    umask(0);
    cr_expect_eq(socket_mode_with(NO_FLAGS), 0600);
    umask(077);
    cr_expect_eq(socket_mode_with(FLAGS("--socket-group", group)), 0660);
    cr_expect_eq(socket_mode_with(FLAGS("--socket-mode", "666")), 0666);
}

ON_THE_RING(lifetime, makes_the_sockets_folder_so_that_others_can_reach_it)
{
    memcpy(strrchr(lpsd.socket, '/'), "/run/sock", sizeof "/run/sock");
    umask(077);
    test_daemon_start(&lpsd, NO_FLAGS);
    char folder[2 * TEST_PATH_SIZE];
    snprintf(folder, sizeof folder, "%s/run", lpsd.folder);
    struct stat file;
    cr_assert_eq(stat(folder, &file), 0);
    cr_expect_eq(file.st_mode & ACCESSPERMS, 0755);
}

static answer newcomer_greet(void)
{
    struct peer newcomer;
    peer_dial(&newcomer, lpsd.socket);
    answer reply = peer_hello(&newcomer, "newcomer");
    peer_close(&newcomer);
    return reply;
}

static void reload_with(const char *settings, const char *words)
{
    cr_assert_eq(truncate(lpsd.log, 0), 0);
    file_put("lpsd.json", settings);
    kill(lpsd.pid, SIGHUP);
    await(log_holds(words));
}

ON_THE_RING(lifetime, sighup_reloads_the_limits)
{
    const char *path = file_put("lpsd.json", "{\"max_requests\": 5, \"max_regions\": 5}");
    fixture_start(FLAGS("--config", path, "--max-regions", "7"));
    cr_expect_eq(status_number(&peer, "limits.max_requests"), 5);

    reload_with("{\"max_requests\": 9, \"max_regions\": 9, \"max_clients\": 2, \"poll\": true,"
                " \"grammar_cache\": 4}",
                "reloaded");
    cr_expect_eq(status_number(&peer, "limits.max_requests"), 9);
    cr_expect_eq(status_number(&peer, "limits.max_regions"), 7, "a flag still wins");
    cr_expect(log_holds("grammar_cache takes effect only after a restart"));
    expect_answer(newcomer_greet(), LPSD_BUSY, "max_clients is 2");

    reload_with("{\"max_requests\": 3,\n\"max_replies\": 0}", "keeping the old settings");
    cr_expect(log_holds("line 2: max_replies"));
    cr_expect_eq(status_number(&peer, "limits.max_requests"), 9);

    char settings[64];
    snprintf(settings, sizeof settings, "{\"allowed_uids\": [%u]}", getuid() + 1);
    reload_with(settings, "reloaded");
    cr_expect_eq(status_number(&peer, "limits.max_requests"), RING_SLOTS, "back to the default");
    expect_answer(newcomer_greet(), LPSD_DENIED, "allowed_uids");
    snprintf(settings, sizeof settings, "{\"allowed_uids\": [%u, %u]}", getuid() + 1, getuid());
    reload_with(settings, "reloaded");
    expect_answer(newcomer_greet(), LPSD_OK, "");
    cr_expect_eq(status_number(&peer, "connections.refused"), 2);
}
