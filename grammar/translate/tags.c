#include "grammar/translate/tags.h"

#include "grammar/schema/schema.h"
#include "grammar/translate/gbnf.h"
#include "grammar/translate/prose.h"

/* What ends the nearest tag around a format. Free text inside that tag may not hold it. */
struct tag_ends {
    const cJSON *strings;
    struct ranges tokens;
};

static struct expr *format_read(const cJSON *format, const struct tag_ends *ends);

static const char *text_of(const cJSON *value, const char *name)
{
    if (!cJSON_IsString(value))
        translation_refuse("\"%s\" must be a string", name);
    return value->valuestring;
}

static const char *member_text(const cJSON *format, const char *key)
{
    return text_of(json_get(format, key), key);
}

static const cJSON *member_list(const cJSON *format, const char *key, bool required)
{
    const cJSON *list = json_get(format, key);
    if (required ? !cJSON_IsArray(list) || !list->child : list && !cJSON_IsArray(list))
        translation_refuse("\"%s\" must be a list%s", key, required ? " that is not empty" : "");
    return list;
}

static bool member_is_set(const cJSON *format, const char *key)
{
    return json_get(format, key) && !cJSON_IsNull(json_get(format, key));
}

static void strings_add(cJSON *strings, const cJSON *list)
{
    const cJSON *string;
    cJSON_ArrayForEach (string, list)
        if (*text_of(string, list->string) && !doc_holds(strings, string))
            doc_put(strings, NULL, string);
}

/* The strings at which a format's free text stops. */
static cJSON *stops_read(const cJSON *format, const struct tag_ends *ends)
{
    cJSON *stops = doc_array(NULL);
    strings_add(stops, member_list(format, "excludes", false));
    strings_add(stops, ends->strings);
    const struct vocab *vocab = translation_request()->vocab;
    RANGES_FOREACH (range, &ends->tokens)
        if (vocab->tokens[range->first].decodes_to_name)
            doc_put(
                stops, NULL,
                cJSON_CreateString(scratch_format("%.*s", (int)vocab->tokens[range->first].size - 1,
                                                  vocab_bytes(vocab, range->first) + 1)));
    return stops;
}

/* A token is an id, a name, or a format that holds one of those. */
static uint32_t token_read(const cJSON *token)
{
    if (cJSON_IsObject(token))
        token = json_get(token, "token");
    if (cJSON_IsString(token))
        return prose_token_named(token->valuestring, strlen(token->valuestring));
    return doc_count(token, "a token", translation_request()->vocab->count - 1);
}

static struct ranges token_set(const cJSON *token)
{
    struct ranges set = {0};
    uint32_t id = token_read(token);
    ranges_add(&set, id, id);
    return set;
}

static struct ranges excluded_tokens(const cJSON *format, const struct tag_ends *ends)
{
    struct ranges set = {0};
    const cJSON *token;
    ranges_add_all(&set, &ends->tokens);
    cJSON_ArrayForEach (token, member_list(format, "exclude_tokens", false))
        ranges_add(&set, token_read(token), token_read(token));
    return set;
}

static void budgets_leave_out(const cJSON *format)
{
    static const char *const BUDGETS[] = {"max_tokens", "max_chars"};
    for (size_t i = 0; i < sizeof BUDGETS / sizeof *BUDGETS; i++)
        if (member_is_set(format, BUDGETS[i]))
            translation_leave_out(BUDGETS[i], member_text(format, "type"),
                                  "free text has no count");
}

static struct expr *json_read(const cJSON *schema, uint32_t max_whitespace)
{
    if (!schema)
        translation_refuse("a tag lacks its schema or its content");
    if (cJSON_IsString(schema))
        schema = doc_parse(schema->valuestring, NULL);
    return expr_with_text(EXPR_JSON, schema_translate(schema_unwrap(schema), "", max_whitespace));
}

