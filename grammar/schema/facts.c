#include "grammar/schema/facts.h"

#include <math.h>

#include "grammar/schema/pattern.h"

/* A proof of emptiness gives up at this depth of properties and choices, or after this many
 * conjunctions. */
#define PROOF_DEPTH 6
#define PROOF_STEPS 400

/* Ends a circle of references, and bounds the work for references that fan out. */
#define MAX_OPENED 256

static void conjunction_open(struct conjunction *all, const cJSON *schema, int *budget)
{
    all->is_false |= cJSON_IsFalse(schema);
    if (!cJSON_IsObject(schema) || !schema->child)
        return;
    CONJUNCTS_FOREACH (listed, all)
        if (listed->child == schema->child)
            return;
    const cJSON *reference = json_get(schema, "$ref");
    const cJSON *parts = json_get(schema, "allOf");
    bool only_leads_on = !schema->child->next && (reference || parts);
    if (--*budget < 0 || all->count == MAX_CONJUNCTS) {
        all->incomplete = true;
        return;
    }
    if (!only_leads_on)
        all->schemas[all->count++] = schema;
    if (reference)
        conjunction_open(all, reference->child->child, budget);
    const cJSON *part;
    cJSON_ArrayForEach (part, parts)
        conjunction_open(all, part, budget);
}

static void conjunction_add(struct conjunction *all, const cJSON *schema)
{
    conjunction_open(all, schema, &(int){MAX_OPENED});
}

struct conjunction conjunction_with(const struct conjunction *all, const cJSON *schema)
{
    struct conjunction more = all ? *all : (struct conjunction){0};
    conjunction_add(&more, schema);
    return more;
}

struct conjunction conjunction_of_property(const struct conjunction *all, const char *name)
{
    struct conjunction property = {.incomplete = all->incomplete};
    CONJUNCTS_FOREACH (schema, all) {
        const cJSON *listed = json_get(json_get(schema, "properties"), name);
        bool additional = !listed;
        conjunction_add(&property, listed);
        const cJSON *patterned;
        cJSON_ArrayForEach (patterned, json_get(schema, "patternProperties")) {
            enum pattern_verdict verdict = pattern_test(patterned->string, name);
            additional &= verdict == PATTERN_FAILS;
            property.incomplete |= verdict == PATTERN_UNKNOWN;
            if (verdict == PATTERN_MATCHES)
                conjunction_add(&property, patterned);
        }
        if (additional)
            conjunction_add(&property, json_get(schema, "additionalProperties"));
    }
    return property;
}

struct conjunction conjunction_of_item(const struct conjunction *all, int index)
{
    struct conjunction item = {.incomplete = all->incomplete};
    CONJUNCTS_FOREACH (schema, all) {
        const cJSON *listed = cJSON_GetArrayItem(json_get(schema, "prefixItems"), index);
        conjunction_add(&item, listed ? listed : json_get(schema, "items"));
    }
    return item;
}

unsigned conjunction_types(const struct conjunction *all)
{
    unsigned types = all->is_false ? 0 : TYPE_ANY;
    CONJUNCTS_FOREACH (schema, all) {
        const cJSON *values = json_get(schema, "enum");
        unsigned listed = values ? 0 : TYPE_ANY;
        const cJSON *value;
        cJSON_ArrayForEach (value, values)
            listed |= type_of_value(value);
        types &= listed & types_named(json_get(schema, "type"));
    }
    return types;
}

const cJSON *conjunction_get(const struct conjunction *all, const char *key)
{
    CONJUNCTS_FOREACH (schema, all)
        if (json_get(schema, key))
            return json_get(schema, key);
    return NULL;
}

cJSON *conjunction_names(const struct conjunction *all)
{
    cJSON *names = doc_object(NULL);
    const cJSON *yes = cJSON_CreateTrue();
    const cJSON *name;
    CONJUNCTS_FOREACH (schema, all)
        cJSON_ArrayForEach (name, json_get(schema, "properties"))
            if (!json_get(names, name->string))
                doc_put(names, name->string, yes);
    CONJUNCTS_FOREACH (schema, all)
        cJSON_ArrayForEach (name, json_get(schema, "required"))
            if (!json_get(names, name->valuestring))
                doc_put(names, name->valuestring, yes);
    return names;
}

bool conjunction_requires(const struct conjunction *all, const char *name)
{
    const cJSON wanted = {.type = cJSON_String, .valuestring = (char *)name};
    CONJUNCTS_FOREACH (schema, all)
        if (doc_holds(json_get(schema, "required"), &wanted))
            return true;
    return false;
}

bool conjunction_is_closed(const struct conjunction *all)
{
    CONJUNCTS_FOREACH (schema, all)
        if (cJSON_IsFalse(json_get(schema, "additionalProperties")) &&
            cJSON_GetArraySize(json_get(schema, "patternProperties")) == 0)
            return true;
    return false;
}

double conjunction_bound(const struct conjunction *all, const char *key)
{
    bool lower = text_starts(key, "min") || strcmp(key, "exclusiveMinimum") == 0;
    double bound = lower ? -INFINITY : INFINITY;
    /* fmax and fmin pass over the NaN of a keyword that is absent. */
    CONJUNCTS_FOREACH (schema, all)
        bound = (lower ? fmax : fmin)(bound, cJSON_GetNumberValue(json_get(schema, key)));
    return bound;
}

