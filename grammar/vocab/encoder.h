/* Encodes text in the tokens that the tokenizer itself would choose in the middle of an output. The
 * encoder adds no leading space, and never changes a byte. */
#ifndef LPSD_GRAMMAR_ENCODER_H
#define LPSD_GRAMMAR_ENCODER_H

#include "grammar/vocab/json.h"
#include "grammar/vocab/vocab.h"

struct encoder;

/* Gives NULL, and no error, for a tokenizer.json whose spelling it cannot reproduce. */
lpsd_code encoder_new(const struct vocab *vocab, const cJSON *root, struct encoder **result,
                      struct fault *fault);
void encoder_free(struct encoder *encoder);

/* Appends the ids for UTF-8 text, up to a byte that no token holds. False without memory. */
bool encoder_encode(const struct encoder *encoder, const uint8_t *text, size_t size,
                    struct bytes *tokens);

#endif
