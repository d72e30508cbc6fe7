#include "grammar/schema/read.h"

#include <math.h>

#include "grammar/schema/formats.h"

/* The largest double that the engine takes as a bound. */
#define WIDEST_BOUND 9223372036854774784.0

#define JSON_BOOL (cJSON_True | cJSON_False)
#define JSON_SCHEMA (cJSON_Object | JSON_BOOL)
#define JSON_ANY 0xff

enum draft {
    DRAFT_4 = 4,
    DRAFT_6 = 6,
    DRAFT_7 = 7,
    DRAFT_2019 = 2019,
    DRAFT_2020 = 2020
};

struct schema_reader {
    enum schema_pass pass;
    const char *tool;
    enum draft draft;
    struct reference_index index;
    struct schema_definition *first;
    struct schema_definition *last;
    size_t count;
};

/* One schema while it is read. */
struct schema_node {
    struct schema_reader *reader;
    const cJSON *source;
    const char *base;
    const char *place;
    cJSON *result;
    cJSON *more; /* schemas that must hold too */
};

static const cJSON *node_read(struct schema_reader *reader, const cJSON *source, const char *base,
                              const char *place);

static const char *place_within(const char *place, const char *step)
{
    return scratch_format("%.120s/%.40s", place, step);
}

static const cJSON *subschema(const struct schema_node *node, const cJSON *value)
{
    return value ? node_read(node->reader, value, node->base,
                             place_within(node->place, value->string))
                 : cJSON_CreateTrue();
}

static void node_put(struct schema_node *node, const char *key, const cJSON *value)
{
    if (json_get(node->result, key))
        doc_put(node->more, NULL, doc_object(key, value, NULL));
    else
        doc_put(node->result, key, value);
}

static const cJSON *members_read(const struct schema_node *node, const cJSON *keyword)
{
    cJSON *members = cJSON_IsArray(keyword) ? doc_array(NULL) : doc_object(NULL);
    const char *place = place_within(node->place, keyword->string);
    const cJSON *member;
    int i = 0;
    cJSON_ArrayForEach (member, keyword) {
        const char *step = member->string ? member->string : scratch_format("%d", i++);
        doc_put(members, member->string,
                node_read(node->reader, member, node->base, place_within(place, step)));
    }
    return members;
}

static void read_plain(struct schema_node *node, const cJSON *keyword)
{
    node_put(node, keyword->string, keyword);
}

static void read_one(struct schema_node *node, const cJSON *keyword)
{
    node_put(node, keyword->string, subschema(node, keyword));
}

static void read_several(struct schema_node *node, const cJSON *keyword)
{
    node_put(node, keyword->string, members_read(node, keyword));
}

static void read_nothing(struct schema_node *node, const cJSON *keyword)
{
    translation_leave_out(keyword->string, node->place, "its target depends on the instance");
}

static void read_type(struct schema_node *node, const cJSON *keyword)
{
    struct bytes named = {0};
    if (types_named(keyword) != 0) {
        read_plain(node, keyword);
    } else if (strcmp(json_text(keyword), "any") != 0) {
        doc_print(&named, keyword);
        translation_leave_out("type", node->place,
                              scratch_format("JSON has no type %.80s", scratch_text(&named)));
    }
}

static void read_required(struct schema_node *node, const cJSON *keyword)
{
    const cJSON *name;
    cJSON_ArrayForEach (name, keyword) {
        if (!cJSON_IsString(name)) {
            translation_leave_out("required", node->place, "it holds a name that is no string");
            return;
        }
    }
    read_plain(node, keyword);
}

/* The engine holds numbers as doubles, which round whole numbers above 2^53. */
static bool value_is_exact(const cJSON *value)
{
    if (cJSON_IsNumber(value))
        return fabs(value->valuedouble) < 0x1p53 || strpbrk(value->valuestring, ".eE") ||
               strcmp(scratch_format("%.0f", value->valuedouble), value->valuestring) == 0;
    const cJSON *member;
    cJSON_ArrayForEach (member, value)
        if (!value_is_exact(member))
            return false;
    return true;
}

