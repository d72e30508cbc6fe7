/* Turns each kind of grammar into one that the engine reads: a JSON Schema, a regex or Lark. */
#ifndef LPSD_GRAMMAR_TRANSLATE_H
#define LPSD_GRAMMAR_TRANSLATE_H

#include "grammar/grammar.h"
#include "grammar/vocab/vocab.h"

struct translation_request {
    uint32_t kind; /* lpsd_grammar_kind */
    const char *text;
    struct grammar_settings settings;
    const struct vocab *vocab;
    const uint32_t *eos_mask;
    bool skips_repeatedly; /* the engine is older than 1.8, and cannot bound whitespace */

    /* NULL for the first translation, which leaves to the engine all that it may be able to do. If
     * the engine refuses that one, translate again with a function that tries a schema on it. */
    bool (*engine_takes)(const void *context, const char *schema);
    const void *context;
};

struct translation {
    const char *type;      /* as the engine names it */
    struct bytes text;     /* a C string */
    struct bytes warnings; /* lines, each ended by \n */
    bool has_schema;       /* so a second translation may differ */
    bool rewinds;          /* the engine can take back tokens of this grammar */
};

/* What errors call a kind of grammar, such as "the regex". */
const char *translation_subject(uint32_t kind);

/* One translation runs at a time in a process. Free the result after a failure too. */
lpsd_code translate(const struct translation_request *request, struct translation *result,
                    struct fault *fault);
void translation_free(struct translation *result);

#endif
