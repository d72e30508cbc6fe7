/* The subset construction makes the automaton deterministic, and state elimination turns the
 * states that do not accept back into a regex. */
#include "grammar/schema/complement.h"

#include "grammar/schema/automaton.h"

#define MAX_SUBSETS 200
#define MAX_REGEX_BYTES 65536

/* The regex's own two states follow the subsets. */
enum {
    ENTRY = MAX_SUBSETS,
    EXIT,
    NODES
};

struct state_set {
    uint64_t words[AUTOMATON_MAX_STATES / 64];
};

struct complement {
    const struct automaton *automaton;
    struct state_set subsets[MAX_SUBSETS]; /* only the first is at the start of the string */
    bool eliminated[MAX_SUBSETS];
    size_t count;
    const char *paths[NODES][NODES]; /* a regex for each, or NULL for no path */
};

static bool set_has(const struct state_set *set, uint32_t state)
{
    return set->words[state / 64] >> state % 64 & 1;
}

/* Adds a state, and all that it reaches without a character. */
static void set_add(const struct automaton *automaton, struct state_set *set, uint32_t state,
                    bool at_start, bool at_end)
{
    if (set_has(set, state))
        return;
    set->words[state / 64] |= UINT64_C(1) << state % 64;
    for (const struct automaton_edge *edge = automaton->edges[state]; edge; edge = edge->next)
        if (edge->condition == ON_NOTHING || (edge->condition == AT_START && at_start) ||
            (edge->condition == AT_END && at_end))
            set_add(automaton, set, edge->to, at_start, at_end);
}

static bool subset_matches_at_end(const struct complement *complement, size_t index)
{
    const struct automaton *automaton = complement->automaton;
    struct state_set ended = {{0}};
    for (uint32_t state = 0; state < automaton->count; state++)
        if (set_has(&complement->subsets[index], state))
            set_add(automaton, &ended, state, index == 0, true);
    return set_has(&ended, automaton->final);
}

/* The subset after `character`, which is the same for all characters up to `*last`. A match may
 * begin anywhere, so state 0 is in every subset. */
static struct state_set subset_step(const struct automaton *automaton, const struct state_set *from,
                                    uint32_t character, uint32_t *last)
{
    struct state_set to = {{0}};
    set_add(automaton, &to, 0, false, false);
    *last = LAST_CHARACTER;
    for (uint32_t state = 0; state < automaton->count; state++) {
        const struct automaton_edge *edge = set_has(from, state) ? automaton->edges[state] : NULL;
        for (; edge; edge = edge->next) {
            RANGES_FOREACH (range, &edge->characters) {
                uint32_t end = range->first > character ? range->first - 1 : range->last;
                if (end >= character && end < *last)
                    *last = end;
                if (range->first <= character && character <= range->last)
                    set_add(automaton, &to, edge->to, false, false);
            }
        }
    }
    return to;
}

/* Finds the paths from one subset. A subset with a match is left out, as all that follows it
 * matches too. */
static bool subset_explore(struct complement *complement, size_t from)
{
    const struct automaton *automaton = complement->automaton;
    struct ranges characters[MAX_SUBSETS] = {{{0}}};
    for (uint32_t first = 0, last; first <= LAST_CHARACTER; first = last + 1) {
        struct state_set next = subset_step(automaton, &complement->subsets[from], first, &last);
        if (set_has(&next, automaton->final))
            continue;
        size_t to = 1;
        while (to < complement->count && memcmp(&complement->subsets[to], &next, sizeof next) != 0)
            to++;
        if (to == MAX_SUBSETS)
            return false;
        complement->subsets[to] = next;
        complement->count += to == complement->count;
        ranges_add(&characters[to], first, last);
    }
    for (size_t to = 0; to < complement->count; to++) {
        struct bytes class = {0};
        if (characters[to].items.size > 0)
            ranges_print_class(&class, &characters[to]);
        complement->paths[from][to] = class.data;
    }
    complement->paths[from][EXIT] = subset_matches_at_end(complement, from) ? NULL : "";
    return true;
}

/* The remaining subset whose elimination copies the fewest paths. */
static size_t subset_cheapest(const struct complement *complement)
{
    size_t best = 0;
    size_t least = SIZE_MAX;
    for (size_t via = 0; via < complement->count; via++) {
        size_t in = 0;
        size_t out = 0;
        for (size_t other = 0; !complement->eliminated[via] && other < NODES; other++) {
            in += other != via && complement->paths[other][via];
            out += other != via && complement->paths[via][other];
        }
        if (!complement->eliminated[via] && in * out <= least) {
            best = via;
            least = in * out;
        }
    }
    return best;
}

/* Replaces each path through a subset by a direct one. */
static bool subset_eliminate(struct complement *complement, size_t via)
{
    const char *(*paths)[NODES] = complement->paths;
    const char *loop = paths[via][via] ? scratch_format("(?:%s)*", paths[via][via]) : "";
    paths[via][via] = NULL;
    complement->eliminated[via] = true;
    for (size_t from = 0; from < NODES; from++) {
        for (size_t to = 0; paths[from][via] && to < NODES; to++) {
            if (!paths[via][to])
                continue;
            const char *path = scratch_format("%s%s%s", paths[from][via], loop, paths[via][to]);
            paths[from][to] =
                paths[from][to] ? scratch_format("(?:%s|%s)", paths[from][to], path) : path;
            if (strlen(paths[from][to]) > MAX_REGEX_BYTES)
                return false;
        }
        paths[from][via] = NULL;
    }
    memset((void *)paths[via], 0, sizeof paths[via]);
    return true;
}

const char *pattern_complement(const char *pattern)
{
    const struct automaton *automaton = automaton_of_pattern(pattern);
    if (!automaton)
        return NULL;
    /* It is large, and a schema may ask for thousands of complements. */
    static struct complement room;
    struct complement *complement = memset(&room, 0, sizeof room);
    complement->automaton = automaton;
    complement->count = 1;
    set_add(automaton, &complement->subsets[0], 0, true, false);
    if (!set_has(&complement->subsets[0], automaton->final))
        complement->paths[ENTRY][0] = "";
    for (size_t i = 0; i < complement->count; i++)
        if (!subset_explore(complement, i))
            return NULL;
    for (size_t i = 0; i < complement->count; i++)
        if (!subset_eliminate(complement, subset_cheapest(complement)))
            return NULL;
    const char *whole = complement->paths[ENTRY][EXIT];
    return whole ? scratch_format("^%s$", whole) : "[^\\s\\S]";
}
