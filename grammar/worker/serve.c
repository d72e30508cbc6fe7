#include "grammar/worker/serve.h"

#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "grammar/worker/compile.h"

/* Retired slots are freed once no query has come for this long. */
#define RETIREMENT_MS 10000

#define ADOPTION_POLL_US 100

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

bool rights_receive(int socket, void *data, size_t size, int *fd)
{
    union worker_rights rights;
    struct iovec part = {data, size};
    struct msghdr message = rights_message(&rights, &part);
    *fd = -1;
    if (recvmsg(socket, &message, MSG_WAITALL) != (ssize_t)size)
        return false;
    if (CMSG_FIRSTHDR(&message))
        memcpy(fd, CMSG_DATA(&rights.header), sizeof *fd);
    return true;
}

static void server_read_input(struct grammar_server *server, size_t size)
{
    bytes_clear(&server->input);
    require(bytes_reserve(&server->input, size));
    server_read(server, server->input.data, size);
    server->input.size = size;
}

static void server_output(struct grammar_server *server, const void *data, size_t size)
{
    require(bytes_append(&server->output, data, size));
}

static void server_output_mask(struct grammar_server *server)
{
    const struct compiled_grammar *grammar = &server->table.grammar;
    server_output(server, grammar->mask, grammar->language->words * sizeof *grammar->mask);
}

/* Gives the descriptor that came with the query, or -1. */
static int server_listen(struct grammar_server *server, struct query *query)
{
    int fd;
    if (server->table.retired > 0 &&
        poll(&(struct pollfd){server->socket, POLLIN, 0}, 1, RETIREMENT_MS) == 0)
        slots_forget_retired(&server->table);
    require(rights_receive(server->socket, query, sizeof *query, &fd));
    bytes_clear(&server->output);
    server->answer = (struct answer){0};
    server_output(server, &server->answer, sizeof server->answer);
    return fd;
}

static void server_reply(struct grammar_server *server)
{
    struct bytes *output = &server->output;
    const char *message = server->table.grammar.fault.message;
    if (server->answer.status != ANSWER_OK) {
        output->size = sizeof server->answer;
        server_output(server, message, strlen(message));
    }
    server->answer.size = (uint32_t)(output->size - sizeof server->answer);
    memcpy(output->data, &server->answer, sizeof server->answer);
    for (size_t at = 0; at < output->size;) {
        ssize_t count =
            send(server->socket, (char *)output->data + at, output->size - at, MSG_NOSIGNAL);
        require(count > 0);
        at += (size_t)count;
    }
}

/* The engine fails alike on a forbidden token and at a limit of its own. The mask before the token
 * at which the slot stopped tells them apart. */
static enum answer_status slot_diagnose(struct slot_table *table, struct matcher_slot *slot)
{
    struct compiled_grammar *grammar = &table->grammar;
    uint32_t position = slot->now.position;
    uint32_t token = ((const uint32_t *)slot->tokens.data)[position];
    state_free(grammar, &slot->now);
    slot_set_tokens(table, slot, position, NULL, 0);
    if (!slot_catch_up(table, slot) || !state_mask(grammar, &slot->now) ||
        mask_allows(grammar->mask, grammar->language->words, token))
        return ANSWER_FAILED;
    fault_format(&grammar->fault, LPSD_GRAMMAR_ERROR, TOKEN_FORBIDDEN_FORMAT, token, position);
    return ANSWER_REFUSED;
}

/* Takes the slot to its first `keep` tokens and `count` others, and perhaps computes the mask. */
static bool slot_visit(struct slot_table *table, struct matcher_slot *slot, uint32_t keep,
                       const uint32_t *tokens, uint32_t count, bool with_mask)
{
    slot_set_tokens(table, slot, keep, tokens, count);
    if (slot_catch_up(table, slot) && (!with_mask || state_mask(&table->grammar, &slot->now)))
        return true;
    state_free(&table->grammar, &slot->now);
    return false;
}

/* The engine's own call for this can write past its buffer, and has no cap on its work. */
static void look_ahead_forced(struct grammar_server *server, struct matcher_slot *slot,
                              uint32_t limit)
{
    struct slot_table *table = &server->table;
    const struct language *language = table->grammar.language;
    uint32_t token = 0;
    bool masked = language->encodes && slot_visit(table, slot, slot->now.position, NULL, 0, true);
    while (masked && server->answer.count < limit &&
           mask_find_only(table->grammar.mask, language->words, &token) &&
           !mask_allows(language->eos_mask, language->words, token)) {
        server_output(server, &token, sizeof token);
        server->answer.count++;
        masked = slot_visit(table, slot, slot->now.position, &token, 1, true);
    }
}

/* Counts the tokens that are allowed. The supervisor has checked the first. */
static bool look_ahead_check(struct grammar_server *server, struct matcher_slot *slot,
                             const uint32_t *tokens, uint32_t count)
{
    struct slot_table *table = &server->table;
    uint32_t words = table->grammar.language->words;
    for (uint32_t i = 0;
         i < count && (i == 0 || mask_allows(table->grammar.mask, words, tokens[i]));
         i++, server->answer.count++)
        if (!slot_visit(table, slot, slot->now.position, &tokens[i], 1, i + 1 < count))
            return false;
    return true;
}

