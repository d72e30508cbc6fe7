#include "grammar/worker/text.h"

#define BYTE_ORDER_MARK 0xfeff
#define HIGH_SURROGATE 0xd800
#define LOW_SURROGATE 0xdc00
#define SURROGATES_END 0xe000
#define SURROGATE_BITS 10
#define FIRST_SUPPLEMENTARY 0x10000
#define LAST_CHARACTER 0x10ffff
#define UTF8_MAX 4

/* The least character of each length in UTF-8. */
static const uint32_t UTF8_LEAST[UTF8_MAX + 1] = {0, 0, 0x80, 0x800, FIRST_SUPPLEMENTARY};

struct encoding {
    size_t width;
    bool big_endian;
};

static bool character_is_valid(uint32_t character)
{
    return character < HIGH_SURROGATE ||
           (character >= SURROGATES_END && character <= LAST_CHARACTER);
}

size_t utf8_read(const uint8_t *data, size_t size, uint32_t *character)
{
    if (size == 0)
        return 0;
    *character = data[0];
    if (data[0] < 0x80)
        return 1;
    size_t length = data[0] >= 0xf0 ? 4 : data[0] >= 0xe0 ? 3 : 2;
    if (utf8_continues(data[0]) || data[0] >= 0xf8 || length > size)
        return 0;
    *character &= 0x7fU >> length;
    for (size_t i = 1; i < length; i++) {
        if (!utf8_continues(data[i]))
            return 0;
        *character = *character << 6 | (data[i] & 0x3fU);
    }
    return *character >= UTF8_LEAST[length] && character_is_valid(*character) ? length : 0;
}

static bool utf8_append(struct bytes *text, uint32_t character)
{
    uint8_t encoded[UTF8_MAX];
    size_t length = UTF8_MAX;
    while (character < UTF8_LEAST[length])
        length--;
    for (size_t i = length - 1; i > 0; i--, character >>= 6)
        encoded[i] = (uint8_t)(0x80 | (character & 0x3f));
    encoded[0] = (uint8_t)(length == 1 ? character : character | 0xff00U >> length);
    return bytes_append(text, encoded, length);
}

static uint32_t unit_read(const uint8_t *data, struct encoding encoding)
{
    uint32_t unit = 0;
    for (size_t i = 0; i < encoding.width; i++)
        unit = unit << 8 | data[encoding.big_endian ? i : encoding.width - 1 - i];
    return unit;
}

/* JSON and Lark start with an ASCII character, so that gives a wide encoding away too. */
static struct encoding encoding_detect(const uint8_t *data, size_t size)
{
    static const struct encoding WIDE[] = {{4, false}, {4, true}, {2, false}, {2, true}};
    for (size_t i = 0; i < sizeof WIDE / sizeof *WIDE; i++) {
        uint32_t first = size >= WIDE[i].width ? unit_read(data, WIDE[i]) : 0;
        if (first == BYTE_ORDER_MARK || (first > 0 && first < 0x80))
            return WIDE[i];
    }
    return (struct encoding){1, false};
}

static size_t character_read(const uint8_t *data, size_t size, struct encoding encoding,
                             uint32_t *character)
{
    if (encoding.width == 1)
        return utf8_read(data, size, character);
    if (size < encoding.width)
        return 0;
    *character = unit_read(data, encoding);
    if (character_is_valid(*character))
        return encoding.width;
    if (encoding.width != 2 || size < 4 || *character >= LOW_SURROGATE)
        return 0;
    uint32_t low = unit_read(data + 2, encoding);
    if (low < LOW_SURROGATE || low >= SURROGATES_END)
        return 0;
    *character = FIRST_SUPPLEMENTARY + ((*character - HIGH_SURROGATE) << SURROGATE_BITS) +
                 (low - LOW_SURROGATE);
    return 4;
}

lpsd_code text_decode(const uint8_t *data, size_t size, const char *what, struct bytes *text,
                      struct fault *fault)
{
    struct encoding encoding = encoding_detect(data, size);
    bool room = bytes_reserve(text, size + 1);
    for (size_t at = 0; room && at < size;) {
        uint32_t character = 0;
        size_t length = character_read(data + at, size - at, encoding, &character);
        if (length == 0)
            return fault_set(fault, LPSD_GRAMMAR_ERROR, "%s is not valid UTF-%zu at byte %zu", what,
                             encoding.width * 8, at);
        if (character == 0)
            return fault_set(fault, LPSD_GRAMMAR_ERROR, "%s holds a NUL at byte %zu", what, at);
        if (character != BYTE_ORDER_MARK || at > 0)
            room = utf8_append(text, character);
        at += length;
    }
    if (!room || !bytes_append(text, "", 1))
        return fault_set(fault, LPSD_NO_MEMORY, "no memory to read %s", what);
    return LPSD_OK;
}
