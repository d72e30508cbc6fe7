/* Keywords of objects and arrays that the engine lacks, said with other keywords. */
#ifndef LPSD_GRAMMAR_COLLECTIONS_H
#define LPSD_GRAMMAR_COLLECTIONS_H

#include "grammar/schema/facts.h"

/* Each gives a canonical schema that says what the keyword of `schema` does, for the instances of
 * `known`, or NULL if there is none. `known` includes `schema`. */
const cJSON *say_property_names(const struct conjunction *known, const cJSON *schema);
const cJSON *say_unevaluated_properties(const struct conjunction *known, const cJSON *schema);
const cJSON *say_unevaluated_items(const struct conjunction *known, const cJSON *schema);
const cJSON *say_unique_items(const struct conjunction *known, const cJSON *schema);
const cJSON *say_contains(const struct conjunction *known, const cJSON *schema);

/* For minProperties and maxProperties together. The engine counts only where no named property is
 * optional, so those in the result are for it to read as they are. */
const cJSON *say_property_count(const struct conjunction *known, const cJSON *schema);

#endif
