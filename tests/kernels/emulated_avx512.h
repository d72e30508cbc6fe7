/* AVX-512 in software, so that its passes are tested on a processor that lacks it. SIMDe supplies
 * most of it, and this file what SIMDe 0.7 lacks or does not round as the hardware does.
 *
 * Each function here does what the real one does with any input, NaN and overflow included, since a
 * client may rewrite a row in mid-call. Where a compiler's header writes an intrinsic in C, so does
 * this file, with the same types, and UBSan then finds here what it would on the processor. */
#ifndef LPSD_TEST_EMULATED_AVX512_H
#define LPSD_TEST_EMULATED_AVX512_H

#define LPSD_EMULATED_AVX512
#define cpu_ops_avx512 cpu_ops_emulated_avx512

#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_NATIVE
#include <simde/x86/avx512/blend.h>
#include <simde/x86/avx512/cmp.h>
#include <simde/x86/avx512/cmple.h>
#include <simde/x86/avx512/compress.h>
#include <simde/x86/avx512/max.h>
#include <simde/x86/avx512/min.h>
#include <simde/x86/avx512/mul.h>
#include <simde/x86/avx512/permutex2var.h>
#include <simde/x86/avx512/roundscale.h>
#include <simde/x86/avx512/set1.h>
#include <simde/x86/avx512/test.h>

#include "core/batch/array.h"

#define __mmask16 simde__mmask16
#ifndef _MM_FROUND_NO_EXC
#define _MM_FROUND_NO_EXC SIMDE_MM_FROUND_NO_EXC
#endif

typedef uint16_t emulated_halves __attribute__((vector_size(32)));
typedef uint32_t emulated_words __attribute__((vector_size(64)));

#define LANE_BY_LANE(type, value)             \
    __extension__({                           \
        type result_;                         \
        for (int lane = 0; lane < 16; lane++) \
            result_[lane] = (value);          \
        result_;                              \
    })

static inline __m512 emulated_fmadd(__m512 a, __m512 b, __m512 c)
{
    return LANE_BY_LANE(__m512, fmaf(a[lane], b[lane], c[lane]));
}

static inline __m512 emulated_scalef(__m512 x, __m512 whole)
{
    return LANE_BY_LANE(__m512, (float)(x[lane] * exp2(floorf(whole[lane]))));
}

static inline emulated_words emulated_round(__m512 x)
{
    return LANE_BY_LANE(emulated_words,
                        fabsf(x[lane]) < 0x1p31F ? (uint32_t)lrintf(x[lane]) : 1U << 31);
}

static inline float emulated_reduce_max(__m512 x)
{
    float top = x[0];
    for (int lane = 1; lane < 16; lane++)
        top = x[lane] > top ? x[lane] : top;
    return top;
}

/* GCC adds these lanes as signed, so a sum that wraps is undefined. */
static inline int32_t emulated_reduce_add(emulated_words x)
{
    int32_t sum = 0;
    for (int lane = 0; lane < 16; lane++)
        sum += (int32_t)x[lane];
    return sum;
}

#undef _mm512_fmadd_ps
#undef _mm512_scalef_ps
#undef _mm512_cvtph_ps
#undef _mm512_cvtepu16_epi32
#undef _mm512_cvtepi32_ps
#undef _mm512_cvtps_epi32
#undef _mm512_reduce_max_ps
#undef _mm512_reduce_add_epi32
#define _mm512_fmadd_ps emulated_fmadd
#define _mm512_scalef_ps emulated_scalef
#define _mm512_cvtph_ps(x) LANE_BY_LANE(__m512, f16_to_float(((emulated_halves)(x))[lane]))
#define _mm512_cvtepu16_epi32(x) LANE_BY_LANE(emulated_words, ((emulated_halves)(x))[lane])
#define _mm512_cvtepi32_ps(x) LANE_BY_LANE(__m512, (float)(int32_t)((emulated_words)(x))[lane])
#define _mm512_cvtps_epi32 emulated_round
#define _mm512_reduce_max_ps emulated_reduce_max
#define _mm512_reduce_add_epi32(x) emulated_reduce_add((emulated_words)(x))

#endif
