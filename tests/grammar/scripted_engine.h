/* What the scripted engine allows. It depends on every token so far, so a wrong replay shows. */
#ifndef LPSD_TESTS_SCRIPTED_ENGINE_H
#define LPSD_TESTS_SCRIPTED_ENGINE_H

#include <stdint.h>

#define SCRIPTED_VOCAB 40
#define SCRIPTED_EOS 39
#define SCRIPTED_FATAL_EOS 32 /* a tokenizer with this EOS crashes the engine */
/* With this EOS, or one of the next two, a tokenizer takes SCRIPTED_FILL_MB. */
#define SCRIPTED_LARGE_EOS 35
#define SCRIPTED_FILL_MB ((size_t)64)
#define SCRIPTED_ALWAYS 1

/* After tokens that add up to `sum`, this one is allowed, and so is SCRIPTED_ALWAYS. */
static inline uint32_t scripted_token(uint32_t sum)
{
    return 2 + sum % 29;
}

static inline uint32_t scripted_mask(uint32_t sum)
{
    return UINT32_C(1) << SCRIPTED_ALWAYS | UINT32_C(1) << scripted_token(sum);
}

#endif