static void read_values(struct schema_node *node, const cJSON *keyword)
{
    if (value_is_exact(keyword))
        node_put(node, "enum", keyword_is(keyword, "const") ? doc_array(keyword, NULL) : keyword);
    else
        translation_leave_out(keyword->string, node->place,
                              "it holds a whole number that a double would round");
}

static void read_bound(struct schema_node *node, const cJSON *keyword)
{
    bool lower = strstr(keyword->string, "inimum") != NULL;
    const char *exclusive = lower ? "exclusiveMinimum" : "exclusiveMaximum";
    const char *key = json_flag(node->source, exclusive) ? exclusive : keyword->string;
    if (cJSON_IsBool(keyword))
        return;
    double bound = keyword->valuedouble;
    if (!value_is_exact(keyword))
        bound = nextafter(bound, lower ? INFINITY : -INFINITY);
    if ((lower ? bound : -bound) > WIDEST_BOUND) {
        translation_leave_out(keyword->string, node->place, "it lies beyond 64-bit integers");
        return;
    }
    bound = fmin(fmax(bound, -WIDEST_BOUND), WIDEST_BOUND);
    if (bound != keyword->valuedouble)
        translation_warn(keyword->string, STRICTER, node->place);
    node_put(node, key, bound == keyword->valuedouble ? keyword : doc_number(bound));
}

static void read_format(struct schema_node *node, const cJSON *keyword)
{
    const cJSON *schema = format_schema(keyword->valuestring, node->place);
    if (schema->child)
        node_put(node, schema->child->string, schema->child);
}

/* Before draft 2020-12, an array of `items` was prefixItems, and additionalItems was `items`. */
static void read_items(struct schema_node *node, const cJSON *keyword)
{
    if (!cJSON_IsArray(keyword)) {
        read_one(node, keyword);
        return;
    }
    doc_put(node->more, NULL,
            doc_object("prefixItems", members_read(node, keyword), "items",
                       subschema(node, json_get(node->source, "additionalItems")), NULL));
}

static bool node_may_branch(const struct schema_node *node, const cJSON *keyword)
{
    if (node->reader->pass >= PASS_CASES)
        translation_leave_out(keyword->string, node->place, "it has too many cases");
    return node->reader->pass < PASS_CASES;
}

/* Either the property is absent, or it is present and what depends on it holds. */
static void read_dependencies(struct schema_node *node, const cJSON *keyword)
{
    const cJSON *dependent;
    cJSON_ArrayForEach (dependent, keyword) {
        if (!node_may_branch(node, keyword))
            return;
        const cJSON *names = cJSON_IsString(dependent) ? doc_array(dependent, NULL) : dependent;
        const cJSON *then = node_read(
            node->reader, cJSON_IsArray(names) ? doc_object("required", names, NULL) : dependent,
            node->base,
            place_within(place_within(node->place, keyword->string), dependent->string));
        const cJSON *present = schema_typed(TYPE_OBJECT, "required",
                                            doc_array(cJSON_CreateString(dependent->string), NULL));
        const cJSON *absent = doc_object(
            "properties", doc_object(dependent->string, cJSON_CreateFalse(), NULL), NULL);
        doc_put(node->more, NULL,
                schema_any(doc_array(absent, schema_all(doc_array(then, present, NULL)), NULL)));
    }
}

static void read_conditional(struct schema_node *node, const cJSON *keyword)
{
    const cJSON *then = subschema(node, json_get(node->source, "then"));
    const cJSON *otherwise = subschema(node, json_get(node->source, "else"));
    if ((schema_is_true(then) && schema_is_true(otherwise)) || !node_may_branch(node, keyword))
        return;
    const cJSON *condition = subschema(node, keyword);
    cJSON *failed = doc_object("if", condition, NULL);
    failed->valuestring = (char *)node->place;
    doc_put(node->more, NULL,
            schema_any(doc_array(schema_all(doc_array(condition, then, NULL)),
                                 schema_all(doc_array(otherwise, failed, NULL)), NULL)));
}

static struct schema_definition *definition_add(struct schema_reader *reader,
                                                struct reference_target source, const char *place)
{
    struct schema_definition *definition = scratch_alloc(sizeof *definition);
    definition->name = scratch_format("%zu", reader->count++);
    definition->source = source;
    definition->place = scratch_format("%.60s%s", reader->tool, place);
    *(reader->last ? &reader->last->next : &reader->first) = definition;
    return reader->last = definition;
}

