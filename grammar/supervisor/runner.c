/* The conversation with one grammar's process. */
#include <signal.h>

#include "grammar/supervisor/service.h"

/* A query that replays or walks tokens gets one more mask's time for each so many. */
#define TOKENS_PER_MASK_TIME 256

static struct matcher *queue_pop(struct matcher_queue *queue)
{
    struct matcher *matcher = STAILQ_FIRST(queue);
    if (matcher)
        STAILQ_REMOVE_HEAD(queue, link);
    return matcher;
}

/* The process works on the first query sent, so that one's time runs. */
static void runner_arm(const struct grammar_service *service, struct runner *runner)
{
    const struct matcher *first = STAILQ_FIRST(&runner->sent);
    uint64_t times =
        first ? 1 + (first->query.append + first->query.count) / TOKENS_PER_MASK_TIME : 0;
    runner->worker.deadline =
        first ? clock_after(times * service->options.mask_ms * NS_PER_MS) : NO_DEADLINE;
}

void runner_compile(struct grammar_service *service, struct runner *runner, pid_t pid)
{
    struct worker *worker = &runner->worker;
    const struct grammar_text *text = runner->text;
    struct query query = {.type = QUERY_COMPILE, .kind = text->kind, .count = text->size};
    worker->stage = WORKER_LOADING;
    worker->pid = pid;
    worker->deadline = clock_after(service->options.compile_ms * NS_PER_MS);
    service->stats.compiles++;
    pthread_mutex_unlock(&service->lock);
    grammar_channel_put(&worker->channel, &query, sizeof query);
    grammar_channel_put(&worker->channel, text->bytes, text->size);
    supervisor_lock(service);
}

void runner_stop(struct grammar_service *service, struct runner *runner)
{
    struct worker *worker = &runner->worker;
    /* While it holds its socket, the pid is its own. */
    if (worker->pid > 0 && !worker->channel.broken)
        kill(worker->pid, SIGKILL);
    grammar_channel_close(&worker->channel);
    *worker = (struct worker){.deadline = NO_DEADLINE, .strikes = worker->strikes};
    if (runner->lexicon->forking == runner)
        runner->lexicon->forking = NULL;
    runner->built = 0;
    STAILQ_CONCAT(&runner->sent, &runner->waiting);
    STAILQ_CONCAT(&runner->waiting, &runner->sent);
    service->restless = true;
}

