/* What the scheduler's files share.
 *
 * One lock guards everything here, and a function needs it held unless it says otherwise. Nothing
 * slow happens under it: packets and wake-ups are sent by scheduler_unlock.
 *
 * A job is admitted from a ring or the socket, and is queued on a queue. Threads take slices of it
 * off the queue, and each holds it meanwhile, as does the grammar service while it computes masks.
 * A job that is neither queued nor held is answered. */
#ifndef LPSD_SCHEDULER_STATE_H
#define LPSD_SCHEDULER_STATE_H

#include "core/base/clock.h"
#include "daemon/resolve.h"
#include "daemon/scheduler/scheduler.h"
#include "proto/ring.h"

enum backend_queue {
    QUEUE_CPU,
    QUEUE_GPU,
    QUEUE_COUNT
};

/* Memory that a job keeps from one request to the next. */
struct buffer {
    void *data;
    size_t size;
};

enum job_stage {
    JOB_UNCHECKED, /* its first turn, always on QUEUE_CPU, checks it */
    JOB_UNMASKED,  /* its constraints wait for drafts that the GPU has yet to produce */
    JOB_READY,
    JOB_COMMITTING /* too late to cancel */
};

struct job {
    struct session *session;
    struct list_node member; /* in its session's jobs or spares, or in the scheduler's answered */
    struct list_node turn;   /* in its session's queue */
    uint64_t id;
    uint64_t admitted_at;
    bool from_ring;
    bool is_grammar_call;
    unsigned wake_ups; /* RING_WAKE_*: owed for the answer on the ring */

    enum job_stage stage;
    enum backend_queue queue;
    uint32_t holders;
    uint32_t next;     /* the first output that nobody has taken */
    uint32_t finished; /* outputs whose slices have ended */
    uint32_t slice;    /* outputs in one turn */
    uint32_t statuses[STATUS_COUNT];
    lpsd_code code;
    const char *cause; /* fault.message, or a constant */

    /* From here on a new request does not start zeroed. Before JOB_READY the rest is its holder's,
     * who needs no lock. */
    struct lease lease;
    struct resolved request;
    struct fault fault;
    struct buffer status;    /* for a request that asks for none */
    struct buffer host_copy; /* of drafts or tokens on the GPU */
    lpsd_array host_drafts;

    struct grammar_job *grammar; /* NULL until it is needed */
    struct grammar_call call;
    void *out;
    size_t out_words;
};

/* While a ring is watched, threads poll it and its client makes no system call. Otherwise the
 * client rings the doorbell. */
struct ring_link {
    struct ring *ring; /* may be NULL */
    struct region *region;
    int doorbell;
    uint32_t taken, completed;
    struct list_node watch;
};

struct session {
    struct scheduler *scheduler;
    struct outbox *outbox;
    void *context;
    struct grammar_owner *grammars;
    struct list_node member;
    struct list_node changed;
    bool closed;

    struct ring_link link;
    uint64_t window; /* the last in which it sent a request */

    struct region_table table;
    struct list_node unused;        /* regions to unmap */
    uint64_t regions, mapped_bytes; /* until they are unmapped */

    struct list_node jobs, spares;
    uint32_t in_flight;
    bool closing_handle; /* one of those is a GRAMMAR_CLOSE, which max_requests leaves out */
    uint32_t busy_jobs;  /* in flight, or with an answer that is still being sent */
    struct list_node queue[QUEUE_COUNT];
    struct list_node turn[QUEUE_COUNT]; /* in the scheduler's turns, while the queue has a job */
    struct request_tally tally;
};

struct ring_cursor {
    struct ring *ring;
    uint32_t taken;
};

/* How idle threads wait. At most one spins; the others sleep in epoll, on the doorbells and the
 * alarms. Those are edge-triggered and never read, so a client cannot make one block. */
struct poller {
    int epoll;
    struct session **by_doorbell;
    size_t doorbell_capacity;
    struct list_node watched;
    size_t watched_count, ring_count;
    uint64_t next_check; /* of the doorbells, by threads that are too busy to sleep */
    uint64_t next_scan;  /* of the watched rings, by threads that have work already */

    bool spinning;
    _Atomic uint32_t changes;    /* what the spinner must come back for */
    struct ring_cursor *cursors; /* the spinner's copy of `watched` */
    size_t cursor_capacity;

    uint32_t sleepers;
    int *alarms; /* an eventfd for each thread; all but the first `quiet` are yet to be heard */
    uint32_t alarm_count, quiet;
};

struct sampling_thread {
    struct scheduler *scheduler;
    pthread_t thread;
    struct cpu_worker *scratch;
    uint64_t busy_since; /* 0 between slices */
};

struct gpu_launcher;

struct scheduler {
    pthread_mutex_t lock;
    const struct backends *backends;
    struct limits limits;
    scheduler_alert *alert;
    void *context;
    bool draining, stopping;

    struct list_node sessions, changed;
    struct list_node turns[QUEUE_COUNT];
    struct list_node answered; /* jobs for scheduler_unlock to deliver */
    uint64_t cpu_slices;       /* queued */
    uint32_t cpu_busy;
    bool gpu_busy;
    struct gpu_launcher *gpu_launcher;

