/* For ThreadSanitizer, under which Criterion does not run: the ring between two threads, and the
 * whole daemon under clients that come and go. A report in the daemon fails its exit status. */
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "core/base/clock.h"
#include "tests/daemon/peer.h"
#include "tests/support/support.h"

#define RING_REQUESTS 20000
#define FOR_EVER_NS (3600 * NS_PER_S)
#define CLIENTS 6
#define VISITS 4
#define ROUNDS 6
#define IN_FLIGHT 4

static struct {
    struct ring ring;
    int doorbell;
    sem_t wake;
    uint64_t data[RING_SLOTS]; /* plain memory, which only the ring's ordering protects */
} pair;

/* Both sides sleep without a timeout, so a lost wake-up hangs the test. */
static void *ring_serve(void *unused)
{
    (void)unused;
    uint32_t taken = 0;
    uint32_t completed = 0;
    while (completed < RING_REQUESTS) {
        struct submission entry;
        eventfd_t rings;
        if (ring_take(&pair.ring, &taken, &entry)) {
            pair.data[entry.offset] *= 2;
            struct completion done = {.id = entry.id};
            unsigned wake_ups = ring_complete(&pair.ring, &completed, &done, NULL);
            if (wake_ups & RING_WAKE_SOCKET)
                sem_post(&pair.wake);
            if (wake_ups & RING_WAKE_FUTEX)
                ring_rouse(&pair.ring);
        } else if (ring_daemon_sleep(&pair.ring, taken)) {
            peer_require(eventfd_read(pair.doorbell, &rings) == 0);
        }
    }
    return NULL;
}

static void ring_test(void)
{
    pair.doorbell = eventfd(0, 0);
    pthread_t server;
    peer_require(pair.doorbell >= 0 && sem_init(&pair.wake, 0, 0) == 0);
    peer_require(pthread_create(&server, NULL, ring_serve, NULL) == 0);
    uint32_t submitted = 0;
    uint32_t reaped = 0;
    while (reaped < RING_REQUESTS) {
        uint32_t window = reaped < RING_REQUESTS / 10 ? 1 : RING_SLOTS;
        while (submitted < RING_REQUESTS && submitted - reaped < window) {
            struct submission entry = {.id = submitted, .offset = submitted % RING_SLOTS};
            pair.data[entry.offset] = entry.id;
            ring_submit(&pair.ring, &submitted, &entry, pair.doorbell);
        }
        struct completion entry;
        struct fault fault;
        if (ring_reap(&pair.ring, &reaped, &entry, &fault))
            peer_require(entry.id == reaped - 1 &&
                         pair.data[entry.id % RING_SLOTS] == 2 * entry.id);
        else if (reaped % 3 == 0)
            ring_doze(&pair.ring, reaped, FOR_EVER_NS);
        else if (!ring_spin(&pair.ring, reaped, reaped % 2 * NS_PER_US) &&
                 ring_client_sleep(&pair.ring, reaped))
            sem_wait(&pair.wake);
    }
    pthread_join(server, NULL);
}

static struct test_daemon lpsd;

/* Several requests at once, of which the first is cancelled and loses its region. */
static void round_run(struct peer *peer, uint64_t *state)
{
    lpsdpb_Call add = CALL(add_region, .id = 2, .size = sizeof(struct home), .read_only = true);
    peer_require(peer_call(peer, add, peer->home_fd).code == LPSD_OK);
    uint64_t seed = random_next(state);
    uint32_t rows[IN_FLIGHT];
    lpsdpb_Call cancel = CALL(cancel, 0);
    cancel.id = peer->last_id + 1;
    for (size_t slot = 0; slot < IN_FLIGHT; slot++) {
        rows[slot] = random_next(state) % 4 ? 1 : SPLIT_ROWS / 2;
        struct request *request = peer_request(peer, slot, rows[slot], seed);
        request_argument(request, ARGUMENT_ID(logits))->region = slot ? HOME_REGION : 2;
        peer_submit(peer, slot);
    }
    peer_send(peer, cancel, NO_FD);
    peer_send(peer, CALL(remove_region, 2), NO_FD);
    for (size_t i = 0; i < IN_FLIGHT + 1; i++) {
        answer reply = peer_await(peer);
        size_t slot = reply.id - cancel.id;
        if (slot == 0 && reply.code == LPSD_TIMEOUT)
            continue;
        peer_require(reply.code == LPSD_OK);
        peer_require(slot == IN_FLIGHT || peer_tokens_right(peer, slot, rows[slot], seed));
    }
    peer_require(peer_call(peer, CALL(describe, 0), NO_FD).count > 0);
}

static void *client_main(void *context)
{
    uint64_t *state = context;
    for (int visit = 0; visit < VISITS; visit++) {
        struct peer peer;
        peer_open(&peer, lpsd.socket, random_next(state) % 4);
        for (int round = 0; round < ROUNDS; round++)
            round_run(&peer, state);
        peer_request(&peer, 0, LPSD_MAX_ROWS, 0);
        peer_submit(&peer, 0); /* and leaves without its answer */
        peer_close(&peer);
    }
    return NULL;
}

static void daemon_test(const char *const *flags)
{
    test_daemon_init(&lpsd);
    test_daemon_start(&lpsd, flags);
    pthread_t clients[CLIENTS];
    uint64_t states[CLIENTS];
    for (size_t i = 0; i < CLIENTS; i++) {
        states[i] = i;
        peer_require(pthread_create(&clients[i], NULL, client_main, &states[i]) == 0);
    }
    for (size_t i = 0; i < CLIENTS; i++) {
        kill(lpsd.pid, SIGHUP);
        pthread_join(clients[i], NULL);
    }
    test_daemon_destroy(&lpsd);
}

int main(void)
{
    alarm(5 * TEST_PATIENCE_S);
    ring_test();
    daemon_test((const char *const[]){"--backend", "cpu", "--threads", "3", NULL});
    daemon_test((const char *const[]){"--backend", "cpu", "--threads", "2", "--poll", NULL});
    puts("the ring and the scheduler passed");
    return 0;
}
