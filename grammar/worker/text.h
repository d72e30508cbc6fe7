/* Text files, however they were saved. */
#ifndef LPSD_GRAMMAR_TEXT_H
#define LPSD_GRAMMAR_TEXT_H

#include "core/base/bytes.h"
#include "core/base/fault.h"

/* Turns UTF-8, UTF-16 or UTF-32, with or without a byte order mark, into a C string of UTF-8.
 * `what` names the text in an error. Free `text` after a failure too. */
lpsd_code text_decode(const uint8_t *data, size_t size, const char *what, struct bytes *text,
                      struct fault *fault);

/* Reads one character, and returns its length, or 0 if it is not UTF-8. */
size_t utf8_read(const uint8_t *data, size_t size, uint32_t *character);

/* Whether a byte lies inside a character. */
static inline bool utf8_continues(uint8_t byte)
{
    return (byte & 0xc0) == 0x80;
}

#endif
