/* The vector layer that the build names, and what all layers share. */
#ifndef LPSD_VEC_H
#define LPSD_VEC_H

#if defined(LPSD_ISA_avx512)
#include "kernels/cpu/vec/avx512.h"
#define ISA_SYMBOL cpu_ops_avx512
#define ISA_NAME "avx512"
#elif defined(LPSD_ISA_avx2)
#include "kernels/cpu/vec/avx2.h"
#define ISA_SYMBOL cpu_ops_avx2
#define ISA_NAME "avx2"
#elif defined(LPSD_ISA_neon)
#include "kernels/cpu/vec/neon.h"
#define ISA_SYMBOL cpu_ops_neon
#define ISA_NAME "neon"
#else
#include "kernels/cpu/vec/scalar.h"
#define ISA_SYMBOL cpu_ops_scalar
#define ISA_NAME "scalar"
#endif

/* For a function whose constant arguments pick one of its variants. Sanitized and scalar builds
 * would only grow from the copies. */
#if LANES > 1 && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__) && \
    !defined(LPSD_EMULATED_AVX512)
#define SPECIALISED static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#else
#define SPECIALISED static inline
#define UNROLLED
#endif

/* Also loads and stores ids, whose bits pass through unchanged. */
static inline vec vec_load(const void *from)
{
    vec x;
    memcpy(&x, from, sizeof x);
    return x;
}

#define HALF_LANES (2 * LANES)

static inline hvec hvec_load(const uint16_t *from)
{
    hvec x;
    memcpy(&x, from, sizeof x);
    return x;
}

static inline void vec_store(void *to, vec x)
{
    memcpy(to, &x, sizeof x);
}

static inline ivec vec_bits(vec x)
{
    ivec bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

static inline vec vec_from_bits(ivec bits)
{
    return vec_load(&bits);
}

/* Writes first + the place of each set bit, and up to `together` more. It writes that many at a
 * time, since a branch on each bit is mostly mispredicted. */
SPECIALISED void list_bits(uint64_t bits, uint32_t first, int together, uint32_t *out)
{
    do {
        UNROLLED
        for (int i = 0; i < together; i++, bits &= bits - 1)
            *out++ = first + (uint32_t)__builtin_ctzll(bits | UINT64_C(1) << 63);
    } while (bits);
}

/* first, first + 1, and so on. */
static inline vec vec_indices(uint32_t first)
{
    static const uint32_t lanes[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return vec_from_bits(vec_bits(vec_load(lanes)) + first);
}

#endif
