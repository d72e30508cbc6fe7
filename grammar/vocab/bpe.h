/* Byte-pair encoding of one piece of text. */
#ifndef LPSD_GRAMMAR_BPE_H
#define LPSD_GRAMMAR_BPE_H

#include "grammar/vocab/json.h"
#include "grammar/vocab/map.h"
#include "grammar/vocab/vocab.h"

struct bpe {
    bool byte_level;
    bool whole_pieces;             /* a piece that is a token is not merged up to */
    uint32_t bytes[UINT8_MAX + 1]; /* the token of each byte, or MAP_MISSING */
    struct map texts;              /* a token's bytes to its id */
    struct map ranks;              /* a pair of ids to its place in `merges` */
    struct merge *merges;          /* NULL for a ranked vocabulary */
};

/* Whether a tokenizer.json's model is one that this reproduces. */
bool bpe_supports(const cJSON *model);

/* These return false without memory. `bpe` starts as zeros, and points into the vocabulary. */
bool bpe_init(struct bpe *bpe, const struct vocab *vocab, const cJSON *model);
bool bpe_init_ranked(struct bpe *bpe, const struct vocab *vocab);
bool bpe_encode(const struct bpe *bpe, const uint8_t *text, size_t size, struct bytes *tokens);

void bpe_free(struct bpe *bpe);

#endif
