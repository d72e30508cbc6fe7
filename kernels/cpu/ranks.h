/* Where some tokens stand in a view's ranking. */
#ifndef LPSD_CPU_RANKS_H
#define LPSD_CPU_RANKS_H

#include "kernels/cpu/worker.h"

/* The two parts of a rank_key. */
static inline float rank_key_value(uint64_t key)
{
    return float_from_key((uint32_t)(key >> 32));
}

static inline uint32_t rank_key_index(uint64_t key)
{
    return ~(uint32_t)key;
}

/* Sorts at most LPSD_MAX_LOGPROBS keys, the greatest first. */
void rank_keys_sort(uint64_t *keys, uint32_t count);

/* The rank, from 1, of each of at most LPSD_MAX_LOGPROBS allowed tokens. Many take one pass. */
void ranks_find(struct cpu_worker *worker, const struct view *view, const uint64_t *keys,
                uint32_t count, uint32_t *ranks);

#endif
