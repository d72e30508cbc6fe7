/* The supervisor's insides.
 *
 * An owner's handles name lexicons (tokenizers, each with a worker process) and matchers
 * (constraints). A matcher has a slot in a runner (a compiled grammar, with a process). A job holds
 * matchers while it waits for their masks.
 *
 * One lock guards all of it, and the functions here are called with it held. Only the service's
 * thread talks to workers and destroys lexicons and runners, so it may drop the lock in between. */
#ifndef LPSD_GRAMMAR_SERVICE_H
#define LPSD_GRAMMAR_SERVICE_H

#include <pthread.h>
#include <semaphore.h>
#include <sys/queue.h>

#include "core/base/clock.h"
#include "grammar/supervisor/channel.h"
#include "grammar/supervisor/program.h"
#include "grammar/wire.h"

/* Work that loses its worker is tried again, since the cause may lie elsewhere: it fails at the
 * third crash or the second stall in a row. */
enum {
    STRIKES_CRASH = 2,
    STRIKES_STALL = 3,
    STRIKES_OUT = 6
};

enum worker_stage {
    WORKER_DOWN,
    WORKER_FORKING, /* runners only */
    WORKER_LOADING,
    WORKER_READY
};

struct worker {
    enum worker_stage stage;
    pid_t pid;
    struct grammar_channel channel;
    uint64_t deadline; /* for the answer that it owes, or NO_DEADLINE */
    unsigned strikes;
};

static inline bool worker_is_lost(const struct worker *worker)
{
    return worker->channel.broken ||
           (worker->deadline != NO_DEADLINE && clock_now() >= worker->deadline);
}

struct lexicon {
    LIST_ENTRY(lexicon) link;
    size_t users; /* handles, jobs, and runners in use; with none it is cached */
    uint64_t used_at;
    uint64_t bit; /* its own among the service's lexicons */
    int source_fd;
    const struct source_header *source;
    size_t source_size;
    uint32_t vocab;       /* 0 until it has loaded */
    struct fault failure; /* why it never did */
    struct worker worker;
    bool wanted;            /* something waits for the worker */
    struct runner *forking; /* whose process the worker is making */
};

struct grammar_text {
    size_t users;
    uint64_t hash;
    uint32_t kind;
    uint32_t size;
    char bytes[];
};

STAILQ_HEAD(matcher_queue, matcher);

/* It serves one owner at a time, so that no client's masks wait for another's. */
struct runner {
    LIST_ENTRY(runner) link;
    struct lexicon *lexicon;
    struct grammar_text *text;
    struct grammar_owner *owner; /* NULL while it is cached */
    bool orphaned;               /* its last owner had closed, and will not ask again */
    uint64_t used_at;
    uint64_t live;  /* slots in use */
    uint64_t built; /* slots that the process holds a state for */
    struct matcher_queue waiting;
    struct matcher_queue sent;
    struct worker worker;
};

/* It has at most one query under way: for its mask, or else for the row that walks ahead of it. */
struct matcher {
    STAILQ_ENTRY(matcher) link;
    size_t users; /* its handle, jobs, and the runner's queue */
    struct runner *runner;
    uint32_t slot;
    struct bytes tokens;
    uint32_t synced; /* tokens that the runner has too, if it has built the slot */

    size_t readers; /* while a job holds it, no other changes its tokens or a fresh mask */
    bool writer;

    bool queued;
    struct query query;
    bool outdated; /* the tokens changed after the query was sent */
    unsigned strikes;
    struct job_row *walker;

    bool fresh;
    struct fault failure; /* why it is not, or LPSD_OK while the mask is on its way */
    bool stuck;           /* the failure is this position's own, so asking again is no use */
    uint32_t words;
    uint32_t mask[];
};

struct grammar_owner {
    struct grammar_service *service;
    size_t users; /* its creator, jobs that are pending or have masks, and runners in use */
    bool closed;
    struct bytes handles;
    uint32_t first_free; /* an index + 1, or 0 */
    uint32_t open;
    uint32_t runners;
    uint64_t mask_bytes; /* of its tasks, until they finish */
};

enum row_stage {
    ROW_AWAITS_MASK,
    ROW_AWAITS_TURN,
    ROW_WALKS,
    ROW_DONE
};

