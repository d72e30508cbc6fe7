/* A map from numbers to pointers, as a sorted array. A zeroed struct is an empty map. */
#ifndef LPSD_SORTED_H
#define LPSD_SORTED_H

#include "core/base/bytes.h"

struct sorted_entry {
    uint64_t key;
    void *value;
};

struct sorted {
    struct bytes entries;
};

static inline size_t sorted_count(const struct sorted *map)
{
    return map->entries.size / sizeof(struct sorted_entry);
}

static inline struct sorted_entry *sorted_at(const struct sorted *map, size_t index)
{
    return (struct sorted_entry *)map->entries.data + index;
}

/* How many keys are at most `key`. */
static inline size_t sorted_rank(const struct sorted *map, uint64_t key)
{
    size_t low = 0;
    for (size_t high = sorted_count(map); low < high;) {
        size_t middle = low + (high - low) / 2;
        if (sorted_at(map, middle)->key <= key)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* NULL if the key is not there. */
static inline void *sorted_find(const struct sorted *map, uint64_t key)
{
    size_t rank = sorted_rank(map, key);
    return rank > 0 && sorted_at(map, rank - 1)->key == key ? sorted_at(map, rank - 1)->value
                                                            : NULL;
}

/* False without memory. */
static inline bool sorted_insert(struct sorted *map, uint64_t key, void *value)
{
    if (!bytes_reserve(&map->entries, sizeof(struct sorted_entry)))
        return false;
    size_t rank = sorted_rank(map, key);
    struct sorted_entry *entry = sorted_at(map, rank);
    memmove(entry + 1, entry, (sorted_count(map) - rank) * sizeof *entry);
    *entry = (struct sorted_entry){key, value};
    map->entries.size += sizeof *entry;
    return true;
}

/* Returns the key's value, or NULL if the key is not there. */
static inline void *sorted_remove(struct sorted *map, uint64_t key)
{
    void *value = sorted_find(map, key);
    if (value) {
        size_t rank = sorted_rank(map, key);
        struct sorted_entry *next = sorted_at(map, rank);
        memmove(next - 1, next, (sorted_count(map) - rank) * sizeof *next);
        map->entries.size -= sizeof *next;
    }
    return value;
}

#endif
