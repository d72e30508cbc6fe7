#include <unistd.h>

#include "grammar/supervisor/handles.h"

/* A handle is a serial number above its index in the table. */
#define INDEX_BITS 22
#define INDEX_COUNT (UINT32_C(1) << INDEX_BITS)

struct handle_entry {
    uint64_t handle; /* 0 for a free entry */
    struct tokenizer *tokenizer;
    struct matcher *matcher;
    uint32_t next_free;
};

static struct handle_entry *entries_of(const struct grammar_owner *owner, size_t *count)
{
    *count = owner->handles.size / sizeof(struct handle_entry);
    return owner->handles.data;
}

static struct handle_entry *entry_find(const struct grammar_owner *owner, uint64_t handle)
{
    size_t count;
    struct handle_entry *entries = entries_of(owner, &count);
    size_t index = handle % INDEX_COUNT;
    return handle != 0 && index < count && entries[index].handle == handle ? &entries[index] : NULL;
}

lpsd_code handles_add(struct grammar_owner *owner, struct tokenizer *tokenizer,
                      struct matcher *matcher, uint64_t *handle, struct fault *fault)
{
    struct grammar_service *service = owner->service;
    if (owner->closed)
        return fault_set(fault, LPSD_UNAVAILABLE, "the sampler was closed");
    if (owner->open >= service->options.max_constraints || owner->open == INDEX_COUNT)
        return fault_set(fault, LPSD_BUSY,
                         "this client has %u constraints and tokenizers open, which is the limit",
                         owner->open);
    if (owner->first_free == 0) {
        if (!bytes_append(&owner->handles, &(struct handle_entry){0}, sizeof(struct handle_entry)))
            return fault_set(fault, LPSD_NO_MEMORY, "no memory for a handle");
        owner->first_free = owner->open + 1;
    }
    uint32_t index = owner->first_free - 1;
    struct handle_entry *entry = (struct handle_entry *)owner->handles.data + index;
    owner->first_free = entry->next_free;
    owner->open++;
    *handle = ++service->serial << INDEX_BITS | index;
    *entry = (struct handle_entry){*handle, tokenizer, matcher, 0};
    if (matcher) {
        matcher->users++;
        service->stats.constraints++;
    } else {
        tokenizer->users++;
    }
    return LPSD_OK;
}

struct tokenizer *handles_find_tokenizer(const struct grammar_owner *owner, uint64_t handle)
{
    const struct handle_entry *entry = entry_find(owner, handle);
    return entry ? entry->tokenizer : NULL;
}

struct matcher *handles_find_matcher(const struct grammar_owner *owner, uint64_t handle)
{
    const struct handle_entry *entry = entry_find(owner, handle);
    return entry ? entry->matcher : NULL;
}

bool handles_close(struct grammar_owner *owner, uint64_t handle)
{
    struct grammar_service *service = owner->service;
    struct handle_entry *entry = entry_find(owner, handle);
    if (!entry)
        return false;
    if (entry->matcher) {
        service->stats.constraints--;
        matcher_release(service, entry->matcher);
    } else {
        tokenizer_drop(service, entry->tokenizer);
    }
    *entry = (struct handle_entry){.next_free = owner->first_free};
    owner->first_free = (uint32_t)(handle % INDEX_COUNT) + 1;
    owner->open--;
    return true;
}

uint64_t handles_tokenizer_bits(const struct grammar_owner *owner)
{
    uint64_t bits = 0;
    size_t count;
    const struct handle_entry *entries = entries_of(owner, &count);
    for (size_t i = 0; i < count; i++)
        if (entries[i].handle != 0)
            bits |=
                (entries[i].matcher ? entries[i].matcher->process->tokenizer : entries[i].tokenizer)
                    ->bit;
    return bits;
}

void handles_release_owner(struct grammar_owner *owner)
{
    if (--owner->users > 0)
        return;
    bytes_free(&owner->handles);
    free(owner);
}

struct grammar_owner *grammar_owner_new(struct grammar_service *service)
{
    struct grammar_owner *owner = malloc(sizeof *owner);
    if (owner)
        *owner = (struct grammar_owner){.service = service, .users = 1};
    return owner;
}

void grammar_owner_free(struct grammar_owner *owner)
{
    if (!owner || owner->service->pid != getpid())
        return;
    struct grammar_service *service = owner->service;
    supervisor_lock(service);
    size_t count;
    const struct handle_entry *entries = entries_of(owner, &count);
    for (size_t i = 0; i < count; i++)
        handles_close(owner, entries[i].handle);
    owner->closed = true;
    service->wake_pending |= owner->users > 1;
    handles_release_owner(owner);
    supervisor_unlock(service);
}
