#include "grammar/schema/lower.h"

#include <math.h>

#include "grammar/schema/collections.h"
#include "grammar/schema/negate.h"
#include "grammar/schema/pattern.h"

/* A negation may hold a schema that is negated in turn, without end if it refers to itself. */
#define MAX_DEPTH (3 * DOC_MAX_DEPTH)

#define BOUND_MARGIN 1e-9

/* One schema while it is lowered. The engine writes properties in the order in which it first meets
 * them, so keywords keep their order, and what is added comes last. */
struct lowering {
    enum schema_pass pass;
    struct lowered_definitions *definitions;
    int depth;
    const char *place;
    const cJSON *schema;
    struct conjunction known; /* the schema, and those around it that hold of the same instance */
    cJSON *result;
    cJSON *more;
};

static const cJSON *lower(const struct lowering *outer, const struct conjunction *known,
                          const cJSON *schema);

static void add_keyword(struct lowering *node, const char *key, const cJSON *value)
{
    if (strcmp(key, "anyOf") == 0 && json_get(node->result, key))
        doc_put(node->more, NULL, doc_object(key, value, NULL));
    else
        doc_put(node->result, key, value);
}

/* Adds a canonical schema in a keyword's place, or with NULL leaves the keyword out. */
static void add_instead(struct lowering *node, const cJSON *keyword, const cJSON *schema,
                        const char *reason)
{
    if (!schema)
        translation_leave_out(keyword->string, node->place, reason);
    else if (!schema_is_true(schema))
        doc_put(node->more, NULL, lower(node, &node->known, schema));
}

static const cJSON *lower_members(const struct lowering *node, const struct conjunction *known,
                                  const cJSON *keyword)
{
    cJSON *members = cJSON_IsArray(keyword) ? doc_array(NULL) : doc_object(NULL);
    const cJSON *member;
    cJSON_ArrayForEach (member, keyword) {
        node->definitions->bans_keys |= cJSON_IsObject(keyword) && cJSON_IsFalse(member);
        doc_put(members, member->string, lower(node, known, member));
    }
    return members;
}

/* Whether a keyword is kept. Only a lenient pass asks the engine, of that keyword alone. */
static bool engine_takes(const struct lowering *node, const char *key, const cJSON *value)
{
    if (node->pass < PASS_PATTERNS)
        return true;
    const struct translation_request *request = translation_request();
    struct bytes text = {0};
    doc_print(&text, doc_object(key, value, NULL));
    return node->pass < PASS_SHAPES && request->engine_takes(request->context, text.data);
}

static const char *pattern_for_engine(const struct lowering *node, const char *pattern)
{
    return node->pass == PASS_PLAIN ? pattern : pattern_escape_literals(pattern);
}

static void lower_pattern(struct lowering *node, const cJSON *keyword)
{
    if (pattern_looks_around(keyword->valuestring)) {
        add_instead(node, keyword, pattern_without_lookaheads(keyword->valuestring),
                    "only a look-ahead just after ^ can be, if its opposite is a short regex");
        return;
    }
    const cJSON *pattern = cJSON_CreateString(pattern_for_engine(node, keyword->valuestring));
    if (engine_takes(node, "pattern", pattern))
        add_keyword(node, "pattern", pattern);
    else
        add_instead(node, keyword, NULL, "the engine refuses it");
}

/* The patterns of patternProperties, or NULL if they are left out. */
static const cJSON *patterns_lower(const struct lowering *node, const cJSON *keyword)
{
    cJSON *patterns = doc_object(NULL);
    cJSON *bare = doc_object(NULL);
    bool plain = true;
    const cJSON *member;
    cJSON_ArrayForEach (member, keyword) {
        const char *pattern = pattern_for_engine(node, member->string);
        plain &= !pattern_looks_around(pattern);
        doc_put(patterns, pattern, lower(node, NULL, member));
        doc_put(bare, pattern, cJSON_CreateTrue());
    }
    if (plain && engine_takes(node, "patternProperties", bare))
        return patterns;
    translation_leave_out("patternProperties", node->place, "a pattern has a look-around");
    return NULL;
}

static void negation_warn(const struct lowering *node, const cJSON *keyword,
                          const struct negation *negation)
{
    if (negation->partial && !negation->failed)
        translation_warn(keyword->string, STRICTER, node->place);
}

static void lower_not(struct lowering *node, const cJSON *keyword)
{
    struct negation negation = {.failed = node->pass >= PASS_CASES};
    const cJSON *cases = negate_all(&negation, &node->known, doc_array(keyword, NULL), NULL);
    negation_warn(node, keyword, &negation);
    add_instead(node, keyword, negation.failed ? NULL : schema_any(cases),
                "the engine has no keywords for the opposite of its schema");
}

