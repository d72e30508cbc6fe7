/* The conversation with one grammar's process. */
#include <signal.h>
#include <unistd.h>

#include "grammar/supervisor/job.h"

/* A query that replays or looks ahead gets the time of one more mask for this many tokens. */
#define TOKENS_PER_MASK_TIME 256

/* A query that replays this many tokens is long. */
#define LONG_REPLAY 256

/* A compile is Busy once it has waited for this many times its limit of CPU time. */
#define OVERLOAD_FACTOR 12

static struct matcher *queue_pop(struct matcher_queue *queue)
{
    struct matcher *matcher = STAILQ_FIRST(queue);
    if (matcher)
        STAILQ_REMOVE_HEAD(queue, link);
    return matcher;
}

/* The process works on the first query sent, so that one's time runs. */
static void process_arm(const struct grammar_service *service, struct grammar_process *process)
{
    const struct matcher *first = STAILQ_FIRST(&process->sent);
    uint64_t times =
        first ? 1 + (first->query.append + first->query.count) / TOKENS_PER_MASK_TIME : 0;
    process->worker.deadline =
        first ? clock_after(times * service->options.mask_ms * NS_PER_MS) : NO_DEADLINE;
}

void grammar_process_compile(struct grammar_service *service, struct grammar_process *process,
                             pid_t pid)
{
    struct worker_link *worker = &process->worker;
    const struct grammar_text *text = process->text;
    struct query query = {.type = QUERY_COMPILE, .kind = text->kind, .count = text->size};
    worker->stage = WORKER_LOADING;
    worker->pid = pid;
    worker->deadline = clock_after(service->options.compile_ms * NS_PER_MS);
    process->started_at = clock_now();
    process->cpu_used = 0;
    service->stats.compiles++;
    pthread_mutex_unlock(&service->lock);
    grammar_channel_put(&worker->channel, &query, sizeof query);
    grammar_channel_put(&worker->channel, text->bytes, text->size);
    supervisor_lock(service);
}

bool grammar_process_copy(struct grammar_service *service, struct grammar_process *process,
                          struct grammar_process *source, uint64_t deadline)
{
    struct worker_link *worker = &process->worker;
    struct query query = {.type = QUERY_COPY};
    struct fault fault;
    int other_end;
    if (grammar_channel_open(&worker->channel, service->epoll, &other_end, &fault) != LPSD_OK)
        return false;
    bool asked = grammar_channel_pass(&source->worker.channel, &query, sizeof query, other_end);
    close(other_end);
    if (!asked) {
        grammar_channel_close(&worker->channel);
        return false;
    }
    worker->stage = WORKER_COPYING;
    worker->deadline = deadline;
    process->started_at = clock_now();
    service->wake_pending = true;
    return true;
}

void grammar_process_stop(struct grammar_service *service, struct grammar_process *process)
{
    struct worker_link *worker = &process->worker;
    /* While the process holds its socket open, its pid cannot have been reused. */
    if (worker->pid > 0 && !worker->channel.broken)
        kill(worker->pid, SIGKILL);
    grammar_channel_close(&worker->channel);
    *worker = (struct worker_link){.deadline = NO_DEADLINE, .failure_score = worker->failure_score};
    if (process->tokenizer->forking == process)
        process->tokenizer->forking = NULL;
    process->built = 0;
    STAILQ_CONCAT(&process->sent, &process->waiting);
    STAILQ_CONCAT(&process->waiting, &process->sent);
    service->wake_pending = true;
}

void grammar_process_fail(struct grammar_service *service, struct grammar_process *process,
                          const struct fault *fault)
{
    grammar_process_stop(service, process);
    process->worker.failure_score = 0;
    for (struct matcher *matcher; (matcher = queue_pop(&process->waiting)) != NULL;)
        matcher_fail(service, matcher, fault, false);
}

static void loss_describe(const struct grammar_service *service, bool crashed, const char *work,
                          uint32_t limit_ms, struct fault *fault)
{
    if (crashed)
        fault_format(fault, LPSD_GRAMMAR_ERROR,
                     "the grammar crashed the engine, or needs more than %u MiB %s",
                     service->program.memory_mb, work);
    else
        fault_format(fault, LPSD_GRAMMAR_ERROR, "the grammar took more than %u ms %s", limit_ms,
                     work);
}

