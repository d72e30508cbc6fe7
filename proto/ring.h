/* A connection's requests and replies in shared memory. The layout is permanent.
 *
 * Each side counts its entries privately, from 0. Entry n lies in slot n % RING_SLOTS and is
 * published by storing n + 1 in its `sequence`. A client keeps at most RING_SLOTS requests between
 * ring_submit and ring_reap, so nothing overflows and no index is shared. */
#ifndef LPSD_RING_H
#define LPSD_RING_H

#include <assert.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "core/base/fault.h"

#define RING_SLOTS 256
#define RING_LINE 128 /* processors fetch cache lines in pairs */
#define RING_MESSAGE_SIZE 1024

struct submission {
    uint64_t id;
    uint64_t offset; /* of the request in its region */
    uint32_t region;
    uint32_t reserved;
};

struct completion {
    uint64_t id;
    uint32_t code;    /* lpsd_code; if not 0, the slot's message says why */
    uint32_t spin_ns; /* how long to spin for the next reply; 0 while the cores are crowded */
    uint64_t reserved;
};

struct ring {
    /* Nonzero asks the other side for a wake-up with its next entry; that side then clears it. */
    alignas(RING_LINE) _Atomic uint32_t daemon_asleep;
    _Atomic uint64_t announced;  /* when the next request comes, on the daemon's clock; or 0 */
    _Atomic uint64_t awaited_at; /* when the daemon last woke ahead of a request */
    alignas(RING_LINE) _Atomic uint32_t client_asleep;
    _Atomic uint32_t client_dozing; /* likewise, but the wake-up is on this word's futex */
    alignas(RING_LINE) struct {
        _Atomic uint32_t sequence;
        struct submission entry;
    } submissions[RING_SLOTS];
    struct {
        _Atomic uint32_t sequence;
        struct completion entry;
    } completions[RING_SLOTS];
    char messages[RING_SLOTS][RING_MESSAGE_SIZE];
};

static_assert(sizeof(struct ring) == 2 * RING_LINE + RING_SLOTS * (64 + RING_MESSAGE_SIZE),
              "the layout is permanent");

/* ---- The client's side. `count` is its private number of submissions, or of completions. ---- */

/* Publishes a request, and rings `doorbell`, the eventfd from OpenRing, if the daemon asked. */
void ring_submit(struct ring *ring, uint32_t *count, const struct submission *entry, int doorbell);

/* Says when the next request will come, and rings the doorbell likewise. */
void ring_announce(struct ring *ring, uint64_t at, int doorbell);

static inline bool ring_has_completion(struct ring *ring, uint32_t count)
{
    return atomic_load(&ring->completions[count % RING_SLOTS].sequence) == count + 1;
}

/* Takes the next completion, if there is one. `fault` is set only if its code is not 0. */
bool ring_reap(struct ring *ring, uint32_t *count, struct completion *entry, struct fault *fault);

/* Spins for at most `ns`, giving way to whoever waits for the core. True if a completion came. */
bool ring_spin(struct ring *ring, uint32_t count, uint64_t ns);

/* Asks for one wake-up packet on the socket with the next completion. False if a completion is
 * there already, so that the caller must not sleep. */
bool ring_client_sleep(struct ring *ring, uint32_t count);

/* Sleeps on a futex until the next completion, or for `ns`. That costs both sides less than the
 * socket, but is deaf to the daemon's death, so keep it short. One thread at a time. */
void ring_doze(struct ring *ring, uint32_t count, uint64_t ns);

/* ---- The daemon's side. It trusts nothing that it reads. ---- */

static inline bool ring_has_submission(struct ring *ring, uint32_t count)
{
    return atomic_load(&ring->submissions[count % RING_SLOTS].sequence) == count + 1;
}

/* Copies the next submission out, if there is one. */
bool ring_take(struct ring *ring, uint32_t *count, struct submission *entry);

/* The wake-ups that a client can ask for. */
#define RING_WAKE_SOCKET 1U /* wire_wake */
#define RING_WAKE_FUTEX 2U  /* ring_rouse */

/* Publishes a reply, and returns the wake-ups that the caller now owes. */
unsigned ring_complete(struct ring *ring, uint32_t *count, const struct completion *entry,
                       const char *message);

void ring_rouse(struct ring *ring);

/* Asks for the doorbell with the next submission. False if one is there already. */
bool ring_daemon_sleep(struct ring *ring, uint32_t count);
void ring_daemon_wake(struct ring *ring);

/* The time of a new announcement, or 0. After ring_daemon_sleep, none can be missed. */
uint64_t ring_take_announcement(struct ring *ring);

#endif