void runner_fail(struct grammar_service *service, struct runner *runner, const struct fault *fault)
{
    runner_stop(service, runner);
    runner->worker.strikes = 0;
    for (struct matcher *matcher; (matcher = queue_pop(&runner->waiting)) != NULL;)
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

static void runner_blame_compile(struct grammar_service *service, struct runner *runner,
                                 bool crashed)
{
    struct fault fault;
    loss_describe(service, crashed, "to compile", service->options.compile_ms, &fault);
    runner->worker.strikes += crashed ? STRIKES_CRASH : STRIKES_OUT;
    if (runner->worker.strikes >= STRIKES_OUT)
        runner_fail(service, runner, &fault);
}

static void runner_blame_query(struct grammar_service *service, struct runner *runner, bool crashed)
{
    struct matcher *matcher = STAILQ_FIRST(&runner->sent);
    struct fault fault;
    matcher->strikes += crashed ? STRIKES_CRASH : STRIKES_STALL;
    if (matcher->strikes < STRIKES_OUT)
        return;
    loss_describe(service, crashed, "for a mask", service->options.mask_ms, &fault);
    queue_pop(&runner->sent);
    if (matcher_query_is_current(matcher))
        matcher_fail(service, matcher, &fault, true);
    else
        matcher_dequeue(service, matcher);
}

static void runner_lose(struct grammar_service *service, struct runner *runner)
{
    bool crashed = runner->worker.channel.broken;
    pid_t pid = runner->worker.pid;
    if (!STAILQ_EMPTY(&runner->sent))
        runner_blame_query(service, runner, crashed);
    else if (runner->worker.stage != WORKER_READY && pid != 0)
        runner_blame_compile(service, runner, crashed);
    runner_stop(service, runner);
    if (pid != 0)
        supervisor_mourn(service, "a grammar", pid, crashed);
}

/* The most that a sound process could send now. It may have been corrupted by its grammar. */
static bool answer_is_sound(const struct runner *runner, const struct answer *answer)
{
    const struct matcher *matcher = STAILQ_FIRST(&runner->sent);
    if (runner->worker.stage != WORKER_LOADING && !matcher)
        return false;
    if (answer->status != ANSWER_OK || !matcher)
        return answer->size < FAULT_MESSAGE_SIZE;
    const struct query *query = &matcher->query;
    uint64_t words = query->type == QUERY_MASK     ? matcher->words
                     : query->type == QUERY_DRAFTS ? (uint64_t)answer->count * matcher->words
                     : query->type == QUERY_FORCED ? answer->count
                                                   : 0;
    return answer->count <= query->count && answer->size == words * sizeof(uint32_t);
}

static void runner_hear(struct grammar_service *service, struct runner *runner,
                        const struct answer *answer, const char *payload)
{
    struct fault fault;
    if (runner->worker.stage == WORKER_READY) {
        matcher_answer(service, queue_pop(&runner->sent), answer, payload);
    } else if (answer->status == ANSWER_OK) {
        runner->worker.stage = WORKER_READY;
        runner->worker.strikes = 0;
    } else {
        fault_format(&fault, answer->status == ANSWER_BUSY ? LPSD_BUSY : LPSD_GRAMMAR_ERROR, "%.*s",
                     (int)answer->size, payload);
        runner_fail(service, runner, &fault);
    }
    runner_arm(service, runner);
}

static void runner_receive(struct grammar_service *service, struct runner *runner)
{
    struct grammar_channel *channel = &runner->worker.channel;
    struct answer answer;
    for (const char *bytes; (bytes = grammar_channel_peek(channel, sizeof answer)) != NULL;) {
        memcpy(&answer, bytes, sizeof answer);
        if (!answer_is_sound(runner, &answer)) {
            channel->broken = true;
            return;
        }
        if (!grammar_channel_peek(channel, sizeof answer + answer.size))
            return;
        channel->taken += sizeof answer + answer.size;
        runner_hear(service, runner, &answer, bytes + sizeof answer);
    }
}

static void runner_ask(struct runner *runner, struct matcher *matcher)
{
    struct grammar_channel *channel = &runner->worker.channel;
    const struct job_row *walker = matcher->walker;
    uint64_t bit = UINT64_C(1) << matcher->slot;
    uint32_t keep = runner->built & bit ? matcher->synced : 0;
    struct query *query = &matcher->query;
    *query = (struct query){.type = walker ? walker->job->walk : QUERY_MASK,
                            .slot = matcher->slot,
                            .keep = keep,
                            .append = bytes_tokens(&matcher->tokens) - keep,
                            .count = walker ? walker->count : 0};
    grammar_channel_put(channel, query, sizeof *query);
    if (query->append > 0)
        grammar_channel_put(channel, (const uint32_t *)matcher->tokens.data + keep,
                            query->append * sizeof(uint32_t));
    if (walker && query->type != QUERY_FORCED)
        grammar_channel_put(channel, job_row_tokens(walker), query->count * sizeof(uint32_t));
    matcher->synced = keep + query->append;
    matcher->outdated = false;
    runner->built |= bit;
    STAILQ_INSERT_TAIL(&runner->sent, matcher, link);
}

static void runner_send(struct grammar_service *service, struct runner *runner)
{
    struct matcher_queue queue = STAILQ_HEAD_INITIALIZER(queue);
    bool ready = runner->worker.stage == WORKER_READY;
    STAILQ_CONCAT(&queue, &runner->waiting);
    for (struct matcher *matcher; (matcher = queue_pop(&queue)) != NULL;) {
        if (matcher->users == 1 || !matcher_has_question(matcher))
            matcher_dequeue(service, matcher);
        else if (ready)
            runner_ask(runner, matcher);
        else
            STAILQ_INSERT_TAIL(&runner->waiting, matcher, link);
    }
    if (ready && (runner->built & ~runner->live) != 0) {
        struct query sweep = {.type = QUERY_SWEEP, .live = runner->live};
        grammar_channel_put(&runner->worker.channel, &sweep, sizeof sweep);
        runner->built &= runner->live;
    }
    if (ready && runner->worker.deadline == NO_DEADLINE)
        runner_arm(service, runner);
}

void runner_tend(struct grammar_service *service, struct runner *runner)
{
    struct worker *worker = &runner->worker;
    runner_receive(service, runner);
    if (worker_is_lost(worker))
        runner_lose(service, runner);
    runner_send(service, runner);
    if (worker->stage == WORKER_DOWN && !STAILQ_EMPTY(&runner->waiting))
        lexicon_fork(service, runner);
    supervisor_remind(service, worker->deadline);
}
