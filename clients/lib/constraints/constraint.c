/* The public functions on a constraint. */
#include <stdio.h>
#include <string.h>

#include "clients/lib/core.h"
#include "core/base/portable.h"

#define FIRST_SOURCE_SIZE SIZE_THROUGH(lpsd_constraint_source, timeout_ns)
#define FIRST_STATE_SIZE SIZE_THROUGH(lpsd_constraint_state, done)

_Static_assert(LPSD_MAX_FORCED == GRAMMAR_MAX_FORCED, "the public limit is the service's");

static lpsd_code tokens_check(const uint32_t *tokens, size_t count, size_t position,
                              struct fault *fault)
{
    if (tokens == NULL && count > 0)
        return fault_null(fault, "tokens");
    if (position > GRAMMAR_MAX_TOKENS || count > GRAMMAR_MAX_TOKENS - position)
        return fault_set(fault, LPSD_INVALID_ARGUMENT,
                         "tokens has %zu ids after %zu; a constraint takes %d in all", count,
                         position, GRAMMAR_MAX_TOKENS);
    return LPSD_OK;
}

static lpsd_code source_check(const lpsd_constraint_source *source, struct fault *fault)
{
    if (source->kind < LPSD_JSON_SCHEMA || source->kind > GRAMMAR_LAST_KIND)
        return fault_set(fault, LPSD_INVALID_ARGUMENT, "kind is %u, which is no lpsd_grammar_kind",
                         source->kind);
    if (source->text == NULL)
        return fault_null(fault, "text");
    if (source->text_len > GRAMMAR_MAX_TEXT_BYTES)
        return fault_set(fault, LPSD_GRAMMAR_ERROR, "the grammar has %zu bytes; the limit is %u",
                         source->text_len, GRAMMAR_MAX_TEXT_BYTES);
    if (source->after == NULL && source->after_count > 0)
        return fault_null(fault, "after");
    if (source->reserved != 0)
        return fault_set(fault, LPSD_INVALID_ARGUMENT, "reserved is %u, and must be 0",
                         source->reserved);
    return tokens_check(source->tokens, source->token_count, 0, fault);
}

/* Moves any settings to the front of the source's text, which then lies in `packed`. A source
 * without them stays one that every daemon knows. */
static lpsd_code source_pack(lpsd_constraint_source *source, struct bytes *packed,
                             struct fault *fault)
{
    struct grammar_settings settings = {
        sizeof settings, source->flags, source->max_whitespace, source->tool_format,
        source->after_count < UINT32_MAX ? (uint32_t)source->after_count : UINT32_MAX};
    if (grammar_settings_check(&settings, LPSD_INVALID_ARGUMENT, fault) != LPSD_OK)
        return fault->code;
    if ((settings.flags | settings.max_whitespace | settings.tool_format | settings.after_count) ==
        0)
        return LPSD_OK;
    if (!bytes_append(packed, &settings, sizeof settings) ||
        !bytes_append(packed, source->after, source->after_count * sizeof *source->after) ||
        !bytes_append(packed, source->text, source->text_len))
        return fault_memory(fault, "a constraint");
    source->kind += GRAMMAR_WITH_SETTINGS;
    source->text = packed->data;
    source->text_len = packed->size;
    return LPSD_OK;
}

lpsd_code lpsd_constraint_open(lpsd_tokenizer *tokenizer, const lpsd_constraint_source *source,
                               lpsd_constraint **constraint)
{
    struct fault *fault = thread_fault();
    lpsd_constraint_source copy;
    if (tokenizer == NULL || constraint == NULL)
        return fault_null(fault, tokenizer == NULL ? "tokenizer" : "constraint");
    lpsd_sampler *sampler = tokenizer->sampler;
    lpsd_code code = sized_copy(&copy, sizeof copy, source, FIRST_SOURCE_SIZE, "source", fault);
    if (code == LPSD_OK)
        code = source_check(&copy, fault);
    if (code == LPSD_OK)
        code = sampler_enter(sampler, fault);
    if (code != LPSD_OK)
        return code;

    lpsd_constraint *made = NULL;
    struct bytes packed = {0};
    code = source_pack(&copy, &packed, fault);
    if (code == LPSD_OK)
        code = constraint_new(tokenizer, &copy, &made, fault);
    bytes_free(&packed);
    if (code == LPSD_OK)
        code =
            grammar_reach(tokenizer, made, NULL, sampler_deadline(sampler, copy.timeout_ns), fault);
    if (code == LPSD_OK)
        *constraint = made;
    else if (made != NULL)
        constraint_free(made);
    sampler_leave(sampler);
    return code;
}