static void read_reference(struct schema_node *node, const cJSON *keyword)
{
    struct schema_reader *reader = node->reader;
    struct reference_target target =
        references_find(&reader->index, node->base, keyword->valuestring);
    if (!target.schema) {
        translation_leave_out("$ref", node->place,
                              scratch_format("%.200s is not in the schema", keyword->valuestring));
        return;
    }
    struct schema_definition *definition = reader->first->next;
    while (definition && definition->source.schema != target.schema)
        definition = definition->next;
    if (!definition)
        definition = definition_add(reader, target, keyword->valuestring);
    cJSON *reference = cJSON_CreateString(scratch_format("#/$defs/%s", definition->name));
    reference->child = &definition->link;
    node_put(node, "$ref", reference);
}

static const struct keyword {
    const char *names;
    void (*read)(struct schema_node *node, const cJSON *keyword);
    int values;     /* the cJSON types that it takes */
    unsigned types; /* of the instances that it applies to */
    enum draft since;
} KEYWORDS[] = {
    {"type", read_type, JSON_ANY, TYPE_ANY, DRAFT_4},
    {"$ref", read_reference, cJSON_String, TYPE_ANY, DRAFT_4},
    {"enum", read_values, cJSON_Array, TYPE_ANY, DRAFT_4},
    {"const", read_values, JSON_ANY, TYPE_ANY, DRAFT_4},
    {"allOf anyOf oneOf", read_several, cJSON_Array, TYPE_ANY, DRAFT_4},
    {"not", read_one, JSON_SCHEMA, TYPE_ANY, DRAFT_4},
    {"if", read_conditional, JSON_SCHEMA, TYPE_ANY, DRAFT_7},
    {"$dynamicRef $recursiveRef", read_nothing, JSON_ANY, TYPE_ANY, DRAFT_2019},
    {"properties patternProperties", read_several, cJSON_Object, TYPE_OBJECT, DRAFT_4},
    {"additionalProperties", read_one, JSON_SCHEMA, TYPE_OBJECT, DRAFT_4},
    {"required", read_required, cJSON_Array, TYPE_OBJECT, DRAFT_4},
    {"minProperties maxProperties", read_plain, cJSON_Number, TYPE_OBJECT, DRAFT_4},
    {"propertyNames", read_one, JSON_SCHEMA, TYPE_OBJECT, DRAFT_6},
    {"unevaluatedProperties", read_one, JSON_SCHEMA, TYPE_OBJECT, DRAFT_2019},
    {"dependencies", read_dependencies, cJSON_Object, TYPE_OBJECT, DRAFT_4},
    {"dependentRequired dependentSchemas", read_dependencies, cJSON_Object, TYPE_OBJECT,
     DRAFT_2019},
    {"items", read_items, JSON_SCHEMA | cJSON_Array, TYPE_ARRAY, DRAFT_4},
    {"prefixItems", read_several, cJSON_Array, TYPE_ARRAY, DRAFT_2020},
    {"minItems maxItems", read_plain, cJSON_Number, TYPE_ARRAY, DRAFT_4},
    {"uniqueItems", read_plain, JSON_BOOL, TYPE_ARRAY, DRAFT_4},
    {"contains", read_one, JSON_SCHEMA, TYPE_ARRAY, DRAFT_6},
    {"minContains maxContains", read_plain, cJSON_Number, TYPE_ARRAY, DRAFT_2019},
    {"unevaluatedItems", read_one, JSON_SCHEMA, TYPE_ARRAY, DRAFT_2019},
    {"minLength maxLength", read_plain, cJSON_Number, TYPE_STRING, DRAFT_4},
    {"pattern", read_plain, cJSON_String, TYPE_STRING, DRAFT_4},
    {"format", read_format, cJSON_String, TYPE_STRING, DRAFT_4},
    {"minimum maximum", read_bound, cJSON_Number, TYPE_NUMBER, DRAFT_4},
    {"exclusiveMinimum exclusiveMaximum", read_bound, cJSON_Number | JSON_BOOL, TYPE_NUMBER,
     DRAFT_4},
    {"multipleOf", read_plain, cJSON_Number, TYPE_NUMBER, DRAFT_4},
};

