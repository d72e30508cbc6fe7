/* Memory is measured, and not reserved: a grammar may take `memory_mb`, but most take a thousandth
 * of that. Only a worker that works can grow, so an idle one is never measured. */
#include "grammar/supervisor/memory.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "grammar/supervisor/process.h"

#define MEASURE_INTERVAL_NS (25 * NS_PER_MS)

/* What the resident size leaves out: the kernel's stacks and records of a process, the pages that
 * it copied on writing, and its page tables, which take 8 bytes for each 4 KiB. */
#define PROCESS_OVERHEAD (UINT64_C(512) << 10)
#define BYTES_PER_TABLE_BYTE 512

/* New and cached workers leave this fraction of the bound free, for open constraints to grow in. */
#define RESERVE_DIVISOR 8

/* A tokenizer's worker, or with `process` one of its grammars. */
struct consumer {
    struct tokenizer *tokenizer;
    struct grammar_process *process;
    uint64_t rank; /* of those of one kind, the highest is ended first */
};

/* The total, and the first of each kind to be ended. */
struct census {
    uint64_t total;
    struct consumer cached_grammar;
    struct consumer cached_tokenizer;
    struct consumer newcomer;
    struct consumer open_grammar;
};

/* 0 for a process that is gone. */
static uint64_t anonymous_bytes(pid_t pid)
{
    char path[sizeof "/proc/2147483647/statm"];
    char text[128] = "";
    snprintf(path, sizeof path, "/proc/%d/statm", (int)pid);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    ssize_t size = read(fd, text, sizeof text - 1);
    close(fd);
    if (size <= 0)
        return 0;
    char *rest = text + strcspn(text, " ");
    uint64_t resident = strtoull(rest, &rest, 10);
    uint64_t of_files = strtoull(rest, NULL, 10);
    return resident > of_files ? (resident - of_files) * (uint64_t)getpagesize() : 0;
}

/* A copy is measured before its answer is taken, and only that answer holds its pid. */
static pid_t worker_pid(const struct worker_link *worker)
{
    struct answer answer;
    const void *bytes = grammar_channel_peek(&worker->channel, sizeof answer);
    if (worker->stage != WORKER_COPYING || !bytes)
        return worker->pid;
    memcpy(&answer, bytes, sizeof answer);
    return (pid_t)answer.count;
}

static bool worker_measure(struct grammar_service *service, struct worker_link *worker,
                           uint64_t now)
{
    bool has_loaded = worker->stage != WORKER_READY && grammar_channel_peek(&worker->channel, 1);
    if (!has_loaded && (worker->measure_at == 0 || now < worker->measure_at))
        return false;
    pthread_mutex_unlock(&service->lock);
    uint64_t resident = anonymous_bytes(worker_pid(worker));
    supervisor_lock(service);
    /* With no descriptor free the reading fails, and the last one stands. */
    if (resident > 0)
        worker->resident = resident;
    worker->measure_at = 0;
    return true;
}

static uint64_t worker_bytes(const struct worker_link *worker, uint64_t inherited)
{
    if (worker->stage == WORKER_DOWN)
        return 0;
    return (worker->resident > inherited ? worker->resident - inherited : 0) + PROCESS_OVERHEAD +
           worker->resident / BYTES_PER_TABLE_BYTE;
}

static uint64_t tokenizer_bytes(const struct tokenizer *tokenizer)
{
    return tokenizer->source_size + worker_bytes(&tokenizer->worker, 0);
}

/* A grammar's process shares the pages of the tokenizer's worker, which forked it. */
static uint64_t process_bytes(const struct grammar_process *process)
{
    return process->text->size +
           worker_bytes(&process->worker, process->tokenizer->worker.resident);
}

static void consumer_offer(struct consumer *best, struct consumer other)
{
    if (!best->tokenizer || other.rank > best->rank)
        *best = other;
}

