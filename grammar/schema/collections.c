#include "grammar/schema/collections.h"

#include <math.h>

#include "grammar/schema/pattern.h"

#define MAX_CASES 400

/* Whether the schemas have no keywords but these. */
static bool keywords_are_among(const struct conjunction *all, const char *allowed)
{
    const cJSON *keyword;
    CONJUNCTS_FOREACH (schema, all)
        cJSON_ArrayForEach (keyword, schema)
            if (!word_is_among(keyword->string, allowed) &&
                !word_is_among(keyword->string, "allOf $ref"))
                return false;
    return !all->incomplete;
}

static const cJSON *names_matching(const char *pattern)
{
    return doc_object("patternProperties", doc_object(pattern, cJSON_CreateTrue(), NULL),
                      "additionalProperties", cJSON_CreateFalse(), NULL);
}

/* Those of `values` that fit schemas of which facts.c can be sure. */
static cJSON *values_that_fit(const struct conjunction *all, const cJSON *values)
{
    cJSON *fitting = doc_array(NULL);
    const cJSON *value;
    cJSON_ArrayForEach (value, values)
        if (!doc_holds(fitting, value) &&
            !conjunction_excludes(all, doc_object("enum", doc_array(value, NULL), NULL)))
            doc_put(fitting, NULL, value);
    return fitting;
}

const cJSON *say_property_names(const struct conjunction *known, const cJSON *schema)
{
    struct conjunction names = conjunction_with(NULL, json_get(schema, "propertyNames"));
    if (!(conjunction_types(&names) & TYPE_STRING))
        return doc_object("additionalProperties", cJSON_CreateFalse(), NULL);
    if (!keywords_are_among(&names, "type enum pattern minLength maxLength"))
        return NULL;
    const cJSON *values = conjunction_get(&names, "enum");
    const cJSON *pattern = conjunction_get(&names, "pattern");
    double least = fmax(conjunction_bound(&names, "minLength"), 0);
    double most = conjunction_bound(&names, "maxLength");
    bool counts = least > 0 || isfinite(most);
    CONJUNCTS_FOREACH (part, &names)
        if (json_get(part, "pattern") &&
            (!doc_equal(json_get(part, "pattern"), pattern) ||
             pattern_test(pattern->valuestring, "") == PATTERN_UNKNOWN))
            return NULL;
    if (!values && (pattern || counts) && conjunction_is_closed(known)) {
        cJSON *named = doc_array(NULL);
        const cJSON *name;
        cJSON_ArrayForEach (name, conjunction_names(known))
            doc_put(named, NULL, cJSON_CreateString(name->string));
        values = named;
    }
    const cJSON *value;
    cJSON_ArrayForEach (value, values)
        if (pattern && pattern_test(pattern->valuestring, json_text(value)) == PATTERN_UNKNOWN)
            return NULL;
    if (values)
        return names_matching(pattern_of_strings(values_that_fit(&names, values)));
    if (pattern)
        return counts ? NULL : names_matching(pattern->valuestring);
    if (!counts)
        return cJSON_CreateTrue();
    return names_matching(scratch_format("^[\\s\\S]{%.0f,%s}$", least,
                                         isfinite(most) ? scratch_format("%.0f", most) : ""));
}

/* What a schema evaluates is fixed if none of its choices has one of `keys`. */
static bool evaluation_is_fixed(const struct conjunction *all, const char *keys, int depth)
{
    const cJSON *keyword;
    const cJSON *branch;
    CONJUNCTS_FOREACH (schema, all) {
        cJSON_ArrayForEach (keyword, schema) {
            if (depth > 0 && word_is_among(keyword->string, keys))
                return false;
            if (!word_is_among(keyword->string, "anyOf oneOf"))
                continue;
            cJSON_ArrayForEach (branch, keyword) {
                struct conjunction chosen = conjunction_with(NULL, branch);
                if (depth > 2 || !evaluation_is_fixed(&chosen, keys, depth + 1))
                    return false;
            }
        }
    }
    return !all->incomplete;
}

const cJSON *say_unevaluated_properties(const struct conjunction *known, const cJSON *schema)
{
    (void)known;
    const cJSON *rest = json_get(schema, "unevaluatedProperties");
    struct conjunction own = conjunction_with(NULL, schema);
    if (schema_is_true(rest) || conjunction_get(&own, "additionalProperties"))
        return cJSON_CreateTrue();
    if (!evaluation_is_fixed(
            &own, "properties patternProperties additionalProperties unevaluatedProperties", 0))
        return NULL;
    cJSON *names = doc_object(NULL);
    cJSON *patterns = doc_object(NULL);
    const cJSON *member;
    CONJUNCTS_FOREACH (part, &own) {
        if (part->child != schema->child && json_get(part, "unevaluatedProperties"))
            return cJSON_CreateTrue();
        cJSON_ArrayForEach (member, json_get(part, "properties"))
            doc_put(names, member->string, cJSON_CreateTrue());
        cJSON_ArrayForEach (member, json_get(part, "patternProperties"))
            doc_put(patterns, member->string, cJSON_CreateTrue());
    }
    return doc_object("properties", names, "patternProperties", patterns, "additionalProperties",
                      rest, NULL);
}

static cJSON *trues(int count)
{
    cJSON *items = doc_array(NULL);
    while (count-- > 0)
        doc_put(items, NULL, cJSON_CreateTrue());
    return items;
}

