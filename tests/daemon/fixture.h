/* Each test's own daemon, a peer to misbehave with, and a witness: a healthy client on a thread of
 * its own, which must get the right tokens all along. */
#ifndef LPSD_TEST_FIXTURE_H
#define LPSD_TEST_FIXTURE_H

#include <cjson/cJSON.h>
#include <criterion/criterion.h>
#include <signal.h>

#include "core/base/clock.h"
#include "tests/daemon/peer.h"
#include "tests/support/support.h"

extern struct test_daemon lpsd;
extern struct peer peer;
extern bool on_ring;

void fixture_init(void);
void fixture_end(void);

#define DAEMON_SUITE(suite) TestSuite(suite, .init = fixture_init, .timeout = 4 * TEST_PATIENCE_S)

/* Criterion ignores a failure in a suite's .fini, so these end the fixture themselves. */
#define TEST_AS(suite, name, ring, body) \
    Test(suite, name)                    \
    {                                    \
        on_ring = ring;                  \
        body();                          \
        fixture_end();                   \
    }
#define ON_THE_RING(suite, name)            \
    static void name##_body(void);          \
    TEST_AS(suite, name, true, name##_body) \
    static void name##_body(void)
#define ON_BOTH_TRANSPORTS(suite, name)               \
    static void name##_body(void);                    \
    TEST_AS(suite, name##_ring, true, name##_body)    \
    TEST_AS(suite, name##_socket, false, name##_body) \
    static void name##_body(void)

#define FLAGS(...) ((const char *const[]){"--backend", "cpu", "--threads", "2", __VA_ARGS__, NULL})
#define NO_FLAGS FLAGS(NULL)

/* Starts the daemon and the witness, and opens `peer`. */
void fixture_start(const char *const *flags);

void witness_start(void);
void witness_await_progress(void);
void witness_stop(void); /* it may be repeated */

#define await(condition)                                                           \
    for (uint64_t give_up = clock_after(TEST_PATIENCE_S * NS_PER_S); !(condition); \
         test_sleep_ms(2))                                                         \
    cr_assert_lt(clock_now(), give_up, "timed out waiting for %s", #condition)

/* Work for many seconds, which a test ends by cancelling it. */
uint64_t endless_submit(struct peer *sender, size_t slot);
void cancel_send(struct peer *sender, uint64_t id);

void answer_expect(answer reply, lpsd_code code, const char *words, int line);
#define expect_answer(reply, code, words) answer_expect(reply, code, words, __LINE__)

/* The status document, to be released with cJSON_Delete, and a number at a path such as "a.0.b". */
cJSON *status_fetch(struct peer *asker);
const cJSON *json_at(const cJSON *json, const char *path);
double status_number(struct peer *asker, const char *path);

bool log_holds(const char *words);

/* What the daemon has of its clients. */
int daemon_descriptors(void);
int daemon_regions(void);

/* Those two, once `peer` and the witness are the only clients, and a wait until they are back. */
struct baseline {
    int descriptors, regions;
};

struct baseline baseline_take(void);
void baseline_await(struct baseline baseline);

/* Seconds of processor time so far. */
double daemon_processor_time(void);

/* Writes a file in the daemon's folder, and returns its path, which the next call overwrites. */
const char *file_put(const char *name, const char *text);

#endif
