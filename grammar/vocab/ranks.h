/* Vocabularies that list each token's bytes by rank: tiktoken's files, and Mistral's tekken.json.
 */
#ifndef LPSD_GRAMMAR_RANKS_H
#define LPSD_GRAMMAR_RANKS_H

#include "grammar/vocab/vocab.h"

bool ranks_is_tekken(const cJSON *root);

/* Each adds to an empty vocabulary, which the caller frees after a failure. A tiktoken file has a
 * line for each token, with its bytes in base64 and its id. It lacks the special tokens. */
lpsd_code ranks_read_tekken(const cJSON *root, struct vocab *vocab, struct fault *fault);
lpsd_code ranks_read_tiktoken(const char *text, struct vocab *vocab, struct fault *fault);

#endif