static void process_blame_compile(struct grammar_service *service, struct grammar_process *process,
                                  bool crashed)
{
    struct fault fault;
    loss_describe(service, crashed, "to compile", service->options.compile_ms, &fault);
    if (!crashed && process->cpu_used < service->options.compile_ms * NS_PER_MS)
        fault_format(&fault, LPSD_BUSY, "the machine is too busy to compile the grammar");
    process->worker.failure_score += crashed ? FAILURE_CRASH : FAILURE_LIMIT;
    if (process->worker.failure_score >= FAILURE_LIMIT)
        grammar_process_fail(service, process, &fault);
}

static void process_blame_query(struct grammar_service *service, struct grammar_process *process,
                                bool crashed)
{
    struct matcher *matcher = STAILQ_FIRST(&process->sent);
    struct fault fault;
    matcher->failure_score += crashed ? FAILURE_CRASH : FAILURE_STALL;
    if (matcher->failure_score < FAILURE_LIMIT)
        return;
    loss_describe(service, crashed, "for a mask", service->options.mask_ms, &fault);
    queue_pop(&process->sent);
    if (matcher_query_is_current(matcher))
        matcher_fail(service, matcher, &fault, true);
    else
        matcher_dequeue(service, matcher);
}

static void process_on_loss(struct grammar_service *service, struct grammar_process *process)
{
    bool crashed = process->worker.channel.broken;
    pid_t pid = process->worker.pid;
    if (!STAILQ_EMPTY(&process->sent))
        process_blame_query(service, process, crashed);
    else if (process->worker.stage != WORKER_READY && pid != 0)
        process_blame_compile(service, process, crashed);
    grammar_process_stop(service, process);
    if (pid != 0)
        supervisor_log_exit(service, "a grammar", pid, crashed);
}

/* Whether the answer fits the query. A grammar may have corrupted the process that sent it. */
static bool answer_is_sound(const struct grammar_process *process, const struct answer *answer)
{
    const struct matcher *matcher = STAILQ_FIRST(&process->sent);
    enum worker_stage stage = process->worker.stage;
    if (stage != WORKER_LOADING && stage != WORKER_COPYING && !matcher)
        return false;
    if (answer->status != ANSWER_OK || !matcher)
        return answer->size <
               (answer->status == ANSWER_OK ? LPSD_MAX_WARNINGS : FAULT_MESSAGE_SIZE);
    const struct query *query = &matcher->query;
    uint64_t words = query->type == QUERY_MASK     ? matcher->words
                     : query->type == QUERY_DRAFTS ? (uint64_t)answer->count * matcher->words
                     : query->type == QUERY_FORCED ? answer->count
                                                   : 0;
    return answer->count <= query->count && answer->size == words * sizeof(uint32_t);
}

static void process_on_answer(struct grammar_service *service, struct grammar_process *process,
                              const struct answer *answer, const char *payload)
{
    struct fault fault;
    if (process->worker.stage == WORKER_READY) {
        process->has_masked = true;
        matcher_answer(service, queue_pop(&process->sent), answer, payload);
    } else if (answer->status == ANSWER_OK) {
        if (process->worker.stage == WORKER_COPYING) {
            process->worker.pid = (pid_t)answer->count;
            service->stats.cache_hits++;
        }
        process->worker.stage = WORKER_READY;
        process->has_compiled = true;
        process->worker.failure_score = 0;
        process->text->warnings.size = 0;
        process->worker.channel.broken |=
            !bytes_append(&process->text->warnings, payload, answer->size);
    } else {
        fault_format(&fault, answer->status == ANSWER_BUSY ? LPSD_BUSY : LPSD_GRAMMAR_ERROR, "%.*s",
                     (int)answer->size, payload);
        grammar_process_fail(service, process, &fault);
    }
    process_arm(service, process);
}

static void process_receive(struct grammar_service *service, struct grammar_process *process)
{
    struct grammar_channel *channel = &process->worker.channel;
    struct answer answer;
    for (const char *bytes; (bytes = grammar_channel_peek(channel, sizeof answer)) != NULL;) {
        memcpy(&answer, bytes, sizeof answer);
        if (!answer_is_sound(process, &answer)) {
            channel->broken = true;
            return;
        }
        if (!grammar_channel_peek(channel, sizeof answer + answer.size))
            return;
        channel->taken += sizeof answer + answer.size;
        process_on_answer(service, process, &answer, bytes + sizeof answer);
    }
}

