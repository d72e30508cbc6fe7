/* Text from users: files however an editor saved them, and strings that must stay plain. */
#ifndef LPSD_TEXT_H
#define LPSD_TEXT_H

#include <stdbool.h>

#include "core/base/fault.h"

/* Turns a file's bytes into a C string of UTF-8 without a BOM. The file is UTF-8, or UTF-16 or
 * UTF-32 in either byte order; anything else, or a NUL, is refused with its line. Release `*text`
 * with free(). */
lpsd_code text_decode_exact(const void *bytes, size_t size, char **text, struct fault *fault);

/* As text_decode_exact, and each line then ends in \n alone. `length` may be NULL. */
lpsd_code text_decode(const void *bytes, size_t size, char **text, size_t *length,
                      struct fault *fault);

/* Reads a file or pipe of at most `limit` bytes, and decodes it. Errors name the path. */
lpsd_code text_read_file(const char *path, size_t limit, char **text, size_t *length,
                         struct fault *fault);

/* Reads one character, and returns its length in bytes, or 0 if it is not UTF-8. */
size_t utf8_read(const uint8_t *data, size_t size, uint32_t *character);

/* Whether a byte lies inside a character. */
static inline bool utf8_continues(uint8_t byte)
{
    return (byte & 0xc0) == 0x80;
}

/* The most that text_escape makes of one byte. */
#define TEXT_ESCAPE_GROWTH 4

/* Copies `length` bytes as valid UTF-8 that is safe on one line of a terminal or log: controls,
 * invisible direction marks and invalid bytes become \n, \t, \r, \xNN or \uNNNN. Escaping twice
 * changes nothing more. It cuts between characters to fit `capacity`, and returns `out`. */
char *text_escape(const char *text, size_t length, char *out, size_t capacity);

/* As text_escape, but only NUL and invalid bytes are escaped. */
char *text_repair(const char *text, size_t length, char *out, size_t capacity);

#endif
