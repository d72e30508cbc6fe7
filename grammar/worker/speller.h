/* Spells text in the tokens that the tokenizer itself would choose, in the middle of an output:
 * it adds no leading space, and never changes a byte. */
#ifndef LPSD_GRAMMAR_SPELLER_H
#define LPSD_GRAMMAR_SPELLER_H

#include "grammar/worker/json.h"
#include "grammar/worker/vocab.h"

/* Gives NULL, and no error, for a tokenizer.json whose spelling it cannot reproduce. */
lpsd_code speller_new(const struct vocab *vocab, const cJSON *root, struct speller **result,
                      struct fault *fault);
void speller_free(struct speller *speller);

/* Appends the ids for UTF-8 text, up to a byte that no token holds. False without memory. */
bool speller_encode(const struct speller *speller, const uint8_t *text, size_t size,
                    struct bytes *tokens);

#endif
