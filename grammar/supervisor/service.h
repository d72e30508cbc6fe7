/* The supervisor's shared state: its lock, its two threads, and its link to each worker.
 *
 * An owner's handles name tokenizers and matchers (constraints). A matcher has a slot in a grammar
 * process, which its tokenizer's worker forked. A job holds matchers while it waits for masks.
 *
 * One lock guards all of these, and every function of this folder's headers needs it held. Only the
 * service's thread talks to workers and destroys tokenizers and grammar processes, so that thread
 * may drop the lock while it uses one. */
#ifndef LPSD_GRAMMAR_SERVICE_H
#define LPSD_GRAMMAR_SERVICE_H

#include <pthread.h>
#include <sys/queue.h>

#include "core/base/clock.h"
#include "grammar/supervisor/channel.h"
#include "grammar/supervisor/program.h"
#include "grammar/wire.h"

/* Work that loses its worker is tried again, since the cause may lie elsewhere. Each loss adds to
 * the work's failure score, which reaches the limit at the third crash or the second stall. */
enum {
    FAILURE_CRASH = 2,
    FAILURE_STALL = 3,
    FAILURE_LIMIT = 6
};

enum worker_stage {
    WORKER_DOWN,
    WORKER_FORKING, /* grammar processes only */
    WORKER_COPYING, /* likewise: another process with its grammar has been asked to fork */
    WORKER_LOADING,
    WORKER_READY
};

struct worker_link {
    enum worker_stage stage;
    pid_t pid;
    struct grammar_channel channel;
    uint64_t deadline; /* for the answer that the worker owes, or NO_DEADLINE */
    unsigned failure_score;
    uint64_t resident;   /* anonymous bytes when last measured, with those shared by its fork */
    uint64_t measure_at; /* 0 unless the worker has worked since then */
};

static inline bool worker_is_lost(const struct worker_link *worker)
{
    return worker->channel.broken ||
           (worker->deadline != NO_DEADLINE && clock_now() >= worker->deadline);
}

struct grammar_process;

TAILQ_HEAD(job_queue, grammar_job);

struct grammar_service {
    pid_t pid;
    struct grammar_options options;
    struct grammar_program program;
    uint32_t compile_places; /* for each owner */
    pthread_mutex_t lock;

    bool started;
    bool stopping;
    bool wake_pending; /* the service's thread has work */
    uint64_t due;      /* when that thread has to poll next */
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
    LIST_HEAD(, tokenizer) tokenizers;
    LIST_HEAD(, grammar_process) processes;
    uint64_t serial;
    struct grammar_stats stats;
};

void supervisor_lock(struct grammar_service *service);
void supervisor_unlock(struct grammar_service *service); /* and wakes the thread if wake_pending */
void supervisor_unlock_lazily(struct grammar_service *service); /* likewise, a moment later */
lpsd_code supervisor_start(struct grammar_service *service, struct fault *fault);
/* Makes the service's thread poll again by `time`. */
void supervisor_remind(struct grammar_service *service, uint64_t time);
/* These two drop the lock meanwhile. The second counts and logs a worker that crashed or stalled.
 */
void supervisor_log(struct grammar_service *service, const char *message);
void supervisor_log_exit(struct grammar_service *service, const char *whose, pid_t pid,
                         bool crashed);

#endif
