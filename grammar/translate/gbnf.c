#include "grammar/translate/gbnf.h"

#include <ctype.h>

#include "grammar/translate/prose.h"

#define DEFINES "::="

struct gbnf_name {
    struct rule *rule;
    const char *first_use;
};

struct gbnf_parser {
    const char *text;
    const char *at;
    struct map places; /* of the names, in `names` */
    struct bytes names;
};

static _Noreturn void gbnf_refuse(const struct gbnf_parser *parser, const char *reason)
{
    translation_refuse("%s at line %zu, before \"%.*s\"", reason,
                       text_line_at(parser->text, parser->at), (int)strnlen(parser->at, 20),
                       parser->at);
}

/* A rule goes on until the next one starts, so the end of a line is a space like any other. */
static const char *space_end(const char *at)
{
    while (*at == '#' || isspace((unsigned char)*at))
        at += *at == '#' ? strcspn(at, "\r\n") : 1;
    return at;
}

static size_t name_size(const char *at)
{
    size_t size = 0;
    while (isalnum((unsigned char)at[size]) || at[size] == '-' || at[size] == '_')
        size++;
    return size;
}

static bool gbnf_take(struct gbnf_parser *parser, const char *mark)
{
    parser->at = space_end(parser->at);
    bool found = text_starts(parser->at, mark);
    parser->at += found ? strlen(mark) : 0;
    return found;
}

static void gbnf_expect(struct gbnf_parser *parser, const char *mark)
{
    if (!gbnf_take(parser, mark))
        gbnf_refuse(parser, scratch_format("expected %s", mark));
}

static struct rule *rule_read_name(struct gbnf_parser *parser)
{
    const char *name = parser->at;
    size_t size = name_size(name);
    if (size == 0)
        gbnf_refuse(parser, "expected a name, a string, a class or a group");
    uint32_t place = map_get(&parser->places, name, size);
    if (place == MAP_MISSING) {
        place = (uint32_t)(parser->names.size / sizeof(struct gbnf_name));
        if (place == GBNF_MAX_RULES)
            translation_refuse("it has too many rules; the limit is %d", GBNF_MAX_RULES);
        map_put(&parser->places, name, size, place);
        scratch_append(&parser->names, &(struct gbnf_name){rule_new(NULL), name},
                       sizeof(struct gbnf_name));
    }
    parser->at += size;
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a name in the map is in the list. */
    return ((struct gbnf_name *)parser->names.data)[place].rule;
}

static uint32_t character_read(struct gbnf_parser *parser)
{
    static const char CONTROLS[] = "abtnvfr";
    bool escaped = *parser->at == '\\';
    parser->at += escaped;
    char letter = *parser->at;
    if (letter == '\0')
        gbnf_refuse(parser, "a string or a class is not closed");
    uint32_t character = doc_next_character(&parser->at);
    if (!escaped || !isalnum((unsigned char)letter))
        return character;
    if (strchr(CONTROLS, letter))
        return '\a' + (uint32_t)(strchr(CONTROLS, letter) - CONTROLS);
    size_t digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    if (digits == 0 || hex_read(&parser->at, digits, &character) < digits ||
        character > LAST_CHARACTER)
        gbnf_refuse(parser, "a bad escape");
    return character;
}

/* A NUL takes two bytes, as in a document's strings. */
static void character_append(struct bytes *text, uint32_t character)
{
    size_t size = character > 0xffff ? 4 : character > 0x7ff ? 3 : character - 1 >= 0x7f ? 2 : 1;
    uint8_t bytes[4];
    for (size_t i = size - 1; i > 0; i--, character >>= 6)
        bytes[i] = (uint8_t)(0x80 | (character & 0x3f));
    bytes[0] = (uint8_t)(size == 1 ? character : character | 0xff00U >> size);
    scratch_append(text, bytes, size);
}

static struct expr *string_read(struct gbnf_parser *parser)
{
    struct bytes text = {0};
    while (*parser->at != '"') {
        uint32_t character = character_read(parser);
        if (character >= FIRST_SURROGATE && character <= LAST_SURROGATE)
            gbnf_refuse(parser, "a surrogate, which no text holds,");
        character_append(&text, character);
    }
    parser->at++;
    return prose_text(scratch_text(&text));
}

static struct expr *class_read(struct gbnf_parser *parser)
{
    struct ranges set = {0};
    bool inverted = *parser->at == '^';
    for (parser->at += inverted; *parser->at != ']';) {
        uint32_t first = character_read(parser);
        uint32_t last = first;
        if (*parser->at == '-' && parser->at[1] != ']') {
            parser->at++;
            last = character_read(parser);
        }
        if (first <= last)
            ranges_add(&set, first, last);
    }
    parser->at++;
    return expr_with_set(EXPR_CLASS, inverted ? ranges_invert(&set, LAST_CHARACTER) : set);
}

static uint32_t number_read(struct gbnf_parser *parser, uint32_t most)
{
    char *end;
    parser->at = space_end(parser->at);
    unsigned long number = strtoul(parser->at, &end, 10);
    if (!isdigit((unsigned char)*parser->at) || number > most)
        gbnf_refuse(parser, scratch_format("expected a number from 0 to %u", most));
    parser->at = end;
    return (uint32_t)number;
}

