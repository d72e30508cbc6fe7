#include "grammar/worker/serve.h"

#include <unistd.h>

/* The engine's own rollback can leave a stale mask, so going back means replaying from an earlier
 * state. A long replay leaves one this far behind, which keeps the next rollbacks short. */
#define CHECKPOINT_DISTANCE 32

/* The engine renews its lexer's allowance of work only at a mask. A replay computes one this often,
 * or it would run out on tokens that were taken one by one without trouble. */
#define RENEWAL_DISTANCE 64

struct matcher_slot {
    struct bytes tokens;
    struct state now;
    struct state checkpoint;
};

struct grammar_server {
    const struct language *language;
    int socket;
    struct state start;
    struct matcher_slot slots[PROCESS_SLOTS];
    struct bytes input; /* what follows a query, but for the appended tokens */
    struct bytes output;
    struct answer answer;
    uint32_t *mask;
    struct fault fault;
};

/* The supervisor treats an exit as it does a crash, so nothing here unwinds. */
static void require(bool success)
{
    if (!success)
        _exit(EXIT_FAILURE);
}

static void server_read(struct grammar_server *server, void *data, size_t size)
{
    for (size_t at = 0; at < size;) {
        ssize_t count = recv(server->socket, (char *)data + at, size - at, MSG_WAITALL);
        require(count > 0);
        at += (size_t)count;
    }
}

static void server_read_more(struct grammar_server *server, struct bytes *bytes, size_t size)
{
    require(bytes_reserve(bytes, size));
    server_read(server, bytes_end(bytes), size);
    bytes->size += size;
}

static void server_output(struct grammar_server *server, const void *data, size_t size)
{
    require(bytes_append(&server->output, data, size));
}

static void server_reply(struct grammar_server *server, enum answer_status status)
{
    struct bytes *output = &server->output;
    if (status != ANSWER_OK) {
        output->size = sizeof server->answer;
        server_output(server, server->fault.message, strlen(server->fault.message));
    }
    server->answer.status = status;
    server->answer.size = (uint32_t)(output->size - sizeof server->answer);
    memcpy(output->data, &server->answer, sizeof server->answer);
    for (size_t at = 0; at < output->size;) {
        ssize_t count =
            send(server->socket, (char *)output->data + at, output->size - at, MSG_NOSIGNAL);
        require(count > 0);
        at += (size_t)count;
    }
}

static bool server_mask(struct grammar_server *server, struct state *state)
{
    return state_mask(server->language, state, server->mask, &server->fault) == LPSD_OK;
}

static bool server_advance(struct grammar_server *server, struct state *state, uint32_t token)
{
    return state_advance(server->language, state, token, server->mask, &server->fault) == LPSD_OK;
}

static void slot_free(struct grammar_server *server, struct matcher_slot *slot)
{
    state_free(server->language, &slot->now);
    state_free(server->language, &slot->checkpoint);
    bytes_free(&slot->tokens);
}

/* The furthest state of any slot on the way to this one's tokens. A fork finds its parent so. */
static const struct state *slot_find_base(const struct grammar_server *server,
                                          const struct matcher_slot *slot)
{
    const struct state *best = &server->start;
    for (const struct matcher_slot *other = server->slots; other < server->slots + PROCESS_SLOTS;
         other++) {
        const struct state *states[] = {&other->now, &other->checkpoint};
        for (size_t i = 0; i < sizeof states / sizeof states[0]; i++) {
            size_t size = states[i]->position * sizeof(uint32_t);
            if (states[i]->position > best->position && size <= slot->tokens.size &&
                memcmp(other->tokens.data, slot->tokens.data, size) == 0)
                best = states[i];
        }
    }
    return best;
}

static void slot_receive(struct grammar_server *server, struct matcher_slot *slot,
                         const struct query *query)
{
    require(query->keep <= bytes_tokens(&slot->tokens));
    if (slot->now.position > query->keep)
        state_free(server->language, &slot->now);
    if (slot->checkpoint.position > query->keep)
        state_free(server->language, &slot->checkpoint);
    slot->tokens.size = query->keep * sizeof(uint32_t);
    server_read_more(server, &slot->tokens, query->append * sizeof(uint32_t));
}

static bool slot_catch_up(struct grammar_server *server, struct matcher_slot *slot)
{
    const uint32_t *tokens = slot->tokens.data;
    uint32_t count = bytes_tokens(&slot->tokens);
    if (!slot->now.matcher)
        slot->now = state_clone(server->language, slot_find_base(server, slot));
    bool far = count - slot->now.position > 2 * CHECKPOINT_DISTANCE;
    for (uint32_t taken = 1; slot->now.position < count; taken++) {
        if (taken % RENEWAL_DISTANCE == 0 && !server_mask(server, &slot->now))
            return false;
        if (far && count - slot->now.position == CHECKPOINT_DISTANCE) {
            state_free(server->language, &slot->checkpoint);
            slot->checkpoint = state_clone(server->language, &slot->now);
        }
        if (!server_advance(server, &slot->now, tokens[slot->now.position]))
            return false;
    }
    return true;
}

/* The engine fails alike on a forbidden token and at a limit of its own. The mask before the token
 * at which the slot stopped tells them apart. */
