#include "clients/lpsctl/input/scanner.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "clients/lpsctl/base/errors.h"
#include "core/base/text.h"

#define BLANKS " \t\r\n"
#define WORD_ENDS BLANKS ",:[]{}\"'"
#define EXCERPT_SIZE 24

char scanner_peek(struct scanner *scanner)
{
    scanner->at += strspn(scanner->at, BLANKS);
    return *scanner->at;
}

bool scanner_take(struct scanner *scanner, char mark)
{
    if (scanner_peek(scanner) != mark)
        return false;
    scanner->at++;
    return true;
}

/* The closing quote of the string that opens at `at`, or the text's end. */
static const char *string_end(const char *at)
{
    char quote = *at++;
    while (*at && *at != quote)
        at += at[0] == '\\' && at[1] ? 2 : 1;
    return at;
}

lpsd_code scanner_word(struct scanner *scanner, char word[WORD_SIZE])
{
    char first = scanner_peek(scanner);
    bool quoted = first == '"' || first == '\'';
    const char *start = scanner->at + quoted;
    const char *end = quoted ? string_end(scanner->at) : start + strcspn(start, WORD_ENDS);
    size_t len = (size_t)(end - start);
    if ((quoted ? !*end : len == 0) || len >= WORD_SIZE)
        return scanner_expected(scanner, "a value");
    memcpy(word, start, len);
    word[len] = '\0';
    scanner->at = end + quoted;
    return LPSD_OK;
}

bool scanner_take_null(struct scanner *scanner)
{
    scanner_peek(scanner);
    char word[sizeof "null"] = "";
    size_t len = strcspn(scanner->at, WORD_ENDS);
    if (len < sizeof word)
        memcpy(word, scanner->at, len);
    if (!word_is_null(word))
        return false;
    scanner->at += len;
    return true;
}

lpsd_code scanner_skip(struct scanner *scanner)
{
    size_t depth = 0;
    do {
        char next = scanner_peek(scanner);
        if (!next || (depth == 0 && strchr(",:]}", next)))
            return scanner_expected(scanner, "a value");
        if (next == '"' || next == '\'') {
            scanner->at = string_end(scanner->at);
            if (!scanner_take(scanner, next))
                return scanner_expected(scanner, "a closing quote");
        } else if (strchr("[]{},:", next)) {
            depth += next == '[' || next == '{';
            depth -= next == ']' || next == '}';
            scanner->at++;
        } else {
            scanner->at += strcspn(scanner->at, WORD_ENDS);
        }
    } while (depth > 0);
    return LPSD_OK;
}

void scanner_report(struct scanner *scanner, const char *wanted)
{
    if (!scanner_peek(scanner)) {
        fault_format(scanner->fault, LPSD_INVALID_ARGUMENT, "it ends early: expected %s", wanted);
        return;
    }
    const char *at = scanner->at;
    size_t len = 1 + strcspn(at + 1, BLANKS ",]}");
    if (len > EXCERPT_SIZE)
        for (len = EXCERPT_SIZE; len > 1 && utf8_continues((uint8_t)at[len]);)
            len--;
    fault_format(scanner->fault, LPSD_INVALID_ARGUMENT, "expected %s, found '%.*s'", wanted,
                 (int)len, at);
}

lpsd_code scanner_locate(const struct scanner *scanner, lpsd_code code)
{
    if (code != LPSD_INVALID_ARGUMENT)
        return code;
    size_t line = 1;
    size_t column = 1;
    for (const char *at = scanner->text; at < scanner->at; at++) {
        line += *at == '\n';
        column = *at == '\n' ? 1 : column + !utf8_continues((uint8_t)*at);
    }
    return fault_within(scanner->fault, code, "line %zu, column %zu", line, column);
}

bool word_is_null(const char *word)
{
    return strcmp(word, "null") == 0 || strcmp(word, "None") == 0;
}

static bool word_to_integer(const char *word, struct number *number)
{
    const char *digits = word + (*word == '-' || *word == '+');
    bool hex = digits[0] == '0' && (digits[1] == 'x' || digits[1] == 'X');
    if (*digits < '0' || *digits > '9')
        return false;
    char *end;
    errno = 0;
    uint64_t size = strtoull(digits, &end, hex ? 16 : 10);
    bool negative = *word == '-';
    if (*end || errno || (negative && size > (uint64_t)INT64_MAX + 1))
        return false;
    number->type = !negative && size > INT64_MAX ? LPSD_U64 : LPSD_I64;
    number->integer = (int64_t)(negative ? -size : size);
    return true;
}

bool word_to_number(const char *word, struct number *number)
{
    if (word_to_integer(word, number))
        return true;
    char *end;
    *number = (struct number){.type = LPSD_F64, .real = strtod(word, &end)};
    if (end != word && !*end)
        return true;
    *number = (struct number){.type = LPSD_U8, .integer = strcasecmp(word, "true") == 0};
    return number->integer || strcasecmp(word, "false") == 0;
}

double number_real(struct number number)
{
    if (number.type == LPSD_F64)
        return number.real;
    return number.type == LPSD_U64 ? (double)(uint64_t)number.integer : (double)number.integer;
}
