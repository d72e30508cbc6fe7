/* Readies a new daemon for a sampler's constraints, on a thread that no call waits for. What is
 * left for a constraint's next use is to replay its tokens. */
#include "clients/lib/core.h"
#include "core/base/clock.h"

/* Holds the next tokenizer that has been opened, or the first after NULL. */
static lpsd_tokenizer *tokenizer_hold_next(lpsd_sampler *sampler, const lpsd_tokenizer *last)
{
    sampler_lock(sampler);
    lpsd_tokenizer *next =
        last != NULL ? LIST_NEXT(last, entry) : LIST_FIRST(&sampler->grammars.tokenizers);
    while (next != NULL && next->vocab == 0)
        next = LIST_NEXT(next, entry);
    if (next != NULL)
        next->users++;
    sampler_unlock(sampler);
    return next;
}

static lpsd_code tokenizers_warm(lpsd_sampler *sampler, uint32_t epoch, struct fault *fault)
{
    lpsd_code code = LPSD_OK;
    for (lpsd_tokenizer *tokenizer = tokenizer_hold_next(sampler, NULL); tokenizer != NULL;) {
        uint64_t number;
        code = tokenizer_restore(tokenizer, epoch, NO_DEADLINE, &number, fault);
        lpsd_tokenizer *next = code == LPSD_OK ? tokenizer_hold_next(sampler, tokenizer) : NULL;
        tokenizer_release(tokenizer);
        tokenizer = next;
    }
    return code;
}

/* What is needed to compile a constraint's grammar, which outlives the constraint. */
struct grammar_copy {
    uint64_t id;
    lpsd_tokenizer *tokenizer; /* held */
    uint32_t kind;
    struct bytes text;
};

/* Copies the grammar of the constraint that is next older than copy->id. False if there is none. */
static bool grammar_copy_older(lpsd_sampler *sampler, struct grammar_copy *copy)
{
    const struct sorted *table = &sampler->grammars.constraints;
    copy->text.size = 0;
    sampler_lock(sampler);
    size_t older = sorted_rank(table, copy->id - 1);
    const lpsd_constraint *constraint = older > 0 ? sorted_at(table, older - 1)->value : NULL;
    bool copied =
        constraint != NULL && bytes_append(&copy->text, constraint->text, constraint->text_len);
    if (copied) {
        copy->id = constraint->id;
        copy->kind = constraint->kind;
        copy->tokenizer = constraint->tokenizer;
        copy->tokenizer->users++;
    }
    sampler_unlock(sampler);
    return copied;
}

/* Opens the grammar, and appends its handle to `handles`. */
static lpsd_code grammar_warm(const struct grammar_copy *copy, uint32_t epoch,
                              struct bytes *handles, struct fault *fault)
{
    lpsd_sampler *sampler = copy->tokenizer->sampler;
    struct grammar_request request = {.call = {.op = GRAMMAR_OPEN,
                                               .kind = copy->kind,
                                               .text = copy->text.data,
                                               .text_len = copy->text.size},
                                      .epoch = epoch,
                                      .deadline = NO_DEADLINE};
    lpsd_code code =
        tokenizer_restore(copy->tokenizer, epoch, NO_DEADLINE, &request.call.handle, fault);
    if (code == LPSD_OK)
        code = sampler->ops->grammar_ask(sampler, &request, fault);
    struct handle handle = {request.call.opened, epoch};
    if (code == LPSD_OK && !bytes_append(handles, &handle, sizeof handle))
        handle_close(sampler, &handle);
    /* The constraint may be one that is being opened right now, with a bad grammar. */
    return code == LPSD_GRAMMAR_ERROR ? LPSD_OK : code;
}

lpsd_code grammars_warm(lpsd_sampler *sampler, uint32_t epoch, struct fault *fault)
{
    lpsd_code code = tokenizers_warm(sampler, epoch, fault);
    struct grammar_copy copy = {.id = UINT64_MAX};
    struct bytes handles = {0};
    while (code == LPSD_OK && grammar_copy_older(sampler, &copy)) {
        code = grammar_warm(&copy, epoch, &handles, fault);
        tokenizer_release(copy.tokenizer);
    }
    /* Holding them all at once has shown that they fit. The grammars stay in the daemon's cache. */
    for (size_t i = 0; i < handles.size / sizeof(struct handle); i++)
        handle_close(sampler, (struct handle *)handles.data + i);
    bytes_free(&handles);
    bytes_free(&copy.text);
    return code;
}
