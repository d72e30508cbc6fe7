/* Tokenizers: their cache, and the worker process of each. */
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include "grammar/supervisor/service.h"

#define MAX_LEXICONS_OF_OWNER 16 /* of the 64 that `bit` can tell apart */
#define CACHED_LEXICONS 4
#define LOAD_NS (60 * NS_PER_S)

/* A source as the worker reads it. */
struct source {
    struct source_header header;
    struct iovec parts[4];
    size_t size;
};

#define SOURCE_PARTS (sizeof((struct source){0}).parts / sizeof(struct iovec))

static void source_init(struct source *source, const struct grammar_call *call)
{
    *source = (struct source){
        .header = {(uint32_t)call->token_count, (uint32_t)call->len_count,
                   (uint32_t)call->text_len},
        .parts = {{&source->header, sizeof source->header},
                  {(void *)call->tokens, call->token_count * sizeof(uint32_t)},
                  {(void *)call->lens, call->len_count * sizeof(uint32_t)},
                  {(void *)call->text, call->text_len}},
    };
    for (size_t i = 0; i < SOURCE_PARTS; i++)
        source->size += source->parts[i].iov_len;
}

/* Every byte is compared, so that no client can pass its tokenizer off as another's. */
static bool lexicon_has_source(const struct lexicon *lexicon, const struct source *source)
{
    const char *at = (const char *)lexicon->source;
    for (size_t i = 0; i < SOURCE_PARTS; at += source->parts[i++].iov_len)
        if (source->parts[i].iov_len > 0 &&
            memcmp(at, source->parts[i].iov_base, source->parts[i].iov_len) != 0)
            return false;
    return true;
}

static struct lexicon *lexicon_find(struct grammar_service *service, const struct source *source)
{
    struct lexicon *lexicon;
    LIST_FOREACH (lexicon, &service->lexicons, link) {
        if (lexicon->source_size != source->size || lexicon->failure.code != LPSD_OK)
            continue;
        lexicon->users++;
        supervisor_unlock(service);
        bool same = lexicon_has_source(lexicon, source);
        supervisor_lock(service);
        if (same)
            return lexicon;
        lexicon_release(service, lexicon);
    }
    return NULL;
}

static void lexicon_free(struct lexicon *lexicon)
{
    if (lexicon->source)
        munmap((void *)lexicon->source, lexicon->source_size);
    if (lexicon->source_fd >= 0)
        close(lexicon->source_fd);
    free(lexicon);
}

static struct lexicon *lexicon_new(const struct source *source, struct fault *fault)
{
    struct lexicon *lexicon = calloc(1, sizeof *lexicon);
    if (!lexicon) {
        fault_format(fault, LPSD_NO_MEMORY, "no memory for the tokenizer");
        return NULL;
    }
    void *copy = MAP_FAILED;
    int fd = lexicon->source_fd = memfd_create("lpsd-tokenizer", MFD_CLOEXEC);
    if (fd >= 0 && writev(fd, source->parts, SOURCE_PARTS) == (ssize_t)source->size)
        copy = mmap(NULL, source->size, PROT_READ, MAP_SHARED, fd, 0);
    if (copy == MAP_FAILED) {
        fault_format_errno(fault, LPSD_BUSY, "cannot keep a copy of the tokenizer");
        lexicon_free(lexicon);
        return NULL;
    }
    lexicon->source = copy;
    lexicon->source_size = source->size;
    lexicon->worker.deadline = NO_DEADLINE;
    lexicon->users = 1;
    lexicon->wanted = true;
    return lexicon;
}

lpsd_code lexicon_acquire(struct grammar_owner *owner, const struct grammar_call *call,
                          struct lexicon **result, struct fault *fault)
{
    struct grammar_service *service = owner->service;
    struct source source;
    source_init(&source, call);
    *result = lexicon_find(service, &source);
    if (*result)
        return LPSD_OK;

    uint64_t taken = 0;
    uint64_t owned = handles_lexicon_bits(owner);
    struct lexicon *lexicon;
    LIST_FOREACH (lexicon, &service->lexicons, link)
        taken |= lexicon->bit;
    if (__builtin_popcountll(owned) >= MAX_LEXICONS_OF_OWNER || taken == UINT64_MAX)
        return fault_set(fault, LPSD_BUSY,
                         "too many tokenizers are in use: the limits are %d for a client, and 64",
                         MAX_LEXICONS_OF_OWNER);

