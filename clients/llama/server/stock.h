/* llama.cpp's own functions, which the hooks of the same names hide. */
#ifndef LPSD_LLAMA_STOCK_H
#define LPSD_LLAMA_STOCK_H

#include <llama.h>

/* Finds a function, or refuses the version that lacks it. */
void *stock_find(const char *symbol);
#define STOCK_AS(function, symbol) ((__typeof__(&(function)))stock_find(symbol))
#define STOCK(function) STOCK_AS(function, #function)

bool stock_has(const char *symbol);

/* Names the loaded llama.cpp and what is wrong with it, and ends the process. */
_Noreturn void stock_refuse(const char *what, const char *problem);

/* llama.cpp starts the name of a sampler that does nothing with a question mark. */
bool stock_is_off(const struct llama_sampler *sampler);

/* Whether the first integer of llama_sampler_init_penalties is the vocabulary's size. */
bool stock_penalties_take_vocab(void);

/* Whether the first word of llama_sampler_init_dry is the trained context's size. */
bool stock_dry_takes_context(void);

#endif
