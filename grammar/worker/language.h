/* A tokenizer inside the engine. */
#ifndef LPSD_GRAMMAR_LANGUAGE_H
#define LPSD_GRAMMAR_LANGUAGE_H

#include "grammar/vocab/encoder.h"
#include "grammar/wire.h"
#include "grammar/worker/engine.h"

struct language {
    struct engine engine;
    struct vocab vocab;
    struct encoder *encoder; /* NULL where the tokenizer's spelling cannot be reproduced */
    struct llg_tokenizer *tokenizer;
    uint32_t words; /* in a mask */
    uint32_t eos[GRAMMAR_MAX_EOS];
    uint32_t eos_count;
    uint32_t *eos_mask;                  /* allows the EOS ids alone */
    uint32_t *free_mask;                 /* allows all the others */
    uint32_t byte_tokens[UINT8_MAX + 1]; /* the token of each byte, or one that does not exist */
    bool encodes; /* the engine was given the encoder, so it fast-forwards tokens */
};

/* Load the engine first. */
lpsd_code language_load(struct language *language, const struct source_header *source,
                        struct fault *fault);

#endif
