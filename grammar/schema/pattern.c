#include "grammar/schema/pattern.h"

#include <ctype.h>
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "grammar/schema/complement.h"

#define MAX_LOOKAHEAD_DEPTH 8

enum pattern_verdict pattern_test(const char *pattern, const char *text)
{
    int error;
    PCRE2_SIZE offset;
    const char *limited = scratch_format("(*LIMIT_MATCH=10000)%s", pattern);
    /* PCRE2's \s is ASCII, and the engine's is not. */
    for (const char *at = text; *at; at++)
        if (!isascii(*at) && strcasestr(pattern, "\\s"))
            return PATTERN_UNKNOWN;
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)limited, PCRE2_ZERO_TERMINATED,
                                     PCRE2_UTF | PCRE2_DOLLAR_ENDONLY, &error, &offset, NULL);
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    int found = pcre2_match(code, (PCRE2_SPTR)text, strlen(text), 0, 0, match, NULL);
    pcre2_match_data_free(match);
    pcre2_code_free(code);
    return found >= 0                     ? PATTERN_MATCHES
           : found == PCRE2_ERROR_NOMATCH ? PATTERN_FAILS
                                          : PATTERN_UNKNOWN;
}

const char *pattern_of_strings(const cJSON *values)
{
    struct bytes choices = {0};
    const cJSON *value;
    cJSON_ArrayForEach (value, values) {
        scratch_append(&choices, "|", cJSON_IsString(value));
        for (const char *at = json_text(value); *at;) {
            uint32_t character = doc_next_character(&at);
            if (character < 0x80 && isalnum((int)character))
                scratch_append(&choices, at - 1, 1);
            else
                scratch_print(&choices, "\\x{%x}", character);
        }
    }
    return choices.size > 0 ? scratch_format("^(?:%s)$", scratch_text(&choices) + 1) : "[^\\s\\S]";
}

/* The end of the escape, class or single byte at `at`. */
static const char *piece_end(const char *at)
{
    if (*at == '\\')
        return at + 1 + (at[1] != '\0');
    if (*at != '[')
        return at + 1;
    for (at++; *at && *at != ']';)
        at += 1 + (*at == '\\' && at[1]);
    return at + (*at == ']');
}

/* The first of `stops` outside any group or class, or else the end. */
static const char *find_outside_groups(const char *at, const char *stops)
{
    for (int depth = 0; *at && (depth > 0 || !strchr(stops, *at)); at = piece_end(at))
        depth += (*at == '(') - (*at == ')');
    return at;
}

const char *pattern_escape_literals(const char *pattern)
{
    struct bytes out = {0};
    const char *class_end = pattern;
    for (const char *at = pattern; *at; at++) {
        bool in_class = at < class_end;
        if (*at == '\\' && at[1]) {
            bool braced = strchr("pPux", at[1]) && at[2] == '{' && strchr(at, '}');
            size_t size = braced ? strcspn(at, "}") + 1 : 2;
            size_t dropped = at[1] == '<' || at[1] == '>';
            scratch_append(&out, at + dropped, size - dropped);
            at += size - 1;
            continue;
        }
        if (!in_class && text_starts(at, "[^]")) {
            scratch_print(&out, "[\\s\\S]");
            at += 2;
            continue;
        }
        bool counts = isdigit((unsigned char)at[1]) && at[1 + strspn(at + 1, "0123456789,")] == '}';
        if (in_class ? (*at == '[' && at[1] != ':') || *at == '&' || *at == '~'
                     : *at == '{' && !counts)
            scratch_append(&out, "\\", 1);
        else if (!in_class && *at == '[')
            class_end = piece_end(at);
        scratch_append(&out, at, 1);
    }
    return scratch_text(&out);
}

static bool is_lookahead(const char *at)
{
    return text_starts(at, "(?=") || text_starts(at, "(?!");
}

bool pattern_looks_around(const char *pattern)
{
    for (const char *at = pattern; *at; at = piece_end(at))
        if (is_lookahead(at) || text_starts(at, "(?<=") || text_starts(at, "(?<!"))
            return true;
    return false;
}

static const char *text_between(const char *start, const char *end)
{
    return scratch_format("%.*s", (int)(end - start), start);
}

static const cJSON *pattern_say(const char *pattern, bool negated, int depth);

static bool part_add(cJSON *parts, const char *pattern, bool negated, int depth)
{
    const cJSON *part = pattern_say(pattern, negated, depth + 1);
    if (part)
        doc_put(parts, NULL, part);
    return part != NULL;
}

/* Adds what must all hold for a pattern without top-level choices: ^(?=A)(?!B)C is ^A, not ^B, and
 * ^C. The idiom ^((?!A).)*$ is ^.*$, and not A anywhere. */
static bool conditions_add(cJSON *parts, const char *at, bool negated, int depth)
{
    const char *idiom = text_starts(at, "^((?!")     ? at + 5
                        : text_starts(at, "^(?:(?!") ? at + 7
                                                     : NULL;
    const char *end = idiom ? find_outside_groups(idiom, ")") : NULL;
    if (idiom && strcmp(end, ").)*$") == 0 &&
        pattern_test(text_between(idiom, end), "") == PATTERN_FAILS)
        return part_add(parts, text_between(idiom, end), !negated, depth) &&
               part_add(parts, "^.*$", negated, depth);

    bool anchored = false;
    for (; *at == '^' || is_lookahead(at); at++) {
        anchored |= *at == '^';
        if (*at == '^')
            continue;
        end = find_outside_groups(at + 3, ")");
        const char *inner = text_between(at + 3, end);
        bool grouped = *find_outside_groups(inner, "|") != '\0';
        if (*end != ')' || (end[1] && strchr("*+?{", end[1])) ||
            !part_add(parts, scratch_format(grouped ? "^(?:%s)" : "^%s", inner),
                      negated != (at[2] == '!'), depth))
            return false;
        at = end;
    }
    return anchored && !pattern_looks_around(at) &&
           part_add(parts, scratch_format("^%s", at), negated, depth);
}

static const cJSON *pattern_say(const char *pattern, bool negated, int depth)
{
    if (!pattern_looks_around(pattern)) {
        const char *plain = negated ? pattern_complement(pattern) : pattern;
        return plain ? doc_object("pattern", cJSON_CreateString(plain), NULL) : NULL;
    }
    if (depth > MAX_LOOKAHEAD_DEPTH)
        return NULL;
    cJSON *parts = doc_array(NULL);
    if (!*find_outside_groups(pattern, "|"))
        return conditions_add(parts, pattern, negated, depth)
                   ? (negated ? schema_any : schema_all)(parts)
                   : NULL;
    for (const char *at = pattern;; at++) {
        const char *start = at;
        at = find_outside_groups(at, "|");
        if (!part_add(parts, text_between(start, at), negated, depth))
            return NULL;
        if (!*at)
            return (negated ? schema_all : schema_any)(parts);
    }
}

const cJSON *pattern_without_lookaheads(const char *pattern)
{
    return pattern_say(pattern, false, 0);
}

const cJSON *pattern_negate(const char *pattern)
{
    return pattern_say(pattern, true, 0);
}
