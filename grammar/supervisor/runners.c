/* The cache of compiled grammars: which runner a constraint goes to, and which ones are kept. */
#include "grammar/supervisor/service.h"

#define MAX_RUNNERS 4096

struct grammar_text *grammar_text_new(uint32_t kind, const void *bytes, uint32_t size)
{
    struct grammar_text *text = malloc(sizeof *text + size);
    if (!text)
        return NULL;
    text->users = 1;
    text->kind = kind;
    text->size = size;
    if (size > 0)
        memcpy(text->bytes, bytes, size);
    text->hash = bytes_hash(text->bytes, size);
    return text;
}

void grammar_text_release(struct grammar_text *text)
{
    if (text && --text->users == 0)
        free(text);
}

static bool texts_are_equal(const struct grammar_text *a, const struct grammar_text *b)
{
    return a == b || (a->hash == b->hash && a->kind == b->kind && a->size == b->size &&
                      memcmp(a->bytes, b->bytes, a->size) == 0);
}

/* One of the owner's that has room, or else a cached one. */
static struct runner *runner_find(const struct grammar_owner *owner, const struct lexicon *lexicon,
                                  const struct grammar_text *text)
{
    struct runner *cached = NULL;
    struct runner *runner;
    LIST_FOREACH (runner, &owner->service->runners, link) {
        if (runner->lexicon != lexicon || runner->live == UINT64_MAX ||
            (runner->owner ? runner->owner != owner : cached != NULL) ||
            !texts_are_equal(runner->text, text))
            continue;
        if (runner->owner)
            return runner;
        cached = runner;
    }
    return cached;
}

static struct runner *runner_new(struct grammar_service *service, struct lexicon *lexicon,
                                 struct grammar_text *text)
{
    struct runner *runner = calloc(1, sizeof *runner);
    if (!runner)
        return NULL;
    runner->lexicon = lexicon;
    runner->text = text;
    text->users++;
    runner->worker.deadline = NO_DEADLINE;
    STAILQ_INIT(&runner->waiting);
    STAILQ_INIT(&runner->sent);
    LIST_INSERT_HEAD(&service->runners, runner, link);
    service->stats.grammars++;
    return runner;
}

lpsd_code runners_place(struct grammar_owner *owner, struct lexicon *lexicon,
                        struct grammar_text *text, struct matcher *matcher, struct fault *fault)
{
    struct grammar_service *service = owner->service;
    struct runner *runner = runner_find(owner, lexicon, text);
    if ((!runner || !runner->owner) && owner->runners >= service->options.max_grammars)
        return fault_set(fault, LPSD_BUSY, "this client uses %u grammars, which is the limit",
                         owner->runners);
    if (!runner && service->stats.grammars >= MAX_RUNNERS)
        return fault_set(fault, LPSD_BUSY, "%d grammars are in use, which is the limit",
                         MAX_RUNNERS);
    if (runner)
        service->stats.cache_hits++;
    else
        runner = runner_new(service, lexicon, text);
    if (!runner)
        return fault_set(fault, LPSD_NO_MEMORY, "no memory for the grammar");
    if (!runner->owner) {
        runner->owner = owner;
        owner->users++;
        owner->runners++;
        lexicon->users++;
    }
    matcher->runner = runner;
    matcher->slot = (uint32_t)__builtin_ctzll(~runner->live);
    runner->live |= UINT64_C(1) << matcher->slot;
    return LPSD_OK;
}

void runners_vacate(struct grammar_service *service, struct matcher *matcher)
{
    struct runner *runner = matcher->runner;
    runner->live &= ~(UINT64_C(1) << matcher->slot);
    service->restless = true;
    if (runner->live != 0)
        return;
    runner->orphaned = runner->owner->closed;
    runner->owner->runners--;
    handles_release_owner(runner->owner);
    runner->owner = NULL;
    runner->used_at = clock_now();
    lexicon_release(service, runner->lexicon);
}

void runners_destroy(struct grammar_service *service, struct runner *runner)
{
    /* As the service stops, closed constraints may still be queued. */
    runner_fail(service, runner, &(struct fault){.code = LPSD_UNAVAILABLE});
    LIST_REMOVE(runner, link);
    service->stats.grammars--;
    grammar_text_release(runner->text);
    free(runner);
}

void runners_tend(struct grammar_service *service)
{
    struct runner *runner;
    LIST_FOREACH (runner, &service->runners, link)
        runner_tend(service, runner);

    struct runner *oldest = NULL;
    struct runner *next;
    size_t cached = 0;
    for (runner = LIST_FIRST(&service->runners); runner; runner = next) {
        next = LIST_NEXT(runner, link);
        if (runner->owner)
            continue;
        /* A compile goes on after its caller's timeout, or no retry could ever see it end. */
        if (runner->orphaned ? runner->worker.stage != WORKER_READY
                             : runner->worker.stage == WORKER_DOWN)
            runners_destroy(service, runner);
        else if (cached++ == 0 || runner->used_at < oldest->used_at)
            oldest = runner;
    }
    if (cached > service->options.cached_grammars)
        runners_destroy(service, oldest);
}
