#include "grammar/translate/translate.h"

#include "grammar/schema/schema.h"
#include "grammar/translate/gbnf.h"
#include "grammar/translate/lark.h"
#include "grammar/translate/lark_writer.h"
#include "grammar/translate/prose.h"
#include "grammar/translate/tags.h"
#include "grammar/translate/tools.h"

#define MAX_CHOICES 100000

const char *translation_subject(uint32_t kind)
{
    static const char *const SUBJECTS[] = {
        [LPSD_JSON_SCHEMA] = "the JSON schema", [LPSD_REGEX] = "the regex",
        [LPSD_LARK] = "the Lark grammar",       [LPSD_GBNF] = "the GBNF grammar",
        [LPSD_CHOICE] = "the list of choices",  [LPSD_STRUCTURAL_TAG] = "the structural tag",
        [LPSD_TOOLS] = "the list of tools"};
    return SUBJECTS[kind];
}

static struct expr *choices_read(const cJSON *texts)
{
    struct expr *choice = expr_new(EXPR_CHOICE);
    const cJSON *text;
    if (!cJSON_IsArray(texts) || !texts->child || cJSON_GetArraySize(texts) > MAX_CHOICES)
        translation_refuse("it must be a JSON array of 1 to %d strings", MAX_CHOICES);
    cJSON_ArrayForEach (text, texts) {
        if (!cJSON_IsString(text))
            translation_refuse("each choice must be a string");
        expr_add(choice, expr_text(text->valuestring));
    }
    return choice;
}

/* A response_format may also ask for a structural tag, or for any text. */
static struct expr *response_format_read(const cJSON *document)
{
    if (json_says(document, "type", "structural_tag"))
        return tags_read(document);
    if (json_says(document, "type", "text"))
        return prose_free(doc_array(NULL));
    return expr_with_text(EXPR_JSON,
                          schema_translate(schema_unwrap(document), "",
                                           translation_request()->settings.max_whitespace));
}

static struct expr *tree_read(uint32_t kind, const char *text)
{
    if (kind == LPSD_REGEX)
        return expr_with_text(EXPR_REGEX, text);
    if (kind == LPSD_GBNF)
        return gbnf_read(text);
    const cJSON *document = doc_parse(text, NULL);
    return kind == LPSD_CHOICE           ? choices_read(document)
           : kind == LPSD_STRUCTURAL_TAG ? tags_read(document)
           : kind == LPSD_TOOLS          ? tools_read(document)
                                         : response_format_read(document);
}

static const char *text_for_engine(const struct translation_request *request, const char **type)
{
    *type = "lark";
    if (request->kind == LPSD_LARK)
        return lark_translate(request->text);
    struct expr *root = tree_read(request->kind, request->text);
    if (request->vocab->drops_first_space && request->settings.after_count == 0)
        return lark_write(expr_sequence(expr_repeat(expr_text(" "), 0, 1), root, NULL));
    if (root->kind != EXPR_JSON && request->kind != LPSD_REGEX)
        return lark_write(root);
    *type = root->kind == EXPR_JSON ? "json_schema" : "regex";
    return root->text;
}

static void translation_run(void)
{
    struct translation *result = translation_result();
    const char *text = text_for_engine(translation_request(), &result->type);
    if (!bytes_append(&result->text, text, strlen(text) + 1))
        translation_refuse("there is no memory for its translation");
}

lpsd_code translate(const struct translation_request *request, struct translation *result,
                    struct fault *fault)
{
    *result = (struct translation){.rewinds = true};
    return scratch_run(translation_run, request, result, fault);
}

void translation_free(struct translation *result)
{
    bytes_free(&result->text);
    bytes_free(&result->warnings);
}
