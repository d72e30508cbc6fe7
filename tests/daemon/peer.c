#include "tests/daemon/peer.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/base/clock.h"
#include "kernels/cpu/cpu.h"
#include "proto/memfd.h"
#include "tests/support/support.h"

#define PATIENCE_MS (TEST_PATIENCE_S * 1000)
#define CHECKED_ROWS 8

void peer_abort(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: failed: %s\n", file, line, condition);
    abort();
}

uint64_t random_next(uint64_t *state)
{
    *state = *state * UINT64_C(6364136223846793005) + 1;
    return *state >> 32 | *state << 32;
}

static void socket_await(const struct peer *peer, short events)
{
    struct pollfd watch = {.fd = peer->socket, .events = events};
    peer_require(TEMP_FAILURE_RETRY(poll(&watch, 1, PATIENCE_MS)) == 1);
}

void peer_dial(struct peer *peer, const char *path)
{
    *peer = (struct peer){.doorbell = NO_FD};
    struct fault fault;
    uint64_t deadline = clock_after(TEST_PATIENCE_S * NS_PER_S);
    peer_require(wire_connect(path, deadline, &peer->socket, &fault) == LPSD_OK);
}

answer peer_hello(struct peer *peer, const char *name)
{
    lpsdpb_Call hello = CALL(hello, .version = WIRE_VERSION);
    snprintf(hello.body.hello.name, sizeof hello.body.hello.name, "%s", name);
    return peer_call(peer, hello, NO_FD);
}

void peer_open(struct peer *peer, const char *path, bool on_ring)
{
    peer_dial(peer, path);
    peer_require(peer_hello(peer, "peer").code == LPSD_OK);
    struct fault fault;
    void *home;
    peer_require(memfd_new(sizeof *peer->home, &peer->home_fd, &home, &fault) == LPSD_OK);
    peer->home = home;
    for (size_t i = 0; i < PEER_VOCAB; i++)
        peer->home->logits[i] = (float)(i * 7919 % 1009) / 100;
    lpsdpb_Call add = CALL(add_region, .id = HOME_REGION, .size = sizeof *peer->home);
    peer_require(peer_call(peer, add, peer->home_fd).code == LPSD_OK);
    if (on_ring)
        peer_require(peer_call(peer, CALL(open_ring, HOME_REGION), NO_FD).code == LPSD_OK);
}

void peer_close(struct peer *peer)
{
    close(peer->socket);
    if (peer->doorbell != NO_FD)
        close(peer->doorbell);
    if (peer->home) {
        close(peer->home_fd);
        munmap(peer->home, sizeof *peer->home);
    }
}

uint64_t peer_send(struct peer *peer, lpsdpb_Call call, int fd)
{
    if (call.id == 0)
        call.id = ++peer->last_id;
    struct fault fault;
    lpsd_code code;
    while ((code = wire_send(peer->socket, lpsdpb_Call_fields, &call, fd, &fault)) == LPSD_PENDING)
        socket_await(peer, POLLOUT);
    return code == LPSD_OK ? call.id : 0;
}

static bool ring_answer(struct peer *peer, answer *reply)
{
    struct completion completion;
    struct fault fault = {0};
    if (peer->doorbell == NO_FD ||
        !ring_reap(&peer->home->ring, &peer->reaped, &completion, &fault))
        return false;
    *reply = (answer){.id = completion.id, .code = completion.code};
    memcpy(reply->message, fault.message, sizeof reply->message);
    return true;
}

answer peer_await(struct peer *peer)
{
    answer reply;
    while (!ring_answer(peer, &reply)) {
        struct fault fault;
        int fd;
        lpsd_code code = wire_receive(peer->socket, lpsdpb_Reply_fields, &reply, &fd, &fault);
        if (fd != NO_FD)
            peer->doorbell = fd;
        if (code == LPSD_UNAVAILABLE)
            return ring_answer(peer, &reply) ? reply : (answer){.code = LPSD_UNAVAILABLE};
        peer_require(code == LPSD_OK || code == LPSD_PENDING);
        if (code == LPSD_OK && (reply.id || reply.code))
            break;
        if (code == LPSD_PENDING &&
            (peer->doorbell == NO_FD || ring_client_sleep(&peer->home->ring, peer->reaped)))
            socket_await(peer, POLLIN);
    }
    return reply;
}