/* Of cached workers the oldest ranks highest, and of the others the largest. */
static struct census census_take(const struct grammar_service *service)
{
    struct census census = {0};
    struct tokenizer *tokenizer;
    struct grammar_process *process;
    LIST_FOREACH (tokenizer, &service->tokenizers, link) {
        uint64_t bytes = tokenizer_bytes(tokenizer);
        census.total += bytes;
        if (tokenizer->users == 0)
            consumer_offer(&census.cached_tokenizer,
                           (struct consumer){tokenizer, NULL, ~tokenizer->used_at});
        else if (tokenizer->vocab == 0 && tokenizer->worker.stage != WORKER_DOWN)
            consumer_offer(&census.newcomer, (struct consumer){tokenizer, NULL, bytes});
    }
    LIST_FOREACH (process, &service->processes, link) {
        uint64_t bytes = process_bytes(process);
        census.total += bytes;
        if (!process->owner)
            consumer_offer(&census.cached_grammar,
                           (struct consumer){process->tokenizer, process, ~process->used_at});
        else if (process->worker.stage != WORKER_DOWN)
            consumer_offer(process->has_compiled ? &census.open_grammar : &census.newcomer,
                           (struct consumer){process->tokenizer, process, bytes});
    }
    return census;
}

/* The failure is Busy, unless the consumer would exceed `limit` even alone. */
static void consumer_refuse(struct grammar_service *service, const struct consumer *consumer,
                            uint64_t limit)
{
    struct grammar_process *process = consumer->process;
    const char *what = process ? "grammar" : "tokenizer";
    uint64_t alone = tokenizer_bytes(consumer->tokenizer) + (process ? process_bytes(process) : 0);
    struct fault fault;
    if (alone > limit)
        fault_format(&fault, LPSD_GRAMMAR_ERROR,
                     "the %s is too large for grammar_total_mb, which is %u", what,
                     service->options.total_mb);
    else
        fault_format(
            &fault, LPSD_BUSY,
            "no memory is left for the %s: those in use fill grammar_total_mb, which is %u", what,
            service->options.total_mb);
    if (process)
        grammar_process_fail(service, process, &fault);
    else
        tokenizer_fail(service, consumer->tokenizer, &fault);
    supervisor_log(service, fault.message);
}

/* Ends one worker. False if none has to end, or none can. */
static bool memory_reclaim(struct grammar_service *service)
{
    uint64_t bound = (uint64_t)service->options.total_mb << 20;
    uint64_t admission = bound - bound / RESERVE_DIVISOR;
    struct census census = census_take(service);
    if (census.total <= admission)
        return false;
    if (census.cached_grammar.process)
        grammar_cache_destroy(service, census.cached_grammar.process);
    else if (census.cached_tokenizer.tokenizer)
        tokenizer_destroy(service, census.cached_tokenizer.tokenizer);
    else if (census.newcomer.tokenizer)
        consumer_refuse(service, &census.newcomer, admission);
    else if (census.total > bound && census.open_grammar.process)
        consumer_refuse(service, &census.open_grammar, bound);
    else
        return false;
    return true;
}

void grammar_memory_enforce(struct grammar_service *service)
{
    if (service->options.total_mb == 0)
        return;
    uint64_t now = clock_now();
    bool measured = false;
    struct tokenizer *tokenizer;
    struct grammar_process *process;
    LIST_FOREACH (tokenizer, &service->tokenizers, link)
        measured |= worker_measure(service, &tokenizer->worker, now);
    LIST_FOREACH (process, &service->processes, link)
        measured |= worker_measure(service, &process->worker, now);
    while (measured && memory_reclaim(service))
        continue;
}

static void worker_watch(struct grammar_service *service, struct worker_link *worker, uint64_t due)
{
    if (worker->measure_at == 0 && worker->deadline != NO_DEADLINE)
        worker->measure_at = due;
    if (worker->measure_at != 0)
        supervisor_remind(service, worker->measure_at);
}

void grammar_memory_watch(struct grammar_service *service)
{
    if (service->options.total_mb == 0)
        return;
    uint64_t due = clock_after(MEASURE_INTERVAL_NS);
    struct tokenizer *tokenizer;
    struct grammar_process *process;
    LIST_FOREACH (tokenizer, &service->tokenizers, link)
        worker_watch(service, &tokenizer->worker, due);
    LIST_FOREACH (process, &service->processes, link)
        worker_watch(service, &process->worker, due);
}
