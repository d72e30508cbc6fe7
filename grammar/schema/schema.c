#include "grammar/schema/schema.h"

#include "grammar/schema/lower.h"
#include "grammar/schema/read.h"

#define OPTIONS "x-guidance"

static const cJSON *wrapped_schema(const cJSON *wrapper)
{
    static const char *const KEYS[] = {"schema", "parameters", "input_schema", "inputSchema"};
    for (size_t i = 0; i < sizeof KEYS / sizeof *KEYS; i++) {
        const cJSON *inner = json_get(wrapper, KEYS[i]);
        if (inner && !cJSON_IsNull(inner))
            return inner;
    }
    return NULL;
}

static const cJSON *object_schema(void)
{
    return doc_object("type", cJSON_CreateString("object"), NULL);
}

const cJSON *schema_of_arguments(const cJSON *function)
{
    const cJSON *given = wrapped_schema(function);
    if (!given)
        return doc_object("type", cJSON_CreateString("object"), "additionalProperties",
                          cJSON_CreateFalse(), NULL);
    if (cJSON_IsTrue(given))
        return object_schema();
    if (!cJSON_IsObject(given) || json_get(given, "type"))
        return given;
    cJSON *typed = doc_object(NULL);
    const cJSON *member;
    cJSON_ArrayForEach (member, given)
        doc_put(typed, member->string, member);
    doc_put(typed, "type", cJSON_CreateString("object"));
    return typed;
}

const cJSON *schema_unwrap(const cJSON *document)
{
    const char *type = json_text(json_get(document, "type"));
    const cJSON *inner = json_get(document, type);
    if (strcmp(type, "function") == 0)
        return schema_of_arguments(inner ? inner : document);
    if (strcmp(type, "json_object") == 0)
        return wrapped_schema(document) ? wrapped_schema(document) : object_schema();
    if (strcmp(type, "json_schema") == 0) {
        const cJSON *wrapper = inner ? inner : document;
        if (inner && schema_has_keywords(inner))
            return inner;
        if (!wrapped_schema(wrapper))
            translation_refuse("the response_format has no \"schema\"");
        return wrapped_schema(wrapper);
    }
    inner = wrapped_schema(document);
    if (!inner || !cJSON_IsString(json_get(document, "name")) || schema_has_keywords(document))
        return document;
    return json_get(document, "schema") ? inner : schema_of_arguments(document);
}

/* The engine's own options, with the bound on whitespace unless they say something of that. */
static const cJSON *options_read(const cJSON *given, uint32_t max_whitespace)
{
    cJSON *options = doc_object(NULL);
    const cJSON *option;
    if (given && !cJSON_IsObject(given))
        translation_refuse(OPTIONS " must be an object");
    cJSON_ArrayForEach (option, given) {
        if (cJSON_IsTrue(option) && word_is_among(option->string, "lenient coerce_one_of"))
            translation_refuse(OPTIONS "'s \"%s\" is not supported: it allows output that breaks "
                                       "the schema, and does not say where; use `lenient`",
                               option->string);
        if (!cJSON_IsNull(option) &&
            !(cJSON_IsTrue(option) && word_is_among(option->string, "whitespace_flexible")))
            doc_put(options, option->string, option);
    }
    if (json_get(options, "whitespace_pattern") || json_get(options, "whitespace_flexible") ||
        max_whitespace == LPSD_ANY_WHITESPACE)
        return options;
    if (max_whitespace == LPSD_NO_WHITESPACE) {
        doc_put(options, "whitespace_flexible", cJSON_CreateFalse());
        return options;
    }
    if (translation_request()->skips_repeatedly)
        translation_warn("max_whitespace", "is not enforced by llguidance before 1.8", NULL);
    const char *run = scratch_format("[\\x20\\x0A\\x0D\\x09]{1,%u}",
                                     max_whitespace ? max_whitespace : LPSD_DEFAULT_WHITESPACE);
    doc_put(options, "whitespace_pattern", cJSON_CreateString(run));
    return options;
}

static const char *schema_write(const cJSON *schema, const cJSON *options, enum schema_pass pass)
{
    const struct schema_definition *definition = schema_read(schema, pass);
    struct lowered_definitions definitions = {doc_object(NULL), doc_array(NULL)};
    const cJSON *root = schema_lower(definition->schema, pass, &definitions);
    for (definition = definition->next; definition; definition = definition->next)
        doc_put(definitions.schemas, definition->name,
                schema_lower(definition->schema, pass, &definitions));
    cJSON *document = doc_object("$defs", definitions.schemas, OPTIONS, options, NULL);
    const cJSON *keyword;
    cJSON_ArrayForEach (keyword, root)
        doc_put(document, keyword->string, keyword);
    if (cJSON_IsFalse(root))
        doc_put(document, "allOf", doc_array(root, NULL));
    struct bytes text = {0};
    doc_print(&text, document);
    return text.data;
}

const char *schema_translate(const cJSON *schema, uint32_t max_whitespace)
{
    const struct translation_request *request = translation_request();
    struct translation *result = translation_result();
    if (!cJSON_IsObject(schema) && !cJSON_IsBool(schema))
        translation_refuse("a schema must be an object or a boolean");
    const cJSON *options = options_read(json_get(schema, OPTIONS), max_whitespace);
    if (schema->child && !schema_has_keywords(schema))
        translation_warn("the schema", "has no keyword that forbids anything", NULL);
    result->has_schema = true;

    enum schema_pass last = !request->engine_takes                              ? PASS_PLAIN
                            : request->settings.flags & LPSD_CONSTRAINT_LENIENT ? PASS_SHAPES
                                                                                : PASS_EXACT;
    size_t warned = result->warnings.size;
    for (enum schema_pass pass = PASS_PLAIN;; pass++) {
        const char *text = schema_write(schema, options, pass);
        if (pass == last || request->engine_takes(request->context, text))
            return text;
        result->warnings.size = warned;
    }
}
