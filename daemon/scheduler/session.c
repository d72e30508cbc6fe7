#include "daemon/scheduler/session.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/scheduler/job.h"

struct session *session_new(struct scheduler *scheduler, struct outbox *outbox, void *context)
{
    struct session *session = malloc(sizeof *session);
    struct grammar_owner *grammars = grammar_owner_new(scheduler->backends->grammar);
    if (!session || !grammars) {
        grammar_owner_free(grammars);
        free(session);
        return NULL;
    }
    *session = (struct session){
        .scheduler = scheduler, .outbox = outbox, .context = context, .grammars = grammars};
    list_init(&session->member);
    list_init(&session->changed);
    list_init(&session->link.watch);
    list_init(&session->link.next.member);
    list_init(&session->unused);
    list_init(&session->jobs);
    list_init(&session->spares);
    for (int queue = 0; queue < QUEUE_COUNT; queue++) {
        list_init(&session->queue[queue]);
        list_init(&session->turn[queue]);
    }
    scheduler_lock(scheduler);
    list_append(&scheduler->sessions, &session->member);
    scheduler_unlock(scheduler);
    return session;
}

void session_cancel_all(struct session *session, const char *cause)
{
    foreach (node, &session->jobs)
        job_cancel(LIST_ITEM(node, struct job, member), LPSD_UNAVAILABLE, cause);
}

void session_close(struct session *session)
{
    struct scheduler *scheduler = session->scheduler;
    scheduler_lock(scheduler);
    if (scheduler->draining) /* so that these are refused, and not just lost */
        poller_admit(session, RING_SLOTS);
    session->closed = true;
    session_cancel_all(session, "the connection was closed");
    for (size_t i = 0; i < sorted_count(&session->table); i++)
        session_release_region(session, sorted_at(&session->table, i)->value);
    bytes_free(&session->table.entries);
    poller_interrupt(&scheduler->poller);
    session_mark_changed(session);
    scheduler_unlock(scheduler);
}

bool session_collect(struct session *session)
{
    struct scheduler *scheduler = session->scheduler;
    scheduler_lock(scheduler);
    bool over = session->closed && session->busy_jobs == 0 && !list_is_linked(&session->link.watch);
    if (over && session->link.ring)
        poller_remove_ring(session);
    struct list_node unused;
    list_take_all(&unused, &session->unused);
    foreach (node, &unused) {
        uint64_t size = LIST_ITEM(node, struct region, node)->size;
        session->regions--;
        scheduler->regions--;
        session->mapped_bytes -= size;
        scheduler->mapped_bytes -= size;
    }
    scheduler_unlock(scheduler);

    foreach (node, &unused) {
        struct region *region = LIST_ITEM(node, struct region, node);
        lpsdpb_Reply reply = {.id = region->removal};
        region_free(region);
        if (reply.id)
            (void)outbox_post(session->outbox, &reply, NO_FD);
    }
    return over;
}

void session_free(struct session *session)
{
    scheduler_lock(session->scheduler);
    list_remove(&session->member);
    list_remove(&session->changed);
    scheduler_unlock(session->scheduler);
    foreach (node, &session->spares)
        job_free(LIST_ITEM(node, struct job, member));
    grammar_owner_free(session->grammars);
    free(session);
}

void session_submit(struct session *session, uint64_t id, const lpsdpb_Submit *submit)
{
    struct submission submission = {.id = id, .offset = submit->offset, .region = submit->region};
    scheduler_lock(session->scheduler);
    job_admit(session, &submission, false);
    scheduler_unlock(session->scheduler);
}

void session_cancel(struct session *session, uint64_t id)
{
    scheduler_lock(session->scheduler);
    poller_admit(session, RING_SLOTS);
    foreach (node, &session->jobs) {
        struct job *job = LIST_ITEM(node, struct job, member);
        if (job->id == id)
            job_cancel(job, LPSD_TIMEOUT, "the client gave up the request");
    }
    scheduler_unlock(session->scheduler);
}

static const char *key_noun(uint64_t key)
{
    return key == region_key((uint32_t)key, true) ? "event" : "region";
}

