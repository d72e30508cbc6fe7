/* What lets one header compile as C, as CUDA and as C++, with the same results. */
#ifndef LPSD_PORTABLE_H
#define LPSD_PORTABLE_H

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* An outlined function has so many callers that inlining it would bloat the CUDA kernel. */
#ifdef __CUDACC__
#define PORTABLE static __host__ __device__ __forceinline__
#define PORTABLE_OUTLINED static inline __host__ __device__ __noinline__
#else
#define PORTABLE static inline
#define PORTABLE_OUTLINED static inline
#endif

/* A client may rewrite its memory at any moment, so a value is read once and the copy checked. */
#define READ_ONCE(type, address) (*(type const volatile *)(address))

PORTABLE uint32_t float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

PORTABLE float float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

PORTABLE bool float_finite(float value)
{
    return fabsf(value) < INFINITY;
}

/* An integer that orders as the floats do, with -0 equal to +0. */
PORTABLE uint32_t float_key(float value)
{
    uint32_t bits = float_bits(value);
    return bits >> 31 ? 0U - bits : bits | 0x80000000U;
}

PORTABLE float float_from_key(uint32_t key)
{
    return float_from_bits(key >> 31 ? key & 0x7FFFFFFFU : 0U - key);
}

/* The high 64 bits of a product. */
PORTABLE uint64_t multiply_high(uint64_t a, uint64_t b)
{
#ifdef __CUDA_ARCH__
    return __umul64hi(a, b);
#else
    return (uint64_t)(((unsigned __int128)a * b) >> 64);
#endif
}

PORTABLE uint32_t min_u32(uint32_t a, uint32_t b)
{
    return a < b ? a : b;
}

/* The 32-bit words of a bitmask with a bit for each token. */
PORTABLE uint32_t mask_words(uint32_t tokens)
{
    return (tokens + 31) / 32;
}

#endif
