/* Many threads on one sampler, through restarts of the daemon and a shutdown. It is plain C, since
 * Criterion does not run under ThreadSanitizer. */
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/base/clock.h"
#include "tests/client/bytes.h"
#include "tests/support/support.h"

#define THREADS 6
#define ROWS 20
#define VOCAB 4000
#define SEEDS 8
#define CALLS_PER_PHASE 150
#define RESTARTS 2
#define TIME_LIMIT_S 300

enum way {
    BLOCKING,
    WAITING,
    POLLING,
    CANCELLING,
    HURRYING,
    ALLOCATING,
    WAYS
};

static lpsd_sampler *sampler;
static float logits[ROWS * VOCAB];
static float *shared_logits;
static int32_t right_tokens[SEEDS][ROWS];
static atomic_uint successes;
static atomic_bool closing;
static bool connected;
static bool may_fail; /* while the daemon is away */

static void require(bool holds, const char *what)
{
    if (holds)
        return;
    fprintf(stderr, "threads: %s (last error: %s)\n", what, lpsd_error_message());
    abort();
}

static lpsd_batch batch_of(const float *data, unsigned seed, int32_t *tokens)
{
    lpsd_batch batch = LPSD_BATCH_INIT;
    batch.logits = lpsd_table(data, LPSD_F32, ROWS, VOCAB);
    batch.top_k = lpsd_integer(20);
    batch.seed = lpsd_integer(seed);
    batch.tokens = lpsd_column(tokens, LPSD_I32, ROWS);
    return batch;
}

static lpsd_code ticket_poll(lpsd_ticket ticket)
{
    struct pollfd watch = {.events = POLLIN};
    if (lpsd_descriptor(sampler, &watch.fd) != LPSD_OK)
        require(atomic_load(&closing), "no descriptor");
    lpsd_code code;
    while ((code = lpsd_poll(sampler, ticket)) == LPSD_PENDING)
        require(poll(&watch, 1, TEST_PATIENCE_S * 1000) == 1, "the descriptor stayed silent");
    return code;
}

static lpsd_code run_from_new_buffer(lpsd_batch *batch)
{
    lpsd_code code = lpsd_alloc(sampler, sizeof logits, LPSD_DEVICE_HOST, &batch->logits.data);
    if (code != LPSD_OK)
        return code;
    memcpy(batch->logits.data, logits, sizeof logits);
    code = lpsd_sample(sampler, batch);
    require(lpsd_free(sampler, batch->logits.data) == LPSD_OK, "a buffer cannot be freed");
    return code;
}

static lpsd_code run(enum way way, lpsd_batch *batch)
{
    if (way == ALLOCATING)
        return run_from_new_buffer(batch);
    batch->timeout_ns = way == HURRYING ? 50 * NS_PER_US : 0;
    if (way == BLOCKING || way == HURRYING)
        return lpsd_sample(sampler, batch);
    lpsd_ticket ticket;
    lpsd_code code = lpsd_submit(sampler, LPSD_OP_SAMPLE, batch, &ticket);
    if (code != LPSD_OK)
        return code;
    if (way == CANCELLING) {
        code = lpsd_cancel(sampler, ticket);
        return code == LPSD_OK ? LPSD_TIMEOUT : code;
    }
    return way == WAITING ? lpsd_wait(sampler, ticket) : ticket_poll(ticket);
}

/* Whether to go on. */
static bool outcome_check(lpsd_code code, bool may_time_out)
{
    if (code == LPSD_INVALID_ARGUMENT && atomic_load(&closing))
        return false;
    if ((may_fail && code == LPSD_UNAVAILABLE) || (connected && code == LPSD_BUSY))
        test_sleep_ms(2);
    else
        require(code == LPSD_OK || (code == LPSD_TIMEOUT && may_time_out), "a call failed");
    return true;
}

static bool constrained_step(lpsd_constraint *constraint, enum way way)
{
    int32_t token = -1;
    lpsd_batch batch = LPSD_BATCH_INIT;
    batch.logits = lpsd_table(logits, LPSD_F32, 1, BYTES_LOGITS);
    batch.constraints = lpsd_integer((int64_t)lpsd_constraint_id(constraint));
    batch.tokens = lpsd_column(&token, LPSD_I32, 1);
    size_t position = lpsd_constraint_position(constraint);
    lpsd_code code = run(way, &batch);
    require(code != LPSD_OK || token == "abc"[position % 3], "a constraint drifted");
    return outcome_check(code, way == CANCELLING || way == HURRYING);
}