/* <name>, or <[ids]> with commas and ranges. */
static struct ranges tokens_read(struct gbnf_parser *parser)
{
    struct ranges tokens = {0};
    uint32_t last_id = translation_request()->vocab->count - 1;
    if (gbnf_take(parser, "<[")) {
        do {
            uint32_t first = number_read(parser, last_id);
            uint32_t last = gbnf_take(parser, "-") ? number_read(parser, last_id) : first;
            if (last < first)
                gbnf_refuse(parser, "a range of tokens runs backwards");
            ranges_add(&tokens, first, last);
        } while (gbnf_take(parser, ","));
        gbnf_expect(parser, "]>");
        return tokens;
    }
    const char *name = parser->at;
    gbnf_expect(parser, "<");
    parser->at += strcspn(parser->at, ">");
    gbnf_expect(parser, ">");
    uint32_t id = prose_token_named(name, (size_t)(parser->at - name));
    ranges_add(&tokens, id, id);
    return tokens;
}

static struct expr *choices_read(struct gbnf_parser *parser, int depth);

static struct expr *atom_read(struct gbnf_parser *parser, int depth)
{
    if (gbnf_take(parser, "\""))
        return string_read(parser);
    if (gbnf_take(parser, "["))
        return class_read(parser);
    if (gbnf_take(parser, "."))
        return expr_with_set(EXPR_CLASS, ranges_invert(&(struct ranges){0}, LAST_CHARACTER));
    if (gbnf_take(parser, "!")) {
        struct ranges tokens = tokens_read(parser);
        return prose_other_token(&tokens);
    }
    if (*parser->at == '<')
        return expr_with_set(EXPR_TOKENS, tokens_read(parser));
    if (!gbnf_take(parser, "("))
        return expr_rule(rule_read_name(parser));
    struct expr *group = choices_read(parser, depth + 1);
    gbnf_expect(parser, ")");
    return group;
}

static void depth_check(const struct gbnf_parser *parser, int depth)
{
    if (depth > GBNF_MAX_DEPTH)
        gbnf_refuse(parser,
                    scratch_format("groups or repeats nest more than %d deep", GBNF_MAX_DEPTH));
}

static struct expr *piece_read(struct gbnf_parser *parser, int depth)
{
    for (struct expr *piece = atom_read(parser, depth);; depth_check(parser, ++depth)) {
        uint32_t least = 0;
        uint32_t most = EXPR_UNBOUNDED;
        if (gbnf_take(parser, "+")) {
            least = 1;
        } else if (gbnf_take(parser, "?")) {
            most = 1;
        } else if (gbnf_take(parser, "{")) {
            least = most = number_read(parser, EXPR_MAX_REPEAT);
            if (gbnf_take(parser, ","))
                most = *space_end(parser->at) == '}' ? EXPR_UNBOUNDED
                                                     : number_read(parser, EXPR_MAX_REPEAT);
            if (most < least)
                gbnf_refuse(parser, "a repeat's bounds run backwards");
            gbnf_expect(parser, "}");
        } else if (!gbnf_take(parser, "*")) {
            return piece;
        }
        piece = expr_repeat(piece, least, most);
    }
}

static bool sequence_ends(struct gbnf_parser *parser)
{
    const char *at = parser->at = space_end(parser->at);
    return strchr("|)", *at) || text_starts(space_end(at + name_size(at)), DEFINES);
}

static struct expr *choices_read(struct gbnf_parser *parser, int depth)
{
    struct expr *choice = expr_new(EXPR_CHOICE);
    depth_check(parser, depth);
    do {
        struct expr *sequence = expr_new(EXPR_SEQUENCE);
        while (!sequence_ends(parser))
            expr_add(sequence, piece_read(parser, depth));
        expr_add(choice, sequence->child && !sequence->child->next ? sequence->child : sequence);
    } while (gbnf_take(parser, "|"));
    return choice->child->next ? choice : choice->child;
}

struct expr *gbnf_read(const char *text)
{
    size_t most = strlen(text) < GBNF_MAX_RULES ? strlen(text) : GBNF_MAX_RULES;
    struct gbnf_parser parser = {text, text, scratch_map(most), {0}};
    while (*(parser.at = space_end(parser.at))) {
        struct rule *rule = rule_read_name(&parser);
        gbnf_expect(&parser, DEFINES);
        rule->body = choices_read(&parser, 0);
    }
    const struct gbnf_name *names = parser.names.data;
    for (size_t i = 0; i < parser.names.size / sizeof *names; i++)
        if (!names[i].rule->body)
            translation_refuse("the rule %.*s, at line %zu, is not defined",
                               (int)name_size(names[i].first_use), names[i].first_use,
                               text_line_at(text, names[i].first_use));
    uint32_t root = map_get(&parser.places, "root", strlen("root"));
    if (!names || root == MAP_MISSING)
        translation_refuse("it has no rule named root");
    return expr_rule(names[root].rule);
}
