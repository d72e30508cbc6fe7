/* A link with the shared memory that lives and dies with it: the ring, and a slot for each request
 * in flight. The daemon writes results only to a slot and its stages, never to the caller. A slot
 * whose caller gave up stays out of use until the daemon answers. */
#ifndef LPSD_SESSION_H
#define LPSD_SESSION_H

#include "clients/lib/remote/staging.h"
#include "proto/request.h"

struct request_slot {
    SLIST_ENTRY(request_slot) entry;
    struct remote_session *session;
    struct call *call; /* told of the end; NULL for a control message */
    bool awaited;      /* from slot_take until its reply */
    bool ticketed;     /* so only the program can free it, not another thread's wait */
    bool unwanted;     /* its reply, so a handle that it brings must be closed */
    bool abandoned;
    struct staging_area *host_stage, *gpu_stage;
    struct gpu_event *event; /* orders the caller's stream before the daemon's */
    uint32_t event_id;
    struct exchange exchange;
};

/* Memory of a slot that the daemon can reach. */
struct area {
    char *data;
    uint32_t region;
    uint64_t offset;
};

/* A copy for which the daemon had no room. */
struct shortage {
    size_t bytes; /* 0 for none */
    struct gpu *gpu;
    uint64_t at;
};

struct remote_session {
    struct link link;
    atomic_uint users;
    struct remote_region base; /* the ring, then each slot's own memory */
    uint32_t base_id;
    uint32_t capacity; /* of requests that await their reply, and of tickets */
    /* There is one slot more, so that tickets which nobody collects cannot hold them all. */
    struct request_slot *slots;
    atomic_bool events_refused; /* by the daemon, so the caller waits for its own stream */

    /* Under the sampler's lock. */
    uint64_t used_at;
    struct shortage shortage;
    uint32_t touched; /* slots that were ever used */
    uint32_t awaited, ticketed, abandoned;
    bool below_capacity; /* of awaited slots */
    bool has_room;       /* and a slot is free */
    SLIST_HEAD(, request_slot) free;
    struct stages idle;
};

struct session_settings {
    lpsd_sampler *sampler;
    char *path;
    char *name;
    bool with_ring;
    uint64_t stall_ns; /* as in struct link */
};

/* The new session has one user. `settings` must outlive it. */
lpsd_code session_open(const struct session_settings *settings, uint32_t epoch, uint64_t deadline,
                       struct remote_session **session, struct fault *fault);

/* The last user's release ends the connection. NULL is allowed. */
void session_release(struct remote_session *session);

/* Takes a slot, for `call` unless that is NULL. Without room, a call with a ticket is refused,
 * and others wait. */
lpsd_code slot_take(struct remote_session *session, struct call *call, uint64_t deadline,
                    struct request_slot **slot, struct fault *fault);

/* Gives a slot back. One that is still unanswered is cancelled, and kept out of use meanwhile. */
void slot_release(struct request_slot *slot);

/* Gives a slot `bytes` on `gpu`, or on the host if that is NULL; once for each. */
lpsd_code slot_reserve(struct request_slot *slot, size_t bytes, struct gpu *gpu, uint64_t deadline,
                       struct area *area, struct fault *fault);

/* Gives the slot an event which the daemon knows. If it can open none, event_id stays 0. */
lpsd_code slot_need_event(struct request_slot *slot, struct gpu *gpu, uint64_t deadline,
                          struct fault *fault);

/* Hands the daemon the request that starts an area of the slot. */
void slot_submit(struct request_slot *slot, const struct area *request);

/* Sends a control message for the slot, and waits for the reply. */
lpsd_code slot_ask(struct request_slot *slot, lpsdpb_Call *message, uint64_t deadline,
                   struct fault *fault);

#endif
