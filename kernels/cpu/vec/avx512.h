/* The vector layer for AVX-512F and BW. scalar.h describes each operation. */
#ifndef LPSD_VEC_AVX512_H
#define LPSD_VEC_AVX512_H

/* Tests supply the intrinsics in software where the processor lacks them. */
#ifndef LPSD_EMULATED_AVX512
#include <immintrin.h>
#endif

#include "core/base/portable.h"

#define LANES 16
#define ROW_STREAMS 1

typedef __m512 vec;
typedef uint32_t ivec __attribute__((vector_size(64)));
typedef __mmask16 nan_flags; /* the lanes that have held only numbers */
typedef __m512i hvec;

static inline vec vec_splat(float x)
{
    return _mm512_set1_ps(x);
}

static inline vec vec_load_f16(const uint16_t *from)
{
    return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)from));
}

static inline vec vec_load_bf16(const uint16_t *from)
{
    return (vec)((ivec)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *)from)) << 16);
}

static inline vec vec_max(vec a, vec b)
{
    return _mm512_max_ps(a, b);
}

static inline vec vec_fma(vec a, vec b, vec c)
{
    return _mm512_fmadd_ps(a, b, c);
}

static inline vec vec_floor(vec x)
{
    enum {
        DOWNWARD = _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC
    };
    return _mm512_roundscale_ps(x, DOWNWARD);
}

static inline ivec vec_round(vec x)
{
    return (ivec)_mm512_cvtps_epi32(x);
}

static inline vec vec_from_integers(ivec x)
{
    return _mm512_cvtepi32_ps((__m512i)x);
}

static inline ivec ivec_multiply(ivec x, uint32_t factor, ivec *high)
{
    typedef uint64_t pairs __attribute__((vector_size(64)));
    pairs even = (pairs)_mm512_mul_epu32((__m512i)x, _mm512_set1_epi64(factor));
    pairs odd = (pairs)_mm512_mul_epu32((__m512i)((pairs)x >> 32), _mm512_set1_epi64(factor));
    *high = (ivec)_mm512_mask_blend_ps(0xAAAA, (vec)(even >> 32), (vec)odd);
    return (ivec)_mm512_mask_blend_ps(0xAAAA, (vec)even, (vec)(odd << 32));
}

static inline vec vec_scale(vec x, vec whole)
{
    return _mm512_scalef_ps(x, whole);
}

static inline vec vec_select_ge(vec x, vec bound, vec yes, vec no)
{
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(x, bound, _CMP_GE_OQ), no, yes);
}

static inline vec vec_allow(vec x, const uint32_t *word, int first)
{
    return _mm512_mask_blend_ps((__mmask16)(*word >> first), vec_splat(-INFINITY), x);
}

static inline uint32_t vec_ge_bits(vec x, vec bound)
{
    return _mm512_cmp_ps_mask(x, bound, _CMP_GE_OQ);
}

static inline uint32_t vec_between_bits(vec x, vec low, vec end)
{
    return vec_ge_bits(x, low) & ~vec_ge_bits(x, end);
}

static inline uint32_t ivec_nonzero_bits(ivec x)
{
    return _mm512_test_epi32_mask((__m512i)x, (__m512i)x);
}

static inline ivec ivec_count_ge(ivec counts, vec x, vec bound)
{
    return (ivec)_mm512_mask_blend_ps(_mm512_cmp_ps_mask(x, bound, _CMP_GE_OQ), (vec)counts,
                                      (vec)(counts + 1));
}

/* In a register, since compressing straight to memory is very slow on some processors. */
static inline vec vec_compress(vec x, uint32_t bits)
{
    return _mm512_mask_compress_ps(x, (__mmask16)bits, x);
}

static inline nan_flags nan_none(void)
{
    return 0xFFFF;
}

static inline nan_flags nan_note(nan_flags flags, vec a, vec b)
{
    return flags & _mm512_cmp_ps_mask(a, b, _CMP_ORD_Q);
}

static inline bool nan_found(nan_flags flags)
{
    return flags != nan_none();
}

static inline float vec_top(vec x)
{
    return _mm512_reduce_max_ps(x);
}

/* The maxima of a's eight pairs and then of b's. */
static inline vec pair_maxima(vec a, vec b)
{
    const ivec even = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    return vec_max(_mm512_permutex2var_ps(a, (__m512i)even, b),
                   _mm512_permutex2var_ps(a, (__m512i)(even + 1), b));
}

static inline vec quad_maxima(const vec x[4])
{
    return pair_maxima(pair_maxima(x[0], x[1]), pair_maxima(x[2], x[3]));
}

static inline vec vec_tops(const vec x[LANES])
{
    const vec quads[4] = {quad_maxima(x), quad_maxima(x + 4), quad_maxima(x + 8),
                          quad_maxima(x + 12)};
    return quad_maxima(quads);
}

static inline uint64_t hvec_within_bits(hvec a, hvec b, uint16_t low, uint16_t width)
{
    typedef uint16_t halves __attribute__((vector_size(64)));
    __m512i end = _mm512_set1_epi16((short)width);
    return _mm512_cmple_epu16_mask((__m512i)((halves)a - low), end) |
           (uint64_t)_mm512_cmple_epu16_mask((__m512i)((halves)b - low), end) << 32;
}

static inline hvec hvec_max_signed(hvec a, hvec b)
{
    return _mm512_max_epi16(a, b);
}

static inline hvec hvec_max(hvec a, hvec b)
{
    return _mm512_max_epu16(a, b);
}

static inline hvec hvec_min(hvec a, hvec b)
{
    return _mm512_min_epu16(a, b);
}

/* The sum may wrap, which GCC's _mm512_reduce_add_epi32 leaves undefined. */
static inline uint32_t ivec_sum(ivec x)
{
    union {
        ivec whole;
        uint32_t __attribute__((vector_size(32))) halves[2];
        uint32_t __attribute__((vector_size(16))) quarters[4];
    } sum = {x};
    sum.halves[0] += sum.halves[1];
    sum.quarters[0] += sum.quarters[1];
    return sum.whole[0] + sum.whole[1] + sum.whole[2] + sum.whole[3];
}

#endif
