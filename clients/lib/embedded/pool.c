#include "clients/lib/embedded/pool.h"

#include <errno.h>
#include <stdlib.h>

#include "core/base/clock.h"
#include "core/base/thread.h"

/* Logits that a thread takes at a time: enough work to hide the lock. */
#define SHARE_LOGITS 65536U

/* How long a caller spins for the last rows of others, which is cheaper than being woken. */
#define JOIN_SPIN_NS (100 * NS_PER_US)

/* Scratch memory, kept by a thread of the pool or lent to a caller. */
struct seat {
    SLIST_ENTRY(seat) link;
    struct pool *pool;
    struct cpu_worker *worker;
    pthread_t thread;
};

struct pool {
    const struct cpu_ops *cpu;
    uint32_t threads;

    pthread_mutex_t lock;
    pthread_cond_t job_queued;
    pthread_cond_t job_ended;
    TAILQ_HEAD(, pool_job) queue; /* jobs with outputs that nobody has taken */
    SLIST_HEAD(, seat) helpers;
    SLIST_HEAD(, seat) spare;
    bool closing;
};

static struct seat *seat_new(struct pool *pool)
{
    struct seat *seat = calloc(1, sizeof *seat);
    if (seat == NULL)
        return NULL;
    seat->pool = pool;
    seat->worker = cpu_worker_new(pool->cpu);
    if (seat->worker == NULL) {
        free(seat);
        return NULL;
    }
    return seat;
}

static void seat_free(struct seat *seat)
{
    cpu_worker_free(seat->worker);
    free(seat);
}

/* Everything from here to pool_new runs under the pool's lock. */

static void job_dequeue(struct pool *pool, struct pool_job *job)
{
    if (job->queued)
        TAILQ_REMOVE(&pool->queue, job, link);
    job->queued = false;
}

static void job_end_if_idle(struct pool *pool, struct pool_job *job)
{
    if (job->queued || job->running > 0)
        return;
    if (job->on_end != NULL)
        job->on_end(job);
    atomic_store_explicit(&job->ended, true, memory_order_relaxed);
    pthread_cond_broadcast(&pool->job_ended);
}

static void job_fail(struct pool *pool, struct pool_job *job, const struct fault *fault)
{
    if (job->fault.code == LPSD_OK)
        job->fault = *fault;
    job_dequeue(pool, job);
}

static bool job_is_late(const struct pool_job *job)
{
    if (job->deadline == NO_DEADLINE)
        return false;
    if (job->next > 0 && op_in_place(job->task->op))
        return false;
    return clock_now() >= job->deadline;
}

/* Runs the next share of a queued job, with the lock released meanwhile. */
static void job_step(struct pool *pool, struct pool_job *job, struct cpu_worker *worker)
{
    struct fault fault;
    lpsd_code code;
    uint32_t begin = job->next;
    uint32_t count = job->task->count;

    if (job_is_late(job)) {
        code = fault_set(&fault, LPSD_TIMEOUT, "the deadline passed after %u of %u rows", begin,
                         count);
    } else {
        uint32_t end = count - begin > job->share ? begin + job->share : count;
        job->next = end;
        if (end == count)
            job_dequeue(pool, job);
        job->running++;
        pthread_mutex_unlock(&pool->lock);
        code = cpu_run(worker, job->task, begin, end, &fault);
        pthread_mutex_lock(&pool->lock);
        job->running--;
    }
    if (code != LPSD_OK)
        job_fail(pool, job, &fault);
    job_end_if_idle(pool, job);
}

static uint32_t job_share(const struct pool *pool, const struct pool_job *job)
{
    const struct task *task = job->task;
    if (pool->threads == 1 && !job->background && job->deadline == NO_DEADLINE)
        return LPSD_MAX_ROWS;
    uint64_t width = (uint64_t)task->args.logits.cols * task->positions;
    return width == 0 || width >= SHARE_LOGITS ? 1 : (uint32_t)(SHARE_LOGITS / width);
}

static void job_enqueue(struct pool *pool, struct pool_job *job, bool background)
{
    job->next = 0;
    job->running = 0;
    job->queued = true;
    job->background = background;
    job->share = job_share(pool, job);
    job->fault.code = LPSD_OK;
    atomic_init(&job->ended, false);
    TAILQ_INSERT_TAIL(&pool->queue, job, link);

    if (pool->threads > 1 && job->task->count > job->share)
        pthread_cond_broadcast(&pool->job_queued);
    else if (background)
        pthread_cond_signal(&pool->job_queued);
}

static void job_work(struct pool *pool, struct pool_job *job, uint64_t until)
{
    struct seat *seat = SLIST_FIRST(&pool->spare);
    if (seat != NULL)
        SLIST_REMOVE_HEAD(&pool->spare, link);
    else
        seat = seat_new(pool);
    if (seat == NULL) {
        struct fault fault;
        fault_format(&fault, LPSD_NO_MEMORY, "no memory for a thread's scratch space");
        job_fail(pool, job, &fault);
        job_end_if_idle(pool, job);
        return;
    }
    while (job->queued && (until == NO_DEADLINE || clock_now() < until))
        job_step(pool, job, seat->worker);
    SLIST_INSERT_HEAD(&pool->spare, seat, link);
}

static bool job_has_ended(struct pool_job *job)
{
    return atomic_load_explicit(&job->ended, memory_order_relaxed);
}