/* The engine cannot intersect a schema with a reference to one that it is still reading, as in a
 * recursive union. So the intersection becomes a definition, which holds the reference's target. */
static const cJSON *lower_narrowed(const struct lowering *node, const cJSON *branch,
                                   const cJSON *cases)
{
    const cJSON *reference = json_get(branch, "$ref");
    const cJSON *narrowed = schema_all(doc_array(branch, cases, NULL));
    if (!reference || branch->child->next)
        return lower(node, &node->known, narrowed);
    int index = 0;
    const cJSON *made = node->definitions->narrowed->child;
    for (; made && !doc_equal(made, narrowed); made = made->next)
        index++;
    const char *name = scratch_format("narrowed%d", index);
    if (!made) {
        doc_put(node->definitions->narrowed, NULL, narrowed);
        doc_put(node->definitions->schemas, name,
                lower(node, NULL, schema_all(doc_array(reference->child->child, cases, NULL))));
    }
    return doc_object("$ref", cJSON_CreateString(scratch_format("#/$defs/%s", name)), NULL);
}

/* Exactly one branch holds if one does, and its instance fits none of the others. */
static void lower_one_of(struct lowering *node, const cJSON *keyword)
{
    struct negation all = {0};
    bool names_properties = false;
    cJSON *branches = doc_array(NULL);
    const cJSON *branch;
    cJSON_ArrayForEach (branch, keyword) {
        struct conjunction chosen = conjunction_with(&node->known, branch);
        struct negation negation = {.failed = node->pass >= PASS_CASES};
        const cJSON *alone = schema_any(negate_all(&negation, &chosen, keyword, branch));
        if (negation.failed && !schema_is_true(alone)) {
            all.failed = true;
            alone = NULL;
        }
        struct conjunction own = conjunction_with(NULL, branch);
        names_properties |= conjunction_get(&own, "properties") != NULL;
        all.partial |= negation.partial;
        doc_put(branches, NULL,
                schema_is_true(alone) ? lower(node, &node->known, branch)
                                      : lower_narrowed(node, branch, alone));
    }
    negation_warn(node, keyword, &all);
    if (all.failed)
        add_instead(node, keyword, NULL,
                    "its choices overlap in ways that the engine cannot tell "
                    "apart, so write anyOf");
    /* Branches that only require properties would otherwise move those to the front. */
    if (names_properties)
        add_keyword(node, "anyOf", branches);
    else
        doc_put(node->more, NULL, doc_object("anyOf", branches, NULL));
}

static void lower_property_count(struct lowering *node, const cJSON *keyword)
{
    const cJSON *said =
        node->pass < PASS_CASES ? say_property_count(&node->known, node->schema) : NULL;
    if (!said)
        add_instead(node, keyword, NULL, "too many properties are optional");
    else if (keyword_is(keyword, "minProperties") || !json_get(node->schema, "minProperties"))
        doc_put(node->more, NULL, said);
}

/* The engine allows a whole exclusive bound itself if the other bound is less than 1 away. An
 * inclusive bound just inside it does not have that fault. */
static void narrow_interval_mend(struct lowering *node)
{
    double above = conjunction_bound(&node->known, "exclusiveMinimum");
    double below = conjunction_bound(&node->known, "exclusiveMaximum");
    double least = fmax(above, conjunction_bound(&node->known, "minimum"));
    double most = fmin(below, conjunction_bound(&node->known, "maximum"));
    double margin = fmin(BOUND_MARGIN, (most - least) / 4);
    if (!(most > least && most - least < 1))
        return;
    if (above == least && above == floor(above))
        doc_put(
            node->more, NULL,
            doc_object("minimum", doc_number(fmax(above + margin, nextafter(above, most))), NULL));
    if (below == most && below == floor(below))
        doc_put(
            node->more, NULL,
            doc_object("maximum", doc_number(fmin(below - margin, nextafter(below, least))), NULL));
}

static bool lower_collection(struct lowering *node, const cJSON *keyword)
{
    static const struct {
        const char *key;
        const cJSON *(*say)(const struct conjunction *known, const cJSON *schema);
        const char *reason;
    } REWRITES[] = {
        {"propertyNames", say_property_names, "only an enum, a pattern or a length can be"},
        {"unevaluatedProperties", say_unevaluated_properties, "a choice names properties"},
        {"unevaluatedItems", say_unevaluated_items, "a choice or `contains` names items"},
        {"uniqueItems", say_unique_items, "the items are not from a short enum"},
        {"contains", say_contains, "it needs a small maxItems, and no count"}};
    for (size_t i = 0; i < sizeof REWRITES / sizeof *REWRITES; i++) {
        if (keyword_is(keyword, REWRITES[i].key)) {
            const cJSON *said = REWRITES[i].say(&node->known, node->schema);
            add_instead(node, keyword,
                        node->pass < PASS_CASES || schema_is_true(said) ? said : NULL,
                        REWRITES[i].reason);
            return true;
        }
    }
    return word_is_among(keyword->string, "minContains maxContains");
}