    struct sampling_thread *workers;
    uint32_t worker_count;
    struct poller poller;

    /* Clients that sent a request in this window of time, and in the last. */
    uint64_t window;
    uint32_t active, active_before;

    uint64_t in_flight, regions, mapped_bytes;
    struct stats stats;
};

static inline bool gpu_has_turn(const struct scheduler *scheduler)
{
    return !scheduler->gpu_busy && !list_is_empty(&scheduler->turns[QUEUE_GPU]);
}

/* ---- scheduler.c ---- */

void scheduler_lock(struct scheduler *scheduler);

/* Also wakes threads for the queued work, and delivers the answers. */
void scheduler_unlock(struct scheduler *scheduler);

/* For a thread that is back in a moment, and so wakes no other for a little work. */
void scheduler_unlock_briefly(struct scheduler *scheduler);

/* For a turn that had no other reason to unlock, so that no flood of requests keeps the lock. */
void scheduler_give_way(struct scheduler *scheduler);

void scheduler_note_activity(struct session *session, uint64_t now);

/* How long a client may spin without taking a core that somebody needs. */
uint32_t scheduler_client_spin(const struct scheduler *scheduler, uint32_t threads_wanted);

/* ---- session.c ---- */

void session_mark_changed(struct session *session);
void session_release(struct session *session, struct lease *lease);
void session_cancel_all(struct session *session, const char *cause);

/* ---- queue.c: clients take turns, and so do each client's jobs ---- */

void queue_add(struct job *job, enum backend_queue queue);
void queue_remove(struct job *job); /* harmless if it is not queued */

/* Removes the job whose turn it is, and holds it. NULL if there is none. */
struct job *queue_take(struct scheduler *scheduler, enum backend_queue queue);

/* ---- job.c ---- */

/* A held job, which has already failed if it is past a limit. Without memory the connection is
 * ended instead, and the result is NULL. */
struct job *job_new(struct session *session, uint64_t id);
void job_free(struct job *job);

void job_admit(struct session *session, const struct submission *submission, bool from_ring);

/* The first failure stands. No new slice starts after it. */
void job_fail(struct job *job, lpsd_code code, const char *cause);

/* Fails a job that the caller need not hold. */
void job_cancel(struct job *job, lpsd_code code, const char *cause);

/* Fails it if its deadline has passed. True if it has not failed. */
bool job_is_live(struct job *job, uint64_t now);

/* Lets go of a job, and answers it if nothing is left to do. */
void job_release(struct job *job);

/* Sends what an answered job still owes, without the lock. False if the outbox needs the loop. */
bool job_deliver(struct job *job);
void job_recycle(struct job *job);

/* ---- slice.c; but for slice_end, without the lock ---- */

bool buffer_reserve(struct buffer *buffer, size_t size);

/* True if the whole task should take only microseconds. It need not be checked yet. */
bool task_is_brief(const struct task *task);

/* Checks a job's task, fills in its defaults, and sets `*queue` and `*slice`. */
lpsd_code slice_plan(struct job *job, enum backend_queue *queue, uint32_t *slice);

/* Adds the statuses of outputs [begin, end) to `statuses`, if they lie on the host. */
void slice_count(const struct job *job, uint32_t begin, uint32_t end,
                 uint32_t statuses[STATUS_COUNT]);

/* With the lock, which it may drop: adds the statuses, commits after the last, and lets go. */
void slice_end(struct job *job, uint32_t outputs, const uint32_t statuses[STATUS_COUNT]);

/* ---- constraint.c; these drop the lock for a while ---- */

bool job_has_constraints(const struct job *job); /* needs no lock */

/* Gets a held job's masks, queues it once they are there, and lets go of it. */
void constraint_prepare(struct job *job);
void constraint_commit(struct job *job);

void constraint_fill_reply(const struct job *job, lpsdpb_Reply *reply); /* needs no lock */

/* ---- poller.c ---- */

/* Call poller_close whatever it returns. */
lpsd_code poller_open(struct poller *poller, uint32_t threads, struct fault *fault);
void poller_close(struct poller *poller);

lpsd_code poller_add_ring(struct session *session, struct region *region, struct fault *fault);
void poller_remove_ring(struct session *session);

/* Admits at most `limit` of the submissions in a session's ring, if it has one. */
void poller_admit(struct session *session, uint32_t limit);

/* Makes the spinner come back and look. */
void poller_interrupt(struct poller *poller);

/* The rest is for workers. */
void poller_watch(struct session *session);
void poller_scan(struct scheduler *scheduler, uint64_t now);

/* Before a long slice: leaves the rings to the sleepers, if there are any. */
void poller_hand_over(struct scheduler *scheduler);

/* Spins and then sleeps, without the lock, until there may be work. */
void poller_wait(struct scheduler *scheduler);

/* ---- worker.c and gpu_queue.c ---- */

void *worker_main(void *context); /* without the lock */

struct gpu_launcher *gpu_launcher_new(void); /* release it with free() */

/* Runs one launch of whatever is queued. It drops the lock meanwhile. */
void gpu_queue_turn(struct scheduler *scheduler);

#endif
