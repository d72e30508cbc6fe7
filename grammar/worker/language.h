/* A tokenizer inside the engine, and the grammars and states that are built on it. */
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
    uint32_t words;     /* in a mask */
    uint32_t *eos_mask; /* allows the EOS ids alone */
    bool encodes;       /* the engine was given the encoder, so it fast-forwards tokens */
};

/* Load the engine first. */
lpsd_code language_load(struct language *language, const struct source_header *source,
                        struct fault *fault);

/* A place in a grammar. The engine never sees EOS, which would ruin a matcher that has stopped. */
struct state {
    struct llg_matcher *matcher; /* NULL for no state */
    uint32_t position;
    bool ended;
};

lpsd_code state_compile(const struct language *language, uint32_t kind, const struct bytes *source,
                        struct state *state, struct fault *fault);
struct state state_clone(const struct language *language, const struct state *state);
void state_free(const struct language *language, struct state *state);

/* After a failure of either, the state can only be freed. `scratch` has room for a mask. */
lpsd_code state_mask(const struct language *language, struct state *state, uint32_t *mask,
                     struct fault *fault);
lpsd_code state_advance(const struct language *language, struct state *state, uint32_t token,
                        uint32_t *scratch, struct fault *fault);

#endif
