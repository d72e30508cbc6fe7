#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include "grammar/supervisor/handles.h"

#define MAX_TOKENIZERS_OF_OWNER 16 /* of the 64 that `bit` can tell apart */
#define CACHED_TOKENIZERS 4
#define LOAD_NS (60 * NS_PER_S)

/* A source as the worker reads it. */
struct source_parts {
    struct source_header header;
    struct iovec parts[4];
    size_t size;
};

#define SOURCE_PARTS (sizeof((struct source_parts){0}).parts / sizeof(struct iovec))

static void source_init(struct source_parts *source, const struct grammar_call *call)
{
    *source = (struct source_parts){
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
static bool tokenizer_has_source(const struct tokenizer *tokenizer,
                                 const struct source_parts *source)
{
    const char *at = (const char *)tokenizer->source;
    for (size_t i = 0; i < SOURCE_PARTS; at += source->parts[i++].iov_len)
        if (source->parts[i].iov_len > 0 &&
            memcmp(at, source->parts[i].iov_base, source->parts[i].iov_len) != 0)
            return false;
    return true;
}

static struct tokenizer *tokenizer_find(struct grammar_service *service,
                                        const struct source_parts *source)
{
    struct tokenizer *tokenizer;
    LIST_FOREACH (tokenizer, &service->tokenizers, link) {
        if (tokenizer->source_size != source->size || tokenizer->failure.code != LPSD_OK)
            continue;
        tokenizer->users++;
        supervisor_unlock(service);
        bool same = tokenizer_has_source(tokenizer, source);
        supervisor_lock(service);
        if (same)
            return tokenizer;
        tokenizer_drop(service, tokenizer);
    }
    return NULL;
}

static void tokenizer_free(struct tokenizer *tokenizer)
{
    if (tokenizer->source)
        munmap((void *)tokenizer->source, tokenizer->source_size);
    if (tokenizer->source_fd >= 0)
        close(tokenizer->source_fd);
    free(tokenizer);
}

static struct tokenizer *tokenizer_new(const struct source_parts *source, struct fault *fault)
{
    struct tokenizer *tokenizer = calloc(1, sizeof *tokenizer);
    if (!tokenizer) {
        fault_format(fault, LPSD_NO_MEMORY, "no memory for the tokenizer");
        return NULL;
    }
    void *copy = MAP_FAILED;
    int fd = tokenizer->source_fd = memfd_create("lpsd-tokenizer", MFD_CLOEXEC);
    if (fd >= 0 && writev(fd, source->parts, SOURCE_PARTS) == (ssize_t)source->size)
        copy = mmap(NULL, source->size, PROT_READ, MAP_SHARED, fd, 0);
    if (copy == MAP_FAILED) {
        fault_format_errno(fault, LPSD_BUSY, "cannot keep a copy of the tokenizer");
        tokenizer_free(tokenizer);
        return NULL;
    }
    tokenizer->source = copy;
    tokenizer->source_size = source->size;
    tokenizer->worker.deadline = NO_DEADLINE;
    tokenizer->users = 1;
    tokenizer->wanted = true;
    return tokenizer;
}

lpsd_code tokenizer_acquire(struct grammar_owner *owner, const struct grammar_call *call,
                            struct tokenizer **result, struct fault *fault)
{
    struct grammar_service *service = owner->service;
    struct source_parts source;
    source_init(&source, call);
    *result = tokenizer_find(service, &source);
    if (*result)
        return LPSD_OK;

    uint64_t taken = 0;
    uint64_t owned = handles_tokenizer_bits(owner);
    struct tokenizer *tokenizer;
    LIST_FOREACH (tokenizer, &service->tokenizers, link)
        taken |= tokenizer->bit;
    if (__builtin_popcountll(owned) >= MAX_TOKENIZERS_OF_OWNER || taken == UINT64_MAX)
        return fault_set(fault, LPSD_BUSY,
                         "too many tokenizers are in use: the limits are %d for a client, and 64",
                         MAX_TOKENIZERS_OF_OWNER);

    /* Only this thread adds tokenizers, so the free bit stays free. */
    supervisor_unlock(service);
    *result = tokenizer = tokenizer_new(&source, fault);
    supervisor_lock(service);
    if (!tokenizer)
        return fault->code;
    tokenizer->bit = ~taken & (taken + 1);
    LIST_INSERT_HEAD(&service->tokenizers, tokenizer, link);
    service->stats.tokenizers++;
    return LPSD_OK;
}

void tokenizer_drop(struct grammar_service *service, struct tokenizer *tokenizer)
{
    if (--tokenizer->users > 0)
        return;
    tokenizer->used_at = clock_now();
    service->wake_pending = true;
}

static const uint32_t *tokenizer_eos(const struct tokenizer *tokenizer)
{
    return (const uint32_t *)(tokenizer->source + 1);
}

bool tokenizer_ends_with(const struct tokenizer *tokenizer, uint32_t token)
{
    for (uint32_t i = 0; i < tokenizer->source->eos_count; i++)
        if (tokenizer_eos(tokenizer)[i] == token)
            return true;
    return false;
}

bool tokenizer_allows_end(const struct tokenizer *tokenizer, const uint32_t *mask)
{
    for (uint32_t i = 0; i < tokenizer->source->eos_count; i++)
        if (mask_allows(mask, mask_words(tokenizer->vocab), tokenizer_eos(tokenizer)[i]))
            return true;
    return false;
}

/* The grammar processes that the worker forked die with it. */
static void tokenizer_stop(struct grammar_service *service, struct tokenizer *tokenizer,
                           bool kill_now)
{
    struct worker_link *worker = &tokenizer->worker;
    struct grammar_process *process;
    LIST_FOREACH (process, &service->processes, link) {
        if (process->tokenizer == tokenizer) {
            process->worker.pid = 0;
            grammar_process_stop(service, process);
        }
    }
    grammar_channel_close(&worker->channel);
    if (worker->pid != 0)
        grammar_program_dismiss(&service->program, worker->pid, kill_now);
    *worker = (struct worker_link){.deadline = NO_DEADLINE, .failure_score = worker->failure_score};
    service->wake_pending = true;
}

void tokenizer_fail(struct grammar_service *service, struct tokenizer *tokenizer,
                    const struct fault *fault)
{
    struct grammar_process *process;
    tokenizer_stop(service, tokenizer, true);
    LIST_FOREACH (process, &service->processes, link)
        if (process->tokenizer == tokenizer)
            grammar_process_fail(service, process, fault);
    if (tokenizer->vocab == 0)
        tokenizer->failure = *fault;
    tokenizer->wanted = false;
    tokenizer->worker.failure_score = 0;
}

static void tokenizer_start(struct grammar_service *service, struct tokenizer *tokenizer)
{
    struct worker_link *worker = &tokenizer->worker;
    struct fault fault;
    int other_end = -1;
    pid_t pid = 0;
    supervisor_unlock(service);
    lpsd_code code = grammar_channel_open(&worker->channel, service->epoll, &other_end, &fault);
    if (code == LPSD_OK) {
        code =
            grammar_program_start(&service->program, other_end, tokenizer->source_fd, &pid, &fault);
        close(other_end);
    }
    supervisor_lock(service);
    if (code != LPSD_OK) {
        tokenizer_fail(service, tokenizer, &fault);
        return;
    }
    worker->stage = WORKER_LOADING;
    worker->pid = pid;
    worker->deadline = clock_after(LOAD_NS);
}

void tokenizer_fork(struct grammar_service *service, struct grammar_process *process)
{
    struct tokenizer *tokenizer = process->tokenizer;
    struct worker_link *worker = &tokenizer->worker;
    struct fault fault;
    int other_end = -1;
    if (worker->stage == WORKER_DOWN)
        tokenizer->wanted = service->wake_pending = true;
    if (worker->stage != WORKER_READY || worker->deadline != NO_DEADLINE)
        return;
    if (grammar_channel_open(&process->worker.channel, service->epoll, &other_end, &fault) !=
        LPSD_OK) {
        grammar_process_fail(service, process, &fault);
        return;
    }
    worker->channel.broken |= !grammar_channel_pass(&worker->channel, &(char){0}, 1, other_end);
    close(other_end);
    process->worker.stage = WORKER_FORKING;
    tokenizer->forking = process;
    worker->deadline = clock_after(service->options.mask_ms * NS_PER_MS);
    service->wake_pending = true;
}

static void tokenizer_on_answer(struct grammar_service *service, struct tokenizer *tokenizer,
                                const struct worker_report *report)
{
    struct worker_link *worker = &tokenizer->worker;
    struct grammar_process *process = tokenizer->forking;
    tokenizer->forking = NULL;
    worker->deadline = NO_DEADLINE;
    if (worker->stage == WORKER_READY) {
        worker->failure_score = 0;
        if (process && report->fault.code != LPSD_OK)
            grammar_process_fail(service, process, &report->fault);
        else if (process)
            grammar_process_compile(service, process, (pid_t)report->value);
    } else if (report->fault.code != LPSD_OK) {
        tokenizer_fail(service, tokenizer, &report->fault);
    } else {
        worker->stage = WORKER_READY;
        tokenizer->wanted = false;
        if (tokenizer->vocab == 0)
            tokenizer->vocab = report->value;
    }
}

static void tokenizer_on_loss(struct grammar_service *service, struct tokenizer *tokenizer)
{
    struct worker_link *worker = &tokenizer->worker;
    struct fault fault;
    bool crashed = worker->channel.broken;
    pid_t pid = worker->pid;
    if (worker->deadline != NO_DEADLINE)
        worker->failure_score += crashed ? FAILURE_CRASH : FAILURE_STALL;
    if (worker->failure_score < FAILURE_LIMIT) {
        tokenizer_stop(service, tokenizer, true);
    } else {
        fault_format(&fault, tokenizer->vocab == 0 ? LPSD_GRAMMAR_ERROR : LPSD_UNAVAILABLE,
                     "the grammar worker keeps %s with this tokenizer; its memory limit is %u MiB",
                     crashed ? "dying" : "stalling", service->program.memory_mb);
        tokenizer_fail(service, tokenizer, &fault);
    }
    supervisor_log_exit(service, "a tokenizer", pid, crashed);
}

static void tokenizer_poll(struct grammar_service *service, struct tokenizer *tokenizer)
{
    struct worker_link *worker = &tokenizer->worker;
    struct worker_report report;
    const void *bytes = grammar_channel_peek(&worker->channel, sizeof report);
    if (bytes) {
        memcpy(&report, bytes, sizeof report);
        report.fault.message[FAULT_MESSAGE_SIZE - 1] = '\0';
        worker->channel.taken += sizeof report;
        tokenizer_on_answer(service, tokenizer, &report);
    }
    if (worker_is_lost(worker))
        tokenizer_on_loss(service, tokenizer);
    if (worker->stage == WORKER_DOWN && tokenizer->wanted && tokenizer->users > 0)
        tokenizer_start(service, tokenizer);
    supervisor_remind(service, worker->deadline);
}

void tokenizer_destroy(struct grammar_service *service, struct tokenizer *tokenizer)
{
    LIST_REMOVE(tokenizer, link);
    service->stats.tokenizers--;
    for (struct grammar_process *process = LIST_FIRST(&service->processes), *next; process;
         process = next) {
        next = LIST_NEXT(process, link);
        if (process->tokenizer == tokenizer)
            grammar_cache_destroy(service, process);
    }
    tokenizer_stop(service, tokenizer, tokenizer->worker.stage != WORKER_READY);
    pthread_mutex_unlock(&service->lock);
    tokenizer_free(tokenizer);
    supervisor_lock(service);
}

void tokenizers_poll(struct grammar_service *service)
{
    struct tokenizer *tokenizer;
    LIST_FOREACH (tokenizer, &service->tokenizers, link)
        tokenizer_poll(service, tokenizer);

    struct tokenizer *oldest = NULL;
    size_t cached = 0;
    LIST_FOREACH (tokenizer, &service->tokenizers, link) {
        if (service->stopping ? TAILQ_EMPTY(&service->pending)
                              : tokenizer->users == 0 && tokenizer->worker.stage == WORKER_DOWN) {
            tokenizer_destroy(service, tokenizer);
            return;
        }
        cached += tokenizer->users == 0;
        if (tokenizer->users == 0 && (!oldest || tokenizer->used_at < oldest->used_at))
            oldest = tokenizer;
    }
    if (cached > CACHED_TOKENIZERS)
        tokenizer_destroy(service, oldest);
}
