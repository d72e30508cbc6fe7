/* The service's life, and its two threads. */
#include "core/base/thread.h"
#include "grammar/supervisor/job.h"
#include "grammar/supervisor/memory.h"

#include <errno.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#define DEFAULT_COMPILE_MS 10000
#define DEFAULT_MASK_MS 2000
#define DEFAULT_MAX_CONSTRAINTS 65536
#define DEFAULT_MAX_GRAMMARS 1024
#define DEFAULT_CACHED_GRAMMARS 32
#define EVENTS_AT_ONCE 256

/* Long enough for a caller to wake and take its tokens, before the next masks compete for its core.
 * A task that needs them sooner starts them at once. */
#define BACKGROUND_DELAY_NS (200 * NS_PER_US)

void supervisor_lock(struct grammar_service *service)
{
    pthread_mutex_lock(&service->lock);
}

void supervisor_unlock(struct grammar_service *service)
{
    bool wake = service->wake_pending && service->started;
    service->wake_pending = false;
    pthread_mutex_unlock(&service->lock);
    if (wake)
        eventfd_write(service->wake, 1);
}

void supervisor_unlock_lazily(struct grammar_service *service)
{
    bool arm = service->wake_pending && !service->armed;
    service->wake_pending = false;
    service->armed |= arm;
    pthread_mutex_unlock(&service->lock);
    struct itimerspec delay = {.it_value = clock_timespec(BACKGROUND_DELAY_NS)};
    if (arm)
        timerfd_settime(service->timer, 0, &delay, NULL);
}

void supervisor_remind(struct grammar_service *service, uint64_t time)
{
    if (time < service->due)
        service->due = time;
}

void supervisor_log(struct grammar_service *service, const char *message)
{
    if (!service->options.log)
        return;
    pthread_mutex_unlock(&service->lock);
    service->options.log(service->options.log_context, message);
    supervisor_lock(service);
}

void supervisor_log_exit(struct grammar_service *service, const char *whose, pid_t pid,
                         bool crashed)
{
    char message[FAULT_MESSAGE_SIZE];
    service->stats.restarts++;
    snprintf(message, sizeof message, "the grammar worker of %s, pid %d, %s", whose, (int)pid,
             crashed ? "died" : "was killed for taking too long");
    supervisor_log(service, message);
}

static int timeout_until(uint64_t due)
{
    if (due == NO_DEADLINE)
        return -1;
    uint64_t now = clock_now();
    uint64_t ms = due > now ? (due - now - 1) / NS_PER_MS + 1 : 0;
    return ms < INT_MAX ? (int)ms : INT_MAX;
}

/* Sends, sleeps and reads, without the lock. Other threads add processes only in front of `first`.
 */
static void service_exchange(struct grammar_service *service, struct grammar_process *first)
{
    struct epoll_event events[EVENTS_AT_ONCE];
    for (struct grammar_process *process = first; process; process = LIST_NEXT(process, link)) {
        grammar_channel_flush(&process->worker.channel);
        if (process->worker.channel.broken)
            supervisor_remind(service, 0);
    }
    supervisor_remind(service, grammar_program_reap(&service->program));
    int count = (int)TEMP_FAILURE_RETRY(
        epoll_wait(service->epoll, events, EVENTS_AT_ONCE, timeout_until(service->due)));
    for (int i = 0; i < count; i++) {
        eventfd_t wakes;
        void *source = events[i].data.ptr;
        if (source == &service->wake || source == &service->timer)
            eventfd_read(*(int *)source, &wakes);
        else
            grammar_channel_read(source);
    }
}

static void *service_run(void *argument)
{
    struct grammar_service *service = argument;
    supervisor_lock(service);
    while (!service->stopping || !TAILQ_EMPTY(&service->pending) ||
           !LIST_EMPTY(&service->tokenizers)) {
        service->wake_pending = service->armed = false;
        service->due = NO_DEADLINE;
        grammar_memory_enforce(service);
        tokenizers_poll(service);
        grammar_cache_poll(service);
        grammar_memory_watch(service);
        grammar_jobs_poll(service);
        if (service->wake_pending || service->stopping)
            supervisor_remind(service, 0);
        struct grammar_process *first = LIST_FIRST(&service->processes);
        pthread_mutex_unlock(&service->lock);
        service_exchange(service, first);
        supervisor_lock(service);
    }
    pthread_mutex_unlock(&service->lock);
    /* Workers die with the thread that started them, and they should rather end in order. */
    grammar_program_destroy(&service->program);
    return NULL;
}