const cJSON *say_unevaluated_items(const struct conjunction *known, const cJSON *schema)
{
    (void)known;
    const cJSON *rest = json_get(schema, "unevaluatedItems");
    struct conjunction own = conjunction_with(NULL, schema);
    if (schema_is_true(rest) || conjunction_get(&own, "items"))
        return cJSON_CreateTrue();
    if (conjunction_get(&own, "contains") ||
        !evaluation_is_fixed(&own, "items prefixItems contains unevaluatedItems", 0))
        return NULL;
    int listed = 0;
    CONJUNCTS_FOREACH (part, &own) {
        if (part->child != schema->child && json_get(part, "unevaluatedItems"))
            return cJSON_CreateTrue();
        if (listed < cJSON_GetArraySize(json_get(part, "prefixItems")))
            listed = cJSON_GetArraySize(json_get(part, "prefixItems"));
    }
    return doc_object("prefixItems", trues(listed), "items", rest, NULL);
}

/* Adds `start`, and each longer array that repeats none of `values`. */
static bool arrangements_add(cJSON *arrays, const cJSON *start, const cJSON *values, double room)
{
    const cJSON *value;
    const cJSON *item;
    doc_put(arrays, NULL, start);
    cJSON_ArrayForEach (value, values) {
        if (room < 1 || doc_holds(start, value))
            continue;
        cJSON *longer = doc_array(NULL);
        cJSON_ArrayForEach (item, start)
            doc_put(longer, NULL, item);
        doc_put(longer, NULL, value);
        if (cJSON_GetArraySize(arrays) >= MAX_CASES ||
            !arrangements_add(arrays, longer, values, room - 1))
            return false;
    }
    return true;
}

const cJSON *say_unique_items(const struct conjunction *known, const cJSON *schema)
{
    double most = conjunction_bound(known, "maxItems");
    if (!json_flag(schema, "uniqueItems") || most <= 1)
        return cJSON_CreateTrue();
    struct conjunction item = conjunction_of_item(known, 0);
    const cJSON *values = conjunction_get(&item, "enum");
    cJSON *arrays = doc_array(NULL);
    if (!values || conjunction_get(known, "prefixItems") ||
        !arrangements_add(arrays, doc_array(NULL), values_that_fit(&item, values), most))
        return NULL;
    return schema_any(doc_array(doc_object("enum", arrays, NULL),
                                schema_typed(TYPE_ANY & ~TYPE_ARRAY, NULL, NULL), NULL));
}

const cJSON *say_contains(const struct conjunction *known, const cJSON *schema)
{
    const cJSON *wanted = json_get(schema, "contains");
    const cJSON *count = json_get(schema, "minContains");
    double least = count ? count->valuedouble : 1;
    double most = conjunction_bound(known, "maxItems");
    if (json_get(schema, "maxContains"))
        return NULL;
    if (least <= 0 || schema_is_true(wanted))
        return doc_object("minItems", doc_number(fmax(least, 0)), NULL);
    if (least != 1 || most * most > MAX_CASES)
        return NULL;
    cJSON *cases = doc_array(schema_typed(TYPE_ANY & ~TYPE_ARRAY, NULL, NULL), NULL);
    for (int i = 0; i < most; i++) {
        cJSON *items = trues(i);
        doc_put(items, NULL, wanted);
        doc_put(cases, NULL, doc_object("prefixItems", items, "minItems", doc_number(i + 1), NULL));
    }
    return schema_any(cases);
}

/* A decision, for each optional property in turn, whether it is present. */
struct presence {
    const cJSON *schema;
    double least;
    double most;
    bool closed;
    cJSON *cases;
};

/* `decided` is the last decision, and its `prev` the one before. */
static bool presence_decide(struct presence *presence, const cJSON *name, const cJSON *decided,
                            int present, int undecided)
{
    bool surely_fits = present >= presence->least &&
                       (presence->closed ? present + undecided : INFINITY) <= presence->most;
    if (present > presence->most || (presence->closed && present + undecided < presence->least))
        return true;
    if (name && !surely_fits) {
        cJSON yes = {.prev = (cJSON *)decided, .type = cJSON_True, .string = name->string};
        cJSON no = {.prev = (cJSON *)decided, .type = cJSON_False, .string = name->string};
        return presence_decide(presence, name->next, &yes, present + 1, undecided - 1) &&
               presence_decide(presence, name->next, &no, present, undecided - 1);
    }
    cJSON *required = doc_array(NULL);
    cJSON *absent = doc_object(NULL);
    for (; decided; decided = decided->prev) {
        if (cJSON_IsTrue(decided))
            doc_put(required, NULL, cJSON_CreateString(decided->string));
        else
            doc_put(absent, decided->string, decided);
    }
    const cJSON *counts = surely_fits ? NULL : presence->schema;
    doc_put(presence->cases, NULL,
            doc_object("required", required, "properties", absent, "minProperties",
                       json_get(counts, "minProperties"), "maxProperties",
                       json_get(counts, "maxProperties"), NULL));
    return cJSON_GetArraySize(presence->cases) <= MAX_CASES;
}

const cJSON *say_property_count(const struct conjunction *known, const cJSON *schema)
{
    struct conjunction own = {{schema}, 1, false, false};
    struct presence presence = {schema, conjunction_bound(&own, "minProperties"),
                                conjunction_bound(&own, "maxProperties"),
                                conjunction_is_closed(known), doc_array(NULL)};
    cJSON *optional = doc_object(NULL);
    int present = 0;
    const cJSON *name;
    cJSON_ArrayForEach (name, conjunction_names(known)) {
        if (conjunction_requires(known, name->string))
            present++;
        else
            doc_put(optional, name->string, name);
    }
    int undecided = cJSON_GetArraySize(optional);
    if (undecided > MAX_CASES ||
        !presence_decide(&presence, optional->child, NULL, present, undecided))
        return NULL;
    doc_put(presence.cases, NULL, schema_typed(TYPE_ANY & ~TYPE_OBJECT, NULL, NULL));
    return schema_any(presence.cases);
}
