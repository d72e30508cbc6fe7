#include "grammar/schema/negate.h"

#include <math.h>

#include "grammar/schema/pattern.h"

#define MAX_CASES 256
#define MAX_STEPS 20000

/* The cases found so far for one schema. */
struct case_list {
    struct negation *negation;
    const struct conjunction *known;
    unsigned types; /* that are known to be possible */
    int depth;
    cJSON *cases;
};

static const cJSON *negate_one(struct negation *negation, const struct conjunction *known,
                               const struct conjunction *schemas, int depth);
static const cJSON *negate_each(struct negation *negation, const struct conjunction *known,
                                const cJSON *schemas, const cJSON *except, int depth);

static void case_add(struct case_list *list, const cJSON *schema)
{
    if (!doc_holds(list->cases, schema) && !conjunction_excludes(list->known, schema))
        doc_put(list->cases, NULL, schema);
}

static void add_types(struct case_list *list, unsigned types)
{
    types &= list->types;
    /* No keyword says that a number is not whole. */
    if ((types & TYPE_NUMBER) == TYPE_FRACTION) {
        list->negation->partial = true;
        types &= ~(unsigned)TYPE_FRACTION;
    }
    if (types != 0)
        case_add(list, schema_typed(types, NULL, NULL));
}

static void add_strings_outside(struct case_list *list, const char *pattern)
{
    const cJSON *outside = pattern_negate(pattern);
    list->negation->failed |= !outside;
    if (outside)
        case_add(list, schema_all(doc_array(schema_typed(TYPE_STRING, NULL, NULL), outside, NULL)));
}

/* The open intervals between the numbers of an enum. */
static void add_numbers_outside(struct case_list *list, const cJSON *values)
{
    for (const cJSON *below = NULL;;) {
        const cJSON *above = NULL;
        const cJSON *value;
        cJSON_ArrayForEach (value, values)
            if (cJSON_IsNumber(value) && (!below || value->valuedouble > below->valuedouble) &&
                (!above || value->valuedouble < above->valuedouble))
                above = value;
        case_add(list, doc_object("type", cJSON_CreateString("number"), "exclusiveMinimum", below,
                                  "exclusiveMaximum", above, NULL));
        if (!above)
            return;
        below = above;
    }
}

static void add_values_outside(struct case_list *list, const cJSON *values)
{
    const cJSON *known = conjunction_get(list->known, "enum");
    const cJSON *few = doc_array(cJSON_CreateTrue(), cJSON_CreateFalse(), cJSON_CreateNull(), NULL);
    cJSON *others = doc_array(NULL);
    const cJSON *value;
    cJSON_ArrayForEach (value, (known ? known : few))
        if (!doc_holds(values, value))
            doc_put(others, NULL, value);
    case_add(list, doc_object("enum", others, NULL));
    if (known)
        return;
    unsigned listed = 0;
    cJSON_ArrayForEach (value, values)
        listed |= cJSON_IsNumber(value) ? TYPE_NUMBER : type_of_value(value);
    add_types(list, ~(listed | TYPE_BOOLEAN | TYPE_NULL));
    listed &= list->types;
    if (listed & TYPE_STRING)
        add_strings_outside(list, pattern_of_strings(values));
    if (listed & TYPE_NUMBER)
        add_numbers_outside(list, values);
    list->negation->partial |= (listed & (TYPE_ARRAY | TYPE_OBJECT)) != 0;
}

/* Whether a known schema says just what `schema` does of the properties that neither names. */
static bool unnamed_agree(const struct conjunction *known, const cJSON *schema)
{
    const cJSON *patterns = json_get(schema, "patternProperties");
    const cJSON *additional = json_get(schema, "additionalProperties");
    CONJUNCTS_FOREACH (other, known)
        if (doc_equal(json_get(other, "patternProperties"), patterns) &&
            doc_equal(json_get(other, "additionalProperties"), additional))
            return true;
    return (!patterns && schema_is_true(additional)) || conjunction_is_closed(known);
}

