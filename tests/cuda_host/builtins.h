/* The part of CUDA C++ that lpsd's kernel uses, over the harness. Include it before the kernel. */
#ifndef LPSD_BUILTINS_H
#define LPSD_BUILTINS_H

#include "tests/cuda_host/harness.h"

/* The generation of GPU whose code is compiled. */
#ifndef DEVICE_ARCH
#define DEVICE_ARCH 900
#endif

#define __device__
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#ifndef __forceinline__
#define __forceinline__ inline __attribute__((always_inline))
#endif

#define threadIdx (harness_running->thread)
#define blockIdx (harness_running->block)
#define blockDim (harness_running->threads)
#define gridDim (harness_running->blocks)

struct alignas(16) uint4 {
    unsigned x, y, z, w;
};

static inline void *dynamic_shared()
{
    return harness_running->shared;
}

#define HARNESS_QUOTE(line) #line
#define HARNESS_SITE_AT(line) __FILE__ ":" HARNESS_QUOTE(line)
#define HARNESS_SITE HARNESS_SITE_AT(__LINE__)
#define HARNESS_VOTE(lanes, vote, value) harness_warp_meet(HARNESS_SITE, lanes, vote, value)

#define __syncthreads() ((void)harness_block_meet(HARNESS_SITE, 0))
#define __syncthreads_count(predicate) ((int)harness_block_meet(HARNESS_SITE, predicate))
#define __syncwarp() ((void)HARNESS_VOTE(UINT32_MAX, HARNESS_ORDER, 0))
#define __ballot_sync(lanes, predicate) \
    (*HARNESS_VOTE(lanes, HARNESS_ADD, (uint32_t)((predicate) != 0) << threadIdx.x % 32))
#define __reduce_add_sync(lanes, value) (*HARNESS_VOTE(lanes, HARNESS_ADD, value))
#define __reduce_max_sync(lanes, value) (*HARNESS_VOTE(lanes, HARNESS_MAX, value))
#define __shfl_sync(lanes, value, source) \
    (HARNESS_VOTE(lanes, HARNESS_GATHER, value)[(source) % 32])
#define __shfl_up_sync(lanes, value, distance) \
    __shfl_sync(lanes, value, threadIdx.x % 32 - (threadIdx.x % 32 >= (distance) ? (distance) : 0))
#define __shfl_xor_sync(lanes, value, distance) \
    (HARNESS_VOTE(lanes, HARNESS_GATHER, value)[threadIdx.x % 32 ^ (distance)])

namespace cooperative_groups
{
struct cluster_group {
    static unsigned num_blocks()
    {
        return harness_running->cluster_size;
    }

    static unsigned block_rank()
    {
        return harness_running->cluster_rank;
    }

    static void sync()
    {
        harness_cluster_meet();
    }

    template <class T> static T *map_shared_rank(T *address, unsigned rank)
    {
        return static_cast<T *>(harness_map_shared(address, rank));
    }
};
} // namespace cooperative_groups

static inline unsigned atomicAdd(unsigned *address, unsigned value)
{
    return __atomic_fetch_add(address, value, __ATOMIC_RELAXED);
}

static inline unsigned atomicOr(unsigned *address, unsigned value)
{
    return __atomic_fetch_or(address, value, __ATOMIC_RELAXED);
}

static inline unsigned atomicAnd(unsigned *address, unsigned value)
{
    return __atomic_fetch_and(address, value, __ATOMIC_RELAXED);
}

static inline unsigned atomicExch(unsigned *address, unsigned value)
{
    return __atomic_exchange_n(address, value, __ATOMIC_RELAXED);
}

/* No fiber can come between the load and the store. */
static inline unsigned atomicMax(unsigned *address, unsigned value)
{
    unsigned old = __atomic_load_n(address, __ATOMIC_RELAXED);
    __atomic_store_n(address, value > old ? value : old, __ATOMIC_RELAXED);
    return old;
}

static inline int __popc(unsigned value)
{
    return __builtin_popcount(value);
}

static inline int __ffs(int value)
{
    return __builtin_ffs(value);
}

static inline int __clz(int value)
{
    return value ? __builtin_clz((unsigned)value) : 32;
}

static inline int __clzll(long long value)
{
    return value ? __builtin_clzll((unsigned long long)value) : 64;
}

#endif
