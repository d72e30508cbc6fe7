/* What the library remembers of each constraint, and how it rebuilds one from that. */
#include <stdlib.h>

#include "clients/lib/core.h"

#define FIRST_CAPACITY 64

/* Ids are unique in the process, so that another sampler's is never taken for one's own. They start
 * high, so that a small number given by mistake names nothing. */
static _Atomic uint64_t next_id = UINT64_C(1) << 24U;

lpsd_constraint *constraint_find(lpsd_sampler *sampler, uint64_t id)
{
    lpsd_constraint *constraint = sorted_find(&sampler->grammars.constraints, id);
    return constraint != NULL && !constraint->closed ? constraint : NULL;
}

static void record_free(lpsd_constraint *constraint)
{
    free(constraint->text);
    free(constraint->tokens);
    free(constraint);
}

lpsd_code constraint_new(lpsd_tokenizer *tokenizer, const lpsd_constraint_source *source,
                         lpsd_constraint **constraint, struct fault *fault)
{
    lpsd_sampler *sampler = tokenizer->sampler;
    lpsd_constraint *made = calloc(1, sizeof *made);
    if (made == NULL)
        return fault_memory(fault, "a constraint");
    made->sampler = sampler;
    made->id = atomic_fetch_add(&next_id, 1);
    made->tokenizer = tokenizer;
    made->kind = source->kind;
    made->text = memory_copy(source->text, source->text_len);
    made->text_len = source->text_len;
    made->tokens = memory_copy(source->tokens, source->token_count * sizeof(uint32_t));
    made->position = made->capacity = source->token_count;

    sampler_lock(sampler);
    bool listed = made->text != NULL && made->tokens != NULL &&
                  sorted_insert(&sampler->grammars.constraints, made->id, made);
    sampler_unlock(sampler);
    if (!listed) {
        record_free(made);
        return fault_memory(fault, "a constraint");
    }
    tokenizer_hold(tokenizer);
    *constraint = made;
    return LPSD_OK;
}

void constraint_free(lpsd_constraint *constraint)
{
    lpsd_sampler *sampler = constraint->sampler;
    sampler_lock(sampler);
    sorted_remove(&sampler->grammars.constraints, constraint->id);
    sampler_unlock(sampler);
    handle_close(sampler, &constraint->handle);
    tokenizer_release(constraint->tokenizer);
    record_free(constraint);
}

void constraints_destroy(lpsd_sampler *sampler)
{
    struct sorted *table = &sampler->grammars.constraints;
    for (size_t i = 0; i < sorted_count(table); i++)
        record_free(sorted_at(table, i)->value);
    bytes_free(&table->entries);
}

void constraint_abandon(lpsd_constraint *constraint, bool changes)
{
    /* A change can then reach only the old handle. A reader may share it with calls in flight. */
    if (changes)
        handle_close(constraint->sampler, &constraint->handle);
    else
        constraint->abandoned = true;
}

lpsd_code constraint_prepare_change(lpsd_constraint *constraint, size_t more, struct fault *fault)
{
    if (constraint->abandoned)
        handle_close(constraint->sampler, &constraint->handle);
    constraint->abandoned = false;
    if (more <= constraint->capacity - constraint->position)
        return LPSD_OK;
    size_t capacity = 2 * constraint->position + more + FIRST_CAPACITY;
    uint32_t *grown = realloc(constraint->tokens, capacity * sizeof *grown);
    if (grown == NULL)
        return fault_memory(fault, "a constraint's tokens");
    constraint->tokens = grown;
    constraint->capacity = capacity;
    return LPSD_OK;
}

lpsd_code constraint_restore(lpsd_constraint *constraint, uint32_t epoch, uint64_t deadline,
                             struct fault *fault)
{
    if (constraint->handle.epoch == epoch)
        return LPSD_OK;
    handle_close(constraint->sampler, &constraint->handle);
    struct grammar_request request = {.call = {.op = GRAMMAR_OPEN,
                                               .kind = constraint->kind,
                                               .text = constraint->text,
                                               .text_len = constraint->text_len,
                                               .tokens = constraint->tokens,
                                               .token_count = constraint->position},
                                      .epoch = epoch,
                                      .deadline = deadline};
    lpsd_code code =
        tokenizer_restore(constraint->tokenizer, epoch, deadline, &request.call.handle, fault);
    if (code == LPSD_OK)
        code = constraint->sampler->ops->grammar_ask(constraint->sampler, &request, fault);
    if (code == LPSD_OK)
        constraint->handle = (struct handle){request.call.opened, epoch};
    return code;
}

static lpsd_code grammar_try(lpsd_tokenizer *tokenizer, lpsd_constraint *constraint,
                             struct grammar_request *request, uint64_t deadline,
                             struct fault *fault)
{
    lpsd_sampler *sampler = tokenizer->sampler;
    uint32_t epoch;
    uint64_t number;
    lpsd_code code = sampler->ops->grammar_epoch(sampler, deadline, &epoch, fault);
    if (code == LPSD_OK)
        code = constraint != NULL ? constraint_restore(constraint, epoch, deadline, fault)
                                  : tokenizer_restore(tokenizer, epoch, deadline, &number, fault);
    if (code != LPSD_OK || constraint == NULL || request == NULL)
        return code;
    request->call.handle = constraint->handle.number;
    request->epoch = epoch;
    request->deadline = deadline;
    code = sampler->ops->grammar_ask(sampler, request, fault);
    if (code == LPSD_TIMEOUT)
        constraint_abandon(constraint, grammar_request_changes(request));
    return code;
}

lpsd_code grammar_reach(lpsd_tokenizer *tokenizer, lpsd_constraint *constraint,
                        struct grammar_request *request, uint64_t deadline, struct fault *fault)
{
    lpsd_code code = LPSD_PENDING;
    while (code == LPSD_PENDING)
        code = grammar_try(tokenizer, constraint, request, deadline, fault);
    return code;
}
