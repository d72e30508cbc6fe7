#include <stdlib.h>
#include <string.h>

#include "clients/lib/core.h"

#define FIRST_SOURCE_SIZE SIZE_THROUGH(lpsd_tokenizer_source, eos_count)

void grammar_request_deliver(struct grammar_request *request, const void *words, size_t count)
{
    request->output_count = count < request->capacity ? count : request->capacity;
    if (request->output_count > 0)
        memcpy(request->output, words, request->output_count * sizeof(uint32_t));
}

void handle_close(lpsd_sampler *sampler, struct handle *handle)
{
    struct fault fault;
    if (handle->epoch != 0 && sampler_enter(sampler, &fault) == LPSD_OK) {
        sampler->ops->grammar_close(sampler, *handle);
        sampler_leave(sampler);
    }
    handle->epoch = 0;
}

lpsd_code tokenizer_restore(lpsd_tokenizer *tokenizer, uint32_t epoch, uint64_t deadline,
                            uint64_t *number, struct fault *fault)
{
    lpsd_sampler *sampler = tokenizer->sampler;
    struct handle *kept = &tokenizer->handles[epoch == EPOCH_EMBEDDED];
    sampler_lock(sampler);
    struct handle known = *kept;
    sampler_unlock(sampler);
    *number = known.number;
    if (known.epoch == epoch)
        return LPSD_OK;

    struct grammar_request request = {
        .call = tokenizer->source, .epoch = epoch, .deadline = deadline};
    lpsd_code code = sampler->ops->grammar_ask(sampler, &request, fault);
    if (code != LPSD_OK)
        return code;
    struct handle own = {request.call.opened, epoch};

    sampler_lock(sampler);
    if (tokenizer->vocab == 0)
        tokenizer->vocab = request.call.vocab;
    if (kept->epoch < epoch)
        *kept = own;
    known = kept->epoch == epoch ? *kept : own;
    sampler_unlock(sampler);
    if (known.number != own.number) /* another thread was faster */
        handle_close(sampler, &own);
    *number = known.number;
    return LPSD_OK;
}

static void tokenizer_free(lpsd_tokenizer *tokenizer)
{
    free((void *)tokenizer->source.text);
    free((void *)tokenizer->source.tokens);
    free((void *)tokenizer->source.lens);
    free(tokenizer);
}

void tokenizer_hold(lpsd_tokenizer *tokenizer)
{
    sampler_lock(tokenizer->sampler);
    tokenizer->users++;
    sampler_unlock(tokenizer->sampler);
}

void tokenizer_release(lpsd_tokenizer *tokenizer)
{
    sampler_lock(tokenizer->sampler);
    bool last = --tokenizer->users == 0;
    if (last)
        LIST_REMOVE(tokenizer, entry);
    sampler_unlock(tokenizer->sampler);
    if (last) {
        handle_close(tokenizer->sampler, &tokenizer->handles[0]);
        handle_close(tokenizer->sampler, &tokenizer->handles[1]);
        tokenizer_free(tokenizer);
    }
}

void tokenizers_destroy(lpsd_sampler *sampler)
{
    lpsd_tokenizer *next = LIST_FIRST(&sampler->grammars.tokenizers);
    while (next != NULL) {
        lpsd_tokenizer *tokenizer = next;
        next = LIST_NEXT(tokenizer, entry);
        tokenizer_free(tokenizer);
    }
}

