/* The sampler that stands in for llama.cpp's grammar sampler, and masks by an lpsd constraint. It
 * keeps the sampler that it replaced, and hands the output over to that if lpsd fails. */
#ifndef LPSD_LLAMA_GRAMMAR_H
#define LPSD_LLAMA_GRAMMAR_H

#include <llama.h>
#include <lpsd.h>

/* The arguments from which llama.cpp made its sampler. */
struct grammar_source {
    const struct llama_vocab *vocab;
    const char *text;
    const char *root;
    bool lazy;
    const char *const *patterns;
    size_t pattern_count;
    const llama_token *tokens;
    size_t token_count;
};

/* The sampler for the grammars that come from now on. Before the first call, and with NULL, they
 * stay in llama.cpp. */
void grammar_configure(lpsd_sampler *lpsd);

/* Takes over `stock`. The result is `stock` itself if that is NULL, as for an invalid grammar, or
 * if lpsd cannot enforce the grammar exactly, which the log then says. */
struct llama_sampler *grammar_replace(struct llama_sampler *stock,
                                      const struct grammar_source *source);

#endif
