/* The memory that lpsd_alloc hands out. */
#ifndef LPSD_BUFFER_H
#define LPSD_BUFFER_H

#include <stdatomic.h>

#include "lpsd.h"

struct buffer {
    char *data;
    size_t bytes;
    int device;
    atomic_uint users; /* the caller until lpsd_free, and each argument of a call in flight */
};

/* The buffer that holds all of an array, with one more user, or NULL. Needs the sampler's lock. */
struct buffer *buffer_hold(lpsd_sampler *sampler, const lpsd_array *array);

/* The first buffer above `address`, with one more user, or NULL. Takes the lock itself. */
struct buffer *buffer_hold_after(lpsd_sampler *sampler, uintptr_t address);

/* Takes a user away. The last one's buffer is destroyed, so this needs the lock released. */
void buffer_release(lpsd_sampler *sampler, struct buffer *buffer);

void buffers_destroy(lpsd_sampler *sampler);

#endif
