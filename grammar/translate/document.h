/* JSON documents in the scratch. Unlike plain cJSON's, they keep each number's digits (in its
 * valuestring) and a string's NULs (as token_names_hide_nuls writes them), and hold no key twice.
 * A value may be put into many containers, which then share what it holds. */
#ifndef LPSD_GRAMMAR_DOCUMENT_H
#define LPSD_GRAMMAR_DOCUMENT_H

#include "grammar/translate/scratch.h"

#define DOC_MAX_DEPTH 128

/* Reads all of `text`, or with `length` only the value at its start. */
cJSON *doc_parse(const char *text, size_t *length);
void doc_print(struct bytes *out, const cJSON *value);
void doc_print_string(struct bytes *out, const char *text, size_t size);

/* Reads one character of a document's string, and steps over it. */
uint32_t doc_next_character(const char **text);

/* Keys and values in turn, and then NULL. A key whose value is NULL is left out. */
cJSON *doc_object(const char *key, ...);
/* Values, and then NULL. */
cJSON *doc_array(const cJSON *first, ...);
cJSON *doc_number(double value);

/* Appends to an object, or with no key to an array. Finish `value` first. */
void doc_put(cJSON *container, const char *key, const cJSON *value);

bool doc_equal(const cJSON *a, const cJSON *b);
bool doc_holds(const cJSON *array, const cJSON *value);

/* Whether `word` is one of `words`, which spaces part. */
bool word_is_among(const char *word, const char *words);

/* A whole number from 0 to `most`. `name` is for the refusal of anything else. */
uint32_t doc_count(const cJSON *value, const char *name, uint32_t most);

#endif
