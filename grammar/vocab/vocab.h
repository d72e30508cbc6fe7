/* The bytes that each token stands for, read from a tokenizer's file or from a list. */
#ifndef LPSD_GRAMMAR_VOCAB_H
#define LPSD_GRAMMAR_VOCAB_H

#include "core/base/bytes.h"
#include "core/base/fault.h"
#include "grammar/vocab/json.h"

/* The engine's mark on a token that no text produces. Its name follows. */
#define SPECIAL_MARK 0xff
#define VOCAB_MAX_TOKEN_BYTES 1024

enum token_kind {
    TOKEN_SPECIAL, /* also an id that the file leaves out */
    TOKEN_TEXT,
    TOKEN_BYTE /* such as <0x0A> */
};

struct token {
    uint32_t start;
    uint32_t size;
    enum token_kind kind;
    bool decodes_to_name; /* special here, but text to the decoder, such as <think> */
};

struct vocab {
    uint32_t count;
    struct token *tokens;
    struct bytes token_memory;
    struct bytes named; /* the ids of the special tokens that have a name */
    struct bytes text;
    bool byte_level;
    bool byte_fallback;
    bool drops_first_space; /* the decoder does, as T5's, and no byte has a token of its own */
    char space[5];          /* the character that a token's name has for a space */
};

/* text_decode_exact for a tokenizer or a grammar, which `what` names in an error. */
lpsd_code source_decode(const void *data, size_t size, const char *what, char **text,
                        struct fault *fault);

/* Each fills in all of `vocab`, or after a failure leaves nothing to free. A file is a
 * tokenizer.json, a tekken.json or tiktoken's. `*root` is its JSON, for encoder_new, or NULL;
 * delete it in either case. A tiktoken file's vocabulary is widened to `least` ids. */
lpsd_code vocab_from_file(const uint8_t *data, size_t size, uint32_t least, struct vocab *vocab,
                          cJSON **root, struct fault *fault);
lpsd_code vocab_from_list(const uint8_t *data, size_t size, const uint32_t *lens, uint32_t count,
                          struct vocab *vocab, struct fault *fault);
void vocab_free(struct vocab *vocab);

/* For the readers of files: write a token's bytes to what vocab_reserve returns, and then give it
 * its id. */
uint8_t *vocab_reserve(struct vocab *vocab, size_t size, struct fault *fault);
lpsd_code vocab_put(struct vocab *vocab, double id, struct token token, struct fault *fault);

static inline const uint8_t *vocab_bytes(const struct vocab *vocab, uint32_t id)
{
    return (const uint8_t *)vocab->text.data + vocab->tokens[id].start;
}

#endif
