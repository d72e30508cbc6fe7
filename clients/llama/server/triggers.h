/* The triggers of a lazy grammar, which leaves the output free until one of them comes. */
#ifndef LPSD_LLAMA_TRIGGERS_H
#define LPSD_LLAMA_TRIGGERS_H

#include <llama.h>

#include "core/base/bytes.h"

/* A zeroed struct has no trigger. */
struct triggers {
    struct bytes words; /* each ends in a NUL */
    struct bytes tokens;
};

/* Each function that returns a string returns NULL, or why it failed. */

/* Takes llama.cpp's triggers. Each pattern must be a regex that matches one fixed word. */
const char *triggers_read(struct triggers *triggers, const char *const *patterns,
                          size_t pattern_count, const llama_token *tokens, size_t token_count);
const char *triggers_copy(struct triggers *copy, const struct triggers *triggers);
void triggers_free(struct triggers *triggers);

/* If the last token of `output` completes a trigger, appends to `start` the ids that spell the
 * output from that trigger's first byte on. No earlier token may have completed one. */
const char *triggers_find(const struct triggers *triggers, const struct llama_vocab *vocab,
                          const struct bytes *output, struct bytes *start);

#endif