/* A job's interest in one matcher: its mask, and perhaps a walk beyond it. */
struct job_row {
    struct grammar_job *job;
    struct matcher *matcher;
    uint64_t handle;
    enum row_stage stage;
    uint32_t output;      /* of the task */
    uint32_t first_mask;  /* in job->output */
    uint32_t first_token; /* in job->tokens */
    uint32_t count;       /* tokens to walk, or the most to force */
    bool masked;          /* the matcher gave its mask */
    uint32_t walked;      /* tokens allowed, or forced; in a task's commit, tokens returned */
};

struct grammar_job {
    TAILQ_ENTRY(grammar_job) link;
    struct grammar_service *service;
    grammar_done *done;
    void *context;
    sem_t ended; /* in place of `done` */

    struct grammar_owner *owner;
    uint64_t deadline;
    bool pending;
    bool cancelled;
    lpsd_code code;
    struct fault *fault;
    lpsd_code (*admit)(struct grammar_job *job);    /* on the intake thread */
    lpsd_code (*conclude)(struct grammar_job *job); /* once the wait is over */

    struct lexicon *lexicon;
    struct bytes rows;
    uint32_t held; /* rows that have their matcher */
    bool writes;
    bool prepared; /* it stays held for grammar_commit */
    enum query_type walk;
    struct fault failure; /* of the last row that had one */
    struct bytes tokens;
    struct bytes output; /* masks of `words` each, or forced tokens */
    uint32_t words;

    struct grammar_call *call;
    struct task *task;
    uint32_t positions;
    struct bytes mask_rows;
    uint64_t mask_bytes; /* its part of the owner's */
};

TAILQ_HEAD(job_queue, grammar_job);

struct grammar_service {
    pid_t pid;
    struct grammar_options options;
    struct grammar_program program;
    pthread_mutex_t lock;

    bool started;
    bool stopping;
    bool restless; /* the service's thread has work */
    uint64_t due;  /* when it has to look next */
    int epoll;
    int wake;
    int timer;
    bool armed; /* the timer will wake the thread */
    pthread_t thread;

    /* Large inputs are copied on a thread of their own, where they hold up no mask. */
    bool admitting;
    pthread_t intake_thread;
    pthread_cond_t intake_ready;
    struct job_queue intake;

    struct job_queue pending;
    LIST_HEAD(, lexicon) lexicons;
    LIST_HEAD(, runner) runners;
    uint64_t serial;
    struct grammar_stats stats;
};

/* service.c */
void supervisor_lock(struct grammar_service *service);
void supervisor_unlock(struct grammar_service *service); /* and wakes the thread if restless */
void supervisor_unlock_lazily(struct grammar_service *service); /* likewise, a moment later */
lpsd_code supervisor_start(struct grammar_service *service, struct fault *fault);
void supervisor_remind(struct grammar_service *service, uint64_t time);
/* Counts and logs a worker that crashed or stalled. It drops the lock. */
void supervisor_mourn(struct grammar_service *service, const char *whose, pid_t pid, bool crashed);

/* handles.c. A handle takes a use of its lexicon or its matcher. */
lpsd_code handles_add(struct grammar_owner *owner, struct lexicon *lexicon, struct matcher *matcher,
                      uint64_t *handle, struct fault *fault);
struct lexicon *handles_find_lexicon(const struct grammar_owner *owner, uint64_t handle);
struct matcher *handles_find_matcher(const struct grammar_owner *owner, uint64_t handle);
bool handles_close(struct grammar_owner *owner, uint64_t handle);
uint64_t handles_lexicon_bits(const struct grammar_owner *owner);
void handles_release_owner(struct grammar_owner *owner);

/* lexicon.c */
/* Finds the lexicon of a call's source, or makes it. It drops the lock. */
lpsd_code lexicon_acquire(struct grammar_owner *owner, const struct grammar_call *call,
                          struct lexicon **result, struct fault *fault);
void lexicon_release(struct grammar_service *service, struct lexicon *lexicon);
bool lexicon_ends_with(const struct lexicon *lexicon, uint32_t token);
bool lexicon_allows_end(const struct lexicon *lexicon, const uint32_t *mask);
/* Asks for the runner's process, if the worker is free. Either way the runner hears later. */
void lexicon_fork(struct grammar_service *service, struct runner *runner);
void lexicons_tend(struct grammar_service *service);

