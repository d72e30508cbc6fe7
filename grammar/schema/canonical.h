/* The canonical form of a schema. It is draft 2020-12, with these differences:
 * - It has no annotations, `const` or dependencies, and only the formats that the engine has.
 * - "if" means `not`, and stands only where a conditional was rewritten.
 * - Each keyword's value has the right type.
 * - An object's valuestring, if any, is its place in the user's document.
 * - The `child` of a $ref's string is a cJSON whose `child` is the schema that it refers to. */
#ifndef LPSD_GRAMMAR_CANONICAL_H
#define LPSD_GRAMMAR_CANONICAL_H

#include "grammar/translate/document.h"

/* Each pass is tried if the engine refused the one before. Those after PASS_EXACT need `lenient`.
 */
enum schema_pass {
    PASS_PLAIN,    /* leaves oneOf, property counts and the syntax of patterns to the engine */
    PASS_EXACT,    /* rewrites those too */
    PASS_PATTERNS, /* leaves out each pattern and number that the engine refuses */
    PASS_CASES,    /* and whatever multiplies the cases of a schema */
    PASS_SHAPES    /* and patternProperties, patterns, and what stands beside a $ref */
};

/* Sets of JSON types. A number is an integer or a fraction. */
enum {
    TYPE_NULL = 1,
    TYPE_BOOLEAN = 2,
    TYPE_INTEGER = 4,
    TYPE_FRACTION = 8,
    TYPE_STRING = 16,
    TYPE_ARRAY = 32,
    TYPE_OBJECT = 64,
    TYPE_NUMBER = TYPE_INTEGER | TYPE_FRACTION,
    TYPE_ANY = 127
};

/* The types that a `type` keyword names: all for NULL, and none if it names an unknown one. */
unsigned types_named(const cJSON *type);
unsigned type_of_value(const cJSON *value);

/* {"type": types, key: value}. `types` has TYPE_FRACTION only with TYPE_INTEGER. */
cJSON *schema_typed(unsigned types, const char *key, const cJSON *value);

/* allOf or anyOf, but the schema itself if there is one, and true or false if there is none. */
const cJSON *schema_all(const cJSON *schemas);
const cJSON *schema_any(const cJSON *schemas);

static inline bool schema_is_true(const cJSON *schema)
{
    return !schema || cJSON_IsTrue(schema) || (cJSON_IsObject(schema) && !schema->child);
}

static inline bool keyword_is(const cJSON *keyword, const char *name)
{
    return strcmp(keyword->string, name) == 0;
}

#define STRICTER "is enforced more strictly than it is written"

#endif