/* A case for each named property, in which it is present and breaks its schema. */
static void add_bad_properties(struct case_list *list, const cJSON *schema)
{
    struct conjunction own = {{schema}, 1, false, false};
    struct conjunction both = conjunction_with(list->known, schema);
    const cJSON *name;
    cJSON_ArrayForEach (name, conjunction_names(&both)) {
        struct conjunction known = conjunction_of_property(list->known, name->string);
        struct conjunction wanted = conjunction_of_property(&own, name->string);
        const cJSON *bad = negate_one(list->negation, &known, &wanted, list->depth + 1);
        if (!bad->child)
            continue;
        cJSON *object = schema_typed(TYPE_OBJECT, "required",
                                     doc_array(cJSON_CreateString(name->string), NULL));
        doc_put(object, "properties", doc_object(name->string, schema_any(bad), NULL));
        case_add(list, object);
    }
    list->negation->partial |= !unnamed_agree(list->known, schema);
}

/* A case for each of prefixItems, and one for the first item after those. */
static void add_bad_items(struct case_list *list, const cJSON *schema)
{
    struct conjunction own = {{schema}, 1, false, false};
    int listed = cJSON_GetArraySize(json_get(schema, "prefixItems"));
    for (int i = 0; i <= listed && i < MAX_CASES; i++) {
        struct conjunction known = conjunction_of_item(list->known, i);
        struct conjunction wanted = conjunction_of_item(&own, i);
        const cJSON *bad = negate_one(list->negation, &known, &wanted, list->depth + 1);
        if (!bad->child)
            continue;
        cJSON *items = doc_array(NULL);
        for (int before = 0; before < i; before++)
            doc_put(items, NULL, cJSON_CreateTrue());
        doc_put(items, NULL, schema_any(bad));
        cJSON *array = schema_typed(TYPE_ARRAY, "prefixItems", items);
        doc_put(array, "minItems", doc_number(i + 1));
        case_add(list, array);
        /* A later item might be the only bad one. */
        list->negation->partial |= i == listed && !schema_is_true(bad->child);
    }
}

static bool add_outside_bound(struct case_list *list, const cJSON *keyword)
{
    static const struct {
        const char *key;
        const char *opposite;
        unsigned types;
        int step;
    } BOUNDS[] = {{"minimum", "exclusiveMaximum", TYPE_NUMBER, 0},
                  {"maximum", "exclusiveMinimum", TYPE_NUMBER, 0},
                  {"exclusiveMinimum", "maximum", TYPE_NUMBER, 0},
                  {"exclusiveMaximum", "minimum", TYPE_NUMBER, 0},
                  {"minLength", "maxLength", TYPE_STRING, -1},
                  {"maxLength", "minLength", TYPE_STRING, 1},
                  {"minItems", "maxItems", TYPE_ARRAY, -1},
                  {"maxItems", "minItems", TYPE_ARRAY, 1},
                  {"minProperties", "maxProperties", TYPE_OBJECT, -1},
                  {"maxProperties", "minProperties", TYPE_OBJECT, 1}};
    for (size_t i = 0; i < sizeof BOUNDS / sizeof *BOUNDS; i++) {
        if (keyword_is(keyword, BOUNDS[i].key)) {
            case_add(list, schema_typed(BOUNDS[i].types, BOUNDS[i].opposite,
                                        doc_number(keyword->valuedouble + BOUNDS[i].step)));
            return true;
        }
    }
    return false;
}

static bool keyword_is_known(const struct conjunction *known, const cJSON *keyword)
{
    CONJUNCTS_FOREACH (schema, known)
        if (doc_equal(json_get(schema, keyword->string), keyword))
            return true;
    return false;
}

static bool branches_may_overlap(const struct conjunction *known, const cJSON *branches)
{
    const cJSON *branch;
    cJSON_ArrayForEach (branch, branches) {
        struct conjunction chosen = conjunction_with(known, branch);
        for (const cJSON *other = branch->next; other; other = other->next)
            if (!conjunction_excludes(&chosen, other))
                return true;
    }
    return false;
}

static void add_outside_keyword(struct case_list *list, const cJSON *keyword)
{
    const char *key = keyword->string;
    const cJSON *member;
    if (keyword_is(keyword, "type")) {
        add_types(list, ~types_named(keyword));
    } else if (keyword_is(keyword, "enum")) {
        add_values_outside(list, keyword);
    } else if (keyword_is(keyword, "required")) {
        cJSON_ArrayForEach (member, keyword)
            case_add(list,
                     schema_typed(TYPE_OBJECT, "properties",
                                  doc_object(member->valuestring, cJSON_CreateFalse(), NULL)));
    } else if (word_is_among(key, "not if")) {
        case_add(list, keyword);
    } else if (word_is_among(key, "anyOf oneOf")) {
        cJSON_ArrayForEach (
            member, negate_each(list->negation, list->known, keyword, NULL, list->depth + 1))
            case_add(list, member);
        list->negation->partial |= *key == 'o' && branches_may_overlap(list->known, keyword);
    } else if (keyword_is(keyword, "pattern")) {
        if (list->types & TYPE_STRING)
            add_strings_outside(list, keyword->valuestring);
    } else if (!add_outside_bound(list, keyword)) {
        unsigned types = keyword_is(keyword, "format")       ? TYPE_STRING
                         : keyword_is(keyword, "multipleOf") ? TYPE_NUMBER
                         : strcasestr(key, "propert")        ? TYPE_OBJECT
                                                             : TYPE_ARRAY;
        list->negation->partial |= list->types & types && !cJSON_IsFalse(keyword);
    }
}

