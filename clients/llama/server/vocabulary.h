/* The tokenizer of the served model, which is made when its first grammar comes. */
#ifndef LPSD_LLAMA_VOCABULARY_H
#define LPSD_LLAMA_VOCABULARY_H

#include "clients/llama/lpsd_llama.h"

/* Compiles a GBNF grammar. Returns NULL, or why it could not, which lasts until this thread's next
 * call of lpsd. */
const char *vocabulary_constrain(lpsd_sampler *lpsd, const struct llama_vocab *vocab,
                                 const char *gbnf, lpsd_constraint **constraint);

/* Call it before a vocabulary is freed, since another may then get its address. */
void vocabulary_forget(const struct llama_vocab *vocab);

#endif
