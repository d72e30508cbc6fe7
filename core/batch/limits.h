/* Limits that a client checks without knowing the part that sets them. */
#ifndef LPSD_LIMITS_H
#define LPSD_LIMITS_H

#include <stdint.h>

#define POOL_MAX_THREADS 1024
#define GRAMMAR_MAX_TOKENIZER_BYTES (UINT32_C(128) << 20)

#endif
