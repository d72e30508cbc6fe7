/* Sets of characters or of token ids, as ranges in the scratch. All zeros is the empty set. */
#ifndef LPSD_GRAMMAR_RANGES_H
#define LPSD_GRAMMAR_RANGES_H

#include "grammar/translate/scratch.h"

#define FIRST_SURROGATE 0xd800
#define LAST_SURROGATE 0xdfff
#define LAST_CHARACTER 0x10ffff

struct id_range {
    uint32_t first;
    uint32_t last;
};

/* In the order in which they were added. They may overlap. */
struct ranges {
    struct bytes items;
};

/* NOLINTBEGIN(bugprone-macro-parentheses): the first argument is declared here. */
#define RANGES_FOREACH(range, set)                         \
    for (const struct id_range *range = (set)->items.data; \
         range && (const void *)range < bytes_end(&(set)->items); range++)
/* NOLINTEND(bugprone-macro-parentheses) */

void ranges_add(struct ranges *set, uint32_t first, uint32_t last);
void ranges_add_all(struct ranges *set, const struct ranges *other);
bool ranges_hold(const struct ranges *set, uint32_t value);

/* What the set lacks of 0 to `last`, in rising order. */
struct ranges ranges_invert(const struct ranges *set, uint32_t last);

/* Writes a set of characters as a class of the engine's regexes. */
void ranges_print_class(struct bytes *out, const struct ranges *set);

/* Reads up to `most` hex digits, and returns how many there were. */
size_t hex_read(const char **text, size_t most, uint32_t *value);

#endif
