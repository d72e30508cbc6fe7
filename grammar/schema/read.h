/* Reads a schema of any draft into the canonical form. */
#ifndef LPSD_GRAMMAR_SCHEMA_READ_H
#define LPSD_GRAMMAR_SCHEMA_READ_H

#include "grammar/schema/canonical.h"
#include "grammar/schema/references.h"

struct schema_definition {
    struct schema_definition *next;
    const char *name; /* under $defs */
    const cJSON *schema;

    struct reference_target source;
    const char *place;
    cJSON link; /* the child of each $ref to the definition */
};

/* Returns the root, which is followed by each schema that a $ref reaches. */
const struct schema_definition *schema_read(const cJSON *document, const char *tool,
                                            enum schema_pass pass);

/* Whether an object has any keyword that can forbid an instance. */
bool schema_has_keywords(const cJSON *object);

#endif