/* runners.c */
struct grammar_text *grammar_text_new(uint32_t kind, const void *bytes, uint32_t size);
void grammar_text_release(struct grammar_text *text);
/* Gives the matcher a slot, in a runner that has this grammar or in a new one. */
lpsd_code runners_place(struct grammar_owner *owner, struct lexicon *lexicon,
                        struct grammar_text *text, struct matcher *matcher, struct fault *fault);
void runners_vacate(struct grammar_service *service, struct matcher *matcher);
void runners_destroy(struct grammar_service *service, struct runner *runner);
void runners_tend(struct grammar_service *service);

/* runner.c */
void runner_compile(struct grammar_service *service, struct runner *runner, pid_t pid);
/* Ends the process. What it owed is asked of the next one. */
void runner_stop(struct grammar_service *service, struct runner *runner);
/* Stops it, and fails what waits. */
void runner_fail(struct grammar_service *service, struct runner *runner, const struct fault *fault);
void runner_tend(struct grammar_service *service, struct runner *runner);

/* matcher.c */
/* It takes over `tokens`, and starts with one use. */
lpsd_code matcher_new(struct grammar_owner *owner, struct lexicon *lexicon,
                      struct grammar_text *text, struct bytes *tokens, struct matcher **result,
                      struct fault *fault);
void matcher_release(struct grammar_service *service, struct matcher *matcher);
/* Makes sure of the memory for matcher_move. */
lpsd_code matcher_reserve(struct matcher *matcher, size_t more, struct fault *fault);
/* Cuts back to `keep` tokens, adds others, and starts the next mask. */
void matcher_move(struct grammar_service *service, struct matcher *matcher, uint32_t keep,
                  const uint32_t *tokens, uint32_t count);
/* Whether it lacks a mask or has a walker, and whether the query that was sent still matters. */
bool matcher_has_question(const struct matcher *matcher);
bool matcher_query_is_current(const struct matcher *matcher);
/* Queues it if it has a question. */
void matcher_request(struct grammar_service *service, struct matcher *matcher);
/* These end its query, once it is off the runner's queue. */
void matcher_answer(struct grammar_service *service, struct matcher *matcher,
                    const struct answer *answer, const void *payload);
void matcher_fail(struct grammar_service *service, struct matcher *matcher,
                  const struct fault *fault, bool stuck);
void matcher_dequeue(struct grammar_service *service, struct matcher *matcher);

/* job.c. grammar_job_reset is called without the lock; grammar_job_run and grammar_job_defer
 * drop it for good, and return what grammar_call does. */
void grammar_job_reset(struct grammar_job *job, struct grammar_owner *owner, uint64_t deadline,
                       struct fault *fault);
struct job_row *grammar_job_add_row(struct grammar_job *job, uint64_t handle);
/* Holds the next row's matcher, or fails if another job's hold forbids it. */
lpsd_code grammar_job_hold(struct grammar_job *job, struct matcher *matcher);
void grammar_job_let_go(struct grammar_job *job);
/* Takes the result of a row's walk, or with no `answer` its failure. */
void grammar_job_walked(struct job_row *row, const struct answer *answer, const void *payload,
                        const struct fault *fault);
void grammar_job_put_mask(struct grammar_job *job, uint32_t index, const void *mask,
                          uint32_t words);
lpsd_code grammar_job_run(struct grammar_job *job, lpsd_code code);
lpsd_code grammar_job_defer(struct grammar_job *job);
void grammar_jobs_tend(struct grammar_service *service);

static inline bool job_holds_task(const struct grammar_job *job)
{
    return job->prepared || job->mask_bytes > 0;
}

static inline struct job_row *job_rows(const struct grammar_job *job)
{
    return job->rows.data;
}

static inline uint32_t job_row_count(const struct grammar_job *job)
{
    return (uint32_t)(job->rows.size / sizeof(struct job_row));
}

static inline uint32_t *job_row_tokens(const struct job_row *row)
{
    return (uint32_t *)row->job->tokens.data + row->first_token;
}

static inline uint32_t *job_mask(const struct grammar_job *job, uint32_t index)
{
    return (uint32_t *)job->output.data + (size_t)index * job->words;
}

#endif
