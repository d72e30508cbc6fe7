/* The bytes that each token id stands for. */
#ifndef LPSCTL_VOCABULARY_H
#define LPSCTL_VOCABULARY_H

#include <stdbool.h>

#include "core/base/fault.h"

struct word {
    const char *bytes; /* NULL for an id that the file does not name */
    size_t len;
};

struct vocabulary {
    struct word *words;
    uint32_t count;
    char *text;         /* the file's, if the library can read that kind of file itself */
    char *tiktoken;     /* holds the words' bytes of a tiktoken file, and is NULL for any other */
    struct cJSON *tree; /* holds those of a JSON file */
};

/* Reads a tokenizer.json, a tekken.json, a tiktoken file, a vocab.json of {token: id}, or a JSON
 * list of tokens. Byte-level and SentencePiece spellings become the bytes that they stand for.
 * Release `vocabulary` with vocabulary_free, after a failure too. */
lpsd_code vocabulary_parse(const void *bytes, size_t size, struct vocabulary *vocabulary,
                           struct fault *fault);
/* Adds ids without a word, up to `count`. */
lpsd_code vocabulary_widen(struct vocabulary *vocabulary, uint32_t count, struct fault *fault);
void vocabulary_free(struct vocabulary *vocabulary);

struct word vocabulary_word(const struct vocabulary *vocabulary, int64_t id);

#endif
