/* The sampler that stands in for the tail of a chain. It keeps the samplers that it replaced, and
 * runs them for any row that lpsd refuses, so a request ends as it would in a stock server. */
#ifndef LPSD_LLAMA_STAND_IN_H
#define LPSD_LLAMA_STAND_IN_H

#include <llama.h>

/* Takes over `adapter`, which is NULL if lpsd cannot draw for this chain, and the chain `replaced`.
 * `left` is NULL, or names the last sampler that llama.cpp still runs. If memory runs out, the
 * result is `replaced` itself. */
struct llama_sampler *stand_in_new(struct llama_sampler *adapter, struct llama_sampler *replaced,
                                   const char *left);

/* The chain that a stand-in at the end of `chain` replaced, or NULL if there is no stand-in. */
struct llama_sampler *stand_in_replaced(const struct llama_sampler *chain);

/* Gives the candidates of the chain's last draw their probabilities, if lpsd made that draw. */
void stand_in_fill(const struct llama_sampler *chain, llama_token_data_array *candidates);

#endif
