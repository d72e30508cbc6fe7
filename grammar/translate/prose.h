/* Text that may hold special tokens: fixed text, and free text that ends at certain strings. */
#ifndef LPSD_GRAMMAR_PROSE_H
#define LPSD_GRAMMAR_PROSE_H

#include "grammar/translate/expr.h"

#define PROSE_MAX_STOP_BYTES 2048

/* The special token of this name, or MAP_MISSING. */
uint32_t prose_special_token(const char *name, size_t size);

/* The token that is named or spelt so. It refuses any other text. */
uint32_t prose_token_named(const char *name, size_t size);

/* All tokens but these and the EOS ids. */
struct expr *prose_other_token(const struct ranges *tokens);

/* A sequence for the text, in which a special token's name stands for that token. */
struct expr *prose_literal(const char *text);

/* A sequence for the text, in which an added token such as <think> may stand for its name. */
struct expr *prose_text(const char *text);

/* One added token that a decoder writes as text, such as <think>, or NULL if there is none. Those
 * that overlap a string of `stops` are left out. */
struct expr *prose_added_token(const cJSON *stops);

/* Any text and added tokens in which no string of the array `stops` occurs. */
struct expr *prose_free(const cJSON *stops);

#endif
