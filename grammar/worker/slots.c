#include "grammar/worker/slots.h"

#include <unistd.h>

/* A grammar that cannot be rewound goes back by replaying from an earlier state. A long replay
 * leaves one this far behind, which keeps the next rollbacks short. */
#define CHECKPOINT_DISTANCE 32

/* The engine renews its lexer's allowance of work only at a mask. A replay computes one this often,
 * or it would run out on tokens that were taken one by one without trouble. */
#define RENEWAL_DISTANCE 64

/* A shorter output is replayed sooner than a retry could time out. */
#define LEAST_RETIRED 128

static uint32_t common_prefix(const uint32_t *a, const uint32_t *b, uint32_t most)
{
    uint32_t count = most > 0 && memcmp(a, b, most * sizeof *a) == 0 ? most : 0;
    while (count < most && a[count] == b[count])
        count++;
    return count;
}

static void state_cut_back(struct slot_table *table, struct state *state, const uint32_t *tokens,
                           uint32_t position)
{
    if (state->position > position && !state_rewind(&table->grammar, state, tokens, position))
        state_free(&table->grammar, state);
}

void slot_set_tokens(struct slot_table *table, struct matcher_slot *slot, uint32_t keep,
                     const uint32_t *tokens, uint32_t count)
{
    uint32_t held = bytes_tokens(&slot->tokens);
    if (keep > held || !bytes_reserve(&slot->tokens, count * sizeof *tokens))
        _exit(EXIT_FAILURE);
    uint32_t shared = keep + common_prefix((const uint32_t *)slot->tokens.data + keep, tokens,
                                           count < held - keep ? count : held - keep);
    state_cut_back(table, &slot->now, slot->tokens.data, shared);
    if (slot->checkpoint.position > shared)
        state_free(&table->grammar, &slot->checkpoint);
    slot->tokens.size = keep * sizeof *tokens;
    bytes_append(&slot->tokens, tokens, count * sizeof *tokens);
}

/* Starts from the state, of any slot, that shares the most tokens with this one. A fork finds its
 * parent so, and a reopened constraint its retired self. */
static void slot_start(struct slot_table *table, struct matcher_slot *slot)
{
    struct compiled_grammar *grammar = &table->grammar;
    uint32_t count = bytes_tokens(&slot->tokens);
    struct state *best = &grammar->start;
    uint32_t best_shared = 0;
    bool retired = false;
    for (uint32_t i = 0; i < 4 * PROCESS_SLOTS; i++) {
        struct matcher_slot *other = &table->slots[i / 2];
        struct state *state = i % 2 ? &other->checkpoint : &other->now;
        uint32_t shared = common_prefix(other->tokens.data, slot->tokens.data,
                                        state->position < count ? state->position : count);
        bool near = shared == state->position || (grammar->rewinds && shared > state->position / 2);
        if (near && shared > best_shared) {
            best = state;
            best_shared = shared;
            retired = i / 2 >= PROCESS_SLOTS;
        }
    }
    slot->now = retired ? *best : state_clone(grammar, best);
    if (retired)
        *best = (struct state){0};
    state_cut_back(table, &slot->now, slot->tokens.data, best_shared);
    if (!slot->now.matcher)
        slot->now = state_clone(grammar, &grammar->start);
}

void slot_mark(struct slot_table *table, struct matcher_slot *slot)
{
    if (table->grammar.rewinds)
        return;
    state_free(&table->grammar, &slot->checkpoint);
    slot->checkpoint = state_clone(&table->grammar, &slot->now);
}

bool slot_catch_up(struct slot_table *table, struct matcher_slot *slot)
{
    uint32_t count = bytes_tokens(&slot->tokens);
    if (!slot->now.matcher)
        slot_start(table, slot);
    bool far = count - slot->now.position > 2 * CHECKPOINT_DISTANCE;
    for (uint32_t taken = 1; slot->now.position < count; taken++) {
        if (taken % RENEWAL_DISTANCE == 0 && !state_mask(&table->grammar, &slot->now))
            return false;
        if (far && count - slot->now.position == CHECKPOINT_DISTANCE)
            slot_mark(table, slot);
        if (!state_advance(&table->grammar, &slot->now, slot->tokens.data))
            return false;
    }
    return true;
}

void slot_free(struct slot_table *table, struct matcher_slot *slot)
{
    state_free(&table->grammar, &slot->now);
    state_free(&table->grammar, &slot->checkpoint);
    bytes_free(&slot->tokens);
}

void slot_retire(struct slot_table *table, struct matcher_slot *slot)
{
    if (slot->now.position >= LEAST_RETIRED) {
        struct matcher_slot *spare =
            &table->slots[PROCESS_SLOTS + table->retired++ % PROCESS_SLOTS];
        struct matcher_slot oldest = *spare;
        *spare = *slot;
        *slot = oldest;
    }
    slot_free(table, slot);
}

void slots_forget_retired(struct slot_table *table)
{
    for (uint32_t i = PROCESS_SLOTS; i < 2 * PROCESS_SLOTS; i++)
        slot_free(table, &table->slots[i]);
    table->retired = 0;
}
