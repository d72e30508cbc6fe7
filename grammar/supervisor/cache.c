/* The cache of compiled grammars: which process a constraint goes to, and which ones are kept. */
#include "grammar/supervisor/handles.h"

#define MAX_PROCESSES 4096

/* With no place free, a compile starts once the last one has run this long for each that is
 * running. A slow compile so holds up no other for long, and on a busy machine few pile up. */
#define QUEUE_PATIENCE_NS (250 * NS_PER_MS)

struct grammar_text *grammar_text_new(uint32_t kind, const void *bytes, uint32_t size)
{
    struct grammar_text *text = malloc(sizeof *text + size);
    if (!text)
        return NULL;
    text->users = 1;
    text->warnings = (struct bytes){0};
    text->kind = kind;
    text->size = size;
    if (size > 0)
        memcpy(text->bytes, bytes, size);
    text->hash = bytes_hash(text->bytes, size);
    return text;
}

void grammar_text_release(struct grammar_text *text)
{
    if (!text || --text->users > 0)
        return;
    bytes_free(&text->warnings);
    free(text);
}

static bool texts_are_equal(const struct grammar_text *a, const struct grammar_text *b)
{
    return a == b || (a->hash == b->hash && a->kind == b->kind && a->size == b->size &&
                      memcmp(a->bytes, b->bytes, a->size) == 0);
}

/* One of the owner's that has room, or else a cached one. */
static struct grammar_process *process_find(const struct grammar_owner *owner,
                                            const struct tokenizer *tokenizer,
                                            const struct grammar_text *text)
{
    struct grammar_process *cached = NULL;
    struct grammar_process *process;
    LIST_FOREACH (process, &owner->service->processes, link) {
        if (process->tokenizer != tokenizer || process->live == UINT64_MAX ||
            (process->owner ? process->owner != owner : cached != NULL) ||
            !texts_are_equal(process->text, text))
            continue;
        if (process->owner)
            return process;
        cached = process;
    }
    return cached;
}

static struct grammar_process *process_new(struct grammar_service *service,
                                           struct tokenizer *tokenizer, struct grammar_text *text)
{
    struct grammar_process *process = calloc(1, sizeof *process);
    if (!process)
        return NULL;
    process->tokenizer = tokenizer;
    process->text = text;
    text->users++;
    process->worker.deadline = NO_DEADLINE;
    STAILQ_INIT(&process->waiting);
    STAILQ_INIT(&process->sent);
    LIST_INSERT_HEAD(&service->processes, process, link);
    service->stats.grammars++;
    return process;
}

lpsd_code grammar_cache_place(struct grammar_owner *owner, struct tokenizer *tokenizer,
                              struct grammar_text *text, struct matcher *matcher,
                              struct fault *fault)
{
    struct grammar_service *service = owner->service;
    struct grammar_process *process = process_find(owner, tokenizer, text);
    if ((!process || !process->owner) && owner->processes >= service->options.max_grammars)
        return fault_set(fault, LPSD_BUSY, "this client uses %u grammars, which is the limit",
                         owner->processes);
    if (!process && service->stats.grammars >= MAX_PROCESSES)
        return fault_set(fault, LPSD_BUSY, "%d grammars are in use, which is the limit",
                         MAX_PROCESSES);
    if (process)
        service->stats.cache_hits++;
    else
        process = process_new(service, tokenizer, text);
    /* A fork has its parent's warnings at once, even in a process that is still compiling. */
    if (!process ||
        (process->text != text && process->text->warnings.size == 0 &&
         !bytes_append(&process->text->warnings, text->warnings.data, text->warnings.size)))
        return fault_set(fault, LPSD_NO_MEMORY, "no memory for the grammar");
    if (!process->owner) {
        process->owner = owner;
        owner->users++;
        owner->processes++;
        tokenizer->users++;
    }
    matcher->process = process;
    matcher->slot = (uint32_t)__builtin_ctzll(~process->live);
    process->live |= UINT64_C(1) << matcher->slot;
    return LPSD_OK;
}

void grammar_cache_vacate(struct grammar_service *service, struct matcher *matcher)
{
    struct grammar_process *process = matcher->process;
    process->live &= ~(UINT64_C(1) << matcher->slot);
    service->wake_pending = true;
    if (process->live != 0)
        return;
    process->orphaned = process->owner->closed;
    process->owner->processes--;
    handles_release_owner(process->owner);
    process->owner = NULL;
    process->used_at = clock_now();
    tokenizer_drop(service, process->tokenizer);
}