/* Whether the references and choices beside a `type` allow no other types. Without that keyword the
 * engine need not intersect them with it, which it cannot do where they recurse. */
static bool type_is_implied(const cJSON *schema, const cJSON *type)
{
    struct conjunction parts =
        conjunction_with(NULL, doc_object("$ref", json_get(schema, "$ref"), "allOf",
                                          json_get(schema, "allOf"), NULL));
    unsigned types = conjunction_types(&parts);
    const cJSON *choices = json_get(schema, json_get(schema, "oneOf") ? "oneOf" : "anyOf");
    unsigned chosen = choices ? 0 : TYPE_ANY;
    const cJSON *branch;
    cJSON_ArrayForEach (branch, choices) {
        parts = conjunction_with(NULL, branch);
        chosen |= conjunction_types(&parts);
    }
    return (types & chosen & ~types_named(type)) == 0;
}

static void lower_keyword(struct lowering *node, const cJSON *keyword)
{
    const char *key = keyword->string;
    if (keyword_is(keyword, "type") && node->pass > PASS_PLAIN &&
        type_is_implied(node->schema, keyword))
        return;
    if (word_is_among(key, "properties prefixItems"))
        add_keyword(node, key, lower_members(node, NULL, keyword));
    else if (word_is_among(key, "additionalProperties items"))
        add_keyword(node, key, lower(node, NULL, keyword));
    else if (keyword_is(keyword, "oneOf") && node->pass > PASS_PLAIN)
        lower_one_of(node, keyword);
    else if (word_is_among(key, "allOf anyOf oneOf"))
        add_keyword(node, key, lower_members(node, &node->known, keyword));
    else if (word_is_among(key, "not if"))
        lower_not(node, keyword);
    else if (keyword_is(keyword, "pattern"))
        lower_pattern(node, keyword);
    else if (word_is_among(key, "minProperties maxProperties") && node->pass > PASS_PLAIN)
        lower_property_count(node, keyword);
    else if (keyword_is(keyword, "multipleOf") && !engine_takes(node, key, keyword))
        add_instead(node, keyword, NULL, "the engine refuses it");
    else if (!lower_collection(node, keyword))
        add_keyword(node, key, keyword);
}

static const cJSON *lower(const struct lowering *outer, const struct conjunction *known,
                          const cJSON *schema)
{
    if (!cJSON_IsObject(schema))
        return schema;
    struct lowering node = {.pass = outer->pass,
                            .definitions = outer->definitions,
                            .depth = outer->depth + 1,
                            .place = schema->valuestring ? schema->valuestring : outer->place,
                            .schema = schema,
                            .known = conjunction_with(known, schema),
                            .result = doc_object(NULL),
                            .more = doc_array(NULL)};
    if (node.depth > MAX_DEPTH)
        translation_refuse("the schema at %s negates itself", node.place);
    /* The engine refuses a reference to a schema that nothing fits, even for an optional property.
     */
    if (node.pass > PASS_PLAIN && json_get(schema, "$ref") && conjunction_is_empty(&node.known))
        return cJSON_CreateFalse();
    const cJSON *patterned = json_get(schema, "patternProperties");
    const cJSON *patterns = patterned ? patterns_lower(&node, patterned) : NULL;
    const cJSON *keyword;
    cJSON_ArrayForEach (keyword, schema) {
        if (keyword == patterned && patterns)
            add_keyword(&node, keyword->string, patterns);
        /* Without the patterns, the properties that match them would count as additional. */
        else if (patterned && !patterns && keyword_is(keyword, "additionalProperties"))
            translation_leave_out(keyword->string, node.place, "patternProperties cannot be");
        else if (keyword != patterned)
            lower_keyword(&node, keyword);
    }
    narrow_interval_mend(&node);
    return node.more->child ? schema_all(doc_array(node.result, schema_all(node.more), NULL))
                            : node.result;
}

const cJSON *schema_lower(const cJSON *schema, enum schema_pass pass,
                          struct lowered_definitions *definitions)
{
    return lower(&(struct lowering){.pass = pass, .definitions = definitions, .place = "#"}, NULL,
                 schema);
}