    /* Only this thread adds lexicons, so the free bit stays free. */
    supervisor_unlock(service);
    *result = lexicon = lexicon_new(&source, fault);
    supervisor_lock(service);
    if (!lexicon)
        return fault->code;
    lexicon->bit = ~taken & (taken + 1);
    LIST_INSERT_HEAD(&service->lexicons, lexicon, link);
    service->stats.tokenizers++;
    return LPSD_OK;
}

void lexicon_release(struct grammar_service *service, struct lexicon *lexicon)
{
    if (--lexicon->users > 0)
        return;
    lexicon->used_at = clock_now();
    service->restless = true;
}

static const uint32_t *lexicon_eos(const struct lexicon *lexicon)
{
    return (const uint32_t *)(lexicon->source + 1);
}

bool lexicon_ends_with(const struct lexicon *lexicon, uint32_t token)
{
    for (uint32_t i = 0; i < lexicon->source->eos_count; i++)
        if (lexicon_eos(lexicon)[i] == token)
            return true;
    return false;
}

bool lexicon_allows_end(const struct lexicon *lexicon, const uint32_t *mask)
{
    for (uint32_t i = 0; i < lexicon->source->eos_count; i++)
        if (mask_allows(mask, mask_words(lexicon->vocab), lexicon_eos(lexicon)[i]))
            return true;
    return false;
}

/* Its runners' processes go with it. */
static void lexicon_stop(struct grammar_service *service, struct lexicon *lexicon, bool kill_now)
{
    struct worker *worker = &lexicon->worker;
    struct runner *runner;
    LIST_FOREACH (runner, &service->runners, link) {
        if (runner->lexicon == lexicon) {
            runner->worker.pid = 0;
            runner_stop(service, runner);
        }
    }
    grammar_channel_close(&worker->channel);
    if (worker->pid != 0)
        grammar_program_dismiss(&service->program, worker->pid, kill_now);
    *worker = (struct worker){.deadline = NO_DEADLINE, .strikes = worker->strikes};
    service->restless = true;
}

/* One that has loaded before is tried again when it is next wanted. */
static void lexicon_fail(struct grammar_service *service, struct lexicon *lexicon,
                         const struct fault *fault)
{
    struct runner *runner;
    lexicon_stop(service, lexicon, true);
    LIST_FOREACH (runner, &service->runners, link)
        if (runner->lexicon == lexicon)
            runner_fail(service, runner, fault);
    if (lexicon->vocab == 0)
        lexicon->failure = *fault;
    lexicon->wanted = false;
    lexicon->worker.strikes = 0;
}

static void lexicon_start(struct grammar_service *service, struct lexicon *lexicon)
{
    struct worker *worker = &lexicon->worker;
    struct fault fault;
    int other_end = -1;
    pid_t pid = 0;
    supervisor_unlock(service);
    lpsd_code code = grammar_channel_open(&worker->channel, service->epoll, &other_end, &fault);
    if (code == LPSD_OK) {
        code =
            grammar_program_start(&service->program, other_end, lexicon->source_fd, &pid, &fault);
        close(other_end);
    }
    supervisor_lock(service);
    if (code != LPSD_OK) {
        lexicon_fail(service, lexicon, &fault);
        return;
    }
    worker->stage = WORKER_LOADING;
    worker->pid = pid;
    worker->deadline = clock_after(LOAD_NS);
}

void lexicon_fork(struct grammar_service *service, struct runner *runner)
{
    struct lexicon *lexicon = runner->lexicon;
    struct worker *worker = &lexicon->worker;
    struct fault fault;
    int other_end = -1;
    if (worker->stage == WORKER_DOWN)
        lexicon->wanted = service->restless = true;
    if (worker->stage != WORKER_READY || worker->deadline != NO_DEADLINE)
        return;
    if (grammar_channel_open(&runner->worker.channel, service->epoll, &other_end, &fault) !=
        LPSD_OK) {
        runner_fail(service, runner, &fault);
        return;
    }
    grammar_channel_pass(&worker->channel, other_end);
    close(other_end);
    runner->worker.stage = WORKER_FORKING;
    lexicon->forking = runner;
    worker->deadline = clock_after(service->options.mask_ms * NS_PER_MS);
    service->restless = true;
}

