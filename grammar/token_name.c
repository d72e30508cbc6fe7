#include "grammar/token_name.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define BASE64 "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
#define NUL_ESCAPE "\\u0000"
#define NUL_STAND_IN "\xc0\x80" /* UTF-8 never holds this pair */

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

void token_names_hide_nuls(char *json)
{
    char *to = json;
    while (*json) {
        if (*json == '\\' && starts_with(json, NUL_ESCAPE)) {
            to = mempcpy(to, NUL_STAND_IN, strlen(NUL_STAND_IN));
            json += strlen(NUL_ESCAPE);
            continue;
        }
        if (*json == '\\' && json[1])
            *to++ = *json++;
        *to++ = *json++;
    }
    *to = '\0';
}

int token_name_byte(const char *name)
{
    bool is_byte = starts_with(name, "<0x") && isxdigit((unsigned char)name[3]) &&
                   isxdigit((unsigned char)name[4]) && strcmp(name + 5, ">") == 0;
    return is_byte ? (int)strtoul(name + 1, NULL, 16) : -1;
}

/* Steps over one character, and gives the byte that it encodes, or -1. Each printable byte is
 * written as itself, and the others in order from U+0100. */
static int byte_level_next(const uint8_t **at)
{
    static const struct {
        int first, last, byte;
    } ranges[] = {{0x21, 0x7e, 0x21}, {0xa1, 0xac, 0xa1},   {0xae, 0xff, 0xae},
                  {0x100, 0x120, 0},  {0x121, 0x142, 0x7f}, {0x143, 0x143, 0xad}};
    int character = *(*at)++;
    if (character >= 0xc2 && character <= 0xdf && (**at & 0xc0) == 0x80)
        character = (character & 0x1f) << 6 | (*(*at)++ & 0x3f);
    else if (character >= 0x80)
        return -1;
    for (size_t i = 0; i < sizeof ranges / sizeof *ranges; i++)
        if (character >= ranges[i].first && character <= ranges[i].last)
            return ranges[i].byte + character - ranges[i].first;
    return -1;
}

size_t token_name_byte_level(const char *name, uint8_t *out)
{
    for (const uint8_t *at = (const uint8_t *)name; *at;)
        if (byte_level_next(&at) < 0)
            return 0;
    size_t size = 0;
    for (const uint8_t *at = (const uint8_t *)name; *at;)
        out[size++] = (uint8_t)byte_level_next(&at);
    return size;
}

size_t token_name_plain(const char *name, const char *space, uint8_t *out)
{
    size_t size = 0;
    while (*name) {
        if (starts_with(name, NUL_STAND_IN)) {
            out[size++] = 0;
            name += strlen(NUL_STAND_IN);
        } else if (starts_with(name, space)) {
            out[size++] = ' ';
            name += strlen(space);
        } else {
            out[size++] = (uint8_t)*name++;
        }
    }
    return size;
}

size_t token_name_base64(const char *name, size_t size, uint8_t *out)
{
    static const char DIGITS[] = BASE64;
    size_t written = 0;
    uint32_t bits = 0;
    for (size_t i = 0; i < size && name[i] != '='; i++) {
        const char *digit = memchr(DIGITS, name[i], sizeof DIGITS - 1);
        if (!digit)
            return 0;
        bits = bits << 6 | (uint32_t)(digit - DIGITS);
        if (i % 4 > 0)
            out[written++] = (uint8_t)(bits >> (6 - 2 * (i % 4)));
    }
    return written;
}

const char *token_name_ranked_line(const char *line, size_t *size, double *id)
{
    *size = strspn(line, BASE64 "=");
    if (*size == 0 || line[*size] != ' ' || !isdigit((unsigned char)line[*size + 1]))
        return NULL;
    char *end;
    *id = (double)strtoul(line + *size + 1, &end, 10);
    return strchr("\r\n", *end) ? end : NULL;
}