static uint32_t tokens_synced(const struct grammar_process *process, const struct matcher *matcher)
{
    return process->built >> matcher->slot & 1 ? matcher->synced : 0;
}

static void process_ask(struct grammar_process *process, struct matcher *matcher)
{
    struct grammar_channel *channel = &process->worker.channel;
    const struct job_row *lookahead = matcher->lookahead;
    uint32_t keep = tokens_synced(process, matcher);
    struct query *query = &matcher->query;
    *query = (struct query){.type = lookahead ? lookahead->job->query_type : QUERY_MASK,
                            .slot = matcher->slot,
                            .keep = keep,
                            .append = bytes_tokens(&matcher->tokens) - keep,
                            .count = lookahead ? lookahead->count : 0};
    grammar_channel_put(channel, query, sizeof *query);
    if (query->append > 0)
        grammar_channel_put(channel, (const uint32_t *)matcher->tokens.data + keep,
                            query->append * sizeof(uint32_t));
    if (lookahead)
        grammar_channel_put(channel, job_row_tokens(lookahead),
                            query_lookahead_words(query) * sizeof(uint32_t));
    matcher->synced = keep + query->append;
    matcher->outdated = false;
    process->built |= UINT64_C(1) << matcher->slot;
    STAILQ_INSERT_TAIL(&process->sent, matcher, link);
}

/* Long replays are sent one at a time. The retries of a call that keeps timing out are then dropped
 * here unsent, and the last one resumes where the first has got to. */
static bool replay_must_wait(const struct grammar_process *process, const struct matcher *matcher)
{
    const struct matcher *sent;
    if (bytes_tokens(&matcher->tokens) - tokens_synced(process, matcher) < LONG_REPLAY)
        return false;
    STAILQ_FOREACH (sent, &process->sent, link)
        if (sent->query.append >= LONG_REPLAY)
            return true;
    return false;
}

static void process_send(struct grammar_service *service, struct grammar_process *process)
{
    struct matcher_queue queue = STAILQ_HEAD_INITIALIZER(queue);
    bool ready = process->worker.stage == WORKER_READY;
    if (ready && (process->built & ~process->live) != 0) {
        struct query sweep = {.type = QUERY_SWEEP, .live = process->live};
        grammar_channel_put(&process->worker.channel, &sweep, sizeof sweep);
        process->built &= process->live;
    }
    STAILQ_CONCAT(&queue, &process->waiting);
    for (struct matcher *matcher; (matcher = queue_pop(&queue)) != NULL;) {
        if (matcher->users == 1 || !matcher_needs_query(matcher))
            matcher_dequeue(service, matcher);
        else if (ready && !replay_must_wait(process, matcher))
            process_ask(process, matcher);
        else
            STAILQ_INSERT_TAIL(&process->waiting, matcher, link);
    }
    if (ready && process->worker.deadline == NO_DEADLINE)
        process_arm(service, process);
}

/* A compile is charged its CPU time, so its deadline moves on by what it has left of that. */
static void compile_extend(const struct grammar_service *service, struct grammar_process *process)
{
    uint64_t limit = service->options.compile_ms * NS_PER_MS;
    clockid_t clock;
    struct timespec used;
    bool known =
        clock_getcpuclockid(process->worker.pid, &clock) == 0 && clock_gettime(clock, &used) == 0;
    process->cpu_used = known ? (uint64_t)used.tv_sec * NS_PER_S + (uint64_t)used.tv_nsec : limit;
    if (process->cpu_used < limit && clock_now() - process->started_at < OVERLOAD_FACTOR * limit)
        process->worker.deadline = clock_after(limit - process->cpu_used + limit / OVERLOAD_FACTOR);
}

void grammar_process_poll(struct grammar_service *service, struct grammar_process *process)
{
    struct worker_link *worker = &process->worker;
    process_receive(service, process);
    if (worker->stage == WORKER_LOADING && clock_now() >= worker->deadline)
        compile_extend(service, process);
    if (worker_is_lost(worker))
        process_on_loss(service, process);
    process_send(service, process);
    supervisor_remind(service, worker->deadline);
}
