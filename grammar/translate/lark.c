#include "grammar/translate/lark.h"

#include "grammar/schema/schema.h"
#include "grammar/translate/prose.h"
#include "grammar/wire.h"

#define LARK_JSON "%json"

/* The end of the comment, string, regex, special token or single byte at `at`. */
static const char *word_end(const char *at)
{
    if (*at == '#' || text_starts(at, "//"))
        return at + strcspn(at, "\n");
    if (*at == '<') {
        const char *end = at + 1 + strcspn(at + 1, "<> \t\r\n");
        return *end == '>' ? end + 1 : at + 1;
    }
    char quote = *at++;
    if (quote != '"' && quote != '/')
        return at;
    while (*at && *at != quote)
        at += 1 + (*at == '\\' && at[1]);
    return at + (*at != '\0');
}

/* An EOS ends the output, so what follows one in its sequence could never be written. */
static void token_check(const char *text, const char *token, const char *end)
{
    const struct translation_request *request = translation_request();
    uint64_t id = prose_special_token(token, (size_t)(end - token));
    if (token[1] == '[') {
        char *after;
        id = strtoul(token + 2, &after, 10);
        if (!text_starts(after, "]>"))
            id = MAP_MISSING;
        if (id >= request->vocab->count || request->vocab->tokens[id].kind != TOKEN_SPECIAL)
            translation_result()->rewinds = false;
    }
    const char *next = end + strspn(end, " \t");
    if (!mask_allows(request->eos_mask, mask_words(request->vocab->count), id) ||
        strchr("|)]?*+{#\r\n", *next) || text_starts(next, "//"))
        return;
    const char *beyond = word_end(next);
    if (!strchr("\"/", *next) || !strchr("?*", *beyond) || !*beyond)
        translation_refuse("%.*s, at line %zu, is an EOS, so nothing can follow it",
                           (int)(end - token), token, text_line_at(text, token));
}

/* Keeps the number of lines, so that the engine's errors name the user's. */
static const char *schema_rewrite(struct bytes *out, const char *at)
{
    size_t length;
    const char *schema = schema_translate(doc_parse(at, &length), "",
                                          translation_request()->settings.max_whitespace);
    scratch_print(out, "%s {", LARK_JSON);
    for (size_t line = text_line_at(at, at + length); line > 1; line--)
        scratch_append(out, "\n", 1);
    scratch_print(out, "%s", schema + 1);
    return at + length;
}

const char *lark_translate(const char *text)
{
    /* The engine takes LF and CRLF, but not CR alone. */
    if (!strchr(text, '\n')) {
        char *mended = scratch_format("%s", text);
        for (char *at = mended; (at = strchr(at, '\r')) != NULL;)
            *at = '\n';
        text = mended;
    }
    struct bytes out = {0};
    for (const char *at = text, *end; *at; at = end) {
        if (text_starts(at, LARK_JSON)) {
            end = schema_rewrite(&out, at + strlen(LARK_JSON));
            continue;
        }
        end = word_end(at);
        if (*at == '<' && end > at + 1)
            token_check(text, at, end);
        scratch_append(&out, at, (size_t)(end - at));
    }
    return scratch_text(&out);
}
