#include "clients/lib/remote/control.h"

#include <stdlib.h>
#include <string.h>

#define USUAL_DESCRIPTION_SIZE ((size_t)256 << 10U)
#define MAX_DESCRIPTION_SIZE ((size_t)1 << 30U)

static size_t padded(size_t bytes)
{
    return (bytes + REQUEST_ALIGN - 1) / REQUEST_ALIGN * REQUEST_ALIGN;
}

/* Takes `bytes` from the front of an area, and fills them from `source` unless that is NULL. */
static lpsdpb_Range area_take(struct area *area, const void *source, size_t bytes)
{
    if (bytes == 0)
        return (lpsdpb_Range){0};
    lpsdpb_Range range = {area->region, area->offset, bytes};
    if (source != NULL)
        memcpy(area->data, source, bytes);
    area->data += padded(bytes);
    area->offset += padded(bytes);
    return range;
}

lpsd_code control_describe(struct request_slot *slot, size_t *room, uint64_t deadline, char **json,
                           struct fault *fault)
{
    struct area area;
    if (*room == 0)
        *room = USUAL_DESCRIPTION_SIZE;
    lpsd_code code = slot_reserve(slot, *room, NULL, deadline, &area, fault);
    if (code != LPSD_OK)
        return code;
    const char *text = area.data;
    lpsdpb_Call message = {.which_body = lpsdpb_Call_describe_tag,
                           .body.describe = {true, area_take(&area, NULL, *room)}};
    code = slot_ask(slot, &message, deadline, fault);
    if (code != LPSD_OK)
        return code;

    uint64_t size = slot->exchange.count;
    if (size > MAX_DESCRIPTION_SIZE)
        return fault_set(fault, LPSD_PROTOCOL_ERROR, "the daemon's status has over %zu bytes",
                         MAX_DESCRIPTION_SIZE);
    if (size > *room) {
        *room = 2 * size;
        return LPSD_PENDING;
    }
    char *copy = strndup(text, size);
    if (copy == NULL)
        return fault_memory(fault, "a description");
    *json = copy;
    return LPSD_OK;
}

static void answer_read(struct grammar_request *request, const struct exchange *exchange,
                        const char *output)
{
    struct grammar_call *call = &request->call;
    call->opened = exchange->grammar.opened;
    call->vocab = exchange->grammar.vocab;
    call->position = exchange->grammar.position;
    call->accepting = exchange->grammar.accepting;
    call->done = exchange->grammar.done;
    grammar_request_deliver(request, output, exchange->count);
}

lpsd_code control_grammar(struct request_slot *slot, struct grammar_request *request,
                          struct fault *fault)
{
    const struct grammar_call *call = &request->call;
    size_t tokens_size = call->token_count * sizeof(uint32_t);
    size_t lens_size = call->len_count * sizeof(uint32_t);
    size_t out_size = request->capacity * sizeof(uint32_t);
    size_t size = padded(call->text_len) + padded(tokens_size) + padded(lens_size) + out_size;
    struct area area;
    lpsd_code code = slot_reserve(slot, size, NULL, request->deadline, &area, fault);
    if (code != LPSD_OK)
        return code;

    lpsdpb_Call message = {.which_body = lpsdpb_Call_grammar_tag};
    lpsdpb_Grammar *body = &message.body.grammar;
    body->op = call->op;
    body->handle = call->handle;
    body->kind = call->kind;
    body->count = call->count;
    body->deadline_ns = link_deadline(&slot->session->link, request->deadline);
    body->has_text = body->has_tokens = body->has_lens = body->has_out = true;
    body->text = area_take(&area, call->text, call->text_len);
    body->tokens = area_take(&area, call->tokens, tokens_size);
    body->lens = area_take(&area, call->lens, lens_size);
    const char *output = area.data;
    body->out = area_take(&area, NULL, out_size);

    code = slot_ask(slot, &message, request->deadline, fault);
    /* The library has checked the kind, so only an older daemon can find fault with it. */
    if (code == LPSD_INVALID_ARGUMENT && call->kind > LPSD_LARK &&
        strstr(fault->message, "no grammar's"))
        return fault_set(fault, LPSD_UNSUPPORTED,
                         "the daemon is too old for this kind of constraint, or for its settings");
    if (code == LPSD_OK)
        answer_read(request, &slot->exchange, output);
    return code;
}
