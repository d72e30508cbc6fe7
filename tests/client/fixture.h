/* A sampler of each kind for the tests of liblpsd, and batches to give it. */
#ifndef LPSD_TEST_CLIENT_FIXTURE_H
#define LPSD_TEST_CLIENT_FIXTURE_H

#include <criterion/criterion.h>
#include <string.h>

#include "core/base/clock.h"
#include "lpsd.h"
#include "tests/support/support.h"

#define POISON 0x5a5a5a5a
#define SUITE_TIMEOUT_S 120

enum kind {
    EMBEDDED,
    RING,
    SOCKET
};

extern enum kind kind;
extern lpsd_sampler *sampler; /* under test */
extern lpsd_sampler *local;   /* embedded, with one thread, to compare with */
extern struct test_daemon server;

/* `arguments` are the daemon's, as for test_daemon_start. */
void fixture_open(enum kind wanted, const char *const *arguments);
void fixture_close(void);
lpsd_sampler *fixture_connect(uint64_t timeout_ns);
void fixture_restart(void);

/* Replaces `sampler` with one that falls back, and waits until such a one uses the daemon. */
void fixture_use_fallback(uint32_t stall_ms);
void fixture_await_daemon(void);

#define TEST_ON(suite, name, suffix, wanted, arguments) \
    Test(suite, name##_##suffix)                        \
    {                                                   \
        fixture_open(wanted, arguments);                \
        name();                                         \
        fixture_close();                                \
    }

/* A test on both transports, and one on every kind of sampler. The body follows. */
#define TEST_CONNECTED_WITH(suite, name, arguments) \
    static void name(void);                         \
    TEST_ON(suite, name, ring, RING, arguments)     \
    TEST_ON(suite, name, socket, SOCKET, arguments) \
    static void name(void)
#define TEST_EACH_WITH(suite, name, arguments)          \
    static void name(void);                             \
    TEST_ON(suite, name, embedded, EMBEDDED, arguments) \
    TEST_CONNECTED_WITH(suite, name, arguments)
#define TEST_CONNECTED(suite, name) TEST_CONNECTED_WITH(suite, name, NULL)
#define TEST_EACH(suite, name) TEST_EACH_WITH(suite, name, NULL)

/* Assert that a call gave `wanted`, and that its message holds `words`. */
void code_check(lpsd_code code, lpsd_code wanted, const char *words, int line);
#define assert_ok(call) code_check(call, LPSD_OK, NULL, __LINE__)
#define assert_fails(call, wanted, words) code_check(call, wanted, words, __LINE__)

void same_check(const void *one, const void *other, size_t size, int line);
#define assert_same(one, other, size) same_check(one, other, size, __LINE__)

void equal_check(int64_t value, int64_t wanted, const char *what, int line);
#define assert_equal(value, wanted) \
    equal_check((int64_t)(value), (int64_t)(wanted), #value, __LINE__)
#define assert_true(holds) assert_equal((holds) != 0, 1)

/* Seeded. */
uint32_t random_below(uint32_t bound);
void random_logits(float *logits, size_t count);

/* Poisoned memory that lasts until fixture_close: from lpsd_alloc if `shared`. */
void *memory_new(size_t bytes, bool shared);

/* A seeded batch of random logits, whose tokens are poisoned. */
lpsd_batch batch_new(uint32_t rows, uint32_t vocab, bool shared);

/* Assert that its tokens are those that `local` draws, or that they are still poisoned. */
void assert_tokens_right(const lpsd_batch *batch);
void assert_tokens_untouched(const lpsd_batch *batch);

/* As lpsd_submit, but on a loaded machine it asks again until the daemon has taken new memory. */
lpsd_code submit_patiently(lpsd_sampler *on, lpsd_op op, const lpsd_batch *batch,
                           lpsd_ticket *ticket);

/* Asserts that the sampler's description holds `words`. */
void assert_described(lpsd_sampler *on, const char *words);

/* Whether the sampler's descriptor turns readable within `ms`. */
bool descriptor_ready(int ms);

#endif
