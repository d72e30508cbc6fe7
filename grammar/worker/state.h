/* A compiled grammar, and places in it. */
#ifndef LPSD_GRAMMAR_STATE_H
#define LPSD_GRAMMAR_STATE_H

#include "grammar/worker/language.h"

/* The engine never sees the tokens before the grammar opens, nor an EOS, which would ruin a matcher
 * that has stopped. */
struct state {
    struct llg_matcher *matcher; /* NULL for no state */
    uint32_t position;
    uint32_t awaited; /* how many ids of `after` the last tokens were; all, once it has come */
    uint32_t opened;  /* the position at which the grammar began, or has yet to */
    uint32_t floor;   /* the engine has taken one token for each from here on */
    uint32_t ends;    /* EOS tokens */
};

struct compiled_grammar {
    const struct language *language;
    struct state start;
    uint32_t after[LPSD_MAX_AFTER];
    uint32_t after_count;
    bool rewinds;   /* the engine can take its tokens back */
    uint32_t *mask; /* the last one computed */
    struct fault fault;
};

struct state state_clone(const struct compiled_grammar *grammar, const struct state *state);
void state_free(const struct compiled_grammar *grammar, struct state *state);

/* Each may change grammar->mask. After a failure the state can only be freed, and for the first two
 * grammar->fault says why. `tokens` are those that lead to `position`. */
bool state_mask(struct compiled_grammar *grammar, struct state *state);
bool state_advance(struct compiled_grammar *grammar, struct state *state, const uint32_t *tokens);
bool state_rewind(struct compiled_grammar *grammar, struct state *state, const uint32_t *tokens,
                  uint32_t position);

/* "WHAT VERDICT: " and the engine's last error. */
lpsd_code state_fault(const struct compiled_grammar *grammar, struct state *state, const char *what,
                      const char *verdict, struct fault *fault);

#endif
