#include "core/base/text.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BOM 0xfeff
#define MAX_CHARACTER 0x10ffff
#define HIGH_SURROGATE 0xd800
#define LOW_SURROGATE 0xdc00
#define SURROGATES_END 0xe000
#define FIRST_READ 65536

struct encoding {
    const char *name;
    size_t width; /* of a code unit */
    bool big_endian;
};

/* The widest first, since the BOM of UTF-32LE starts with that of UTF-16LE. */
static const struct encoding WIDE_ENCODINGS[] = {
    {"UTF-32", 4, false}, {"UTF-32", 4, true}, {"UTF-16", 2, false}, {"UTF-16", 2, true}};
static const struct encoding UTF8 = {"UTF-8", 1, false};

static bool is_character(uint32_t value)
{
    return value <= MAX_CHARACTER && (value < HIGH_SURROGATE || value >= SURROGATES_END);
}

/* Like wide_next, it returns the bytes taken, or 0 if they are no character. */
static size_t utf8_next(const uint8_t *bytes, size_t size, uint32_t *value)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    *value = bytes[0];
    if (bytes[0] < 0x80)
        return 1;
    size_t length = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8 || length > size)
        return 0;
    *value &= 0x7fU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        *value = *value << 6 | (bytes[i] & 0x3f);
    }
    return *value >= smallest[length] && is_character(*value) ? length : 0;
}

static size_t utf8_put(uint32_t value, char *out)
{
    static const uint8_t lead[] = {0, 0, 0xc0, 0xe0, 0xf0};
    size_t length = 1U + (value >= 0x80) + (value >= 0x800) + (value >= 0x10000);
    for (size_t i = length - 1; i > 0; i--, value >>= 6)
        out[i] = (char)(0x80 | (value & 0x3f));
    out[0] = (char)(lead[length] | value);
    return length;
}

static uint32_t unit_read(const struct encoding *encoding, const uint8_t *bytes)
{
    uint32_t unit = 0;
    for (size_t i = 0; i < encoding->width; i++)
        unit = unit << 8 | bytes[encoding->big_endian ? i : encoding->width - 1 - i];
    return unit;
}

static size_t wide_next(const struct encoding *encoding, const uint8_t *bytes, size_t size,
                        uint32_t *value)
{
    if (size < encoding->width)
        return 0;
    *value = unit_read(encoding, bytes);
    if (is_character(*value))
        return encoding->width;
    if (encoding->width != 2 || *value >= LOW_SURROGATE || size < 4)
        return 0;
    uint32_t low = unit_read(encoding, bytes + 2);
    *value = 0x10000 + ((*value - HIGH_SURROGATE) << 10) + (low - LOW_SURROGATE);
    return low >= LOW_SURROGATE && low < SURROGATES_END ? 4 : 0;
}

/* Without a BOM, wide text shows itself by the zeros in a first character that is ASCII. */
static const struct encoding *encoding_guess(const uint8_t *bytes, size_t size)
{
    for (size_t i = 0; i < sizeof WIDE_ENCODINGS / sizeof *WIDE_ENCODINGS; i++) {
        const struct encoding *encoding = &WIDE_ENCODINGS[i];
        uint32_t first = size >= encoding->width ? unit_read(encoding, bytes) : 0;
        if (first == BOM || (first > 0 && first < 0x80))
            return encoding;
    }
    return &UTF8;
}

lpsd_code text_decode(const void *bytes, size_t size, char **text, size_t *length,
                      struct fault *fault)
{
    const uint8_t *in = bytes;
    const struct encoding *encoding = encoding_guess(in, size);
    char *out = malloc(size + (encoding->width == 2 ? size / 2 : 0) + 1);
    if (!out)
        return fault_set(fault, LPSD_NO_MEMORY, "no memory for %zu bytes of text", size);
    size_t used = 0;
    size_t line = 1;
    uint32_t previous = 0;
    for (size_t at = 0; at < size;) {
        uint32_t value = 0;
        size_t taken = encoding == &UTF8 ? utf8_next(in + at, size - at, &value)
                                         : wide_next(encoding, in + at, size - at, &value);
        if (taken == 0 || value == 0) {
            free(out);
            return fault_set(fault, LPSD_INVALID_ARGUMENT,
                             "line %zu: byte 0x%02x is not %s text; save the file as UTF-8", line,
                             in[at], encoding->name);
        }
        at += taken;
        bool skipped = (value == BOM && used == 0) || (value == '\n' && previous == '\r');
        previous = value;
        if (skipped)
            continue;
        used += utf8_put(value == '\r' ? '\n' : value, out + used);
        line += value == '\r' || value == '\n';
    }
    out[used] = '\0';
    *text = out;
    if (length)
        *length = used;
    return LPSD_OK;
}

/* The caller frees `*bytes`, also after a failure. */
static lpsd_code stream_read(FILE *stream, size_t limit, char **bytes, size_t *size,
                             struct fault *fault)
{
    for (size_t capacity = FIRST_READ;;
         capacity = capacity > limit / 2 ? limit + 1 : capacity * 2) {
        char *grown = realloc(*bytes, capacity);
        if (!grown)
            return fault_set(fault, LPSD_NO_MEMORY, "no memory to read it");
        *bytes = grown;
        *size += fread(grown + *size, 1, capacity - *size, stream);
        if (ferror(stream))
            return fault_errno(fault, LPSD_INVALID_ARGUMENT, "cannot read it");
        if (*size > limit)
            return fault_set(fault, LPSD_INVALID_ARGUMENT, "it is longer than %zu bytes", limit);
        if (*size < capacity)
            return LPSD_OK;
    }
}

lpsd_code text_read_file(const char *path, size_t limit, char **text, size_t *length,
                         struct fault *fault)
{
    FILE *stream = fopen(path, "rbe");
    if (!stream)
        return fault_errno(fault, LPSD_INVALID_ARGUMENT, "cannot open %s", path);
    char *bytes = NULL;
    size_t size = 0;
    struct fault cause;
    lpsd_code code = stream_read(stream, limit, &bytes, &size, &cause);
    if (code == LPSD_OK)
        code = text_decode(bytes, size, text, length, &cause);
    free(bytes);
    (void)fclose(stream);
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
    size_t taken = utf8_next(text, length, &value);
    bool unsafe = value < ' ' || value == 0x7f || is_invisible(value);
    if (taken > 0 && value > 0 && !(plain && unsafe))
        piece[utf8_put(value, piece)] = '\0';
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