static enum answer_status slot_diagnose(struct grammar_server *server, struct matcher_slot *slot)
{
    uint32_t position = slot->now.position;
    uint32_t token = ((const uint32_t *)slot->tokens.data)[position];
    state_free(server->language, &slot->now);
    slot->tokens.size = position * sizeof token;
    if (!slot_catch_up(server, slot) || !server_mask(server, &slot->now) ||
        mask_allows(server->mask, server->language->words, token))
        return ANSWER_FAILED;
    fault_format(&server->fault, LPSD_GRAMMAR_ERROR, TOKEN_FORBIDDEN_FORMAT, token, position);
    return ANSWER_REFUSED;
}

/* The engine's own call for this can write past its buffer, and has no cap on its work. */
static void look_ahead_forced(struct grammar_server *server, struct state *state, uint32_t limit)
{
    const struct language *language = server->language;
    uint32_t token = 0;
    while (language->encodes && server->answer.count < limit && server_mask(server, state) &&
           mask_find_only(server->mask, language->words, &token) &&
           !mask_allows(language->eos_mask, language->words, token) &&
           server_advance(server, state, token)) {
        server_output(server, &token, sizeof token);
        server->answer.count++;
    }
}

/* The supervisor has checked the first token. */
static bool look_ahead_tokens(struct grammar_server *server, struct state *state, bool with_masks)
{
    const uint32_t *tokens = server->input.data;
    uint32_t count = bytes_tokens(&server->input);
    uint32_t words = server->language->words;
    for (uint32_t i = 0; i < count && (i == 0 || mask_allows(server->mask, words, tokens[i]));
         i++) {
        if (!server_advance(server, state, tokens[i]))
            return false;
        if ((with_masks || i + 1 < count) && !server_mask(server, state))
            return false;
        if (with_masks)
            server_output(server, server->mask, words * sizeof *server->mask);
        server->answer.count++;
    }
    return true;
}

/* Looks ahead on a copy. Drafts keep the masks that came before a failure. */
static enum answer_status slot_look_ahead(struct grammar_server *server,
                                          const struct matcher_slot *slot,
                                          const struct query *query)
{
    enum answer_status status = ANSWER_OK;
    struct state state = state_clone(server->language, &slot->now);
    if (query->type == QUERY_FORCED)
        look_ahead_forced(server, &state, query->count);
    else if (!look_ahead_tokens(server, &state, query->type == QUERY_DRAFTS) &&
             query->type == QUERY_CHECK)
        status = ANSWER_FAILED;
    state_free(server->language, &state);
    return status;
}

static enum answer_status slot_answer(struct grammar_server *server, struct matcher_slot *slot,
                                      const struct query *query)
{
    slot_receive(server, slot, query);
    if (query->type == QUERY_CHECK || query->type == QUERY_DRAFTS)
        server_read_more(server, &server->input, query->count * sizeof(uint32_t));
    bool reached = slot_catch_up(server, slot);
    if (reached && query->type != QUERY_MASK)
        return slot_look_ahead(server, slot, query);
    if (reached && server_mask(server, &slot->now)) {
        server_output(server, server->mask, server->language->words * sizeof *server->mask);
        return ANSWER_OK;
    }
    enum answer_status status = reached ? ANSWER_FAILED : slot_diagnose(server, slot);
    slot_free(server, slot);
    return status;
}

static enum answer_status server_compile(struct grammar_server *server, const struct query *query)
{
    server_read_more(server, &server->input, query->count);
    lpsd_code code = state_compile(server->language, query->kind, &server->input, &server->start,
                                   &server->fault);
    bytes_free(&server->input);
    return code == LPSD_OK ? ANSWER_OK : ANSWER_REFUSED;
}

static void server_sweep(struct grammar_server *server, uint64_t live)
{
    for (uint32_t i = 0; i < PROCESS_SLOTS; i++)
        if (!(live >> i & 1))
            slot_free(server, &server->slots[i]);
}

static void server_listen(struct grammar_server *server, struct query *query)
{
    server_read(server, query, sizeof *query);
    bytes_clear(&server->input);
    bytes_clear(&server->output);
    server->answer = (struct answer){0};
    server_output(server, &server->answer, sizeof server->answer);
}

_Noreturn void serve_busy(const struct fault *fault, int socket)
{
    struct grammar_server server = {.socket = socket, .fault = *fault};
    for (;;) {
        struct query query;
        server_listen(&server, &query);
        server_read_more(&server, &server.input, query.count);
        server_reply(&server, ANSWER_BUSY);
    }
}

_Noreturn void serve_grammar(const struct language *language, int socket)
{
    struct grammar_server server = {.language = language, .socket = socket};
    server.mask = calloc(language->words, sizeof *server.mask);
    require(server.mask != NULL);
    for (;;) {
        struct query query;
        server_listen(&server, &query);
        if (query.type == QUERY_SWEEP)
            server_sweep(&server, query.live);
        else if (query.type == QUERY_COMPILE)
            server_reply(&server, server_compile(&server, &query));
        else
            server_reply(&server, slot_answer(&server, &server.slots[query.slot], &query));
    }
}