static lpsd_code constraint_check_idle(lpsd_constraint *constraint, bool changes,
                                       struct fault *fault)
{
    sampler_lock(constraint->sampler);
    bool busy = changes ? constraint->calls > 0 : constraint->committing;
    sampler_unlock(constraint->sampler);
    if (busy)
        return fault_set(fault, LPSD_INVALID_ARGUMENT,
                         "the constraint is in use by a call that is still in flight");
    return LPSD_OK;
}

static lpsd_code constraint_ask(lpsd_constraint *constraint, struct grammar_request *request,
                                struct fault *fault)
{
    if (constraint == NULL)
        return fault_null(fault, "constraint");
    lpsd_sampler *sampler = constraint->sampler;
    lpsd_code code = sampler_enter(sampler, fault);
    if (code != LPSD_OK)
        return code;
    bool changes = grammar_request_changes(request);
    code = constraint_check_idle(constraint, changes, fault);
    if (code == LPSD_OK && changes)
        code = constraint_prepare_change(constraint, request->call.token_count, fault);
    if (code == LPSD_OK)
        code = grammar_reach(constraint->tokenizer, constraint, request,
                             sampler_deadline(sampler, 0), fault);
    sampler_leave(sampler);
    return code;
}

uint64_t lpsd_constraint_id(const lpsd_constraint *constraint)
{
    return constraint != NULL ? constraint->id : 0;
}

size_t lpsd_constraint_position(const lpsd_constraint *constraint)
{
    return constraint != NULL ? constraint->position : 0;
}

lpsd_code lpsd_constraint_get_state(lpsd_constraint *constraint, lpsd_constraint_state *state)
{
    struct fault *fault = thread_fault();
    struct grammar_request request = {.call.op = GRAMMAR_STATE};
    lpsd_code code = sized_check(state, FIRST_STATE_SIZE, "state", fault);
    if (code == LPSD_OK)
        code = constraint_ask(constraint, &request, fault);
    if (code != LPSD_OK)
        return code;
    lpsd_constraint_state known = {.size = state->size,
                                   .position = (uint32_t)constraint->position,
                                   .accepting = request.call.accepting,
                                   .done = request.call.done};
    memset(state, 0, known.size);
    memcpy(state, &known, known.size < sizeof known ? known.size : sizeof known);
    return LPSD_OK;
}

lpsd_code lpsd_constraint_warnings(lpsd_constraint *constraint, char *text, size_t size)
{
    struct fault *fault = thread_fault();
    uint32_t words[LPSD_MAX_WARNINGS / sizeof(uint32_t)];
    if (text == NULL)
        return fault_null(fault, "text");
    struct grammar_request request = {
        .call.op = GRAMMAR_WARNINGS, .output = words, .capacity = sizeof words / sizeof *words};
    lpsd_code code = constraint_ask(constraint, &request, fault);
    if (code == LPSD_OK)
        snprintf(text, size, "%.*s", (int)(request.output_count * sizeof *words),
                 (const char *)words);
    return code;
}

