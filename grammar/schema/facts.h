/* What can be told of canonical schemas without the engine. Each answer errs on the safe side: a
 * set of instances is called empty only if it surely is. */
#ifndef LPSD_GRAMMAR_FACTS_H
#define LPSD_GRAMMAR_FACTS_H

#include "grammar/schema/canonical.h"

#define MAX_CONJUNCTS 48

/* Schemas that all hold of one instance, with allOf and $ref opened. All zeros allows anything. */
struct conjunction {
    const cJSON *schemas[MAX_CONJUNCTS]; /* objects */
    size_t count;
    bool is_false;
    bool incomplete; /* more holds than is listed */
};

/* NOLINTBEGIN(bugprone-macro-parentheses): the first argument is declared here. */
#define CONJUNCTS_FOREACH(schema, all)                      \
    for (const cJSON *const *at_ = (all)->schemas, *schema; \
         at_ < (all)->schemas + (all)->count && (schema = *at_) != NULL; at_++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* `all`, which may be NULL, and one more schema. */
struct conjunction conjunction_with(const struct conjunction *all, const cJSON *schema);

/* What holds of an object's property, or of an array's item. */
struct conjunction conjunction_of_property(const struct conjunction *all, const char *name);
struct conjunction conjunction_of_item(const struct conjunction *all, int index);

unsigned conjunction_types(const struct conjunction *all);

/* The first value of a keyword, or NULL. */
const cJSON *conjunction_get(const struct conjunction *all, const char *key);

/* The names in `properties` and `required`, as the keys of an object. */
cJSON *conjunction_names(const struct conjunction *all);
bool conjunction_requires(const struct conjunction *all, const char *name);

/* Whether an object can have only properties that are named. */
bool conjunction_is_closed(const struct conjunction *all);

/* The tightest value of a keyword such as minItems, or an infinity. */
double conjunction_bound(const struct conjunction *all, const char *key);

bool conjunction_is_empty(const struct conjunction *all);

/* Whether no instance of `all` fits the schema. */
bool conjunction_excludes(const struct conjunction *all, const cJSON *schema);

#endif