static const struct keyword *keyword_find(const char *name)
{
    for (size_t i = 0; i < sizeof KEYWORDS / sizeof *KEYWORDS; i++)
        if (word_is_among(name, KEYWORDS[i].names))
            return &KEYWORDS[i];
    return NULL;
}

bool schema_has_keywords(const cJSON *object)
{
    for (const cJSON *at = cJSON_IsObject(object) ? object->child : NULL; at; at = at->next)
        if (keyword_find(at->string))
            return true;
    return false;
}

/* Before draft 2019-09 a $ref hides what stands beside it. The engine enforces that all the same,
 * as authors expect, so it is left out only once the engine has refused the schema. */
static bool keyword_is_hidden(const struct schema_node *node, const cJSON *member)
{
    if (keyword_is(member, "$ref") || !cJSON_IsString(json_get(node->source, "$ref")))
        return false;
    if (node->reader->draft <= DRAFT_7)
        return node->reader->pass >= PASS_EXACT;
    if (node->reader->pass == PASS_SHAPES)
        translation_leave_out(member->string, node->place, "it stands beside a $ref");
    return node->reader->pass == PASS_SHAPES;
}

static const cJSON *node_read(struct schema_reader *reader, const cJSON *source, const char *base,
                              const char *place)
{
    if (cJSON_IsBool(source))
        return source;
    if (!cJSON_IsObject(source)) {
        translation_leave_out("a subschema", place, "it must be an object or a boolean");
        return cJSON_CreateTrue();
    }
    struct schema_node node = {
        reader, source,           references_base(&reader->index, source, base),
        place,  doc_object(NULL), doc_array(NULL)};
    node.result->valuestring = (char *)place;
    unsigned types = types_named(json_get(source, "type"));
    const cJSON *member;
    cJSON_ArrayForEach (member, source) {
        const struct keyword *keyword = keyword_find(member->string);
        if (!keyword || keyword->since > reader->draft || (types && !(types & keyword->types)) ||
            keyword_is_hidden(&node, member))
            continue;
        /* Some serializers write null for a keyword that is not set. */
        if (cJSON_IsNull(member) && !keyword_is(member, "const"))
            continue;
        if (member->type & keyword->values)
            keyword->read(&node, member);
        else
            translation_leave_out(member->string, place, "its value has the wrong type");
    }
    /* unevaluatedProperties must see the others, so they join its own object. */
    const cJSON *result = node.result;
    cJSON *parts = (cJSON *)json_get(result, "allOf");
    if (parts) {
        cJSON_ArrayForEach (member, node.more)
            doc_put(parts, NULL, member);
    } else if (node.more->child) {
        doc_put(node.result, "allOf", node.more);
    }
    if (json_flag(source, "nullable") && !schema_is_true(result))
        return schema_any(doc_array(result, schema_typed(TYPE_NULL, NULL, NULL), NULL));
    return result;
}

static enum draft draft_of(const cJSON *document)
{
    const char *uri = json_text(json_get(document, "$schema"));
    return strstr(uri, "/draft-04/")   ? DRAFT_4
           : strstr(uri, "/draft-06/") ? DRAFT_6
           : strstr(uri, "/draft-07/") ? DRAFT_7
           : strstr(uri, "/2019-09/")  ? DRAFT_2019
                                       : DRAFT_2020;
}

const struct schema_definition *schema_read(const cJSON *document, const char *tool,
                                            enum schema_pass pass)
{
    struct schema_reader reader = {.pass = pass, .tool = tool, .draft = draft_of(document)};
    reader.index = references_index(document, reader.draft == DRAFT_4 ? "id" : "$id");
    struct schema_definition *at =
        definition_add(&reader, (struct reference_target){document, ""}, "#");
    for (; at; at = at->next) {
        at->schema = node_read(&reader, at->source.schema, at->source.base, at->place);
        at->link.child = (cJSON *)at->schema;
    }
    return reader.first;
}
