#include "tests/client/fixture.h"

#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>

#define MAX_BLOCKS 8192

enum kind kind;
lpsd_sampler *sampler;
lpsd_sampler *local;
struct test_daemon server;

static const char *const *server_arguments;
static void *blocks[MAX_BLOCKS];
static size_t block_count;
static uint64_t random_state = 1;

void code_check(lpsd_code code, lpsd_code wanted, const char *words, int line)
{
    cr_assert(code == wanted, "line %d gave %s, not %s: %s", line, lpsd_code_name(code),
              lpsd_code_name(wanted), lpsd_error_message());
    cr_assert(words == NULL || strstr(lpsd_error_message(), words) != NULL,
              "line %d: \"%s\" lacks \"%s\"", line, lpsd_error_message(), words);
}

void same_check(const void *one, const void *other, size_t size, int line)
{
    cr_assert(memcmp(one, other, size) == 0, "line %d: the arrays differ", line);
}

void equal_check(int64_t value, int64_t wanted, const char *what, int line)
{
    cr_assert(value == wanted, "line %d: %s is %" PRId64 ", not %" PRId64, line, what, value,
              wanted);
}

lpsd_sampler *fixture_connect(uint64_t timeout_ns)
{
    lpsd_options options = {.size = sizeof options, .timeout_ns = timeout_ns, .threads = 2};
    options.transport = kind == RING ? LPSD_TRANSPORT_RING : LPSD_TRANSPORT_SOCKET;
    lpsd_sampler *opened;
    assert_ok(kind == EMBEDDED ? lpsd_embedded(&options, &opened)
                               : lpsd_connect(server.socket, &options, &opened));
    return opened;
}

void fixture_open(enum kind wanted, const char *const *arguments)
{
    kind = wanted;
    server_arguments = arguments;
    if (kind != EMBEDDED) {
        test_daemon_init(&server);
        test_daemon_start(&server, arguments);
    }
    sampler = fixture_connect(0);
    assert_ok(lpsd_embedded(NULL, &local));
}

void fixture_restart(void)
{
    if (server.pid != 0)
        test_daemon_end(&server, SIGKILL);
    test_daemon_start(&server, server_arguments);
}

void fixture_use_fallback(uint32_t stall_ms)
{
    lpsd_options options = {.size = sizeof options, .fallback = 1, .stall_ms = stall_ms};
    options.transport = kind == RING ? LPSD_TRANSPORT_RING : LPSD_TRANSPORT_SOCKET;
    lpsd_close(sampler);
    assert_ok(lpsd_connect(server.socket, &options, &sampler));
}

void fixture_await_daemon(void)
{
    while (lpsd_fallback_changes(sampler) % 2 == 1)
        test_sleep_ms(1);
}

void fixture_close(void)
{
    lpsd_close(sampler);
    lpsd_close(local);
    while (block_count > 0)
        free(blocks[--block_count]);
    if (kind != EMBEDDED)
        test_daemon_destroy(&server);
}

uint32_t random_below(uint32_t bound)
{
    random_state = random_state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (uint32_t)((random_state >> 32U) * bound >> 32U);
}

void random_logits(float *logits, size_t count)
{
    for (size_t i = 0; i < count; i++)
        logits[i] = (float)random_below(8000) / 1000 - 4;
}

void *memory_new(size_t bytes, bool shared)
{
    void *data;
    if (shared) {
        assert_ok(lpsd_alloc(sampler, bytes, LPSD_DEVICE_HOST, &data));
    } else {
        assert_true(block_count < MAX_BLOCKS);
        data = blocks[block_count++] = malloc(bytes);
    }
    return memset(data, POISON & 0xff, bytes);
}

lpsd_batch batch_new(uint32_t rows, uint32_t vocab, bool shared)
{
    float *logits = memory_new(sizeof(float) * rows * vocab, shared);
    random_logits(logits, (size_t)rows * vocab);
    lpsd_batch batch = LPSD_BATCH_INIT;
    batch.logits = lpsd_table(logits, LPSD_F32, rows, vocab);
    batch.seed = lpsd_integer(random_below(1000));
    batch.tokens = lpsd_column(memory_new(sizeof(int32_t) * rows, shared), LPSD_I32, rows);
    return batch;
}

void assert_tokens_right(const lpsd_batch *batch)
{
    size_t size = sizeof(int32_t) * batch->tokens.rows;
    lpsd_batch again = *batch;
    again.timeout_ns = 0;
    again.tokens.data = malloc(size);
    assert_ok(lpsd_sample(local, &again));
    assert_same(batch->tokens.data, again.tokens.data, size);
    free(again.tokens.data);
}

void assert_tokens_untouched(const lpsd_batch *batch)
{
    for (uint32_t i = 0; i < batch->tokens.rows; i++)
        assert_equal(((const int32_t *)batch->tokens.data)[i], POISON);
}

lpsd_code submit_patiently(lpsd_sampler *on, lpsd_op op, const lpsd_batch *batch,
                           lpsd_ticket *ticket)
{
    lpsd_code code;
    do
        code = lpsd_submit(on, op, batch, ticket);
    while (code == LPSD_BUSY && strstr(lpsd_error_message(), "submit again") != NULL);
    return code;
}

void assert_described(lpsd_sampler *on, const char *words)
{
    char *json;
    assert_ok(lpsd_describe(on, &json));
    cr_assert(strstr(json, words) != NULL, "%s lacks %s", json, words);
    free(json);
}

bool descriptor_ready(int ms)
{
    struct pollfd watch = {.events = POLLIN};
    assert_ok(lpsd_descriptor(sampler, &watch.fd));
    return poll(&watch, 1, ms) == 1;
}
