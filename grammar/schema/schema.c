#include "grammar/schema/schema.h"

#include "grammar/schema/lower.h"
#include "grammar/schema/read.h"

#define OPTIONS "x-guidance"
#define ESCAPES "json_allowed_escapes"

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

static void warn_if_idle(const cJSON *schema)
{
    if (schema->child && !schema_has_keywords(schema))
        translation_warn("the schema", "has no keyword that forbids anything", NULL);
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
    warn_if_idle(given);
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
    if (strcmp(type, "json_object") == 0) {
        inner = wrapped_schema(json_get(document, "json_schema"));
        inner = inner ? inner : wrapped_schema(document);
        return inner ? inner : object_schema();
    }
    if (strcmp(type, "json_schema") == 0) {
        const cJSON *wrapper = inner ? inner : document;
        if (inner && !wrapped_schema(inner) && schema_has_keywords(inner))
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

static const char *schema_write(const cJSON *schema, const char *tool, const cJSON *options,
                                enum schema_pass pass)
{
    const struct schema_definition *definition = schema_read(schema, tool, pass);
    struct lowered_definitions definitions = {doc_object(NULL), doc_array(NULL), false};
    const cJSON *root = schema_lower(definition->schema, pass, &definitions);
    for (definition = definition->next; definition; definition = definition->next)
        doc_put(definitions.schemas, definition->name,
                schema_lower(definition->schema, pass, &definitions));
    cJSON *own_options = doc_object(NULL);
    const cJSON *keyword;
    cJSON_ArrayForEach (keyword, options)
        doc_put(own_options, keyword->string, keyword);
    cJSON *document = doc_object("$defs", definitions.schemas, OPTIONS, own_options, NULL);
    cJSON_ArrayForEach (keyword, root)
        doc_put(document, keyword->string, keyword);
    if (cJSON_IsFalse(root))
        doc_put(document, "allOf", doc_array(root, NULL));
    struct bytes text = {0};
    doc_print(&text, document);
    /* The engine takes "\u0061" for another key than "a", which would evade a ban on that key. A
     * schema that holds a control character needs such escapes. */
    if (definitions.bans_keys && !strstr(text.data, "\\u00") && !json_get(options, ESCAPES) &&
        !translation_request()->skips_repeatedly) {
        doc_put((cJSON *)json_get(document, OPTIONS), ESCAPES, cJSON_CreateString("nrbtf\\\""));
        text.size = 0;
        doc_print(&text, document);
    }
    return text.data;
}

const char *schema_translate(const cJSON *schema, const char *tool, uint32_t max_whitespace)
{
    const struct translation_request *request = translation_request();
    struct translation *result = translation_result();
    if (!cJSON_IsObject(schema) && !cJSON_IsBool(schema))
        translation_refuse("a schema must be an object or a boolean");
    const cJSON *options = options_read(json_get(schema, OPTIONS), max_whitespace);
    warn_if_idle(schema);
    result->has_schema = true;

    enum schema_pass last = !request->engine_takes                              ? PASS_PLAIN
                            : request->settings.flags & LPSD_CONSTRAINT_LENIENT ? PASS_SHAPES
                                                                                : PASS_EXACT;
    size_t warned = result->warnings.size;
    for (enum schema_pass pass = PASS_PLAIN;; pass++) {
        const char *text = schema_write(schema, tool, options, pass);
        if (!request->engine_takes || (pass == last && !*tool) ||
            request->engine_takes(request->context, text))
            return text;
        /* The engine's own message would quote the grammar around the tool. */
        if (pass == last)
            translation_refuse("the engine cannot compile the parameters of \"%s\"; give them as a "
                               "JSON schema to see why",
                               tool);
        result->warnings.size = warned;
    }
}