static void *worker_main(void *argument)
{
    lpsd_constraint *constraint = argument;
    int32_t *tokens = malloc(sizeof right_tokens[0]);
    bool going = true;
    for (unsigned step = (unsigned)gettid(); going; step++) {
        enum way way = step % WAYS;
        unsigned seed = step % SEEDS;
        lpsd_batch batch = batch_of(step / WAYS % 2 ? shared_logits : logits, seed, tokens);
        lpsd_code code = run(way, &batch);
        going = outcome_check(code, way == CANCELLING || way == HURRYING) &&
                constrained_step(constraint, way);
        if (code == LPSD_OK) {
            require(memcmp(tokens, right_tokens[seed], sizeof right_tokens[0]) == 0, "wrong token");
            atomic_fetch_add(&successes, 1);
        }
    }
    lpsd_constraint_close(constraint);
    free(tokens); /* ThreadSanitizer would report a write that outlasted its ticket */
    return NULL;
}

static void progress_await(void)
{
    unsigned goal = atomic_load(&successes) + CALLS_PER_PHASE;
    while (atomic_load(&successes) < goal)
        test_sleep_ms(2);
}

/* Takes the open sampler through it all, and closes it. `daemon` is NULL if it is embedded. */
static void exercise(const char *name, struct test_daemon *daemon, const char *const *arguments)
{
    pthread_t threads[THREADS];
    lpsd_constraint *first;
    connected = daemon != NULL;
    atomic_store(&closing, false);
    require(lpsd_alloc(sampler, sizeof logits, LPSD_DEVICE_HOST, (void **)&shared_logits) ==
                LPSD_OK,
            "no buffer");
    memcpy(shared_logits, logits, sizeof logits);
    require(bytes_regex_open(sampler, "(abc)*x", &first) == LPSD_OK, "no constraint");
    for (int i = 0; i < THREADS; i++) {
        lpsd_constraint *fork;
        require(lpsd_constraint_fork(first, &fork) == LPSD_OK, "no fork");
        require(pthread_create(&threads[i], NULL, worker_main, fork) == 0, "no thread");
    }

    progress_await();
    for (int i = 0; connected && i < RESTARTS; i++) {
        test_daemon_end(daemon, SIGKILL);
        if (!may_fail)
            progress_await();
        test_daemon_start(daemon, arguments);
        while (lpsd_fallback_changes(sampler) % 2 == 1)
            test_sleep_ms(2);
        progress_await();
    }
    atomic_store(&closing, true);
    lpsd_shutdown(sampler);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    lpsd_close(sampler);
    printf("threads: %s passed\n", name);
}

static void answers_prepare(void)
{
    for (unsigned i = 0; i < ROWS * VOCAB; i++)
        logits[i] = (float)(i * 2654435761U % 1000) / 200;
    logits['x'] = -1000; /* so that the constraints never end */
    require(lpsd_embedded(NULL, &sampler) == LPSD_OK, "no sampler");
    for (unsigned seed = 0; seed < SEEDS; seed++) {
        lpsd_batch batch = batch_of(logits, seed, right_tokens[seed]);
        require(lpsd_sample(sampler, &batch) == LPSD_OK, "no answer");
    }
    lpsd_close(sampler);
}

int main(void)
{
    /* Fewer places than threads, so that they also wait for each other. */
    static const char *const arguments[] = {"--backend", "cpu", "--max-requests", "4", NULL};
    alarm(TIME_LIMIT_S);
    answers_prepare();
    lpsd_options options = {.size = sizeof options};
    for (options.threads = 1; options.threads <= 3; options.threads += 2) {
        require(lpsd_embedded(&options, &sampler) == LPSD_OK, "no sampler");
        exercise("embedded", NULL, NULL);
    }

    struct test_daemon daemon;
    test_daemon_init(&daemon);
    test_daemon_start(&daemon, arguments);
    may_fail = true;
    for (options.transport = LPSD_TRANSPORT_RING; options.transport <= LPSD_TRANSPORT_SOCKET;
         options.transport++) {
        require(lpsd_connect(daemon.socket, &options, &sampler) == LPSD_OK, "no connection");
        exercise(options.transport == LPSD_TRANSPORT_RING ? "ring" : "socket", &daemon, arguments);
    }
    may_fail = false;
    options = (lpsd_options){.size = sizeof options, .fallback = 1};
    require(lpsd_connect(daemon.socket, &options, &sampler) == LPSD_OK, "no connection");
    exercise("fallback", &daemon, arguments);
    test_daemon_destroy(&daemon);
    return 0;
}