lpsd_code lpsd_constraint_mask(lpsd_constraint *constraint, uint32_t *words, size_t word_count)
{
    struct fault *fault = thread_fault();
    if (constraint == NULL || words == NULL)
        return fault_null(fault, constraint == NULL ? "constraint" : "words");
    size_t known = mask_words(constraint->tokenizer->vocab);
    struct grammar_request request = {.call.op = GRAMMAR_MASK,
                                      .output = words,
                                      .capacity = word_count < known ? word_count : known};
    lpsd_code code = constraint_ask(constraint, &request, fault);
    if (code == LPSD_OK)
        memset(words + request.output_count, 0,
               (word_count - request.output_count) * sizeof *words);
    return code;
}

lpsd_code lpsd_constraint_commit(lpsd_constraint *constraint, const uint32_t *tokens, size_t count)
{
    struct fault *fault = thread_fault();
    struct grammar_request request = {
        .call = {.op = GRAMMAR_COMMIT, .tokens = tokens, .token_count = count}};
    lpsd_code code = tokens_check(tokens, count, lpsd_constraint_position(constraint), fault);
    if (code == LPSD_OK)
        code = constraint_ask(constraint, &request, fault);
    if (code == LPSD_OK && count > 0) {
        memcpy(constraint->tokens + constraint->position, tokens, count * sizeof *tokens);
        constraint->position += count;
    }
    return code;
}

lpsd_code lpsd_constraint_forced(lpsd_constraint *constraint, uint32_t *tokens, size_t capacity,
                                 size_t *count)
{
    struct fault *fault = thread_fault();
    if (count == NULL || (tokens == NULL && capacity > 0))
        return fault_null(fault, count == NULL ? "count" : "tokens");
    if (capacity > LPSD_MAX_FORCED)
        capacity = LPSD_MAX_FORCED;
    struct grammar_request request = {
        .call = {.op = GRAMMAR_FORCED, .count = capacity}, .output = tokens, .capacity = capacity};
    lpsd_code code = constraint_ask(constraint, &request, fault);
    if (code == LPSD_OK)
        *count = request.output_count;
    return code;
}

lpsd_code lpsd_constraint_rollback(lpsd_constraint *constraint, size_t count)
{
    struct fault *fault = thread_fault();
    if (constraint == NULL)
        return fault_null(fault, "constraint");
    if (count > constraint->position)
        return fault_set(fault, LPSD_INVALID_ARGUMENT,
                         "count is %zu, but only %zu tokens were committed", count,
                         constraint->position);
    struct grammar_request request = {.call = {.op = GRAMMAR_ROLLBACK, .count = count}};
    lpsd_code code = constraint_ask(constraint, &request, fault);
    if (code == LPSD_OK)
        constraint->position -= count;
    return code;
}

lpsd_code lpsd_constraint_reset(lpsd_constraint *constraint)
{
    return lpsd_constraint_rollback(constraint, lpsd_constraint_position(constraint));
}

lpsd_code lpsd_constraint_fork(lpsd_constraint *constraint, lpsd_constraint **copy)
{
    struct fault *fault = thread_fault();
    if (copy == NULL)
        return fault_null(fault, "copy");
    struct grammar_request request = {.call.op = GRAMMAR_FORK};
    lpsd_code code = constraint_ask(constraint, &request, fault);
    if (code != LPSD_OK)
        return code;

    struct handle handle = {request.call.opened, request.epoch};
    lpsd_constraint_source source = {.kind = constraint->kind,
                                     .text = constraint->text,
                                     .text_len = constraint->text_len,
                                     .tokens = constraint->tokens,
                                     .token_count = constraint->position};
    code = constraint_new(constraint->tokenizer, &source, copy, fault);
    if (code == LPSD_OK)
        (*copy)->handle = handle;
    else
        handle_close(constraint->sampler, &handle);
    return code;
}

void lpsd_constraint_close(lpsd_constraint *constraint)
{
    if (constraint == NULL || !sampler_is_ours(constraint->sampler))
        return;
    sampler_lock(constraint->sampler);
    constraint->closed = true;
    bool unused = constraint->calls == 0;
    sampler_unlock(constraint->sampler);
    if (unused)
        constraint_free(constraint);
}
