#include "daemon/scheduler/job.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

/* A client that sleeps through its request wakes tens of microseconds after the answer. So where a
 * core is free for it, it spins for twice its last request's time, if that was less than this. */
#define SPIN_THROUGH_NS NS_PER_MS

static struct job *job_reuse(struct session *session)
{
    if (list_is_empty(&session->spares))
        return calloc(1, sizeof(struct job));
    struct job *job = LIST_ITEM(session->spares.previous, struct job, member);
    list_remove(&job->member);
    memset(job, 0, offsetof(struct job, lease));
    return job;
}

struct job *job_new(struct session *session, uint64_t id, bool closing_handle)
{
    struct scheduler *scheduler = session->scheduler;
    struct job *job = job_reuse(session);
    if (!job) {
        (void)shutdown(session->outbox->socket, SHUT_RDWR);
        return NULL;
    }
    job->session = session;
    job->id = id;
    job->closing_handle = closing_handle;
    job->admitted_at = clock_now();
    job->holders = 1;
    list_init(&job->turn);
    list_init(&job->member);
    list_append(&session->jobs, &job->member);
    session->busy_jobs++;
    session->in_flight++;
    scheduler->in_flight++;
    scheduler_note_activity(session, job->admitted_at);

    /* A close ends at once, and refusing it would leak the handle. Clients do not await it, so it
     * must not take the place of a request that the ring brings meanwhile. */
    if (closing_handle)
        return job;
    uint32_t others = session->limited++;
    if (scheduler->draining) {
        job_fail(job, LPSD_UNAVAILABLE, "the daemon is shutting down");
    } else if (others >= scheduler->limits.max_requests) {
        fault_format(&job->fault, LPSD_BUSY,
                     "this connection has %" PRIu32 " requests in flight, and max_requests is "
                     "%" PRIu64,
                     others, scheduler->limits.max_requests);
        job_fail(job, LPSD_BUSY, job->fault.message);
    }
    return job;
}

void job_free(struct job *job)
{
    grammar_job_free(job->grammar);
    bytes_free(&job->status);
    bytes_free(&job->host_copy);
    free(job);
}

void job_admit(struct session *session, const struct submission *submission, bool from_ring)
{
    struct job *job = job_new(session, submission->id, false);
    if (!job)
        return;
    job->from_ring = from_ring;
    if (from_ring)
        expectation_meet(&session->link.next, job->admitted_at);
    if (job->code == LPSD_OK) {
        lpsd_code code = request_resolve(&session->table, submission->region, submission->offset,
                                         &job->lease, &job->request, &job->deadline, &job->fault);
        if (code)
            job_fail(job, code, job->fault.message);
        else
            queue_add(job, QUEUE_CPU);
    }
    job_release(job);
}

void job_fail(struct job *job, lpsd_code code, const char *cause)
{
    if (job->code != LPSD_OK)
        return;
    job->code = code;
    job->cause = cause;
    queue_remove(job);
}

void job_cancel(struct job *job, lpsd_code code, const char *cause)
{
    if (job->stage == JOB_COMMITTING)
        return;
    job->holders++;
    job_fail(job, code, cause);
    if (job->grammar)
        grammar_cancel(job->grammar);
    job_release(job);
}

bool job_is_live(struct job *job, uint64_t now)
{
    if (now >= job->deadline)
        job_fail(job, LPSD_TIMEOUT, "the deadline passed before the daemon finished the request");
    return job->code == LPSD_OK;
}

static void job_complete_on_ring(struct job *job, uint64_t now)
{
    struct session *session = job->session;
    struct scheduler *scheduler = session->scheduler;
    struct ring_link *link = &session->link;
    uint32_t slices = job->slice ? (job->next + job->slice - 1) / job->slice : 1;
    struct completion completion = {.id = job->id, .code = job->code};
    bool wakes_ahead = scheduler_wakes_ahead(scheduler, now);
    uint64_t took = now - job->admitted_at;
    if (scheduler_has_cores(scheduler, slices))
        completion.spin_ns = (uint32_t)(scheduler->limits.spin_us * NS_PER_US);
    if (completion.spin_ns > 0 && wakes_ahead && took < SPIN_THROUGH_NS)
        completion.spin_ns += (uint32_t)(2 * took);
    job->wake_ups = ring_complete(link->ring, &link->completed, &completion, job->cause);

    if (wakes_ahead && session->in_flight == 1 && scheduler_has_cores(scheduler, 1))
        pacer_learn(&scheduler->poller.pacer, &link->next, now);
}

static void job_answer(struct job *job)
{
    struct session *session = job->session;
    struct scheduler *scheduler = session->scheduler;
    /* The client may use the constraints again as soon as it has the answer. */
    if (job->code != LPSD_OK)
        grammar_finish(job->grammar);
    uint64_t now = clock_now();
    if (job->from_ring)
        job_complete_on_ring(job, now);
    session->limited -= !job->closing_handle;
    session->in_flight--;
    scheduler->in_flight--;
    if (!job->is_grammar_call) {
        struct request_outcome outcome = {job->code, job->next, job->statuses,
                                          now - job->admitted_at};
        stats_record(&scheduler->stats, &session->tally, &outcome);
    }
    if (job->from_ring && !job->wake_ups && !job->grammar)
        job_recycle(job);
    else
        list_append(&scheduler->answered, &job->member);
}

void job_release(struct job *job)
{
    if (--job->holders == 0 && !list_is_linked(&job->turn))
        job_answer(job);
}

static void grammar_reply_fill(const struct job *job, lpsdpb_Reply *reply)
{
    const struct grammar_call *call = &job->call;
    reply->count = job->out_words;
    reply->has_grammar = true;
    reply->grammar = (lpsdpb_GrammarResult){.opened = call->opened,
                                            .vocab = call->vocab,
                                            .position = call->position,
                                            .accepting = call->accepting,
                                            .done = call->done};
}

bool job_deliver(struct job *job)
{
    struct outbox *outbox = job->session->outbox;
    bool sent = true;
    if (job->wake_ups & RING_WAKE_FUTEX)
        ring_rouse(job->session->link.ring);
    if (job->wake_ups & RING_WAKE_SOCKET)
        wire_wake(outbox->socket);
    if (!job->from_ring) {
        lpsdpb_Reply reply = {.id = job->id};
        reply_set_code(&reply, job->code, job->cause);
        if (job->is_grammar_call && job->code == LPSD_OK)
            grammar_reply_fill(job, &reply);
        sent = outbox_post(outbox, &reply, NO_FD);
    }
    grammar_finish(job->grammar);
    return sent;
}

void job_recycle(struct job *job)
{
    struct session *session = job->session;
    session_release_lease(session, &job->lease);
    list_append(&session->spares, &job->member);
    if (--session->busy_jobs == 0 && (session->closed || session->scheduler->draining))
        session_mark_changed(session);
}
