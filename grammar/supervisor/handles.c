/* Owners, and their tables of handles. */
#include <unistd.h>

#include "grammar/supervisor/service.h"

/* A handle is a serial number above its index in the table. */
#define INDEX_BITS 22
#define INDEX_COUNT (UINT32_C(1) << INDEX_BITS)

struct entry {
    uint64_t handle; /* 0 for a free entry */
    struct lexicon *lexicon;
    struct matcher *matcher;
    uint32_t next_free;
};

static struct entry *entries_of(const struct grammar_owner *owner, size_t *count)
{
    *count = owner->handles.size / sizeof(struct entry);
    return owner->handles.data;
}

static struct entry *entry_find(const struct grammar_owner *owner, uint64_t handle)
{
    size_t count;
    struct entry *entries = entries_of(owner, &count);
    size_t index = handle % INDEX_COUNT;
    return handle != 0 && index < count && entries[index].handle == handle ? &entries[index] : NULL;
}

lpsd_code handles_add(struct grammar_owner *owner, struct lexicon *lexicon, struct matcher *matcher,
                      uint64_t *handle, struct fault *fault)
{
    struct grammar_service *service = owner->service;
    if (owner->closed)
        return fault_set(fault, LPSD_UNAVAILABLE, "the sampler was closed");
    if (owner->open >= service->options.max_constraints || owner->open == INDEX_COUNT)
        return fault_set(fault, LPSD_BUSY,
                         "this client has %u constraints and tokenizers open, which is the limit",
                         owner->open);
    if (owner->first_free == 0) {
        if (!bytes_append(&owner->handles, &(struct entry){0}, sizeof(struct entry)))
            return fault_set(fault, LPSD_NO_MEMORY, "no memory for a handle");
        owner->first_free = owner->open + 1;
    }
    uint32_t index = owner->first_free - 1;
    struct entry *entry = (struct entry *)owner->handles.data + index;
    owner->first_free = entry->next_free;
    owner->open++;
    *handle = ++service->serial << INDEX_BITS | index;
    *entry = (struct entry){*handle, lexicon, matcher, 0};
    if (matcher) {
        matcher->users++;
        service->stats.constraints++;
    } else {
        lexicon->users++;
    }
    return LPSD_OK;
}

struct lexicon *handles_find_lexicon(const struct grammar_owner *owner, uint64_t handle)
{
    const struct entry *entry = entry_find(owner, handle);
    return entry ? entry->lexicon : NULL;
}

struct matcher *handles_find_matcher(const struct grammar_owner *owner, uint64_t handle)
{
    const struct entry *entry = entry_find(owner, handle);
    return entry ? entry->matcher : NULL;
}

bool handles_close(struct grammar_owner *owner, uint64_t handle)
{
    struct grammar_service *service = owner->service;
    struct entry *entry = entry_find(owner, handle);
    if (!entry)
        return false;
    if (entry->matcher) {
        service->stats.constraints--;
        matcher_release(service, entry->matcher);
    } else {
        lexicon_release(service, entry->lexicon);
    }
    *entry = (struct entry){.next_free = owner->first_free};
    owner->first_free = (uint32_t)(handle % INDEX_COUNT) + 1;
    owner->open--;
    return true;
}

uint64_t handles_lexicon_bits(const struct grammar_owner *owner)
{
    uint64_t bits = 0;
    size_t count;
    const struct entry *entries = entries_of(owner, &count);
    for (size_t i = 0; i < count; i++)
        if (entries[i].handle != 0)
            bits |= (entries[i].matcher ? entries[i].matcher->runner->lexicon : entries[i].lexicon)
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
    const struct entry *entries = entries_of(owner, &count);
    for (size_t i = 0; i < count; i++)
        handles_close(owner, entries[i].handle);
    owner->closed = true;
    service->restless |= owner->users > 1;
    handles_release_owner(owner);
    supervisor_unlock(service);
}
