/* The vector layer for AVX2 with FMA and F16C. scalar.h describes each operation. */
#ifndef LPSD_VEC_AVX2_H
#define LPSD_VEC_AVX2_H

#include <immintrin.h>

#include "core/base/portable.h"

#define LANES 8
#define ROW_STREAMS 4

typedef __m256 vec;
typedef uint32_t ivec __attribute__((vector_size(32)));
typedef __m256 nan_flags;
typedef __m256i hvec;

static inline vec vec_splat(float x)
{
    return _mm256_set1_ps(x);
}

static inline vec vec_load_f16(const uint16_t *from)
{
    return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)from));
}

static inline vec vec_load_bf16(const uint16_t *from)
{
    /* The broadcast is a plain load, which leaves one shuffle to widen and shift. */
    const __m256i spread = _mm256_setr_epi16(-1, 0x0100, -1, 0x0302, -1, 0x0504, -1, 0x0706, -1,
                                             0x0908, -1, 0x0B0A, -1, 0x0D0C, -1, 0x0F0E);
    __m256i twice = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)from));
    return (vec)_mm256_shuffle_epi8(twice, spread);
}

static inline vec vec_max(vec a, vec b)
{
    return _mm256_max_ps(a, b);
}

static inline vec vec_fma(vec a, vec b, vec c)
{
    return _mm256_fmadd_ps(a, b, c);
}

static inline vec vec_floor(vec x)
{
    return _mm256_floor_ps(x);
}

static inline ivec vec_round(vec x)
{
    return (ivec)_mm256_cvtps_epi32(x);
}

static inline vec vec_from_integers(ivec x)
{
    return _mm256_cvtepi32_ps((__m256i)x);
}

static inline ivec ivec_multiply(ivec x, uint32_t factor, ivec *high)
{
    __m256i even = _mm256_mul_epu32((__m256i)x, _mm256_set1_epi64x(factor));
    __m256i odd = _mm256_mul_epu32(_mm256_srli_epi64((__m256i)x, 32), _mm256_set1_epi64x(factor));
    *high = (ivec)_mm256_blend_epi32(_mm256_shuffle_epi32(even, 0xB1), odd, 0xAA);
    return (ivec)_mm256_blend_epi32(even, _mm256_shuffle_epi32(odd, 0xB1), 0xAA);
}

static inline vec vec_scale(vec x, vec whole)
{
    return (vec)((ivec)x + (vec_round(whole) << 23));
}

static inline vec vec_select_ge(vec x, vec bound, vec yes, vec no)
{
    return _mm256_blendv_ps(no, yes, _mm256_cmp_ps(x, bound, _CMP_GE_OQ));
}

static inline vec vec_allow(vec x, const uint32_t *word, int first)
{
    const ivec to_sign = {31, 30, 29, 28, 27, 26, 25, 24};
    ivec signs = (ivec)_mm256_set1_epi32((int)*word) << (to_sign - (uint32_t)first);
    return _mm256_blendv_ps(vec_splat(-INFINITY), x, (vec)signs);
}

static inline uint32_t vec_ge_bits(vec x, vec bound)
{
    return (uint32_t)_mm256_movemask_ps(_mm256_cmp_ps(x, bound, _CMP_GE_OQ));
}

static inline uint32_t vec_between_bits(vec x, vec low, vec end)
{
    return (uint32_t)_mm256_movemask_ps(
        _mm256_andnot_ps(_mm256_cmp_ps(x, end, _CMP_GE_OQ), _mm256_cmp_ps(x, low, _CMP_GE_OQ)));
}

static inline uint32_t ivec_nonzero_bits(ivec x)
{
    return (uint32_t)_mm256_movemask_ps((vec)(x == 0)) ^ 0xFFU;
}

static inline ivec ivec_count_ge(ivec counts, vec x, vec bound)
{
    return counts - (ivec)_mm256_cmp_ps(x, bound, _CMP_GE_OQ);
}

/* For each set of lanes, their numbers in order, four bits each. */
#define PLACE(m, lane) \
    ((m) >> (lane)&1 ? (uint32_t)(lane) << 4 * __builtin_popcount((m) & ((1 << (lane)) - 1)) : 0)