static struct expr *read_json_schema(const cJSON *format, const struct tag_ends *ends)
{
    (void)ends;
    uint32_t whitespace = translation_request()->settings.max_whitespace;
    if (member_is_set(format, "style") && !json_says(format, "style", "json"))
        translation_refuse("the style \"%s\" is not supported; only \"json\" is",
                           member_text(format, "style"));
    if (member_is_set(format, "max_whitespace_cnt")) {
        whitespace = doc_count(json_get(format, "max_whitespace_cnt"), "max_whitespace_cnt",
                               LPSD_MAX_WHITESPACE);
        whitespace = whitespace ? whitespace : LPSD_NO_WHITESPACE;
    }
    return json_read(json_get(format, "json_schema"), whitespace);
}

static struct expr *marker_read(const cJSON *marker, const char *name)
{
    if (cJSON_IsObject(marker))
        return expr_sequence(expr_with_set(EXPR_TOKENS, token_set(marker)), NULL);
    return prose_literal(text_of(marker, name));
}

/* What follows a tag's "begin". A tag of the older form has a schema for its content. */
static struct expr *tag_read_rest(const cJSON *tag)
{
    const cJSON *end = json_get(tag, "end");
    struct tag_ends ends = {0};
    if (cJSON_IsObject(end))
        ends.tokens = token_set(end);
    else if (cJSON_IsArray(end))
        ends.strings = member_list(tag, "end", true);
    else
        ends.strings = doc_array(cJSON_CreateString(member_text(tag, "end")), NULL);
    struct expr *closing = ends.strings ? expr_new(EXPR_CHOICE) : marker_read(end, "end");
    const cJSON *string;
    cJSON_ArrayForEach (string, ends.strings)
        expr_add(closing, prose_literal(text_of(string, "end")));
    struct expr *content =
        json_get(tag, "content")
            ? format_read(json_get(tag, "content"), &ends)
            : json_read(json_get(tag, "schema"), translation_request()->settings.max_whitespace);
    return expr_sequence(content, closing->child->next ? closing : closing->child, NULL);
}

static struct expr *read_tag(const cJSON *tag, const struct tag_ends *ends)
{
    (void)ends;
    struct expr *begin = marker_read(json_get(tag, "begin"), "begin");
    return expr_sequence(begin, tag_read_rest(tag), NULL);
}

/* Free text, in which a trigger starts one of some parts. */
struct dispatch {
    cJSON *stops;              /* for text, or else NULL */
    struct ranges stop_tokens; /* for tokens */
    struct expr *first;        /* a part, with no text before it */
    struct expr *parts;        /* text, and then a part */
};

static struct expr *dispatch_text(const struct dispatch *dispatch)
{
    return dispatch->stops
               ? prose_free(dispatch->stops)
               : expr_repeat(prose_other_token(&dispatch->stop_tokens), 0, EXPR_UNBOUNDED);
}

/* `head` is kept beside the free text, so that the two can be one lexeme. */
static void dispatch_add(struct dispatch *dispatch, const char *head, struct expr *rest)
{
    struct rule *rule = rule_new(rest);
    expr_add(dispatch->first, expr_sequence(expr_text(head), expr_rule(rule), NULL));
    expr_add(dispatch->parts,
             expr_sequence(dispatch_text(dispatch), expr_text(head), expr_rule(rule), NULL));
}

static struct expr *dispatch_finish(const struct dispatch *dispatch, bool starts_with_part,
                                    bool ends_with_part)
{
    if (ends_with_part)
        return starts_with_part ? dispatch->first
                                : expr_either(dispatch_text(dispatch), dispatch->parts);
    struct expr *loop = expr_sequence(expr_repeat(dispatch->parts, 0, EXPR_UNBOUNDED),
                                      dispatch_text(dispatch), NULL);
    return starts_with_part ? expr_sequence(dispatch->first, loop, NULL) : loop;
}

static struct dispatch dispatch_new(const cJSON *format, const struct tag_ends *ends,
                                    bool on_tokens)
{
    struct dispatch dispatch = {.first = expr_new(EXPR_CHOICE), .parts = expr_new(EXPR_CHOICE)};
    if (on_tokens)
        dispatch.stop_tokens = excluded_tokens(format, ends);
    else
        dispatch.stops = stops_read(format, ends);
    return dispatch;
}

/* How much of a trigger is plain text in `begin`, before any special token. */
static size_t head_size(const char *begin, size_t most)
{
    const struct expr *first = prose_literal(begin)->child;
    size_t size = first && first->kind == EXPR_TEXT ? strlen(first->text) : 0;
    return size < most ? size : most;
}