static void *intake_run(void *argument)
{
    struct grammar_service *service = argument;
    supervisor_lock(service);
    while (service->admitting || !TAILQ_EMPTY(&service->intake)) {
        struct grammar_job *job = TAILQ_FIRST(&service->intake);
        if (!job) {
            pthread_cond_wait(&service->intake_ready, &service->lock);
            continue;
        }
        TAILQ_REMOVE(&service->intake, job, link);
        job->code = job->admit(job);
        TAILQ_INSERT_TAIL(&service->pending, job, link);
        service->wake_pending = true;
        supervisor_unlock(service);
        supervisor_lock(service);
    }
    pthread_mutex_unlock(&service->lock);
    return NULL;
}

static bool thread_start(pthread_t *thread, void *(*run)(void *), struct grammar_service *service)
{
    int error = thread_spawn(thread, run, service);
    if (error == 0)
        pthread_setname_np(*thread, run == service_run ? "lpsd-masks" : "lpsd-intake");
    errno = error;
    return error == 0;
}

static bool event_watch(const struct grammar_service *service, int *fd)
{
    struct epoll_event event = {EPOLLIN, {.ptr = fd}};
    return *fd >= 0 &&
           (epoll_ctl(service->epoll, EPOLL_CTL_ADD, *fd, &event) == 0 || errno == EEXIST);
}

static bool events_open(struct grammar_service *service)
{
    if (service->epoll < 0)
        service->epoll = epoll_create1(EPOLL_CLOEXEC);
    if (service->wake < 0)
        service->wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (service->timer < 0)
        service->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    return service->epoll >= 0 && event_watch(service, &service->wake) &&
           event_watch(service, &service->timer);
}

/* After a failure, the next call goes on from where this one stopped. */
lpsd_code supervisor_start(struct grammar_service *service, struct fault *fault)
{
    if (!service->started)
        service->started =
            events_open(service) && thread_start(&service->thread, service_run, service);
    if (service->started && !service->admitting)
        service->admitting = thread_start(&service->intake_thread, intake_run, service);
    return service->admitting ? LPSD_OK
                              : fault_errno(fault, LPSD_BUSY, "cannot start the grammar service");
}

static void option_default(uint32_t *option, uint32_t value)
{
    if (*option == 0)
        *option = value;
}

lpsd_code grammar_service_new(const struct grammar_options *options,
                              struct grammar_service **result, struct fault *fault)
{
    struct grammar_service *service = calloc(1, sizeof *service);
    if (!service)
        return fault_set(fault, LPSD_NO_MEMORY, "no memory for the grammar service");
    if (options)
        service->options = *options;
    option_default(&service->options.compile_ms, DEFAULT_COMPILE_MS);
    option_default(&service->options.mask_ms, DEFAULT_MASK_MS);
    option_default(&service->options.max_constraints, DEFAULT_MAX_CONSTRAINTS);
    option_default(&service->options.max_grammars, DEFAULT_MAX_GRAMMARS);
    option_default(&service->options.cached_grammars, DEFAULT_CACHED_GRAMMARS);
    grammar_program_init(&service->program, &service->options);
    cpu_set_t cores;
    bool counted = sched_getaffinity(0, sizeof cores, &cores) == 0;
    service->compile_places = counted ? ((uint32_t)CPU_COUNT(&cores) + 1) / 2 : 1;
    service->pid = getpid();
    service->epoll = service->wake = service->timer = -1;
    pthread_mutex_init(&service->lock, NULL);
    pthread_cond_init(&service->intake_ready, NULL);
    TAILQ_INIT(&service->intake);
    TAILQ_INIT(&service->pending);
    *result = service;
    return LPSD_OK;
}

static void service_stop(struct grammar_service *service)
{
    supervisor_lock(service);
    bool admitting = service->admitting;
    service->admitting = false;
    pthread_cond_signal(&service->intake_ready);
    supervisor_unlock(service);
    if (admitting)
        pthread_join(service->intake_thread, NULL);

    supervisor_lock(service);
    service->stopping = service->wake_pending = true;
    supervisor_unlock(service);
    pthread_join(service->thread, NULL);
}

void grammar_service_free(struct grammar_service *service)
{
    if (!service || service->pid != getpid())
        return;
    if (service->started)
        service_stop(service);
    if (service->epoll >= 0)
        close(service->epoll);
    if (service->wake >= 0)
        close(service->wake);
    if (service->timer >= 0)
        close(service->timer);
    pthread_cond_destroy(&service->intake_ready);
    pthread_mutex_destroy(&service->lock);
    free(service);
}

void grammar_service_stats(struct grammar_service *service, struct grammar_stats *stats)
{
    supervisor_lock(service);
    *stats = service->stats;
    pthread_mutex_unlock(&service->lock);
}