/* Gives the mask after each draft, which is empty if the draft cannot be reached. The answer ends
 * with the last mask that is not. */
static void look_ahead_drafts(struct grammar_server *server, struct matcher_slot *slot,
                              const uint32_t *tokens, uint32_t count)
{
    struct slot_table *table = &server->table;
    const uint32_t *parents = tokens + count;
    uint32_t words = table->grammar.language->words;
    uint32_t base = slot->now.position;
    size_t mask_size = words * sizeof(uint32_t);
    require(count <= LPSD_MAX_DRAFTS && bytes_reserve(&server->output, count * mask_size));
    uint32_t *masks = bytes_end(&server->output);
    for (uint32_t i = 0; i < count; i++) {
        uint32_t path[LPSD_MAX_DRAFTS];
        uint32_t *start = path + LPSD_MAX_DRAFTS;
        bool reached = parents[i] == DRAFT_ROOT ||
                       (parents[i] < server->answer.count &&
                        mask_allows(masks + (size_t)parents[i] * words, words, tokens[i]));
        for (uint32_t at = i; reached && at != DRAFT_ROOT; at = parents[at])
            *--start = tokens[at];
        if (!reached ||
            !slot_visit(table, slot, base, start, (uint32_t)(path + LPSD_MAX_DRAFTS - start), true))
            continue;
        memset(bytes_end(&server->output), 0, (i - server->answer.count) * mask_size);
        server->output.size += (i - server->answer.count) * mask_size;
        server_output_mask(server);
        server->answer.count = i + 1;
    }
}

static enum answer_status slot_answer(struct grammar_server *server, struct matcher_slot *slot,
                                      const struct query *query)
{
    struct slot_table *table = &server->table;
    server_read_input(server,
                      ((size_t)query->append + query_lookahead_words(query)) * sizeof(uint32_t));
    const uint32_t *ahead = (const uint32_t *)server->input.data + query->append;
    if (query->keep == 0)
        slot_retire(table, slot);
    slot_set_tokens(table, slot, query->keep, server->input.data, query->append);
    bool reached = slot_catch_up(table, slot);
    if (!reached || (query->type == QUERY_MASK && !state_mask(&table->grammar, &slot->now))) {
        enum answer_status status = reached ? ANSWER_FAILED : slot_diagnose(table, slot);
        slot_free(table, slot);
        return status;
    }
    if (query->type == QUERY_MASK) {
        server_output_mask(server);
        return ANSWER_OK;
    }
    slot_mark(table, slot);
    if (query->type == QUERY_CHECK)
        return look_ahead_check(server, slot, ahead, query->count) ? ANSWER_OK : ANSWER_FAILED;
    if (query->type == QUERY_FORCED)
        look_ahead_forced(server, slot, query->count);
    else
        look_ahead_drafts(server, slot, ahead, query->count);
    return ANSWER_OK;
}

void serve_compile(struct grammar_server *server, const struct fault *refusal)
{
    struct compiled_grammar *grammar = &server->table.grammar;
    struct query query;
    grammar->mask = calloc(grammar->language->words, sizeof *grammar->mask);
    require(grammar->mask != NULL);
    server_listen(server, &query);
    server_read_input(server, query.count);
    if (refusal) {
        grammar->fault = *refusal;
        server->outcome = ANSWER_BUSY;
    } else if (grammar_compile(grammar, query.kind, &server->input, &server->warnings,
                               &grammar->fault) != LPSD_OK) {
        server->outcome = ANSWER_REFUSED;
    }
    bytes_free(&server->input);
}

static void server_greet(struct grammar_server *server)
{
    server->answer.status = server->outcome;
    server_output(server, server->warnings.data, server->warnings.size);
    server_reply(server);
}

static void server_sweep(struct grammar_server *server, uint64_t live)
{
    for (uint32_t i = 0; i < PROCESS_SLOTS; i++)
        if (!(live >> i & 1))
            slot_retire(&server->table, &server->table.slots[i]);
}

/* The copy returns too, and serves `socket`. A go-between forks it and exits, so that the
 * tokenizer's worker adopts it, and it outlives this process. */
static void server_copy(struct grammar_server *server, int socket)
{
    pid_t worker = getppid();
    if (socket < 0 || fork() != 0) {
        close(socket);
        return;
    }
    close(server->socket);
    server->socket = socket;
    pid_t between = getpid();
    if (fork() != 0)
        _exit(EXIT_SUCCESS);
    while (getppid() == between)
        usleep(ADOPTION_POLL_US);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    require(getppid() == worker);
    server_sweep(server, 0);
    server->answer.count = (uint32_t)getpid();
    server_greet(server);
}

_Noreturn void serve_queries(struct grammar_server *server)
{
    server_greet(server);
    for (;;) {
        struct query query;
        int socket = server_listen(server, &query);
        if (query.type == QUERY_COPY) {
            server_copy(server, socket);
        } else if (query.type == QUERY_SWEEP) {
            server_sweep(server, query.live);
        } else {
            server->answer.status = slot_answer(server, &server->table.slots[query.slot], &query);
            server_reply(server);
        }
    }
}
