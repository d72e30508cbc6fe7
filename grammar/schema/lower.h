/* Says a canonical schema in the keywords that the engine has. */
#ifndef LPSD_GRAMMAR_LOWER_H
#define LPSD_GRAMMAR_LOWER_H

#include "grammar/schema/canonical.h"

/* Start each member empty. */
struct lowered_definitions {
    cJSON *schemas;  /* the object $defs, to which lowering may add */
    cJSON *narrowed; /* an array of the canonical schemas that it has added */
    bool bans_keys;  /* a property's schema is false */
};

const cJSON *schema_lower(const cJSON *schema, enum schema_pass pass,
                          struct lowered_definitions *definitions);

#endif
