#include "clients/lib/buffer.h"

#include <stdlib.h>
#include <string.h>

#include "clients/lib/core.h"

#define ENTRY_SIZE sizeof(struct buffer *)

static struct buffer **table_entry(const struct bytes *table, size_t at)
{
    return (struct buffer **)table->data + at;
}

/* How many buffers start at or before `address`. */
static size_t table_rank(const struct bytes *table, const void *address)
{
    size_t low = 0;
    size_t high = table->size / ENTRY_SIZE;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if ((uintptr_t)(*table_entry(table, middle))->data <= (uintptr_t)address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool table_insert(struct bytes *table, struct buffer *buffer)
{
    if (!bytes_reserve(table, ENTRY_SIZE))
        return false;
    size_t at = table_rank(table, buffer->data);
    memmove(table_entry(table, at + 1), table_entry(table, at), table->size - at * ENTRY_SIZE);
    *table_entry(table, at) = buffer;
    table->size += ENTRY_SIZE;
    return true;
}

static struct buffer *table_remove(struct bytes *table, const void *data)
{
    size_t after = table_rank(table, data);
    struct buffer *buffer = after > 0 ? *table_entry(table, after - 1) : NULL;
    if (buffer == NULL || buffer->data != data)
        return NULL;
    memmove(table_entry(table, after - 1), table_entry(table, after),
            table->size - after * ENTRY_SIZE);
    table->size -= ENTRY_SIZE;
    return buffer;
}

struct buffer *buffer_hold(lpsd_sampler *sampler, const lpsd_array *array)
{
    size_t after = table_rank(&sampler->buffers, array->data);
    if (after == 0)
        return NULL;
    struct buffer *buffer = *table_entry(&sampler->buffers, after - 1);
    size_t offset = (uintptr_t)array->data - (uintptr_t)buffer->data;
    if (offset >= buffer->bytes || array_span(array) > buffer->bytes - offset ||
        (array->place == LPSD_HOST) != (buffer->device == LPSD_DEVICE_HOST))
        return NULL;
    atomic_fetch_add(&buffer->users, 1);
    return buffer;
}

void buffer_release(lpsd_sampler *sampler, struct buffer *buffer)
{
    if (atomic_fetch_sub(&buffer->users, 1) > 1)
        return;
    sampler->ops->buffer_close(sampler, buffer);
    free(buffer);
}

void buffers_destroy(lpsd_sampler *sampler)
{
    for (size_t at = 0; at < sampler->buffers.size / ENTRY_SIZE; at++)
        buffer_release(sampler, *table_entry(&sampler->buffers, at));
    bytes_free(&sampler->buffers);
}

static lpsd_code buffer_new(lpsd_sampler *sampler, size_t bytes, int device, void **data,
                            struct fault *fault)
{
    struct buffer *buffer = calloc(1, sampler->ops->buffer_size);
    if (buffer == NULL)
        return fault_memory(fault, "a buffer");
    buffer->bytes = bytes > 0 ? bytes : 1;
    buffer->device = device;
    atomic_init(&buffer->users, 1);
    lpsd_code code = sampler->ops->buffer_open(sampler, buffer, fault);
    if (code != LPSD_OK) {
        free(buffer);
        return code;
    }

    sampler_lock(sampler);
    bool listed = table_insert(&sampler->buffers, buffer);
    sampler_unlock(sampler);
    if (!listed) {
        buffer_release(sampler, buffer);
        return fault_memory(fault, "a buffer");
    }
    *data = buffer->data;
    return LPSD_OK;
}

lpsd_code lpsd_alloc(lpsd_sampler *sampler, size_t bytes, int device, void **data)
{
    struct fault *fault = thread_fault();
    if (data == NULL)
        return fault_null(fault, "data");
    if (device < LPSD_DEVICE_HOST)
        return fault_set(fault, LPSD_INVALID_ARGUMENT,
                         "device is %d, neither LPSD_DEVICE_HOST nor a GPU's index", device);
    if (bytes > PTRDIFF_MAX)
        return fault_set(fault, LPSD_INVALID_ARGUMENT, "bytes is %zu, more than any memory", bytes);
    lpsd_code code = sampler_enter(sampler, fault);
    if (code != LPSD_OK)
        return code;
    code = buffer_new(sampler, bytes, device, data, fault);
    sampler_leave(sampler);
    return code;
}

lpsd_code lpsd_free(lpsd_sampler *sampler, void *data)
{
    struct fault *fault = thread_fault();
    if (data == NULL)
        return LPSD_OK;
    lpsd_code code = sampler_check(sampler, fault);
    if (code != LPSD_OK)
        return code;

    sampler_lock(sampler);
    struct buffer *buffer = table_remove(&sampler->buffers, data);
    sampler_unlock(sampler);
    if (buffer == NULL)
        return fault_set(fault, LPSD_INVALID_ARGUMENT,
                         "data is %p, which is not a buffer of this sampler", data);
    buffer_release(sampler, buffer);
    return LPSD_OK;
}