/* Only the loop changes the tables and these counts, so it reads them without the lock. */
lpsd_code session_check_region(struct session *session, uint64_t key, uint64_t size,
                               struct fault *fault)
{
    const struct scheduler *scheduler = session->scheduler;
    const struct limits *limits = &scheduler->limits;
    uint32_t id = (uint32_t)key;
    if (id == 0 || sorted_find(&session->table, key))
        return fault_set(fault, LPSD_INVALID_ARGUMENT, "%s id %" PRIu32 " is %s", key_noun(key), id,
                         id ? "already in use" : "not allowed");
    if (session->regions >= limits->max_regions)
        return fault_set(fault, LPSD_BUSY,
                         "this connection has %" PRIu64 " regions, and max_regions is %" PRIu64,
                         session->regions, limits->max_regions);
    if (scheduler->regions >= REGIONS_IN_ALL)
        return fault_set(fault, LPSD_BUSY, "the daemon has its limit of %d regions",
                         REGIONS_IN_ALL);
    bool own =
        size > limits->max_client_bytes || session->mapped_bytes + size > limits->max_client_bytes;
    uint64_t used = own ? session->mapped_bytes : scheduler->mapped_bytes;
    uint64_t limit = own ? limits->max_client_bytes : limits->max_mapped_bytes;
    if (own || used + size > limit)
        return fault_set(fault, size > limit ? LPSD_INVALID_ARGUMENT : LPSD_BUSY,
                         "a region of %" PRIu64 " bytes does not fit: %" PRIu64
                         " are in use, and %s is %" PRIu64,
                         size, used, own ? "max_client_bytes" : "max_mapped_bytes", limit);
    return LPSD_OK;
}

lpsd_code session_add_region(struct session *session, struct region *region, struct fault *fault)
{
    struct scheduler *scheduler = session->scheduler;
    region->users = 1;
    list_init(&region->node);
    scheduler_lock(scheduler);
    bool added = sorted_insert(&session->table, region->key, region);
    if (added) {
        session->regions++;
        scheduler->regions++;
        session->mapped_bytes += region->size;
        scheduler->mapped_bytes += region->size;
    }
    scheduler_unlock(scheduler);
    return added ? LPSD_OK
                 : fault_set(fault, LPSD_NO_MEMORY, "the daemon has no memory for a region");
}

lpsd_code session_remove_region(struct session *session, uint64_t id, uint64_t key,
                                struct fault *fault)
{
    struct region *region = sorted_find(&session->table, key);
    if (!region || region == session->link.region)
        return fault_set(fault, LPSD_INVALID_ARGUMENT, "%s %" PRIu32 " %s", key_noun(key),
                         (uint32_t)key,
                         region ? "holds the ring" : "is not registered on this connection");
    scheduler_lock(session->scheduler);
    poller_admit(session, RING_SLOTS); /* what was submitted first may still use it */
    sorted_remove(&session->table, key);
    region->removal = id;
    session_release_region(session, region);
    scheduler_unlock(session->scheduler);
    return LPSD_OK;
}

lpsd_code session_open_ring(struct session *session, uint32_t region, int *doorbell,
                            struct fault *fault)
{
    if (session->link.ring)
        return fault_set(fault, LPSD_INVALID_ARGUMENT, "this connection has a ring already");
    lpsdpb_Range range = {.region = region, .size = sizeof(struct ring)};
    struct lease lease = {0};
    void *data;
    scheduler_lock(session->scheduler);
    lpsd_code code = range_resolve(&session->table, "the ring", &range, true, &lease, &data, fault);
    if (code == LPSD_OK)
        code = poller_add_ring(session, lease.regions[0], fault);
    if (code == LPSD_OK)
        *doorbell = session->link.doorbell;
    session_release_lease(session, &lease);
    scheduler_unlock(session->scheduler);
    return code;
}

lpsd_code session_write(struct session *session, const lpsdpb_Range *range, const void *bytes,
                        size_t size, struct fault *fault)
{
    struct lease lease = {0};
    void *data;
    scheduler_lock(session->scheduler);
    lpsd_code code = range_resolve(&session->table, "out", range, true, &lease, &data, fault);
    session_release_lease(session, &lease); /* only this thread unmaps */
    scheduler_unlock(session->scheduler);
    if (code == LPSD_OK && data && size <= range->size)
        memcpy(data, bytes, size);
    return code;
}

void session_report(struct session *session, struct session_report *report)
{
    scheduler_lock(session->scheduler);
    *report = (struct session_report){.tally = session->tally,
                                      .in_flight = session->in_flight,
                                      .unsent = session->busy_jobs - session->in_flight,
                                      .regions = session->regions,
                                      .mapped_bytes = session->mapped_bytes,
                                      .has_ring = session->link.ring};
    scheduler_unlock(session->scheduler);
}
