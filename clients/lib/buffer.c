#include "clients/lib/buffer.h"

#include <stdlib.h>

#include "clients/lib/core.h"

struct buffer *buffer_hold(lpsd_sampler *sampler, const lpsd_array *array)
{
    size_t after = sorted_rank(&sampler->buffers, (uintptr_t)array->data);
    if (after == 0)
        return NULL;
    struct buffer *buffer = sorted_at(&sampler->buffers, after - 1)->value;
    size_t offset = (uintptr_t)array->data - (uintptr_t)buffer->data;
    if (offset >= buffer->bytes || array_span(array) > buffer->bytes - offset ||
        (array->place == LPSD_HOST) != (buffer->device == LPSD_DEVICE_HOST))
        return NULL;
    atomic_fetch_add(&buffer->users, 1);
    return buffer;
}

struct buffer *buffer_hold_after(lpsd_sampler *sampler, uintptr_t address)
{
    struct buffer *buffer = NULL;
    sampler_lock(sampler);
    size_t next = sorted_rank(&sampler->buffers, address);
    if (next < sorted_count(&sampler->buffers)) {
        buffer = sorted_at(&sampler->buffers, next)->value;
        atomic_fetch_add(&buffer->users, 1);
    }
    sampler_unlock(sampler);
    return buffer;
}

void buffer_release(lpsd_sampler *sampler, struct buffer *buffer)
{
    if (atomic_fetch_sub(&buffer->users, 1) > 1)
        return;
    sampler->buffer_ops->buffer_close(sampler, buffer);
    free(buffer);
}

void buffers_destroy(lpsd_sampler *sampler)
{
    for (size_t at = 0; at < sorted_count(&sampler->buffers); at++)
        buffer_release(sampler, sorted_at(&sampler->buffers, at)->value);
    bytes_free(&sampler->buffers.entries);
}

static lpsd_code buffer_new(lpsd_sampler *sampler, size_t bytes, int device, void **data,
                            struct fault *fault)
{
    struct buffer *buffer = calloc(1, sampler->buffer_ops->buffer_size);
    if (buffer == NULL)
        return fault_memory(fault, "a buffer");
    buffer->bytes = bytes > 0 ? bytes : 1;
    buffer->device = device;
    atomic_init(&buffer->users, 1);
    lpsd_code code = sampler->buffer_ops->buffer_open(sampler, buffer, fault);
    if (code != LPSD_OK) {
        free(buffer);
        return code;
    }

    sampler_lock(sampler);
    bool listed = sorted_insert(&sampler->buffers, (uintptr_t)buffer->data, buffer);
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
    struct buffer *buffer = sorted_remove(&sampler->buffers, (uintptr_t)data);
    sampler_unlock(sampler);
    if (buffer == NULL)
        return fault_set(fault, LPSD_INVALID_ARGUMENT,
                         "data is %p, which is not a buffer of this sampler", data);
    buffer_release(sampler, buffer);
    return LPSD_OK;
}
