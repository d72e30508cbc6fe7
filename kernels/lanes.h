/* Lanes let a step be written once for both back ends. Every lane calls the same function, and
 * takes every lane_count()th item. The CPU has one lane, and CUDA has a block's threads.
 *
 * A branch that decides whether lanes_sync is reached must rest on memory that no client can write:
 * the row, the parameters loaded from it, or a result that all lanes have synchronized on. */
#ifndef LPSD_LANES_H
#define LPSD_LANES_H

#include "core/base/portable.h"

/* Only the kernel's source is C++, on a GPU and on the host harness alike. */
#ifdef __cplusplus

#define LANES_INLINE static INLINE
#define LANES_STEP NOINLINE
#define LANES_HOOK NOINLINE
#define LANES_ROLLED NO_UNROLL /* before a loop; unrolling would only cost registers */

#define lane_index() (threadIdx.x)
#define lane_count() (blockDim.x)
#define lanes_sync() __syncthreads()

#define lanes_store(word, value) ((void)atomicExch(word, value))
#define lanes_or(word, bits) ((void)atomicOr(word, bits))
#define lanes_and(word, bits) ((void)atomicAnd(word, bits))
#define lanes_max(word, value) ((void)atomicMax(word, value))
#define lanes_count_up(word) atomicAdd(word, 1U)

/* Only 32-bit atomics are native in shared memory, so these two work on halves. */
LANES_INLINE void lanes_add_wide(uint64_t *sum, uint64_t value)
{
    uint32_t *halves = reinterpret_cast<uint32_t *>(sum);
    uint32_t low = (uint32_t)value;
    uint32_t high = (uint32_t)(value >> 32) + (atomicAdd(halves, low) > ~low);
    if (high > 0)
        atomicAdd(halves + 1, high);
}

LANES_INLINE void lanes_or_wide(uint64_t *word, uint64_t bits)
{
    lanes_or(reinterpret_cast<uint32_t *>(word), (uint32_t)bits);
    lanes_or(reinterpret_cast<uint32_t *>(word) + 1, (uint32_t)(bits >> 32));
}

#define leading_zeros(word) ((uint32_t)__clzll((long long)(word)))

#else

#define LANES_INLINE static inline
#define LANES_STEP static inline
#define LANES_HOOK
#define LANES_ROLLED

#define lane_index() 0U
#define lane_count() 1U
#define lanes_sync() ((void)0)

#define lanes_store(word, value) ((void)(*(word) = (value)))
#define lanes_or(word, bits) ((void)(*(word) |= (bits)))
#define lanes_and(word, bits) ((void)(*(word) &= (bits)))
#define lanes_count_up(word) ((*(word))++)
#define lanes_add_wide(sum, value) ((void)(*(sum) += (value)))
#define lanes_or_wide lanes_or

#define leading_zeros(word) ((uint32_t)__builtin_clzll(word))

static inline void lanes_max(uint32_t *word, uint32_t value)
{
    *word = value > *word ? value : *word;
}

#endif

#define EACH_IN_LANE(index, count) \
    LANES_ROLLED for (uint32_t index = lane_index(); (index) < (count); (index) += lane_count())

/* Where the lanes combine a number from each. */
union lanes_cell {
    uint32_t narrow;
    uint64_t wide;
};

LANES_INLINE void lanes_cell_clear(union lanes_cell *cell)
{
    lanes_sync();
    if (lane_index() == 0)
        cell->wide = 0;
    lanes_sync();
}

/* All lanes call each of these three, and all get its result. */
LANES_STEP uint32_t lanes_greatest(union lanes_cell *cell, uint32_t value)
{
    lanes_cell_clear(cell);
    lanes_max(&cell->narrow, value);
    lanes_sync();
    return cell->narrow;
}

LANES_STEP uint64_t lanes_sum(union lanes_cell *cell, uint64_t value)
{
    lanes_cell_clear(cell);
    lanes_add_wide(&cell->wide, value);
    lanes_sync();
    return cell->wide;
}

LANES_STEP uint64_t lanes_union(union lanes_cell *cell, uint64_t bits)
{
    lanes_cell_clear(cell);
    lanes_or_wide(&cell->wide, bits);
    lanes_sync();
    return cell->wide;
}

#endif
