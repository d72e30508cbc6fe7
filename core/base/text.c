#include "core/base/text.h"

#include <iconv.h>
#include <stdio.h>

#include "core/base/file.h"

#define BOM 0xfeff
#define UTF8_BOM "\xef\xbb\xbf"
#define MAX_CHARACTER 0x10ffff
#define FIRST_SURROGATE 0xd800
#define LAST_SURROGATE 0xdfff

size_t utf8_read(const uint8_t *data, size_t size, uint32_t *character)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    if (size == 0)
        return 0;
    uint32_t value = *character = data[0];
    if (value < 0x80)
        return 1;
    size_t length = value >= 0xf0 ? 4 : value >= 0xe0 ? 3 : 2;
    if (value < 0xc0 || value >= 0xf8 || length > size)
        return 0;
    value &= 0x7fU >> length;
    for (size_t i = 1; i < length; i++) {
        if (!utf8_continues(data[i]))
            return 0;
        value = value << 6 | (data[i] & 0x3fU);
    }
    *character = value;
    bool surrogate = value >= FIRST_SURROGATE && value <= LAST_SURROGATE;
    return value >= smallest[length] && value <= MAX_CHARACTER && !surrogate ? length : 0;
}

/* Wide text starts with a BOM, or else with an ASCII character, whose zero bytes give the width
 * and the byte order. UTF-32 is tried first, since its BOM starts with UTF-16's. */
static const char *encoding_name(const uint8_t *bytes, size_t size)
{
    static const char *const names[] = {"UTF-32LE", "UTF-32BE", "UTF-16LE", "UTF-16BE"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        size_t width = i < 2 ? 4 : 2;
        uint32_t first = 0;
        for (size_t at = 0; at < width && width <= size; at++)
            first = first << 8 | bytes[i % 2 ? at : width - 1 - at];
        if (first == BOM || (first > 0 && first < 0x80))
            return names[i];
    }
    return "UTF-8";
}

/* iconv(3) lets a NUL and values past U+10FFFF through. Returns the bytes before the first. */
static size_t utf8_span(const char *text, size_t size)
{
    size_t at = 0;
    uint32_t character;
    for (size_t length; (length = utf8_read((const uint8_t *)text + at, size - at, &character));
         at += length)
        if (character == 0)
            break;
    return at;
}

static size_t line_count(const char *text, size_t size)
{
    size_t lines = 1;
    for (size_t at = 0; at < size; at++)
        lines += text[at] == '\r' || (text[at] == '\n' && (at == 0 || text[at - 1] != '\r'));
    return lines;
}

lpsd_code text_decode_exact(const void *bytes, size_t size, char **text, struct fault *fault)
{
    const char *encoding = encoding_name(bytes, size);
    iconv_t decoder = iconv_open("UTF-8", encoding);
    if ((intptr_t)decoder == -1)
        return fault_errno(fault, LPSD_UNSUPPORTED, "the C library cannot decode %s", encoding);
    size_t room = size + size / 2; /* two bytes of UTF-16 become at most three */
    char *out = malloc(room + 1);
    char *unread = (char *)bytes;
    char *end = out;
    size_t left = size;
    if (out && size > 0)
        (void)iconv(decoder, &unread, &left, &end, &room);
    iconv_close(decoder);
    if (!out)
        return fault_set(fault, LPSD_NO_MEMORY, "no memory for %zu bytes of text", size);
    *end = '\0';
    size_t valid = utf8_span(out, (size_t)(end - out));
    if (left > 0 || out + valid < end) {
        fault_format(fault, LPSD_INVALID_ARGUMENT,
                     "line %zu: byte 0x%02x is not %.6s text; save the file as UTF-8",
                     line_count(out, valid), (uint8_t)(out + valid < end ? out[valid] : *unread),
                     encoding);
        free(out);
        return LPSD_INVALID_ARGUMENT;
    }
    if (strncmp(out, UTF8_BOM, strlen(UTF8_BOM)) == 0)
        memmove(out, out + strlen(UTF8_BOM), valid + 1 - strlen(UTF8_BOM));
    *text = out;
    return LPSD_OK;
}

lpsd_code text_decode(const void *bytes, size_t size, char **text, size_t *length,
                      struct fault *fault)
{
    lpsd_code code = text_decode_exact(bytes, size, text, fault);
    if (code != LPSD_OK)
        return code;
    char *to = *text;
    for (const char *from = *text; *from; from++)
        if (from[0] != '\r' || from[1] != '\n')
            *to++ = (char)(*from == '\r' ? '\n' : *from);
    *to = '\0';
    if (length)
        *length = (size_t)(to - *text);
    return LPSD_OK;
}

lpsd_code text_read_file(const char *path, size_t limit, char **text, size_t *length,
                         struct fault *fault)
{
    struct bytes content;
    struct fault cause;
    lpsd_code code = file_read(path, limit, &content, &cause);
    if (code == LPSD_OK)
        code = text_decode(content.data, content.size, text, length, &cause);
    bytes_free(&content);
    return code ? fault_set(fault, code, "%s: %s", path, cause.message) : LPSD_OK;
}

/* C1 controls, line separators, and the marks that reorder or hide text. */
static bool is_invisible(uint32_t value)
{
    return (value >= 0x80 && value < 0xa0) || value == 0x61c || value == 0x200e ||
           value == 0x200f || (value >= 0x2028 && value <= 0x202e) ||
           (value >= 0x2066 && value <= 0x2069) || value == BOM;
}

/* Writes the safe form of the next character, and returns the bytes of `text` that it took. */
static size_t character_escape(const uint8_t *text, size_t length, bool plain, char *piece,
                               size_t capacity)
{
    uint32_t value;
    size_t taken = utf8_read(text, length, &value);
    bool unsafe = value < ' ' || value == 0x7f || is_invisible(value);
    if (taken > 0 && value > 0 && !(plain && unsafe))
        (void)snprintf(piece, capacity, "%.*s", (int)taken, (const char *)text);
    else if (taken == 1 && (value == '\n' || value == '\t' || value == '\r'))
        (void)snprintf(piece, capacity, "\\%c", value == '\n' ? 'n' : value == '\t' ? 't' : 'r');
    else if (taken <= 1)
        (void)snprintf(piece, capacity, "\\x%02x", text[0]);
    else
        (void)snprintf(piece, capacity, "\\u%04x", (uint16_t)value);
    return taken ? taken : 1;
}

static char *text_copy(const char *text, size_t length, bool plain, char *out, size_t capacity)
{
    size_t used = 0;
    for (size_t at = 0; at < length;) {
        char piece[sizeof "\\uffff"];
        at += character_escape((const uint8_t *)text + at, length - at, plain, piece, sizeof piece);
        size_t size = strlen(piece);
        if (used + size >= capacity)
            break;
        memcpy(out + used, piece, size);
        used += size;
    }
    out[used] = '\0';
    return out;
}

char *text_escape(const char *text, size_t length, char *out, size_t capacity)
{
    return text_copy(text, length, true, out, capacity);
}

char *text_repair(const char *text, size_t length, char *out, size_t capacity)
{
    return text_copy(text, length, false, out, capacity);
}
