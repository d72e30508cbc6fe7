/* A buffer that grows. A zeroed struct is an empty buffer. */
#ifndef LPSD_BYTES_H
#define LPSD_BYTES_H

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define BYTES_FIRST_CAPACITY 64
#define BYTES_KEPT_CAPACITY ((size_t)32 << 20)

struct bytes {
    void *data;
    size_t size;
    size_t capacity;
};

/* Makes room for `more` bytes past the end. After that, `data` is not NULL. */
static inline bool bytes_reserve(struct bytes *bytes, size_t more)
{
    if (bytes->data && more <= bytes->capacity - bytes->size)
        return true;
    size_t capacity = bytes->data ? bytes->capacity * 2 : BYTES_FIRST_CAPACITY;
    if (capacity < bytes->size + more)
        capacity = bytes->size + more;
    void *data = realloc(bytes->data, capacity);
    if (!data)
        return false;
    bytes->data = data;
    bytes->capacity = capacity;
    return true;
}

static inline void *bytes_end(const struct bytes *bytes)
{
    return (char *)bytes->data + bytes->size;
}

static inline bool bytes_append(struct bytes *bytes, const void *data, size_t size)
{
    if (!bytes_reserve(bytes, size))
        return false;
    if (size > 0)
        memcpy(bytes_end(bytes), data, size);
    bytes->size += size;
    return true;
}

static inline void bytes_free(struct bytes *bytes)
{
    free(bytes->data);
    bytes->data = NULL;
    bytes->size = bytes->capacity = 0;
}

/* Empties a buffer, and keeps the memory unless that is unusually much. */
static inline void bytes_clear(struct bytes *bytes)
{
    bytes->size = 0;
    if (bytes->capacity > BYTES_KEPT_CAPACITY)
        bytes_free(bytes);
}

/* The length of a buffer that holds token ids. */
static inline uint32_t bytes_tokens(const struct bytes *bytes)
{
    return (uint32_t)(bytes->size / sizeof(uint32_t));
}

/* FNV-1a. */
static inline uint64_t bytes_hash(const void *data, size_t size)
{
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const uint8_t *)data)[i]) * UINT64_C(0x100000001b3);
    return hash;
}

#endif
