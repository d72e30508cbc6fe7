#include "grammar/translate/ranges.h"

#include <ctype.h>

void ranges_add(struct ranges *set, uint32_t first, uint32_t last)
{
    struct id_range *previous =
        set->items.size ? (struct id_range *)bytes_end(&set->items) - 1 : NULL;
    if (previous && previous->last + 1 == first)
        previous->last = last;
    else
        scratch_append(&set->items, &(struct id_range){first, last}, sizeof(struct id_range));
}

void ranges_add_all(struct ranges *set, const struct ranges *other)
{
    RANGES_FOREACH (range, other)
        ranges_add(set, range->first, range->last);
}

bool ranges_hold(const struct ranges *set, uint32_t value)
{
    RANGES_FOREACH (range, set)
        if (value >= range->first && value <= range->last)
            return true;
    return false;
}

static int range_compare(const void *a, const void *b)
{
    return (int)((const struct id_range *)a)->first - (int)((const struct id_range *)b)->first;
}

struct ranges ranges_invert(const struct ranges *set, uint32_t last)
{
    struct ranges sorted = {0};
    struct ranges rest = {0};
    uint32_t next = 0;
    scratch_append(&sorted.items, scratch_text(&set->items), set->items.size);
    qsort(sorted.items.data, sorted.items.size / sizeof(struct id_range), sizeof(struct id_range),
          range_compare);
    RANGES_FOREACH (range, &sorted) {
        if (range->first > next)
            ranges_add(&rest, next, range->first - 1);
        if (range->last >= next)
            next = range->last + 1;
    }
    if (next <= last)
        ranges_add(&rest, next, last);
    return rest;
}

void ranges_print_class(struct bytes *out, const struct ranges *set)
{
    /* No text holds a surrogate, and no regex may name one. */
    struct ranges outside = ranges_invert(set, LAST_CHARACTER);
    ranges_add(&outside, FIRST_SURROGATE, LAST_SURROGATE);
    struct ranges inside = ranges_invert(&outside, LAST_CHARACTER);
    scratch_print(out, "[%s", inside.items.size > 0 ? "" : "^\\s\\S");
    RANGES_FOREACH (range, &inside) {
        scratch_print(out, "\\x{%x}", range->first);
        if (range->last > range->first)
            scratch_print(out, "-\\x{%x}", range->last);
    }
    scratch_print(out, "]");
}

size_t hex_read(const char **text, size_t most, uint32_t *value)
{
    size_t count = 0;
    for (*value = 0; count < most && isxdigit((unsigned char)**text); count++, ++*text)
        *value = *value * 16 + (uint32_t)(**text <= '9' ? **text - '0' : (**text | ' ') - 'a' + 10);
    return count;
}