static void job_join(struct pool *pool, struct pool_job *job, uint64_t until)
{
    if (job->queued)
        job_work(pool, job, until);
    if (job_has_ended(job))
        return;

    pthread_mutex_unlock(&pool->lock);
    uint64_t spin_end = clock_earlier(clock_after(JOIN_SPIN_NS), until);
    while (!job_has_ended(job) && clock_now() < spin_end)
        clock_relax();
    pthread_mutex_lock(&pool->lock);
    struct timespec end = clock_timespec(until);
    while (!job_has_ended(job) && clock_now() < until)
        pthread_cond_timedwait(&pool->job_ended, &pool->lock, &end);
}

static lpsd_code job_result(const struct pool_job *job, struct fault *fault)
{
    if (job->fault.code != LPSD_OK)
        *fault = job->fault;
    return job->fault.code;
}

static struct pool_job *helper_pick(struct pool *pool)
{
    struct pool_job *job = TAILQ_FIRST(&pool->queue);
    while (job != NULL && pool->threads == 1 && !job->background)
        job = TAILQ_NEXT(job, link);
    if (job != NULL) {
        /* Jobs take turns, so that a large one cannot hold up a small one. */
        TAILQ_REMOVE(&pool->queue, job, link);
        TAILQ_INSERT_TAIL(&pool->queue, job, link);
    }
    return job;
}

static void *helper_main(void *argument)
{
    struct seat *seat = argument;
    struct pool *pool = seat->pool;

    pthread_setname_np(pthread_self(), "lpsd-pool");
    pthread_mutex_lock(&pool->lock);
    while (!pool->closing) {
        struct pool_job *job = helper_pick(pool);
        if (job != NULL)
            job_step(pool, job, seat->worker);
        else
            pthread_cond_wait(&pool->job_queued, &pool->lock);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

static lpsd_code helper_add(struct pool *pool, struct fault *fault)
{
    struct seat *seat = seat_new(pool);
    if (seat == NULL)
        return fault_set(fault, LPSD_NO_MEMORY, "no memory for a thread's scratch space");
    int error = thread_spawn(&seat->thread, helper_main, seat);
    if (error != 0) {
        seat_free(seat);
        errno = error;
        return fault_errno(fault, LPSD_INTERNAL_ERROR, "cannot start a thread");
    }
    SLIST_INSERT_HEAD(&pool->helpers, seat, link);
    return LPSD_OK;
}

lpsd_code pool_new(const struct cpu_ops *cpu, uint32_t threads, struct pool **pool,
                   struct fault *fault)
{
    if (threads < 1 || threads > POOL_MAX_THREADS)
        return fault_set(fault, LPSD_INVALID_ARGUMENT, "threads is %u, outside 1..%d", threads,
                         POOL_MAX_THREADS);
    struct pool *made = calloc(1, sizeof *made);
    if (made == NULL)
        return fault_set(fault, LPSD_NO_MEMORY, "no memory for a thread pool");
    made->cpu = cpu;
    made->threads = threads;
    pthread_mutex_init(&made->lock, NULL);
    pthread_cond_init(&made->job_queued, NULL);
    thread_cond_init(&made->job_ended);
    TAILQ_INIT(&made->queue);

    lpsd_code code = LPSD_OK;
    pthread_mutex_lock(&made->lock);
    for (uint32_t i = 1; i < threads && code == LPSD_OK; i++)
        code = helper_add(made, fault);
    pthread_mutex_unlock(&made->lock);
    if (code != LPSD_OK) {
        pool_free(made);
        return code;
    }
    *pool = made;
    return LPSD_OK;
}

void pool_free(struct pool *pool)
{
    if (pool == NULL)
        return;
    pthread_mutex_lock(&pool->lock);
    pool->closing = true;
    pthread_cond_broadcast(&pool->job_queued);
    pthread_mutex_unlock(&pool->lock);

    struct seat *seat;
    while ((seat = SLIST_FIRST(&pool->helpers)) != NULL) {
        SLIST_REMOVE_HEAD(&pool->helpers, link);
        pthread_join(seat->thread, NULL);
        seat_free(seat);
    }
    while ((seat = SLIST_FIRST(&pool->spare)) != NULL) {
        SLIST_REMOVE_HEAD(&pool->spare, link);
        seat_free(seat);
    }
    pthread_cond_destroy(&pool->job_ended);
    pthread_cond_destroy(&pool->job_queued);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

lpsd_code pool_run(struct pool *pool, const struct task *task, uint64_t deadline,
                   struct fault *fault)
{
    struct pool_job job;
    job.task = task;
    job.deadline = deadline;
    job.on_end = NULL;

    pthread_mutex_lock(&pool->lock);
    job_enqueue(pool, &job, false);
    job_join(pool, &job, NO_DEADLINE);
    pthread_mutex_unlock(&pool->lock);
    return job_result(&job, fault);
}

lpsd_code pool_start(struct pool *pool, struct pool_job *job, struct fault *fault)
{
    pthread_mutex_lock(&pool->lock);
    lpsd_code code = SLIST_EMPTY(&pool->helpers) ? helper_add(pool, fault) : LPSD_OK;
    if (code == LPSD_OK)
        job_enqueue(pool, job, true);
    pthread_mutex_unlock(&pool->lock);
    return code;
}

lpsd_code pool_join(struct pool *pool, struct pool_job *job, uint64_t until, struct fault *fault)
{
    pthread_mutex_lock(&pool->lock);
    job_join(pool, job, until);
    bool ended = job_has_ended(job);
    pthread_mutex_unlock(&pool->lock);
    return ended ? job_result(job, fault) : LPSD_PENDING;
}

void pool_cancel(struct pool *pool, struct pool_job *job)
{
    pthread_mutex_lock(&pool->lock);
    job->deadline = 0;
    job_join(pool, job, NO_DEADLINE);
    pthread_mutex_unlock(&pool->lock);
}