answer peer_call(struct peer *peer, lpsdpb_Call call, int fd)
{
    uint64_t id = peer_send(peer, call, fd);
    answer reply = peer_await(peer);
    peer_require(reply.id == id || reply.id == 0);
    return reply;
}

struct request_argument *request_argument(struct request *request, size_t id)
{
    uint32_t at = 0;
    while (at < request->header.count && request->arguments[at].id != id)
        at++;
    if (at == request->header.count)
        request->arguments[request->header.count++] = (struct request_argument){.id = (uint16_t)id};
    return &request->arguments[at];
}

void request_set_array(struct request *request, size_t id, lpsd_type type, uint64_t offset,
                       uint32_t rows, uint32_t cols)
{
    *request_argument(request, id) = (struct request_argument){
        (uint16_t)id, type, LPSD_HOST, HOME_REGION, offset, cols * lpsd_type_size(type),
        rows,         cols};
}

struct request *peer_request(struct peer *peer, size_t slot, uint32_t rows, uint64_t seed)
{
    struct request *request = &peer->home->requests[slot];
    request->header = (struct request_header){.version = REQUEST_VERSION, .op = LPSD_OP_SAMPLE};
    request_set_array(request, ARGUMENT_ID(logits), LPSD_F32, HOME_AT(logits), rows, PEER_VOCAB);
    request_argument(request, ARGUMENT_ID(logits))->stride = 0;
    request_set_array(request, ARGUMENT_ID(tokens), LPSD_I32,
                      HOME_AT(tokens) + slot * sizeof *peer->home->tokens, rows, 1);
    *request_argument(request, ARGUMENT_ID(seed)) = (struct request_argument){
        .id = ARGUMENT_ID(seed), .type = LPSD_U64, .place = LPSD_VALUE, .offset = seed};
    return request;
}

uint64_t peer_submit_at(struct peer *peer, uint32_t region, uint64_t offset)
{
    if (peer->doorbell == NO_FD)
        return peer_send(peer, CALL(submit, region, offset), NO_FD);
    struct submission entry = {.id = ++peer->last_id, .offset = offset, .region = region};
    ring_submit(&peer->home->ring, &peer->submitted, &entry, peer->doorbell);
    return entry.id;
}

uint64_t peer_submit(struct peer *peer, size_t slot)
{
    return peer_submit_at(peer, HOME_REGION, HOME_AT(requests) + slot * sizeof(struct request));
}

answer peer_run(struct peer *peer, size_t slot)
{
    uint64_t id = peer_submit(peer, slot);
    answer reply = peer_await(peer);
    peer_require(reply.id == id || reply.id == 0);
    return reply;
}

bool peer_tokens_right(const struct peer *peer, size_t slot, uint32_t rows, uint64_t seed)
{
    int32_t *tokens = calloc(rows, sizeof *tokens);
    lpsd_batch batch = LPSD_BATCH_INIT;
    batch.logits = lpsd_table(peer->home->logits, LPSD_F32, rows, PEER_VOCAB);
    batch.logits.stride = 0;
    batch.seed = lpsd_integer((int64_t)seed);
    batch.tokens = lpsd_column(tokens, LPSD_I32, rows);
    struct task task;
    struct fault fault;
    const struct cpu_ops *path;
    peer_require(task_init(&task, LPSD_OP_SAMPLE, &batch, &fault) == LPSD_OK);
    peer_require(cpu_ops_find(NULL, &path, &fault) == LPSD_OK);
    struct cpu_worker *worker = cpu_worker_new(path);
    bool right = true;
    for (int64_t i = (int64_t)rows - 1; i >= 0; i -= rows / CHECKED_ROWS + 1) {
        peer_require(cpu_run(worker, &task, (uint32_t)i, (uint32_t)i + 1, &fault) == LPSD_OK);
        right &= peer->home->tokens[slot][i] == tokens[i];
    }
    cpu_worker_free(worker);
    free(tokens);
    return right;
}

bool peer_samples_rightly(struct peer *peer, uint32_t rows, uint64_t seed)
{
    peer_request(peer, 0, rows, seed);
    memset(peer->home->tokens[0], -1, rows * sizeof(int32_t));
    return peer_run(peer, 0).code == LPSD_OK && peer_tokens_right(peer, 0, rows, seed);
}
