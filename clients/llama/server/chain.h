/* Replaces the tail of a sampler chain with lpsd. llama.cpp's samplers do not reveal their
 * settings, so the hooks note those as each sampler is made. */
#ifndef LPSD_LLAMA_CHAIN_H
#define LPSD_LLAMA_CHAIN_H

#include "clients/llama/server/tail_plan.h"

/* The sampler and the draw for the chains that are built from now on. Before the first call, and
 * with NULL, chains stay as they are. */
void chain_configure(lpsd_sampler *lpsd, lpsd_draw draw);

/* The size of the vocabulary for the chains that this thread builds next. */
void chain_note_vocab(int32_t vocab);

/* Notes a new sampler, and returns it. Only the fields of its kind count in `settings`. A list in
 * them is from malloc, and passes to the note. */
struct llama_sampler *chain_note(struct llama_sampler *sampler, enum link_kind kind,
                                 lpsd_llama_params settings);

/* Follows each addition to a chain. If that was a noted draw, a stand-in replaces the longest tail
 * that lpsd can run. */
void chain_added(struct llama_sampler *chain, const struct llama_sampler *sampler);

#endif
