/* DRY's breakers, from the strings of a request to sequences of ids. */
#ifndef LPSD_LLAMA_BREAKERS_H
#define LPSD_LLAMA_BREAKERS_H

#include <llama.h>

#include "core/base/bytes.h"

/* Appends to `ids` each token whose text holds a breaker, and each token that ends in a breaker's
 * start followed by the tokens of the rest. -1 ends each sequence. False on a failure. */
bool breakers_find(const struct llama_vocab *vocab, const char *const *texts, size_t count,
                   struct bytes *ids);

#endif
