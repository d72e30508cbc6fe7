/* One connection to the daemon: it sends calls and matches replies to them. A link that breaks
 * stays broken, and its shared memory goes with it, so a daemon that dropped the connection can
 * never write over the results of a later one. */
#ifndef LPSD_LINK_H
#define LPSD_LINK_H

#include "clients/lib/core.h"
#include "core/base/clock.h"
#include "proto/ring.h"
#include "proto/wire.h"

/* A call to the daemon that awaits its reply. */
struct exchange {
    TAILQ_ENTRY(exchange) entry;
    uint64_t id;
    bool ended;
    uint64_t awaited_since; /* 0 until link_check_stall has seen it */
    /* Optional. Called under the sampler's lock when it ends. */
    void (*on_end)(struct exchange *exchange);

    /* The reply. */
    uint64_t count;
    lpsdpb_GrammarResult grammar;
    int fd; /* NO_FD unless `wants_fd` */
    bool wants_fd;
    struct fault fault;
};

/* A thread that sleeps while another reads the socket. Each has a condition of its own, or every
 * reply would wake all of a server's waiting threads. */
struct sleeper {
    TAILQ_ENTRY(sleeper) entry;
    const bool *done; /* what it awaits, or NULL for any change */
    pthread_cond_t woken;
};

struct link {
    lpsd_sampler *sampler;
    const char *path;
    uint32_t epoch; /* counts the sampler's connections, from 1 */
    int socket;
    lpsdpb_Welcome welcome;
    int64_t clock_offset; /* the daemon's clock less ours, across a time namespace */
    struct ring *ring;    /* NULL while requests go over the socket */
    int doorbell;
    uint64_t stall_ns; /* of silence, after which the link breaks; 0 for never */
    atomic_uint last_name;
    atomic_bool shares_gpu;

    /* The rest is under the sampler's lock. */
    uint64_t last_id;
    uint32_t submitted, reaped; /* entries of the ring */
    uint32_t spin_ns;
    TAILQ_HEAD(, exchange) exchanges;
    STAILQ_HEAD(, queued_call) outbox; /* what a full socket has not taken yet */
    bool polling;                      /* a thread sleeps on the socket, so no other may read it */
    bool dozing;                       /* one sleeps on the ring, which has room for no other */
    TAILQ_HEAD(, sleeper) sleepers;
    bool settled;       /* no request that was abandoned is unanswered */
    uint32_t removals;  /* regions that the daemon still counts against its limits */
    bool removed;       /* there are none */
    uint64_t pinged_at; /* 0 unless a ping is unanswered */
    uint64_t ponged_at;
    bool broken;
    struct fault cause;
};

/* Connects a zeroed link. Whether or not it succeeds, link_close ends it. */
lpsd_code link_open(struct link *link, lpsd_sampler *sampler, const char *path, uint64_t deadline,
                    struct fault *fault);
void link_close(struct link *link);

/* An id for a region or an event. */
static inline uint32_t link_new_name(struct link *link)
{
    return atomic_fetch_add(&link->last_name, 1) + 1;
}

/* A deadline as the protocol states it. */
static inline uint64_t link_deadline(const struct link *link, uint64_t deadline)
{
    return deadline > INT64_MAX ? 0 : deadline + (uint64_t)link->clock_offset;
}

/* ---- These need the sampler's lock. None of them waits: link_wait.h does that. ---- */

/* Start an exchange. On a broken link it ends at once. */
void link_send(struct link *link, struct exchange *exchange, lpsdpb_Call *message, int fd);
void link_submit(struct link *link, struct exchange *exchange, uint32_t region, uint64_t offset);

/* Sends a message whose reply does not matter. Its id may be left 0. */
void link_notify(struct link *link, lpsdpb_Call *message);

/* Removes a region, likewise. `removed` tells when the daemon has let go of it. */
void link_remove_region(struct link *link, uint32_t id);

/* Closes a tokenizer's or a constraint's handle, likewise. */
void link_close_handle(struct link *link, uint64_t handle);

/* Takes the replies that have come. With `alert`, the next one will make the socket readable. */
void link_pump(struct link *link, bool alert);
/* Takes only the replies on the ring, which needs no system call. */
void link_drain_ring(struct link *link);
/* Wakes the sleepers whose wait may be over. */
void link_wake_sleepers(struct link *link);

/* Breaks the link, and fails its exchanges with `cause`. */
void link_abort(struct link *link, const struct fault *cause);

/* For whoever awaits a reply. A slow request is no stall, so once one has waited for half of
 * stall_ns the daemon is pinged. The link breaks if the other half passes without an answer, or the
 * answer tells of a stuck thread. Returns when to check again. */
uint64_t link_check_stall(struct link *link, uint64_t now);
/* Sends that ping now, unless one is unanswered or stall_ns is 0. */
void link_send_ping(struct link *link, uint64_t now);

/* How an exchange ended. */
static inline lpsd_code exchange_result(const struct exchange *exchange, struct fault *fault)
{
    if (exchange->fault.code != LPSD_OK)
        *fault = exchange->fault;
    return exchange->fault.code;
}

#endif