static void lexicon_hear(struct grammar_service *service, struct lexicon *lexicon,
                         const struct worker_report *report)
{
    struct worker *worker = &lexicon->worker;
    struct runner *runner = lexicon->forking;
    lexicon->forking = NULL;
    worker->deadline = NO_DEADLINE;
    if (worker->stage == WORKER_READY) {
        worker->strikes = 0;
        if (runner && report->fault.code != LPSD_OK)
            runner_fail(service, runner, &report->fault);
        else if (runner)
            runner_compile(service, runner, (pid_t)report->value);
    } else if (report->fault.code != LPSD_OK) {
        lexicon_fail(service, lexicon, &report->fault);
    } else {
        worker->stage = WORKER_READY;
        lexicon->wanted = false;
        if (lexicon->vocab == 0)
            lexicon->vocab = report->value;
    }
}

static void lexicon_lose(struct grammar_service *service, struct lexicon *lexicon)
{
    struct worker *worker = &lexicon->worker;
    struct fault fault;
    bool crashed = worker->channel.broken;
    pid_t pid = worker->pid;
    if (worker->deadline != NO_DEADLINE)
        worker->strikes += crashed ? STRIKES_CRASH : STRIKES_STALL;
    if (worker->strikes < STRIKES_OUT) {
        lexicon_stop(service, lexicon, true);
    } else {
        fault_format(&fault, lexicon->vocab == 0 ? LPSD_GRAMMAR_ERROR : LPSD_UNAVAILABLE,
                     "the grammar worker keeps %s with this tokenizer; its memory limit is %u MiB",
                     crashed ? "dying" : "stalling", service->program.memory_mb);
        lexicon_fail(service, lexicon, &fault);
    }
    supervisor_mourn(service, "a tokenizer", pid, crashed);
}

static void lexicon_tend(struct grammar_service *service, struct lexicon *lexicon)
{
    struct worker *worker = &lexicon->worker;
    struct worker_report report;
    const void *bytes = grammar_channel_peek(&worker->channel, sizeof report);
    if (bytes) {
        memcpy(&report, bytes, sizeof report);
        report.fault.message[FAULT_MESSAGE_SIZE - 1] = '\0';
        worker->channel.taken += sizeof report;
        lexicon_hear(service, lexicon, &report);
    }
    if (worker_is_lost(worker))
        lexicon_lose(service, lexicon);
    if (worker->stage == WORKER_DOWN && lexicon->wanted && lexicon->users > 0)
        lexicon_start(service, lexicon);
    supervisor_remind(service, worker->deadline);
}

static void lexicon_destroy(struct grammar_service *service, struct lexicon *lexicon)
{
    LIST_REMOVE(lexicon, link);
    service->stats.tokenizers--;
    for (struct runner *runner = LIST_FIRST(&service->runners), *next; runner; runner = next) {
        next = LIST_NEXT(runner, link);
        if (runner->lexicon == lexicon)
            runners_destroy(service, runner);
    }
    lexicon_stop(service, lexicon, lexicon->worker.stage != WORKER_READY);
    pthread_mutex_unlock(&service->lock);
    lexicon_free(lexicon);
    supervisor_lock(service);
}

void lexicons_tend(struct grammar_service *service)
{
    struct lexicon *lexicon;
    LIST_FOREACH (lexicon, &service->lexicons, link)
        lexicon_tend(service, lexicon);

    struct lexicon *oldest = NULL;
    size_t cached = 0;
    LIST_FOREACH (lexicon, &service->lexicons, link) {
        if (service->stopping ? TAILQ_EMPTY(&service->pending)
                              : lexicon->users == 0 && lexicon->worker.stage == WORKER_DOWN) {
            lexicon_destroy(service, lexicon);
            return;
        }
        cached += lexicon->users == 0;
        if (lexicon->users == 0 && (!oldest || lexicon->used_at < oldest->used_at))
            oldest = lexicon;
    }
    if (cached > CACHED_LEXICONS)
        lexicon_destroy(service, oldest);
}
