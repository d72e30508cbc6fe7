/* A hash table of fixed capacity, from strings of bytes to numbers. It does not copy its keys. */
#ifndef LPSD_GRAMMAR_MAP_H
#define LPSD_GRAMMAR_MAP_H

#include "core/base/bytes.h"

#define MAP_MISSING UINT32_MAX

struct map {
    struct map_entry *entries;
    size_t mask;
};

/* A map in map_bytes(capacity) zeros that the caller owns. */
size_t map_bytes(size_t capacity);
struct map map_over(void *memory, size_t capacity);

bool map_init(struct map *map, size_t capacity);
void map_free(struct map *map);
void map_put(struct map *map, const void *key, size_t size, uint32_t value);
uint32_t map_get(const struct map *map, const void *key, size_t size);

#endif