void grammar_cache_destroy(struct grammar_service *service, struct grammar_process *process)
{
    /* As the service stops, closed constraints may still be queued. */
    grammar_process_fail(service, process, &(struct fault){.code = LPSD_UNAVAILABLE});
    LIST_REMOVE(process, link);
    service->stats.grammars--;
    grammar_text_release(process->text);
    free(process);
}

static void queue_count(struct compile_queue *queue, struct grammar_process *process)
{
    enum worker_stage stage = process->worker.stage;
    /* The engine builds its lexer lazily, so the first mask is part of the compile's work. */
    bool working =
        stage == WORKER_LOADING || (!process->has_masked && !STAILQ_EMPTY(&process->sent));
    queue->running += stage == WORKER_FORKING || working;
    if (working && process->started_at > queue->last_start)
        queue->last_start = process->started_at;
    /* The list has the newest first. */
    if (stage == WORKER_DOWN && !STAILQ_EMPTY(&process->waiting))
        queue->next = process;
}

static bool process_is_idle(const struct grammar_process *process)
{
    return process->worker.stage == WORKER_READY && STAILQ_EMPTY(&process->sent);
}

/* The owner's own comes first, so that a client seldom makes another's process fork. Then comes an
 * idle one, and then the oldest, which is the last in the list. */
static struct grammar_process *source_find(const struct grammar_service *service,
                                           const struct grammar_process *process)
{
    struct grammar_process *source = NULL;
    struct grammar_process *other;
    int best = 0;
    LIST_FOREACH (other, &service->processes, link) {
        int rank = 2 * (other->owner == process->owner) + process_is_idle(other);
        if (rank >= best && other->tokenizer == process->tokenizer &&
            other->worker.stage > WORKER_FORKING && texts_are_equal(other->text, process->text)) {
            source = other;
            best = rank;
        }
    }
    return source;
}

/* A source forks once it has compiled and has answered its queries, either of which may be slow. */
static uint64_t copy_deadline(const struct grammar_service *service,
                              const struct grammar_process *source)
{
    /* Its socket may lie unread with a process that hangs, so its failure would close nothing. */
    if (source->worker.stage == WORKER_COPYING)
        return source->worker.deadline;
    if (source->worker.stage == WORKER_LOADING)
        return clock_after(service->options.compile_ms * NS_PER_MS);
    return clock_after(process_is_idle(source) ? service->options.mask_ms * NS_PER_MS
                                               : QUEUE_PATIENCE_NS);
}

/* Only a process's first start is a copy, since what ended it might lie in its source too. */
static bool copy_start(struct grammar_service *service, struct grammar_process *process)
{
    struct grammar_process *source = process->started_at ? NULL : source_find(service, process);
    return source && grammar_process_copy(service, process, source, copy_deadline(service, source));
}

/* Starts the oldest waiting compile of each owner that has a place for it. A burst of compiles so
 * takes few cores from the masks, and waits behind no other client's. */
static void compiles_start(struct grammar_service *service)
{
    struct grammar_process *process;
    LIST_FOREACH (process, &service->processes, link)
        if (process->owner)
            process->owner->compiles = (struct compile_queue){0};
    LIST_FOREACH (process, &service->processes, link)
        if (process->owner)
            queue_count(&process->owner->compiles, process);
    LIST_FOREACH (process, &service->processes, link) {
        const struct compile_queue *queue = process->owner ? &process->owner->compiles : NULL;
        if (!queue || queue->next != process || copy_start(service, process))
            continue;
        uint64_t due = queue->last_start + queue->running * QUEUE_PATIENCE_NS;
        if (queue->running < service->compile_places || clock_now() >= due)
            tokenizer_fork(service, process);
        else
            supervisor_remind(service, due);
    }
}

void grammar_cache_poll(struct grammar_service *service)
{
    struct grammar_process *process;
    LIST_FOREACH (process, &service->processes, link)
        grammar_process_poll(service, process);
    compiles_start(service);

    struct grammar_process *oldest = NULL;
    struct grammar_process *next;
    size_t cached = 0;
    for (process = LIST_FIRST(&service->processes); process; process = next) {
        next = LIST_NEXT(process, link);
        if (process->owner)
            continue;
        /* A compile goes on after its caller's timeout, or no retry could ever see it end. */
        if (process->orphaned ? process->worker.stage != WORKER_READY
                              : process->worker.stage == WORKER_DOWN)
            grammar_cache_destroy(service, process);
        else if (cached++ == 0 || process->used_at < oldest->used_at)
            oldest = process;
    }
    if (cached > service->options.cached_grammars)
        grammar_cache_destroy(service, oldest);
}