/* Checks what must hold before anything is copied, and says it in the service's terms. */
static lpsd_code source_read(const lpsd_tokenizer_source *source, struct grammar_call *call,
                             struct fault *fault)
{
    if ((source->json != NULL) == (source->token_lens != NULL))
        return fault_set(fault, LPSD_INVALID_ARGUMENT,
                         "source needs either json or token_lens, and has %s",
                         source->json != NULL ? "both" : "neither");
    if (source->eos == NULL || source->eos_count < 1 || source->eos_count > GRAMMAR_MAX_EOS)
        return fault_set(fault, LPSD_INVALID_ARGUMENT, "eos has %zu ids; it takes 1 to %d",
                         source->eos != NULL ? source->eos_count : 0, GRAMMAR_MAX_EOS);
    *call = (struct grammar_call){.op = GRAMMAR_TOKENIZER,
                                  .text = source->json,
                                  .text_len = source->json_len,
                                  .tokens = source->eos,
                                  .token_count = source->eos_count};
    if (source->json == NULL) {
        if (source->token_count < 1 || source->token_count > LPSD_MAX_VOCAB)
            return fault_set(fault, LPSD_INVALID_ARGUMENT, "token_count is %u, outside 1 to %d",
                             source->token_count, LPSD_MAX_VOCAB);
        call->text = source->token_bytes;
        call->text_len = 0;
        call->lens = source->token_lens;
        call->len_count = source->token_count;
        for (uint32_t i = 0; i < source->token_count; i++)
            call->text_len += source->token_lens[i];
    }
    if (call->text == NULL && call->text_len > 0)
        return fault_null(fault, "token_bytes");
    if (call->text_len > GRAMMAR_MAX_TOKENIZER_BYTES)
        return fault_set(fault, LPSD_INVALID_ARGUMENT,
                         "the tokenizer has %zu bytes; the limit is %u", call->text_len,
                         GRAMMAR_MAX_TOKENIZER_BYTES);
    return LPSD_OK;
}

static lpsd_tokenizer *tokenizer_new(lpsd_sampler *sampler, const struct grammar_call *source)
{
    lpsd_tokenizer *tokenizer = calloc(1, sizeof *tokenizer);
    if (tokenizer == NULL)
        return NULL;
    struct grammar_call *own = &tokenizer->source;
    *own = *source;
    own->text = memory_copy(source->text, source->text_len);
    own->tokens = memory_copy(source->tokens, source->token_count * sizeof(uint32_t));
    if (source->lens != NULL)
        own->lens = memory_copy(source->lens, source->len_count * sizeof(uint32_t));
    if (own->text == NULL || own->tokens == NULL || (source->lens != NULL && own->lens == NULL)) {
        tokenizer_free(tokenizer);
        return NULL;
    }
    tokenizer->sampler = sampler;
    tokenizer->users = 1;
    sampler_lock(sampler);
    LIST_INSERT_HEAD(&sampler->grammars.tokenizers, tokenizer, entry);
    sampler_unlock(sampler);
    return tokenizer;
}

static lpsd_code tokenizer_open(lpsd_sampler *sampler, const struct grammar_call *source,
                                lpsd_tokenizer **opened, struct fault *fault)
{
    lpsd_tokenizer *tokenizer = tokenizer_new(sampler, source);
    if (tokenizer == NULL)
        return fault_memory(fault, "a tokenizer");
    lpsd_code code = grammar_reach(tokenizer, NULL, NULL, sampler_deadline(sampler, 0), fault);
    if (code == LPSD_OK)
        *opened = tokenizer;
    else
        tokenizer_release(tokenizer);
    return code;
}

lpsd_code lpsd_tokenizer_open(lpsd_sampler *sampler, const lpsd_tokenizer_source *source,
                              lpsd_tokenizer **tokenizer)
{
    struct fault *fault = thread_fault();
    lpsd_tokenizer_source copy;
    struct grammar_call call;
    if (tokenizer == NULL)
        return fault_null(fault, "tokenizer");
    lpsd_code code = sized_copy(&copy, sizeof copy, source, FIRST_SOURCE_SIZE, "source", fault);
    if (code == LPSD_OK)
        code = source_read(&copy, &call, fault);
    if (code == LPSD_OK)
        code = sampler_enter(sampler, fault);
    if (code != LPSD_OK)
        return code;
    code = tokenizer_open(sampler, &call, tokenizer, fault);
    sampler_leave(sampler);
    return code;
}

uint32_t lpsd_tokenizer_vocab(const lpsd_tokenizer *tokenizer)
{
    return tokenizer != NULL ? tokenizer->vocab : 0;
}

void lpsd_tokenizer_close(lpsd_tokenizer *tokenizer)
{
    if (tokenizer != NULL && sampler_is_ours(tokenizer->sampler))
        tokenizer_release(tokenizer);
}
