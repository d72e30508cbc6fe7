/* The vector layer for 64-bit Arm. scalar.h describes each operation. */
#ifndef LPSD_VEC_NEON_H
#define LPSD_VEC_NEON_H

#include <arm_neon.h>

#include "core/base/portable.h"

#define LANES 4
#define ROW_STREAMS 4

typedef float32x4_t vec;
typedef uint32x4_t ivec;
typedef float32x4_t nan_flags; /* a running maximum, which NaN takes over on Arm */
typedef uint16x8_t hvec;

static inline vec vec_splat(float x)
{
    return vdupq_n_f32(x);
}

static inline vec vec_load_f16(const uint16_t *from)
{
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)));
}

static inline vec vec_load_bf16(const uint16_t *from)
{
    return vreinterpretq_f32_u32(vshll_n_u16(vld1_u16(from), 16));
}

static inline vec vec_max(vec a, vec b)
{
    return vmaxq_f32(a, b);
}

static inline vec vec_fma(vec a, vec b, vec c)
{
    return vfmaq_f32(c, a, b);
}

static inline vec vec_floor(vec x)
{
    return vrndmq_f32(x);
}

static inline ivec vec_round(vec x)
{
    return vreinterpretq_u32_s32(vcvtnq_s32_f32(x));
}

static inline vec vec_from_integers(ivec x)
{
    return vcvtq_f32_s32(vreinterpretq_s32_u32(x));
}

static inline ivec ivec_multiply(ivec x, uint32_t factor, ivec *high)
{
    ivec first = vreinterpretq_u32_u64(vmull_n_u32(vget_low_u32(x), factor));
    ivec second = vreinterpretq_u32_u64(vmull_high_n_u32(x, factor));
    *high = vuzp2q_u32(first, second);
    return vuzp1q_u32(first, second);
}

static inline vec vec_scale(vec x, vec whole)
{
    return vreinterpretq_f32_u32(vreinterpretq_u32_f32(x) + vshlq_n_u32(vec_round(whole), 23));
}

static inline vec vec_select_ge(vec x, vec bound, vec yes, vec no)
{
    return vbslq_f32(vcgeq_f32(x, bound), yes, no);
}

static inline vec vec_allow(vec x, const uint32_t *word, int first)
{
    const ivec lane_bits = {1, 2, 4, 8};
    return vbslq_f32(vtstq_u32(vdupq_n_u32(*word), lane_bits << first), x, vec_splat(-INFINITY));
}

static inline uint32_t vec_ge_bits(vec x, vec bound)
{
    const ivec lane_bits = {1, 2, 4, 8};
    return vaddvq_u32(vcgeq_f32(x, bound) & lane_bits);
}

static inline uint32_t vec_between_bits(vec x, vec low, vec end)
{
    const ivec lane_bits = {1, 2, 4, 8};
    return vaddvq_u32(vcgeq_f32(x, low) & ~vcgeq_f32(x, end) & lane_bits);
}

static inline uint32_t ivec_nonzero_bits(ivec x)
{
    const ivec lane_bits = {1, 2, 4, 8};
    return vaddvq_u32(vtstq_u32(x, x) & lane_bits);
}

static inline ivec ivec_count_ge(ivec counts, vec x, vec bound)
{
    return counts - vcgeq_f32(x, bound);
}

static inline vec vec_compress(vec x, uint32_t bits)
{
    enum {
        A = 0x03020100,
        B = 0x07060504,
        C = 0x0B0A0908,
        D = 0x0F0E0D0C
    }; /* each lane's bytes */
    static const uint32_t orders[16][LANES] = {
        {A}, {A},    {B},    {A, B},    {C},    {A, C},    {B, C},    {A, B, C},
        {D}, {A, D}, {B, D}, {A, B, D}, {C, D}, {A, C, D}, {B, C, D}, {A, B, C, D}};
    uint8x16_t order = vreinterpretq_u8_u32(vld1q_u32(orders[bits]));
    return vreinterpretq_f32_u8(vqtbl1q_u8(vreinterpretq_u8_f32(x), order));
}

static inline nan_flags nan_none(void)
{
    return vec_splat(0);
}

static inline nan_flags nan_note(nan_flags flags, vec a, vec b)
{
    return vmaxq_f32(flags, vmaxq_f32(a, b));
}

static inline bool nan_found(nan_flags flags)
{
    return isnan(vmaxvq_f32(flags));
}

static inline float vec_top(vec x)
{
    return vmaxvq_f32(x);
}

static inline uint32_t ivec_sum(ivec x)
{
    return vaddvq_u32(x);
}

static inline vec vec_tops(const vec x[LANES])
{
    return vpmaxq_f32(vpmaxq_f32(x[0], x[1]), vpmaxq_f32(x[2], x[3]));
}

static inline uint64_t hvec_within_bits(hvec a, hvec b, uint16_t low, uint16_t width)
{
    const hvec lane_bits = {1, 2, 4, 8, 16, 32, 64, 128};
    hvec first = vcleq_u16(a - low, vdupq_n_u16(width)) & lane_bits;
    return vaddvq_u16(first | (vcleq_u16(b - low, vdupq_n_u16(width)) & lane_bits << 8));
}

static inline hvec hvec_max_signed(hvec a, hvec b)
{
    return vreinterpretq_u16_s16(vmaxq_s16(vreinterpretq_s16_u16(a), vreinterpretq_s16_u16(b)));
}

static inline hvec hvec_max(hvec a, hvec b)
{
    return vmaxq_u16(a, b);
}

static inline hvec hvec_min(hvec a, hvec b)
{
    return vminq_u16(a, b);
}

#endif
