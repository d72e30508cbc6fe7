/* The bytes that each token stands for, read from a tokenizer.json or from a list. */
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
};

struct vocab {
    uint32_t count;
    struct token *tokens;
    struct bytes text;
    bool byte_level; /* or else byte-fallback */
    char space[5];   /* the character that a byte-fallback token writes for a space */
};

/* text_decode_exact for a tokenizer or a grammar, which `what` names in an error. */
lpsd_code source_decode(const void *data, size_t size, const char *what, char **text,
                        struct fault *fault);

/* Parses a tokenizer.json, for vocab_from_json and encoder_new. */
lpsd_code vocab_parse(const uint8_t *data, size_t size, cJSON **root, struct fault *fault);

/* Each fills in all of `vocab`, or after a failure leaves nothing to free. */
lpsd_code vocab_from_json(const cJSON *root, struct vocab *vocab, struct fault *fault);
lpsd_code vocab_from_list(const uint8_t *data, size_t size, const uint32_t *lens, uint32_t count,
                          struct vocab *vocab, struct fault *fault);
void vocab_free(struct vocab *vocab);

static inline const uint8_t *vocab_bytes(const struct vocab *vocab, uint32_t id)
{
    return (const uint8_t *)vocab->text.data + vocab->tokens[id].start;
}

#endif