#define ORDER(m)                                                                         \
    (PLACE(m, 1) | PLACE(m, 2) | PLACE(m, 3) | PLACE(m, 4) | PLACE(m, 5) | PLACE(m, 6) | \
     PLACE(m, 7))
#define ORDER_4(m) ORDER(m), ORDER((m) + 1), ORDER((m) + 2), ORDER((m) + 3)
#define ORDER_16(m) ORDER_4(m), ORDER_4((m) + 4), ORDER_4((m) + 8), ORDER_4((m) + 12)
#define ORDER_64(m) ORDER_16(m), ORDER_16((m) + 16), ORDER_16((m) + 32), ORDER_16((m) + 48)

static inline vec vec_compress(vec x, uint32_t bits)
{
    static const uint32_t orders[256] = {ORDER_64(0), ORDER_64(64), ORDER_64(128), ORDER_64(192)};
    const ivec shifts = {0, 4, 8, 12, 16, 20, 24, 28};
    ivec order = (ivec)_mm256_set1_epi32((int)orders[bits]) >> shifts;
    return _mm256_permutevar8x32_ps(x, (__m256i)order);
}

static inline nan_flags nan_none(void)
{
    return _mm256_setzero_ps();
}

static inline nan_flags nan_note(nan_flags flags, vec a, vec b)
{
    return _mm256_or_ps(flags, _mm256_cmp_ps(a, b, _CMP_UNORD_Q));
}

static inline bool nan_found(nan_flags flags)
{
    return _mm256_movemask_ps(flags) != 0;
}

static inline float vec_top(vec x)
{
    __m128 half = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    half = _mm_max_ps(half, _mm_movehl_ps(half, half));
    return _mm_cvtss_f32(_mm_max_ss(half, _mm_movehdup_ps(half)));
}

static inline uint32_t ivec_sum(ivec x)
{
    __m128i half =
        _mm_add_epi32(_mm256_castsi256_si128((__m256i)x), _mm256_extracti128_si256((__m256i)x, 1));
    half = _mm_add_epi32(half, _mm_shuffle_epi32(half, 0x4E));
    return (uint32_t)_mm_cvtsi128_si32(_mm_add_epi32(half, _mm_shuffle_epi32(half, 0xB1)));
}

/* In each half, the maxima of a's two pairs and then of b's. */
static inline vec pair_maxima(vec a, vec b)
{
    return vec_max(_mm256_shuffle_ps(a, b, 0x88), _mm256_shuffle_ps(a, b, 0xDD));
}

static inline vec vec_tops(const vec x[LANES])
{
    vec a = pair_maxima(pair_maxima(x[0], x[1]), pair_maxima(x[2], x[3]));
    vec b = pair_maxima(pair_maxima(x[4], x[5]), pair_maxima(x[6], x[7]));
    return vec_max(_mm256_blend_ps(a, b, 0xF0), _mm256_permute2f128_ps(a, b, 0x21));
}

static inline uint64_t hvec_within_bits(hvec a, hvec b, uint16_t low, uint16_t width)
{
    /* AVX2 compares only as signed, so both sides are moved down by 2^15. */
    __m256i start = _mm256_set1_epi16((short)(low ^ 0x8000));
    __m256i end = _mm256_set1_epi16((short)(width ^ 0x8000));
    __m256i outside = _mm256_packs_epi16(_mm256_cmpgt_epi16(_mm256_sub_epi16(a, start), end),
                                         _mm256_cmpgt_epi16(_mm256_sub_epi16(b, start), end));
    return ~(uint32_t)_mm256_movemask_epi8(_mm256_permute4x64_epi64(outside, 0xD8));
}

static inline hvec hvec_max_signed(hvec a, hvec b)
{
    return _mm256_max_epi16(a, b);
}

static inline hvec hvec_max(hvec a, hvec b)
{
    return _mm256_max_epu16(a, b);
}

static inline hvec hvec_min(hvec a, hvec b)
{
    return _mm256_min_epu16(a, b);
}

#endif
