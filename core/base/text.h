/* Text from users: files however an editor saved them, and strings that must stay plain. */
#ifndef LPSD_TEXT_H
#define LPSD_TEXT_H

#include "core/base/fault.h"

/* Turns a file's bytes into UTF-8 without a BOM, NUL-terminated, with each line ended by \n alone.
 * It reads UTF-8, and UTF-16 and UTF-32 in both byte orders; anything else, or a NUL, is refused
 * with its line. Release `*text` with free(). `length` may be NULL. */
lpsd_code text_decode(const void *bytes, size_t size, char **text, size_t *length,
                      struct fault *fault);

/* Reads a file or pipe of at most `limit` bytes, and decodes it. Errors name the path. */
lpsd_code text_read_file(const char *path, size_t limit, char **text, size_t *length,
                         struct fault *fault);

/* The most that text_escape makes of one byte. */
#define TEXT_ESCAPE_GROWTH 4

/* Copies `length` bytes as valid UTF-8 that is safe on one line of a terminal or log: controls,
 * invisible direction marks and invalid bytes become \n, \t, \r, \xNN or \uNNNN. Escaping twice
 * changes nothing more. It cuts between characters to fit `capacity`, and returns `out`. */
char *text_escape(const char *text, size_t length, char *out, size_t capacity);

/* As text_escape, but only NUL and invalid bytes are escaped. */
char *text_repair(const char *text, size_t length, char *out, size_t capacity);

#endif
