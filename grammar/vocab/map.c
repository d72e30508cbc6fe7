#include "grammar/vocab/map.h"

struct map_entry {
    const void *key;
    uint32_t size;
    uint32_t value;
};

size_t map_bytes(size_t capacity)
{
    size_t count = 2;
    while (count <= capacity + capacity / 2)
        count *= 2;
    return count * sizeof(struct map_entry);
}

struct map map_over(void *memory, size_t capacity)
{
    return (struct map){memory, map_bytes(capacity) / sizeof(struct map_entry) - 1};
}

bool map_init(struct map *map, size_t capacity)
{
    *map = map_over(calloc(1, map_bytes(capacity)), capacity);
    return map->entries != NULL;
}

void map_free(struct map *map)
{
    free(map->entries);
    map->entries = NULL;
}

static struct map_entry *map_find(const struct map *map, const void *key, size_t size)
{
    uint64_t hash = bytes_hash(key, size);
    for (size_t at = hash ^ hash >> 32;; at++) {
        struct map_entry *entry = &map->entries[at & map->mask];
        if (!entry->key || (entry->size == size && memcmp(entry->key, key, size) == 0))
            return entry;
    }
}

void map_put(struct map *map, const void *key, size_t size, uint32_t value)
{
    *map_find(map, key, size) = (struct map_entry){key, (uint32_t)size, value};
}

uint32_t map_get(const struct map *map, const void *key, size_t size)
{
    const struct map_entry *entry = map_find(map, key, size);
    return entry->key ? entry->value : MAP_MISSING;
}
