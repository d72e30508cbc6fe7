#include "grammar/translate/lark_writer.h"

#include "grammar/translate/lexemes.h"

/* A line that is still to be written. In Lark a terminal's name is in capitals. */
struct lark_definition {
    const struct expr *body;
    bool terminal;
};

struct lark_writer {
    struct bytes out;
    struct bytes definitions;
    bool splits_all;
};

/* Writes the name of a definition, which is made if `*number` is 0. */
static void name_write(struct lark_writer *writer, uint32_t *number, const struct expr *body,
                       bool terminal)
{
    if (*number == 0) {
        scratch_append(&writer->definitions, &(struct lark_definition){body, terminal},
                       sizeof(struct lark_definition));
        *number = (uint32_t)(writer->definitions.size / sizeof(struct lark_definition));
    }
    scratch_print(&writer->out, "%c%u", terminal ? 'T' : 'r', *number);
}

static void text_write(struct bytes *out, const char *text, bool whole)
{
    if (whole || !*text) {
        doc_print_string(out, text, strlen(text));
        return;
    }
    while (*text) {
        const char *character = text;
        doc_next_character(&text);
        doc_print_string(out, character, (size_t)(text - character));
        scratch_append(out, " ", *text != '\0');
    }
}

static void regex_write(struct bytes *out, const char *regex)
{
    scratch_print(out, "/(?:");
    while (*regex) {
        bool escaped = *regex == '\\' && regex[1];
        regex += escaped;
        const char *start = regex;
        uint32_t character = doc_next_character(&regex);
        if (character == '/' || character < ' ')
            scratch_print(out, "\\x%02x", character);
        else
            scratch_print(out, "%s%.*s", escaped ? "\\" : "", (int)(regex - start), start);
    }
    scratch_print(out, ")/");
}

static void tokens_write(struct bytes *out, const struct ranges *tokens)
{
    const struct vocab *vocab = translation_request()->vocab;
    const char *separator = "<[";
    if (tokens->items.size == 0)
        translation_refuse("a set of tokens is empty");
    RANGES_FOREACH (range, tokens) {
        scratch_print(out, "%s%u-%u", separator, range->first, range->last);
        separator = ",";
        for (uint32_t id = range->first; id <= range->last && translation_result()->rewinds; id++)
            translation_result()->rewinds = vocab->tokens[id].kind == TOKEN_SPECIAL;
    }
    scratch_print(out, "]>");
}

static void expr_write(struct lark_writer *writer, const struct expr *expr, bool in_terminal);

static void children_write(struct lark_writer *writer, const struct expr *expr, bool in_terminal)
{
    struct bytes *out = &writer->out;
    if (!expr->child && expr->kind == EXPR_CHOICE)
        translation_refuse("it has a choice among nothing");
    scratch_print(out, "(%s", expr->child ? "" : "\"\"");
    for (const struct expr *child = expr->child; child; child = child->next) {
        /* A group gets a line of its own, since the engine limits how deeply they nest. */
        if (child->kind >= EXPR_SEQUENCE && child->kind != EXPR_RULE &&
            (in_terminal || !expr_is_lexeme(child) || writer->splits_all))
            name_write(writer, &(uint32_t){0}, child, in_terminal);
        else
            expr_write(writer, child, in_terminal);
        scratch_print(out, "%s", !child->next ? ")" : expr->kind == EXPR_CHOICE ? " | " : " ");
    }
    if (!expr->child)
        scratch_print(out, ")");
    else if (expr->kind == EXPR_REPEAT && expr->most == EXPR_UNBOUNDED)
        scratch_print(out, "{%u,}", expr->least);
    else if (expr->kind == EXPR_REPEAT)
        scratch_print(out, "{%u,%u}", expr->least, expr->most);
}

static void expr_write(struct lark_writer *writer, const struct expr *expr, bool in_terminal)
{
    struct bytes *out = &writer->out;
    if (!in_terminal && expr_is_lexeme(expr) && !writer->splits_all &&
        !(expr->kind == EXPR_TEXT && !*expr->text)) {
        name_write(writer, &(uint32_t){0}, expr, true);
        return;
    }
    switch (expr->kind) {
    case EXPR_TEXT:
        text_write(out, expr->text, in_terminal);
        break;
    case EXPR_CLASS:
        scratch_print(out, "/");
        ranges_print_class(out, &expr->set);
        scratch_print(out, "/");
        break;
    case EXPR_TOKENS:
        tokens_write(out, &expr->set);
        break;
    case EXPR_REGEX:
        regex_write(out, expr->text);
        break;
    case EXPR_JSON:
        scratch_print(out, "%%json %s", expr->text);
        break;
    case EXPR_FREE:
        if (in_terminal)
            scratch_print(out, "(%s)", expr->text);
        else
            expr_write(writer, expr->child, false);
        break;
    case EXPR_RULE:
        name_write(writer, &expr->rule->names[in_terminal], expr->rule->body, in_terminal);
        break;
    default:
        children_write(writer, expr, in_terminal);
    }
}

const char *lark_write(struct expr *root)
{
    struct lark_writer writer = {.splits_all = !lexemes_choose(root)};
    scratch_print(&writer.out, "start: ");
    expr_write(&writer, root, false);
    for (size_t i = 0; i < writer.definitions.size / sizeof(struct lark_definition); i++) {
        struct lark_definition line = ((const struct lark_definition *)writer.definitions.data)[i];
        scratch_print(&writer.out, "\n%c%zu: ", line.terminal ? 'T' : 'r', i + 1);
        expr_write(&writer, line.body, line.terminal);
    }
    return writer.out.data;
}
