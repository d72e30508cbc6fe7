/* All that differs between generations of GPU, and on the host harness, which brings its own
 * built-ins and sets DEVICE_ARCH. */
#ifndef LPSD_CUDA_DEVICE_CUH
#define LPSD_CUDA_DEVICE_CUH

#include "core/batch/array.h"

#ifdef __CUDACC__
#include <cooperative_groups.h>
#define NOINLINE static __device__ __noinline__
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
#else
#define NOINLINE static __attribute__((noinline))
#define UNROLL
#define NO_UNROLL
#endif
#define INLINE __device__ __forceinline__

#ifdef __CUDA_ARCH__
#define DEVICE_ARCH __CUDA_ARCH__
#elif !defined(DEVICE_ARCH)
#define DEVICE_ARCH 0 /* nvcc's pass for the host */
#endif

constexpr uint32_t WARP = 32;
constexpr uint32_t ALL_LANES = 0xFFFFFFFF;

#ifdef __CUDACC__
static INLINE void *dynamic_shared()
{
    extern __shared__ uint4 shared_memory[];
    return shared_memory;
}
#endif

/* A pointer that was kept in shared memory has lost its address space, and with it faster loads. */
template <class T> static INLINE T *in_global(T *pointer)
{
#ifdef __CUDA_ARCH__
    __builtin_assume(__isGlobal(pointer));
#endif
    return pointer;
}

static INLINE float widen_f16(uint16_t bits)
{
#ifdef __CUDA_ARCH__
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
#else
    return f16_to_float(bits);
#endif
}

static INLINE float max_or_nan(float a, float b)
{
#if defined(__CUDA_ARCH__) && DEVICE_ARCH >= 800
    float result;
    asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
    return result;
#else
    return a > b || a != a ? a : b;
#endif
}

/* floorf(value) + whole, where that sum lies in [2^23, 2^24), in one instruction at full rate. */
static INLINE float floor_add(float value, float whole)
{
#ifdef __CUDA_ARCH__
    return __fadd_rd(value, whole);
#else
    return floorf(value) + whole;
#endif
}

static INLINE void prefetch(const char *address)
{
#ifdef __CUDA_ARCH__
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#else
    (void)READ_ONCE(char, address); /* so that the sanitizers check the address */
#endif
}

/* Reads a word that other threads may be changing with atomics. */
static INLINE uint32_t load_relaxed(const uint32_t *word)
{
#ifdef __CUDACC__
    return READ_ONCE(uint32_t, word);
#else
    return __atomic_load_n(word, __ATOMIC_RELAXED);
#endif
}

template <class T> static INLINE T larger(T a, T b)
{
    return a > b ? a : b;
}

template <class T> static INLINE T smaller(T a, T b)
{
    return a < b ? a : b;
}

/* `bits` is not 0. */
static INLINE uint32_t lowest_bit(uint32_t bits)
{
    return (uint32_t)__ffs((int)bits) - 1;
}

/* ---- Warps. All 32 lanes must call these together. ---- */

static INLINE uint32_t lane()
{
    return threadIdx.x % WARP;
}

static INLINE uint32_t warp_max(uint32_t value)
{
#if DEVICE_ARCH >= 800
    return __reduce_max_sync(ALL_LANES, value);
#else
    for (uint32_t distance = WARP / 2; distance > 0; distance /= 2)
        value = larger(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
#endif
}

static INLINE uint32_t warp_add(uint32_t value)
{
#if DEVICE_ARCH >= 800
    return __reduce_add_sync(ALL_LANES, value);
#else
    for (uint32_t distance = WARP / 2; distance > 0; distance /= 2)
        value += __shfl_xor_sync(ALL_LANES, value, distance);
    return value;
#endif
}

/* The sum of the values of the lanes up to this one. */
static INLINE uint32_t warp_scan(uint32_t value)
{
    UNROLL
    for (uint32_t distance = 1; distance < WARP; distance *= 2) {
        uint32_t before = __shfl_up_sync(ALL_LANES, value, distance);
        value += lane() >= distance ? before : 0;
    }
    return value;
}

/* For values below 2^BITS. It adds limbs so short that 32 of them cannot carry. */
template <uint32_t BITS> static INLINE uint64_t warp_add_wide(uint64_t value)
{
    constexpr uint32_t LIMB_BITS = 27;
    uint64_t sum = 0;
    UNROLL
    for (uint32_t shift = 0; shift < BITS; shift += LIMB_BITS)
        sum += (uint64_t)warp_add((uint32_t)(value >> shift) & ((1U << LIMB_BITS) - 1)) << shift;
    return sum;
}

/* ---- Clusters. A lone block is a cluster of one, and block 0 is the leader. ---- */

#if DEVICE_ARCH >= 900
using Cluster = cooperative_groups::cluster_group;
#else
struct Cluster {
    static INLINE uint32_t num_blocks()
    {
        return 1;
    }

    static INLINE uint32_t block_rank()
    {
        return 0;
    }

    static INLINE void sync() {}

    template <class T> static INLINE T *map_shared_rank(T *address, uint32_t)
    {
        return address;
    }
};
#endif

static INLINE uint32_t cluster_blocks()
{
    return Cluster::num_blocks();
}

static INLINE uint32_t cluster_threads()
{
    return cluster_blocks() * blockDim.x;
}

static INLINE uint32_t cluster_thread()
{
    return Cluster::block_rank() * blockDim.x + threadIdx.x;
}

/* This barrier orders global memory too. */
static INLINE void cluster_sync()
{
    if (cluster_blocks() > 1)
        Cluster::sync();
    else
        __syncthreads();
}

/* The same place in the shared memory of another block of the cluster. */
template <class T> static INLINE T *cluster_map(T *address, uint32_t rank)
{
    return cluster_blocks() > 1 ? Cluster::map_shared_rank(address, rank) : address;
}

#endif