/* Whether the keywords allow a size or a number from `least` to `most`. */
static bool bounds_allow(const struct conjunction *all, const char *lower, const char *upper,
                         double least, double most)
{
    return fmax(least, conjunction_bound(all, lower)) <= fmin(most, conjunction_bound(all, upper));
}

static bool numbers_allow(const struct conjunction *all, double least, double most)
{
    return bounds_allow(
        all, "minimum", "maximum",
        fmax(least, nextafter(conjunction_bound(all, "exclusiveMinimum"), INFINITY)),
        fmin(most, nextafter(conjunction_bound(all, "exclusiveMaximum"), -INFINITY)));
}

static bool value_may_fit(const struct conjunction *all, const cJSON *value)
{
    CONJUNCTS_FOREACH (schema, all) {
        const cJSON *values = json_get(schema, "enum");
        const cJSON *pattern = cJSON_IsString(value) ? json_get(schema, "pattern") : NULL;
        if ((values && !doc_holds(values, value)) ||
            (pattern && pattern_test(pattern->valuestring, value->valuestring) == PATTERN_FAILS))
            return false;
    }
    if (cJSON_IsNumber(value))
        return numbers_allow(all, value->valuedouble, value->valuedouble);
    if (!cJSON_IsString(value))
        return true;
    double length = 0;
    for (const char *at = value->valuestring; *at; doc_next_character(&at))
        length++;
    return bounds_allow(all, "minLength", "maxLength", length, length);
}

/* No string has two of these formats. */
static bool formats_clash(const struct conjunction *all)
{
    const cJSON *first = NULL;
    CONJUNCTS_FOREACH (schema, all) {
        const cJSON *format = json_get(schema, "format");
        if (!word_is_among(json_text(format), "date time date-time duration uuid ipv4 ipv6 email"))
            continue;
        if (first && !doc_equal(first, format))
            return true;
        first = format;
    }
    return false;
}

static bool prove_empty(const struct conjunction *all, size_t first_choice, int depth, int *steps);

static bool prove_no_object(const struct conjunction *all, int depth, int *steps)
{
    CONJUNCTS_FOREACH (schema, all) {
        const cJSON *required = json_get(schema, "required");
        const cJSON *name;
        cJSON_ArrayForEach (name, required) {
            struct conjunction property = conjunction_of_property(all, name->valuestring);
            /* A single schema is hardly ever empty. */
            if ((property.is_false || property.count > 1) &&
                prove_empty(&property, 0, depth + 1, steps))
                return true;
        }
    }
    return !bounds_allow(all, "minProperties", "maxProperties", 0, INFINITY);
}

static bool prove_no_array(const struct conjunction *all, int depth, int *steps)
{
    struct conjunction first = conjunction_of_item(all, 0);
    return !bounds_allow(all, "minItems", "maxItems", 0, INFINITY) ||
           (conjunction_bound(all, "minItems") >= 1 && prove_empty(&first, 0, depth + 1, steps));
}

/* Tries each choice of the schemas from `first` on, so that no choice is made twice. */
static bool prove_by_cases(const struct conjunction *all, size_t first, int depth, int *steps)
{
    for (size_t i = first; i < all->count; i++) {
        const cJSON *keyword;
        cJSON_ArrayForEach (keyword, all->schemas[i]) {
            if (!word_is_among(keyword->string, "anyOf oneOf"))
                continue;
            const cJSON *branch = keyword->child;
            for (; branch; branch = branch->next) {
                struct conjunction chosen = conjunction_with(all, branch);
                if (!prove_empty(&chosen, i + 1, depth + 1, steps))
                    break;
            }
            if (!branch)
                return true;
        }
    }
    return false;
}

static bool prove_empty(const struct conjunction *all, size_t first_choice, int depth, int *steps)
{
    unsigned types = conjunction_types(all);
    if (types == 0 || depth > PROOF_DEPTH || --*steps < 0)
        return types == 0;
    const cJSON *values = conjunction_get(all, "enum");
    const cJSON *value = values ? values->child : NULL;
    while (value && !(type_of_value(value) & types && value_may_fit(all, value)))
        value = value->next;
    if (values && !value)
        return true;
    if (types & TYPE_NUMBER && !numbers_allow(all, -INFINITY, INFINITY))
        types &= ~(unsigned)TYPE_NUMBER;
    if (types & TYPE_STRING &&
        (formats_clash(all) || !bounds_allow(all, "minLength", "maxLength", 0, INFINITY)))
        types &= ~(unsigned)TYPE_STRING;
    if (!(types & ~(unsigned)(TYPE_OBJECT | TYPE_ARRAY)) &&
        (!(types & TYPE_OBJECT) || prove_no_object(all, depth, steps)) &&
        (!(types & TYPE_ARRAY) || prove_no_array(all, depth, steps)))
        return true;
    return prove_by_cases(all, first_choice, depth, steps);
}

bool conjunction_is_empty(const struct conjunction *all)
{
    return prove_empty(all, 0, 0, &(int){PROOF_STEPS});
}

bool conjunction_excludes(const struct conjunction *all, const cJSON *schema)
{
    struct conjunction both = conjunction_with(all, schema);
    return conjunction_is_empty(&both);
}
