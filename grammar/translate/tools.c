#include "grammar/translate/tools.h"

#include "grammar/schema/schema.h"
#include "grammar/translate/prose.h"

#define HERMES_OPENER "<tool_call>"
#define LLAMA_OPENER "<|python_tag|>"
#define MISTRAL_OPENER "[TOOL_CALLS]"

struct tool_request {
    cJSON *functions;      /* that may be called, by name */
    const char *choice;    /* "none", "auto" or "required" */
    const cJSON *parallel; /* NULL for what the family does */
};

static const cJSON *function_of(const cJSON *tool)
{
    return json_get(tool, "function") ? json_get(tool, "function") : tool;
}

static const char *name_of(const cJSON *tool)
{
    const char *name = json_text(json_get(function_of(tool), "name"));
    /* Anthropic calls its functions "custom", and gives them an input_schema. */
    if (json_get(tool, "type") &&
        !word_is_among(json_text(json_get(tool, "type")), "function tool") &&
        !json_get(tool, "input_schema"))
        translation_refuse("a tool of type \"%s\" is not supported; only functions are",
                           json_text(json_get(tool, "type")));
    if (!*name)
        translation_refuse("a tool has no name");
    return name;
}

static cJSON *functions_read(const cJSON *tools)
{
    cJSON *functions = doc_object(NULL);
    const cJSON *tool;
    if (!cJSON_IsArray(tools) || cJSON_GetArraySize(tools) > TOOLS_MAX)
        translation_refuse("\"tools\" must be a list of at most %d", TOOLS_MAX);
    cJSON_ArrayForEach (tool, tools) {
        if (json_get(functions, name_of(tool)))
            translation_refuse("two tools are named \"%s\"", name_of(tool));
        doc_put(functions, name_of(tool), function_of(tool));
    }
    return functions;
}

static void request_keep(struct tool_request *request, const cJSON *tools)
{
    const cJSON *all = request->functions;
    const cJSON *kept;
    request->functions = doc_object(NULL);
    cJSON_ArrayForEach (kept, functions_read(tools)) {
        if (!json_get(all, kept->string))
            translation_refuse("tool_choice names \"%s\", which is no tool", kept->string);
        doc_put(request->functions, kept->string, json_get(all, kept->string));
    }
}

/* OpenAI's choices, Anthropic's, or a tool's bare name. */
static void choice_read(struct tool_request *request, const cJSON *choice)
{
    const char *word = json_text(cJSON_IsObject(choice) ? json_get(choice, "type") : choice);
    if (strcmp(word, "allowed_tools") == 0 && cJSON_IsObject(choice)) {
        const cJSON *allowed = json_get(choice, word) ? json_get(choice, word) : choice;
        request_keep(request, json_get(allowed, "tools"));
        request->choice = json_says(allowed, "mode", "required") ? "required" : "auto";
    } else if (word_is_among(word, "none auto required")) {
        request->choice = word;
    } else if (cJSON_IsObject(choice) && strcmp(word, "any") == 0) {
        request->choice = "required";
    } else if (choice) {
        request_keep(
            request,
            doc_array(cJSON_IsString(choice) ? doc_object("name", choice, NULL) : choice, NULL));
        request->choice = "required";
        request->parallel = cJSON_CreateFalse();
    }
    if (json_flag(choice, "disable_parallel_tool_use"))
        request->parallel = cJSON_CreateFalse();
}

static const cJSON *outermost(const cJSON *request, const char *key)
{
    for (; cJSON_IsObject(request); request = json_get(request, "tools"))
        if (json_get(request, key) && !cJSON_IsNull(json_get(request, key)))
            return json_get(request, key);
    return NULL;
}

/* A choice of each function: its name, `between`, and its arguments. */
static struct expr *functions_choice(const struct tool_request *request, bool quoted,
                                     struct rule *between)
{
    struct expr *choice = expr_new(EXPR_CHOICE);
    const cJSON *function;
    cJSON_ArrayForEach (function, request->functions) {
        struct bytes name = {0};
        doc_print_string(&name, function->string, strlen(function->string));
        const char *schema = schema_translate(schema_of_arguments(function), function->string,
                                              translation_request()->settings.max_whitespace);
        expr_add(choice,
                 expr_sequence(expr_text(quoted ? name.data : function->string), expr_rule(between),
                               expr_with_text(EXPR_JSON, schema), NULL));
    }
    return choice;
}

/* {"name": "f", "KEY": {...}}, with `last` before the closing brace. */
static struct expr *call_object(const struct tool_request *request, const char *key,
                                struct expr *last)
{
    struct rule *between = rule_new(expr_text(scratch_format(", \"%s\": ", key)));
    return expr_sequence(expr_text("{\"name\": "), functions_choice(request, true, between), last,
                         expr_text("}"), NULL);
}

static struct expr *calls_list(struct expr *call, bool parallel, const char *separator)
{
    return parallel ? expr_list(rule_new(call), prose_literal(separator)) : call;
}

static struct expr *optional(struct expr *expr)
{
    return expr_repeat(expr, 0, 1);
}

static bool has_token(const char *name)
{
    return prose_special_token(name, strlen(name)) != MAP_MISSING;
}

/* Each of the following gives what follows the family's opener. */

static struct expr *json_calls(const struct tool_request *request)
{
    struct expr *call = call_object(request, "arguments", expr_text(""));
    return cJSON_IsTrue(request->parallel)
               ? expr_sequence(expr_text("["), calls_list(call, true, ", "), expr_text("]"), NULL)
               : call;
}

