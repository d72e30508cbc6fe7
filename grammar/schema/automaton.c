#include "grammar/schema/automaton.h"

#include <ctype.h>

#include "grammar/translate/document.h"

#define MAX_DEPTH 64
#define UNBOUNDED UINT32_MAX
#define NO_CHARACTER UINT32_MAX

struct regex_parser {
    struct automaton *automaton;
    const char *at;
    int depth;
    bool failed;
};

static bool regex_take(struct regex_parser *parser, const char *text)
{
    bool found = text_starts(parser->at, text);
    parser->at += found ? strlen(text) : 0;
    return found;
}

static uint32_t state_add(struct regex_parser *parser)
{
    parser->failed |= parser->automaton->count == AUTOMATON_MAX_STATES;
    return parser->failed ? 0 : parser->automaton->count++;
}

static struct automaton_edge *edge_add(struct regex_parser *parser, uint32_t from, uint32_t to)
{
    struct automaton_edge *edge = scratch_alloc(sizeof *edge);
    *edge = (struct automaton_edge){.next = parser->automaton->edges[from], .to = to};
    return parser->automaton->edges[from] = edge;
}

/* \d, \w and \s as the engine reads them in a schema, and their capitals. */
static void shorthand_add(struct ranges *set, char letter)
{
    static const struct {
        const char *letters;
        struct id_range range;
    } MEMBERS[] = {{"dw", {'0', '9'}},      {"w", {'A', 'Z'}},       {"w", {'_', '_'}},
                   {"w", {'a', 'z'}},       {"s", {'\t', '\r'}},     {"s", {' ', ' '}},
                   {"s", {0x85, 0x85}},     {"s", {0xa0, 0xa0}},     {"s", {0x1680, 0x1680}},
                   {"s", {0x2000, 0x200a}}, {"s", {0x2028, 0x2029}}, {"s", {0x202f, 0x202f}},
                   {"s", {0x205f, 0x205f}}, {"s", {0x3000, 0x3000}}};
    struct ranges members = {0};
    for (size_t i = 0; i < sizeof MEMBERS / sizeof *MEMBERS; i++)
        if (strchr(MEMBERS[i].letters, tolower(letter)))
            ranges_add(&members, MEMBERS[i].range.first, MEMBERS[i].range.last);
    if (isupper(letter))
        members = ranges_invert(&members, LAST_CHARACTER);
    ranges_add_all(set, &members);
}

/* Adds a character or an escape to the set. Returns it, or NO_CHARACTER for a shorthand. */
static uint32_t member_read(struct regex_parser *parser, struct ranges *set)
{
    static const char CONTROLS[] = "tnvfr";
    bool escaped = regex_take(parser, "\\");
    char letter = *parser->at;
    uint32_t character = doc_next_character(&parser->at);
    if (letter == '\0') {
        parser->failed = true;
    } else if (escaped && strchr("dwsDWS", letter)) {
        shorthand_add(set, letter);
        return NO_CHARACTER;
    } else if (escaped && strchr(CONTROLS, letter)) {
        character = '\t' + (uint32_t)(strchr(CONTROLS, letter) - CONTROLS);
    } else if (escaped && strchr("xu", letter)) {
        bool braced = regex_take(parser, "{");
        size_t most = braced ? 6 : letter == 'x' ? 2 : 4;
        size_t count = hex_read(&parser->at, most, &character);
        parser->failed |= braced ? !regex_take(parser, "}") : count < most;
        parser->failed |= character > LAST_CHARACTER ||
                          (character >= FIRST_SURROGATE && character <= LAST_SURROGATE);
    } else {
        parser->failed |= escaped && isalnum((unsigned char)letter);
    }
    ranges_add(set, character, character);
    return character;
}

static struct ranges class_read(struct regex_parser *parser)
{
    struct ranges set = {0};
    bool inverted = regex_take(parser, "^");
    while (!parser->failed && !regex_take(parser, "]")) {
        parser->failed |= text_starts(parser->at, "[:");
        uint32_t first = member_read(parser, &set);
        if (first == NO_CHARACTER || text_starts(parser->at, "-]") || !regex_take(parser, "-"))
            continue;
        uint32_t last = member_read(parser, &set);
        parser->failed |= last < first;
        if (last == NO_CHARACTER)
            first = last = '-';
        ranges_add(&set, first, last);
    }
    return inverted && !parser->failed ? ranges_invert(&set, LAST_CHARACTER) : set;
}

