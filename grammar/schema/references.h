/* Finds what each $ref of a schema refers to, by JSON pointer, $id or $anchor. */
#ifndef LPSD_GRAMMAR_REFERENCES_H
#define LPSD_GRAMMAR_REFERENCES_H

#include "grammar/translate/document.h"

/* The parts of a document that have a URI. */
struct reference_index {
    const cJSON *root;
    const char *id_key; /* "$id", or "id" in draft 4 */
    struct map places;  /* a URI to its place in `targets` */
    struct bytes uris;
    struct bytes targets;
};

struct reference_target {
    const cJSON *schema; /* NULL if the document has none */
    const char *base;    /* the URI that the schema's own $id is relative to */
};

struct reference_index references_index(const cJSON *root, const char *id_key);

/* The base URI inside `schema`, given the one around it. */
const char *references_base(const struct reference_index *index, const cJSON *schema,
                            const char *base);

struct reference_target references_find(const struct reference_index *index, const char *base,
                                        const char *reference);

#endif
