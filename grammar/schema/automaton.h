/* A regex as a nondeterministic automaton, by Thompson's construction. */
#ifndef LPSD_GRAMMAR_AUTOMATON_H
#define LPSD_GRAMMAR_AUTOMATON_H

#include "grammar/translate/ranges.h"

#define AUTOMATON_MAX_STATES 4096

enum automaton_condition {
    ON_NOTHING,
    ON_CHARACTER,
    AT_START,
    AT_END
};

struct automaton_edge {
    struct automaton_edge *next; /* from the same state */
    enum automaton_condition condition;
    struct ranges characters;
    uint32_t to;
};

/* It starts in state 0. */
struct automaton {
    struct automaton_edge *edges[AUTOMATON_MAX_STATES];
    uint32_t count;
    uint32_t final;
};

/* NULL for a pattern that is too large, or has more than classes, groups, repeats and anchors. */
const struct automaton *automaton_of_pattern(const char *pattern);

#endif
