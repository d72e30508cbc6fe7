#include "grammar/supervisor/job.h"

lpsd_code matcher_new(struct grammar_owner *owner, struct tokenizer *tokenizer,
                      struct grammar_text *text, struct bytes *tokens, struct matcher **result,
                      struct fault *fault)
{
    uint32_t words = mask_words(tokenizer->vocab);
    struct matcher *matcher = calloc(1, sizeof *matcher + words * sizeof(uint32_t));
    if (!matcher)
        return fault_set(fault, LPSD_NO_MEMORY, "no memory for a constraint");
    if (grammar_cache_place(owner, tokenizer, text, matcher, fault) != LPSD_OK) {
        free(matcher);
        return fault->code;
    }
    matcher->users = 1;
    matcher->words = words;
    matcher->tokens = *tokens;
    *tokens = (struct bytes){0};
    *result = matcher;
    return LPSD_OK;
}

void matcher_release(struct grammar_service *service, struct matcher *matcher)
{
    if (--matcher->users > 0) {
        /* If only the queue is left, its query need not be made. */
        service->wake_pending |= matcher->users == 1 && matcher->queued;
        return;
    }
    grammar_cache_vacate(service, matcher);
    bytes_free(&matcher->tokens);
    free(matcher);
}

lpsd_code matcher_reserve(struct matcher *matcher, size_t more, struct fault *fault)
{
    if (more > GRAMMAR_MAX_TOKENS - bytes_tokens(&matcher->tokens))
        return fault_set(fault, LPSD_INVALID_ARGUMENT,
                         "a constraint at position %u cannot take %zu more tokens; the limit is %d",
                         bytes_tokens(&matcher->tokens), more, GRAMMAR_MAX_TOKENS);
    if (!bytes_reserve(&matcher->tokens, more * sizeof(uint32_t)))
        return fault_set(fault, LPSD_NO_MEMORY, "no memory for a constraint's tokens");
    return LPSD_OK;
}

void matcher_move(struct grammar_service *service, struct matcher *matcher, uint32_t keep,
                  const uint32_t *tokens, uint32_t count)
{
    if (count == 0 && keep == bytes_tokens(&matcher->tokens))
        return;
    matcher->tokens.size = keep * sizeof *tokens;
    bytes_append(&matcher->tokens, tokens, count * sizeof *tokens);
    if (matcher->synced > keep)
        matcher->synced = keep;
    matcher->outdated = true;
    matcher->fresh = false;
    matcher->stuck = false;
    matcher->failure.code = LPSD_OK;
    matcher_request(service, matcher);
}

bool matcher_needs_query(const struct matcher *matcher)
{
    return matcher->lookahead || (!matcher->fresh && matcher->failure.code == LPSD_OK);
}

bool matcher_query_is_current(const struct matcher *matcher)
{
    return matcher->query.type == QUERY_MASK ? !matcher->outdated : matcher->lookahead != NULL;
}

void matcher_request(struct grammar_service *service, struct matcher *matcher)
{
    if (matcher->queued || !matcher_needs_query(matcher))
        return;
    matcher->queued = true;
    matcher->users++;
    STAILQ_INSERT_TAIL(&matcher->process->waiting, matcher, link);
    service->wake_pending = true;
}

void matcher_dequeue(struct grammar_service *service, struct matcher *matcher)
{
    matcher->queued = false;
    matcher->failure_score = 0;
    if (matcher->users > 1)
        matcher_request(service, matcher);
    matcher_release(service, matcher);
}

void matcher_fail(struct grammar_service *service, struct matcher *matcher,
                  const struct fault *fault, bool stuck)
{
    if (matcher->lookahead) {
        grammar_job_take_lookahead(matcher->lookahead, NULL, NULL, fault);
    } else if (!matcher->fresh) {
        matcher->failure = *fault;
        matcher->stuck = stuck;
    }
    matcher_dequeue(service, matcher);
}

void matcher_answer(struct grammar_service *service, struct matcher *matcher,
                    const struct answer *answer, const void *payload)
{
    if (answer->status != ANSWER_OK)
        matcher->synced = 0;
    if (!matcher_query_is_current(matcher)) {
        matcher_dequeue(service, matcher);
        return;
    }
    if (answer->status != ANSWER_OK) {
        struct fault fault;
        fault_format(&fault, LPSD_GRAMMAR_ERROR, "%.*s", (int)answer->size, (const char *)payload);
        matcher_fail(service, matcher, &fault, answer->status == ANSWER_FAILED);
        return;
    }
    if (matcher->lookahead) {
        service->stats.masks += answer->count;
        grammar_job_take_lookahead(matcher->lookahead, answer, payload, NULL);
    } else {
        service->stats.masks++;
        memcpy(matcher->mask, payload, answer->size);
        matcher->fresh = true;
    }
    matcher_dequeue(service, matcher);
}
