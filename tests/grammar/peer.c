#include "tests/grammar/peer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static _Noreturn void peer_quit(const struct fault *fault)
{
    fprintf(stderr, "%s\n", fault->message);
    abort();
}

struct grammar_service *scripted_service(struct grammar_options options)
{
    struct grammar_service *service = NULL;
    struct fault fault;
    options.worker = SCRIPTED_WORKER;
    options.engine = SCRIPTED_ENGINE;
    if (grammar_service_new(&options, &service, &fault) != LPSD_OK)
        peer_quit(&fault);
    return service;
}

struct grammar_call tokenizer_call(const uint32_t *eos)
{
    static const uint32_t LENS[SCRIPTED_VOCAB] = {1};
    return (struct grammar_call){.op = GRAMMAR_TOKENIZER,
                                 .text = "a",
                                 .text_len = 1,
                                 .lens = LENS,
                                 .len_count = SCRIPTED_VOCAB,
                                 .tokens = eos,
                                 .token_count = 1};
}

struct grammar_call open_call(const struct peer *peer, const char *script)
{
    return (struct grammar_call){.op = GRAMMAR_OPEN,
                                 .handle = peer->tokenizer,
                                 .kind = LPSD_REGEX,
                                 .text = script,
                                 .text_len = strlen(script)};
}

void peer_init(struct peer *peer, struct grammar_service *service)
{
    *peer = (struct peer){.owner = grammar_owner_new(service),
                          .job = grammar_job_new(service, NULL, NULL)};
    if (peer_call(peer, tokenizer_call(&(uint32_t){SCRIPTED_EOS})) != LPSD_OK)
        peer_quit(&peer->fault);
    peer->tokenizer = peer->call.opened;
}

void peer_destroy(struct peer *peer)
{
    grammar_job_free(peer->job);
    grammar_owner_free(peer->owner);
    memset(peer, 0, sizeof *peer);
}

lpsd_code peer_call(struct peer *peer, struct grammar_call call)
{
    peer->call = call;
    return grammar_call(peer->owner, peer->job, &peer->call, NO_DEADLINE, &peer->fault);
}

uint64_t peer_open(struct peer *peer, const char *script)
{
    return peer_call(peer, open_call(peer, script)) == LPSD_OK ? peer->call.opened : 0;
}

uint32_t peer_mask(struct peer *peer, uint64_t handle)
{
    struct grammar_call call = {.op = GRAMMAR_MASK, .handle = handle};
    return peer_call(peer, call) == LPSD_OK ? peer->call.output[0] : 0;
}

void peer_plan(struct peer *peer, const uint64_t *handles, uint32_t count)
{
    peer->task = (struct task){.op = LPSD_OP_SAMPLE, .count = count, .positions = 1};
    peer->task.args.logits = lpsd_table(NULL, LPSD_F32, count, SCRIPTED_VOCAB);
    peer->task.args.constraints = lpsd_column(handles, LPSD_U64, count);
}

lpsd_code peer_prepare(struct peer *peer, const uint64_t *handles, uint32_t count)
{
    peer_plan(peer, handles, count);
    return grammar_prepare(peer->owner, peer->job, &peer->task, NULL, NO_DEADLINE, &peer->fault);
}

uint32_t peer_row_mask(const struct peer *peer, uint32_t row)
{
    const lpsd_array *masks = &peer->task.grammar_masks;
    int32_t index = ((const int32_t *)peer->task.grammar_rows.data)[row];
    if (index < 0)
        return index == GRAMMAR_ROW_FAILED ? 0 : UINT32_MAX;
    return ((const uint32_t *)masks->data)[(size_t)index * masks->cols];
}

lpsd_code peer_commit(struct peer *peer, const int32_t *tokens)
{
    lpsd_array results = lpsd_column(tokens, LPSD_I32, peer->task.count);
    lpsd_code code = grammar_commit(peer->job, &results, &peer->fault);
    grammar_finish(peer->job);
    return code;
}