static const cJSON *trigger_of(const cJSON *triggers, const cJSON *tag)
{
    const char *begin = member_text(tag, "begin");
    const cJSON *trigger;
    cJSON_ArrayForEach (trigger, triggers)
        if (text_starts(begin, trigger->valuestring))
            return trigger;
    translation_refuse("no trigger starts the tag \"%s\"", begin);
}

static struct expr *read_triggered_tags(const cJSON *format, const struct tag_ends *ends)
{
    struct dispatch dispatch = dispatch_new(format, ends, false);
    const cJSON *triggers = member_list(format, "triggers", true);
    const cJSON *tags =
        member_list(format, json_get(format, "structures") ? "structures" : "tags", true);
    strings_add(dispatch.stops, triggers);
    const cJSON *trigger;
    const cJSON *tag;
    cJSON_ArrayForEach (trigger, triggers) {
        size_t head = strlen(trigger->valuestring);
        if (head == 0)
            translation_refuse("a trigger is empty");
        cJSON_ArrayForEach (tag, tags)
            if (trigger_of(triggers, tag) == trigger)
                head = head_size(member_text(tag, "begin"), head);
        struct expr *rests = expr_new(EXPR_CHOICE);
        cJSON_ArrayForEach (tag, tags)
            if (trigger_of(triggers, tag) == trigger)
                expr_add(rests, expr_sequence(prose_literal(member_text(tag, "begin") + head),
                                              tag_read_rest(tag), NULL));
        if (rests->child)
            dispatch_add(&dispatch, scratch_format("%.*s", (int)head, trigger->valuestring), rests);
    }
    return dispatch_finish(&dispatch, json_flag(format, "at_least_one"),
                           json_flag(format, "stop_after_first"));
}

static struct expr *tags_choice(const cJSON *format)
{
    struct expr *choice = expr_new(EXPR_CHOICE);
    const cJSON *tag;
    cJSON_ArrayForEach (tag, member_list(format, "tags", true))
        expr_add(choice, read_tag(tag, NULL));
    return choice;
}

static struct expr *read_token_triggered_tags(const cJSON *format, const struct tag_ends *ends)
{
    struct dispatch dispatch = dispatch_new(format, ends, true);
    const cJSON *member;
    cJSON_ArrayForEach (member, member_list(format, "trigger_tokens", true))
        ranges_add(&dispatch.stop_tokens, token_read(member), token_read(member));
    cJSON_ArrayForEach (member, member_list(format, "tags", true))
        if (!ranges_hold(&dispatch.stop_tokens, token_read(json_get(member, "begin"))))
            translation_refuse("a tag begins with a token that is no trigger");
    dispatch_add(&dispatch, "", tags_choice(format));
    return dispatch_finish(&dispatch, json_flag(format, "at_least_one"),
                           json_flag(format, "stop_after_first"));
}

/* Each rule is a pair: a string or a token, and the format that follows it. */
static struct expr *read_dispatch(const cJSON *format, const struct tag_ends *ends)
{
    bool on_tokens = json_says(format, "type", "token_dispatch");
    struct dispatch dispatch = dispatch_new(format, ends, on_tokens);
    const cJSON *rules = member_list(format, "rules", true);
    const cJSON *rule;
    cJSON_ArrayForEach (rule, rules) {
        if (!cJSON_IsArray(rule) || cJSON_GetArraySize(rule) != 2)
            translation_refuse("each of \"rules\" must be a pair");
        if (on_tokens)
            ranges_add(&dispatch.stop_tokens, token_read(rule->child), token_read(rule->child));
        else
            doc_put(dispatch.stops, NULL, cJSON_CreateString(text_of(rule->child, "a pattern")));
    }
    cJSON_ArrayForEach (rule, rules) {
        const char *pattern = on_tokens ? "" : rule->child->valuestring;
        size_t head = head_size(pattern, SIZE_MAX);
        struct expr *rest = on_tokens ? expr_with_set(EXPR_TOKENS, token_set(rule->child))
                                      : prose_literal(pattern + head);
        dispatch_add(&dispatch, scratch_format("%.*s", (int)head, pattern),
                     expr_sequence(rest, format_read(rule->child->next, ends), NULL));
    }
    return dispatch_finish(&dispatch, false, cJSON_IsFalse(json_get(format, "loop")));
}