/* Each of the following reads a part of the regex that starts in `from`, and returns its end. */
static uint32_t choices_read(struct regex_parser *parser, uint32_t from);

static uint32_t atom_read(struct regex_parser *parser, uint32_t from)
{
    if (regex_take(parser, "(?:") || regex_take(parser, "(")) {
        parser->failed |= ++parser->depth > MAX_DEPTH;
        uint32_t end = choices_read(parser, from);
        parser->depth--;
        parser->failed |= !regex_take(parser, ")");
        return end;
    }
    parser->failed |= strchr("*+?", *parser->at) != NULL;
    struct automaton_edge *edge = edge_add(parser, from, state_add(parser));
    edge->condition = regex_take(parser, "^")   ? AT_START
                      : regex_take(parser, "$") ? AT_END
                                                : ON_CHARACTER;
    if (edge->condition != ON_CHARACTER)
        return edge->to;
    if (regex_take(parser, "[")) {
        edge->characters = class_read(parser);
    } else if (regex_take(parser, ".")) {
        ranges_add(&edge->characters, 0, '\n' - 1);
        ranges_add(&edge->characters, '\n' + 1, LAST_CHARACTER);
    } else {
        member_read(parser, &edge->characters);
    }
    return edge->to;
}

static uint32_t count_read(struct regex_parser *parser, uint32_t absent)
{
    if (!isdigit((unsigned char)*parser->at))
        return absent;
    char *end;
    unsigned long count = strtoul(parser->at, &end, 10);
    parser->at = end;
    parser->failed |= count > AUTOMATON_MAX_STATES;
    return (uint32_t)count;
}

static bool repeat_read(struct regex_parser *parser, uint32_t *least, uint32_t *most)
{
    char mark = *parser->at;
    if (regex_take(parser, "*") || regex_take(parser, "+") || regex_take(parser, "?")) {
        *least = mark == '+';
        *most = mark == '?' ? 1 : UNBOUNDED;
    } else if (regex_take(parser, "{")) {
        *least = count_read(parser, UNBOUNDED);
        *most = regex_take(parser, ",") ? count_read(parser, UNBOUNDED) : *least;
        parser->failed |= !regex_take(parser, "}") || *least == UNBOUNDED || *most < *least;
    } else {
        return false;
    }
    regex_take(parser, "?"); /* a lazy repeat matches the same strings */
    return true;
}

/* The atom is read again for each copy that a count asks for. */
static uint32_t piece_read(struct regex_parser *parser, uint32_t from)
{
    const char *atom = parser->at;
    uint32_t entry = state_add(parser);
    uint32_t exit = atom_read(parser, entry);
    uint32_t least;
    uint32_t most;
    if (!repeat_read(parser, &least, &most)) {
        edge_add(parser, from, entry);
        return exit;
    }
    const char *after = parser->at;
    uint32_t end = state_add(parser);
    uint32_t copies = most != UNBOUNDED ? most : least > 0 ? least : 1;
    for (uint32_t i = 0; i < copies && !parser->failed; i++, from = exit) {
        if (i > 0) {
            parser->at = atom;
            entry = state_add(parser);
            exit = atom_read(parser, entry);
        }
        edge_add(parser, from, entry);
        if (i >= least)
            edge_add(parser, from, end);
    }
    if (most == UNBOUNDED)
        edge_add(parser, exit, entry);
    edge_add(parser, from, end);
    parser->at = after;
    return end;
}

static uint32_t choices_read(struct regex_parser *parser, uint32_t from)
{
    uint32_t end = state_add(parser);
    do {
        uint32_t state = from;
        while (!parser->failed && !strchr("|)", *parser->at))
            state = piece_read(parser, state);
        edge_add(parser, state, end);
    } while (!parser->failed && regex_take(parser, "|"));
    return end;
}

const struct automaton *automaton_of_pattern(const char *pattern)
{
    struct regex_parser parser = {scratch_alloc(sizeof(struct automaton)), pattern, 0, false};
    parser.automaton->final = choices_read(&parser, state_add(&parser));
    return parser.failed || *parser.at ? NULL : parser.automaton;
}
