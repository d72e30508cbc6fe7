/* The constraints of one grammar process: each one's tokens, and its state at or before their end.
 */
#ifndef LPSD_GRAMMAR_SLOTS_H
#define LPSD_GRAMMAR_SLOTS_H

#include "grammar/worker/state.h"

/* After a lookahead, `tokens` goes on past the constraint's own. The next query keeps what it
 * shares with those, so drafts that were accepted are not taken twice. */
struct matcher_slot {
    struct bytes tokens;
    struct state now;
    struct state checkpoint; /* only if the grammar cannot be rewound */
};

/* The first PROCESS_SLOTS are the supervisor's. The others hold long outputs whose handles were
 * closed, since a client that timed out opens its constraint again. */
struct slot_table {
    struct compiled_grammar grammar;
    struct matcher_slot slots[2 * PROCESS_SLOTS];
    uint32_t retired; /* since the last slots_forget_retired */
};

/* Makes the slot's tokens its first `keep`, and then `count` others. It exits without memory. */
void slot_set_tokens(struct slot_table *table, struct matcher_slot *slot, uint32_t keep,
                     const uint32_t *tokens, uint32_t count);

/* Brings slot->now to the end of the tokens. After a failure it is at the one that failed. */
bool slot_catch_up(struct slot_table *table, struct matcher_slot *slot);

/* Call it before a lookahead, so that the slot can come back from that without a replay. */
void slot_mark(struct slot_table *table, struct matcher_slot *slot);

void slot_free(struct slot_table *table, struct matcher_slot *slot);
void slot_retire(struct slot_table *table, struct matcher_slot *slot);
void slots_forget_retired(struct slot_table *table);

#endif
