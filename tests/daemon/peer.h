/* A client that speaks the protocol directly, so that a test can break any rule. Where something
 * cannot be set up, or an answer does not come, it says why and aborts. */
#ifndef LPSD_TEST_PEER_H
#define LPSD_TEST_PEER_H

#include "core/batch/task.h"
#include "proto/request.h"
#include "proto/ring.h"
#include "proto/wire.h"

#define HOME_REGION 1
#define PEER_VOCAB 16384
#define PEER_SLOTS RING_SLOTS
#define SPLIT_ROWS 40 /* enough for several slices */

/* Region HOME_REGION. Pages that are not touched cost nothing. */
struct home {
    struct ring ring;
    struct request requests[PEER_SLOTS];
    float logits[PEER_VOCAB];
    char spare[1 << 20];
    int32_t tokens[PEER_SLOTS][LPSD_MAX_ROWS];
};

#define HOME_AT(member) offsetof(struct home, member)

struct peer {
    int socket;
    int doorbell; /* NO_FD without a ring */
    int home_fd;
    struct home *home;
    uint32_t submitted, reaped;
    uint64_t last_id;
};

/* The end of the connection is id 0 with LPSD_UNAVAILABLE. */
typedef lpsdpb_Reply answer;

#define peer_require(condition) ((condition) ? (void)0 : peer_abort(__FILE__, __LINE__, #condition))
_Noreturn void peer_abort(const char *file, int line, const char *condition);

void peer_dial(struct peer *peer, const char *path); /* and no more */
answer peer_hello(struct peer *peer, const char *name);
void peer_open(struct peer *peer, const char *path, bool on_ring);
void peer_close(struct peer *peer);

/* It numbers a call that has no id. 0 if the connection has ended. */
uint64_t peer_send(struct peer *peer, lpsdpb_Call call, int fd);

/* The next answer from either transport. */
answer peer_await(struct peer *peer);
answer peer_call(struct peer *peer, lpsdpb_Call call, int fd);

#define CALL(name, ...) \
    ((lpsdpb_Call){.which_body = lpsdpb_Call_##name##_tag, .body.name = {__VA_ARGS__}})

/* Writes a request for `rows` draws from home->logits into home->tokens[slot]. */
struct request *peer_request(struct peer *peer, size_t slot, uint32_t rows, uint64_t seed);

/* The argument's entry, which is appended if the request has none. */
struct request_argument *request_argument(struct request *request, size_t id);
void request_set_array(struct request *request, size_t id, lpsd_type type, uint64_t offset,
                       uint32_t rows, uint32_t cols);

uint64_t peer_submit_at(struct peer *peer, uint32_t region, uint64_t offset);
uint64_t peer_submit(struct peer *peer, size_t slot);
answer peer_run(struct peer *peer, size_t slot);

/* Whether a spread of the slot's tokens are those that the kernels give in this process. */
bool peer_tokens_right(const struct peer *peer, size_t slot, uint32_t rows, uint64_t seed);

/* One request in slot 0, from start to finish. */
bool peer_samples_rightly(struct peer *peer, uint32_t rows, uint64_t seed);

uint64_t random_next(uint64_t *state);

#endif
