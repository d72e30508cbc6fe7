/* Owners, and their tables of handles. A handle counts as a user of what it names. */
#ifndef LPSD_GRAMMAR_HANDLES_H
#define LPSD_GRAMMAR_HANDLES_H

#include "grammar/supervisor/matcher.h"

/* An owner's compiles, counted afresh at each poll. */
struct compile_queue {
    uint32_t running;
    uint64_t last_start;
    struct grammar_process *next;
};

struct grammar_owner {
    struct grammar_service *service;
    size_t users; /* its creator, jobs that are pending or have masks, and processes in use */
    bool closed;
    struct bytes handles;
    uint32_t first_free; /* an index + 1, or 0 */
    uint32_t open;
    uint32_t processes;
    struct compile_queue compiles;
    uint64_t mask_bytes; /* of its tasks, until they finish */
};

lpsd_code handles_add(struct grammar_owner *owner, struct tokenizer *tokenizer,
                      struct matcher *matcher, uint64_t *handle, struct fault *fault);
struct tokenizer *handles_find_tokenizer(const struct grammar_owner *owner, uint64_t handle);
struct matcher *handles_find_matcher(const struct grammar_owner *owner, uint64_t handle);
bool handles_close(struct grammar_owner *owner, uint64_t handle);
uint64_t handles_tokenizer_bits(const struct grammar_owner *owner);
void handles_release_owner(struct grammar_owner *owner);

#endif
