/* The bytes that a token's name in a tokenizer file stands for. */
#ifndef LPSD_GRAMMAR_TOKEN_NAME_H
#define LPSD_GRAMMAR_TOKEN_NAME_H

#include <stddef.h>
#include <stdint.h>

/* cJSON ends a string at NUL, so this rewrites each \u0000 of a JSON text as a stand-in, which
 * token_name_plain reads back. */
void token_names_hide_nuls(char *json);

/* The byte that a name such as <0x0A> stands for, or -1. */
int token_name_byte(const char *name);

/* These three write at most the name's length to `out`, which may be the name, and return how much.
 */

/* GPT-2's spelling, with a printable character for each byte. Writes nothing for any other name. */
size_t token_name_byte_level(const char *name, uint8_t *out);

/* Text in which `space` stands for a space. */
size_t token_name_plain(const char *name, const char *space, uint8_t *out);

/* Returns 0 for text that is not base64. */
size_t token_name_base64(const char *name, size_t size, uint8_t *out);

/* Reads a line of a tiktoken file: `*size` bytes of base64, a space and an id. Returns its end, or
 * NULL for any other line. */
const char *token_name_ranked_line(const char *line, size_t *size, double *id);

#endif
