/* A bitmap of a row's ids, which lanes fill together. */
#ifndef LPSD_BITS_H
#define LPSD_BITS_H

#include "kernels/lanes.h"
#include "kernels/row.h"

LANES_STEP void bits_fill(const struct row *row, uint32_t *bits, uint32_t word)
{
    uint32_t words = mask_words(row->limit);
    lanes_sync();
    EACH_IN_LANE (i, words)
        bits[i] = word;
    lanes_sync();
}

LANES_INLINE void bits_set(const struct row *row, uint32_t *bits, int64_t id)
{
    if ((uint64_t)id < row->limit)
        lanes_or(&bits[id / 32], 1U << id % 32);
}

LANES_INLINE void bits_clear(const struct row *row, uint32_t *bits, int64_t id)
{
    if ((uint64_t)id < row->limit)
        lanes_and(&bits[id / 32], ~(1U << id % 32));
}

#endif