static struct expr *hermes_calls(const struct tool_request *request)
{
    struct expr *call =
        expr_sequence(expr_text("\n"), call_object(request, "arguments", expr_text("")),
                      prose_literal("\n</tool_call>"), NULL);
    return calls_list(call, !cJSON_IsFalse(request->parallel), "\n" HERMES_OPENER);
}

static struct expr *llama_calls(const struct tool_request *request)
{
    struct expr *calls = calls_list(call_object(request, "parameters", expr_text("")),
                                    cJSON_IsTrue(request->parallel), "; ");
    return has_token(LLAMA_OPENER)
               ? expr_sequence(optional(prose_literal(LLAMA_OPENER)), calls, NULL)
               : calls;
}

static struct expr *mistral_id(void)
{
    struct ranges alphanumeric = {0};
    ranges_add(&alphanumeric, '0', '9');
    ranges_add(&alphanumeric, 'A', 'Z');
    ranges_add(&alphanumeric, 'a', 'z');
    return expr_repeat(expr_with_set(EXPR_CLASS, alphanumeric), 9, 9);
}

/* Tokenizers from version 11 on have [ARGS], and their models write no list. */
static struct expr *mistral_calls(const struct tool_request *request)
{
    bool parallel = !cJSON_IsFalse(request->parallel);
    if (has_token("[ARGS]")) {
        struct expr *between = prose_literal("[ARGS]");
        if (has_token("[CALL_ID]"))
            between = expr_sequence(
                optional(expr_sequence(prose_literal("[CALL_ID]"), mistral_id(), NULL)), between,
                NULL);
        return calls_list(functions_choice(request, false, rule_new(between)), parallel,
                          MISTRAL_OPENER);
    }
    struct expr *id =
        optional(expr_sequence(expr_text(", \"id\": \""), mistral_id(), expr_text("\""), NULL));
    return expr_sequence(optional(expr_text(" ")), expr_text("["),
                         calls_list(call_object(request, "arguments", id), parallel, ", "),
                         expr_text("]"), NULL);
}

/* Where a call is the whole output, any other output starts with something else. */
static struct expr *text_not_starting(char bracket)
{
    const cJSON *stops = doc_array(NULL);
    struct ranges spaces = {0};
    struct ranges starts = {0};
    ranges_add(&spaces, '\t', '\r');
    ranges_add(&spaces, ' ', ' ');
    ranges_add_all(&starts, &spaces);
    ranges_add(&starts, (uint32_t)bracket, (uint32_t)bracket);
    struct expr *first = expr_with_set(EXPR_CLASS, ranges_invert(&starts, LAST_CHARACTER));
    struct expr *token = prose_added_token(stops);
    return expr_sequence(
        expr_repeat(expr_with_set(EXPR_CLASS, spaces), 0, 2),
        optional(expr_sequence(token ? expr_either(first, token) : first, prose_free(stops), NULL)),
        NULL);
}

static struct tool_request request_read(const cJSON *document)
{
    const cJSON *tools = document;
    while (cJSON_IsObject(tools))
        tools = json_get(tools, "tools")      ? json_get(tools, "tools")
                : json_get(tools, "messages") ? cJSON_CreateNull()
                                              : NULL;
    if (cJSON_IsNull(tools))
        tools = doc_array(NULL);
    struct tool_request request = {functions_read(tools), "auto",
                                   outermost(document, "parallel_tool_calls")};
    if (request.parallel && !cJSON_IsBool(request.parallel))
        translation_refuse("parallel_tool_calls must be true or false");
    choice_read(&request, outermost(document, "tool_choice"));
    if (!request.functions->child && strcmp(request.choice, "required") == 0)
        translation_refuse("tool_choice asks for a call, and there is no tool");
    if (!request.functions->child)
        request.choice = "none";
    return request;
}

struct expr *tools_read(const cJSON *request)
{
    static const struct tool_family {
        const char *opener; /* NULL where no text may come before a call */
        struct expr *(*calls)(const struct tool_request *request);
    } FAMILIES[] = {[LPSD_TOOLS_JSON] = {NULL, json_calls},
                    [LPSD_TOOLS_HERMES] = {HERMES_OPENER, hermes_calls},
                    [LPSD_TOOLS_LLAMA3] = {NULL, llama_calls},
                    [LPSD_TOOLS_MISTRAL] = {MISTRAL_OPENER, mistral_calls}};
    const struct tool_family *family = &FAMILIES[translation_request()->settings.tool_format];
    struct tool_request asked = request_read(request);
    bool calls = strcmp(asked.choice, "none") != 0;
    if (strcmp(asked.choice, "required") == 0)
        return expr_sequence(prose_literal(family->opener ? family->opener : ""),
                             family->calls(&asked), NULL);
    if (!family->opener) {
        bool listed = family->calls == json_calls && cJSON_IsTrue(asked.parallel);
        struct expr *text = text_not_starting(listed ? '[' : '{');
        return calls ? expr_either(text, family->calls(&asked)) : text;
    }
    const cJSON *stops = doc_array(cJSON_CreateString(family->opener), NULL);
    if (!calls)
        return prose_free(stops);
    return expr_either(prose_free(stops),
                       expr_sequence(prose_free(stops), prose_literal(family->opener),
                                     family->calls(&asked), NULL));
}
