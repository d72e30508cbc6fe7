/* JSON Schemas, rewritten in the keywords that the engine has.
 *
 * read.c brings every draft into one canonical form, and lower.c says the rest in the engine's
 * terms, with the help of negate.c and facts.c. A rewrite never allows an instance that the schema
 * forbids, unless a warning says that the keyword is not enforced. */
#ifndef LPSD_GRAMMAR_SCHEMA_H
#define LPSD_GRAMMAR_SCHEMA_H

#include "grammar/translate/document.h"

/* The schema inside a response_format or a tool, or else the document itself. */
const cJSON *schema_unwrap(const cJSON *document);

/* The schema of a tool's arguments, which are an object. `function` holds the tool's name. */
const cJSON *schema_of_arguments(const cJSON *function);

/* The text that the engine gets. Messages name the `tool`, which may be "". `max_whitespace` is as
 * in lpsd_constraint_source. */
const char *schema_translate(const cJSON *schema, const char *tool, uint32_t max_whitespace);

#endif