static struct expr *read_tags_with_separator(const cJSON *format, const struct tag_ends *ends)
{
    (void)ends;
    struct expr *tags = tags_choice(format);
    if (!json_flag(format, "stop_after_first"))
        tags = expr_list(rule_new(tags), prose_literal(member_text(format, "separator")));
    return json_flag(format, "at_least_one") ? tags : expr_repeat(tags, 0, 1);
}

static struct expr *read_elements(const cJSON *format, const struct tag_ends *ends)
{
    struct expr *group = expr_new(json_says(format, "type", "or") ? EXPR_CHOICE : EXPR_SEQUENCE);
    const cJSON *element;
    cJSON_ArrayForEach (element, member_list(format, "elements", true))
        expr_add(group, format_read(element, ends));
    return group;
}

static struct expr *read_repeat(const cJSON *format, const struct tag_ends *ends)
{
    uint32_t least = json_says(format, "type", "plus");
    uint32_t most = json_says(format, "type", "optional") ? 1 : EXPR_UNBOUNDED;
    if (json_says(format, "type", "repeat")) {
        least = doc_count(json_get(format, "min"), "\"min\"", EXPR_MAX_REPEAT);
        if (cJSON_GetNumberValue(json_get(format, "max")) != -1)
            most = doc_count(json_get(format, "max"), "\"max\", unless it is -1,", EXPR_MAX_REPEAT);
    }
    if (most < least)
        translation_refuse("a repeat's \"max\" is less than its \"min\"");
    return expr_repeat(format_read(json_get(format, "content"), ends), least, most);
}

static struct expr *read_any(const cJSON *format, const struct tag_ends *ends)
{
    budgets_leave_out(format);
    if (json_says(format, "type", "any_text"))
        return prose_free(stops_read(format, ends));
    struct ranges excluded = excluded_tokens(format, ends);
    struct expr *token = prose_other_token(&excluded);
    return json_says(format, "type", "any_tokens") ? expr_repeat(token, 0, EXPR_UNBOUNDED) : token;
}

static struct expr *format_read(const cJSON *format, const struct tag_ends *ends)
{
    static const struct {
        const char *types;
        struct expr *(*read)(const cJSON *format, const struct tag_ends *ends);
    } FORMATS[] = {{"json_schema", read_json_schema},
                   {"any_text any_tokens exclude_token", read_any},
                   {"sequence or", read_elements},
                   {"optional plus star repeat", read_repeat},
                   {"tag", read_tag},
                   {"triggered_tags", read_triggered_tags},
                   {"token_triggered_tags", read_token_triggered_tags},
                   {"tags_with_separator", read_tags_with_separator},
                   {"dispatch token_dispatch", read_dispatch}};
    const char *type = json_get(format, "begin") ? "tag" : member_text(format, "type");
    for (size_t i = 0; i < sizeof FORMATS / sizeof *FORMATS; i++)
        if (word_is_among(type, FORMATS[i].types))
            return FORMATS[i].read(format, ends);
    if (strcmp(type, "const_string") == 0)
        return prose_literal(member_text(format, "value"));
    if (strcmp(type, "regex") == 0)
        return expr_with_text(EXPR_REGEX, member_text(format, "pattern"));
    if (strcmp(type, "grammar") == 0)
        return gbnf_read(member_text(format, "grammar"));
    if (strcmp(type, "token") == 0)
        return expr_with_set(EXPR_TOKENS, token_set(format));
    translation_refuse("the format \"%s\" is not supported", type);
}

struct expr *tags_read(const cJSON *document)
{
    static const struct tag_ends NONE;
    if (json_get(document, "structures"))
        return read_triggered_tags(document, &NONE);
    if (!json_get(document, "format") && !json_get(document, "type"))
        translation_refuse(
            "it must be an object with \"format\", or with \"structures\" and \"triggers\"");
    return format_read(json_get(document, "format") ? json_get(document, "format") : document,
                       &NONE);
}