static void add_outside_schema(struct case_list *list, const cJSON *schema)
{
    bool on_properties = false;
    bool on_items = false;
    CONJUNCTS_FOREACH (known, list->known)
        if (doc_equal(known, schema))
            return;
    /* The opposite of a recursive schema has no end. */
    for (int depth = 0; depth < list->depth; depth++) {
        if (list->negation->open[depth] == schema->child) {
            list->negation->partial = true;
            return;
        }
    }
    list->negation->open[list->depth] = schema->child;
    const cJSON *keyword;
    cJSON_ArrayForEach (keyword, schema) {
        if (word_is_among(keyword->string, "properties patternProperties additionalProperties"))
            on_properties = true;
        else if (word_is_among(keyword->string, "items prefixItems"))
            on_items = true;
        else if (!word_is_among(keyword->string, "allOf $ref") &&
                 !keyword_is_known(list->known, keyword))
            add_outside_keyword(list, keyword);
    }
    if (on_properties && list->types & TYPE_OBJECT)
        add_bad_properties(list, schema);
    if (on_items && list->types & TYPE_ARRAY)
        add_bad_items(list, schema);
}

/* The cases in which an instance of `known` breaks at least one of `schemas`. */
static const cJSON *negate_one(struct negation *negation, const struct conjunction *known,
                               const struct conjunction *schemas, int depth)
{
    struct case_list list = {negation, known, conjunction_types(known), depth, doc_array(NULL)};
    if (list.types == 0 || negation->failed ||
        (schemas->count == 0 && !schemas->is_false && !schemas->incomplete))
        return list.cases;
    struct conjunction both = *known;
    CONJUNCTS_FOREACH (schema, schemas)
        both = conjunction_with(&both, schema);
    if (schemas->is_false || conjunction_is_empty(&both))
        return doc_array(cJSON_CreateTrue(), NULL);
    /* Half of the memory stays for a lenient pass without negations. */
    negation->failed |= ++negation->steps > MAX_STEPS || scratch_used_mib() > SCRATCH_LIMIT_MIB / 2;
    negation->partial |= schemas->incomplete || depth > NEGATION_DEPTH;
    if (depth <= NEGATION_DEPTH)
        CONJUNCTS_FOREACH (schema, schemas)
            add_outside_schema(&list, schema);
    return list.cases;
}

/* Each case for the schemas so far is split by the ways to break the next one. A case is known
 * while that is done, which spares most splits. */
static const cJSON *negate_each(struct negation *negation, const struct conjunction *known,
                                const cJSON *schemas, const cJSON *except, int depth)
{
    const cJSON *cases = doc_array(cJSON_CreateTrue(), NULL);
    const cJSON *schema;
    cJSON_ArrayForEach (schema, schemas) {
        if (schema == except || conjunction_excludes(known, schema))
            continue;
        struct conjunction broken = conjunction_with(NULL, schema);
        cJSON *split = doc_array(NULL);
        const cJSON *before;
        const cJSON *way;
        cJSON_ArrayForEach (before, cases) {
            struct conjunction within = conjunction_with(known, before);
            cJSON_ArrayForEach (way, negate_one(negation, &within, &broken, depth))
                doc_put(split, NULL,
                        schema_is_true(way)      ? before
                        : schema_is_true(before) ? way
                                                 : schema_all(doc_array(before, way, NULL)));
            negation->failed |= cJSON_GetArraySize(split) > MAX_CASES;
        }
        cases = split;
    }
    return cases;
}

const cJSON *negate_all(struct negation *negation, const struct conjunction *known,
                        const cJSON *schemas, const cJSON *except)
{
    const cJSON *cases = negate_each(negation, known, schemas, except, 0);
    negation->failed |= negation->partial && !cases->child;
    return cases;
}
