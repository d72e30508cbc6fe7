/* The vector layer in plain C, one lane wide. It says what the other layers must compute.
 * Every layer's vec takes + - * /, and its ivec + and -. */
#ifndef LPSD_VEC_SCALAR_H
#define LPSD_VEC_SCALAR_H

#include "core/batch/array.h"

#define LANES 1

/* A row is read in this many stretches side by side, a divisor of LANES. Some processors keep more
 * of memory in flight that way, and others do best with one. */
#define ROW_STREAMS 1

typedef float vec;
typedef uint32_t ivec;
typedef bool nan_flags;
typedef struct {
    uint16_t lanes[2];
} hvec; /* twice as many lanes, of 16 bits */

static inline vec vec_splat(float x)
{
    return x;
}

static inline vec vec_load_f16(const uint16_t *from)
{
    return f16_to_float(*from);
}

static inline vec vec_load_bf16(const uint16_t *from)
{
    return bf16_to_float(*from);
}

/* Either operand may come back if one is NaN. */
static inline vec vec_max(vec a, vec b)
{
    return a > b ? a : b;
}

static inline vec vec_fma(vec a, vec b, vec c)
{
    return fmaf(a, b, c);
}

static inline vec vec_floor(vec x)
{
    return floorf(x);
}

/* To the nearest integer, ties to even. */
static inline ivec vec_round(vec x)
{
    return (uint32_t)lrintf(x);
}

/* From signed integers, to the nearest float. */
static inline vec vec_from_integers(ivec x)
{
    return (float)(int32_t)x;
}

/* The low half of each unsigned product, and in `high` the other. */
static inline ivec ivec_multiply(ivec x, uint32_t factor, ivec *high)
{
    *high = (uint32_t)((uint64_t)x * factor >> 32);
    return x * factor;
}

/* x * 2^whole, where x and the result are normal. */
static inline vec vec_scale(vec x, vec whole)
{
    return float_from_bits(float_bits(x) + (vec_round(whole) << 23));
}

static inline vec vec_select_ge(vec x, vec bound, vec yes, vec no)
{
    return x >= bound ? yes : no;
}

/* -inf in each lane whose bit of `*word`, counting from `first`, is 0. */
static inline vec vec_allow(vec x, const uint32_t *word, int first)
{
    return *word >> first & 1 ? x : -INFINITY;
}

/* A bit for each lane where x >= bound. */
static inline uint32_t vec_ge_bits(vec x, vec bound)
{
    return x >= bound;
}

/* And for each where low <= x < end. */
static inline uint32_t vec_between_bits(vec x, vec low, vec end)
{
    return x >= low && x < end;
}

static inline uint32_t ivec_nonzero_bits(ivec x)
{
    return x != 0;
}

/* Adds 1 in each lane where x >= bound. */
static inline ivec ivec_count_ge(ivec counts, vec x, vec bound)
{
    return counts + (x >= bound);
}

/* Moves the lanes that `bits` names to the front. The others may hold anything. */
static inline vec vec_compress(vec x, uint32_t bits)
{
    (void)bits;
    return x;
}

static inline nan_flags nan_none(void)
{
    return false;
}

static inline nan_flags nan_note(nan_flags flags, vec a, vec b)
{
    return flags | (bool)isunordered(a, b);
}

static inline bool nan_found(nan_flags flags)
{
    return flags;
}

/* The greatest lane. */
static inline float vec_top(vec x)
{
    return x;
}

static inline uint32_t ivec_sum(ivec x)
{
    return x;
}

/* Lane i of the result is the greatest lane of x[i]. */
static inline vec vec_tops(const vec x[LANES])
{
    return x[0];
}

static inline hvec hvec_max_signed(hvec a, hvec b)
{
    for (int i = 0; i < 2; i++)
        a.lanes[i] = (int16_t)a.lanes[i] > (int16_t)b.lanes[i] ? a.lanes[i] : b.lanes[i];
    return a;
}

static inline hvec hvec_max(hvec a, hvec b)
{
    for (int i = 0; i < 2; i++)
        a.lanes[i] = a.lanes[i] > b.lanes[i] ? a.lanes[i] : b.lanes[i];
    return a;
}

static inline hvec hvec_min(hvec a, hvec b)
{
    for (int i = 0; i < 2; i++)
        a.lanes[i] = a.lanes[i] < b.lanes[i] ? a.lanes[i] : b.lanes[i];
    return a;
}

/* A bit for each lane, of a and then of b, that lies from `low` to low + width. */
static inline uint64_t hvec_within_bits(hvec a, hvec b, uint16_t low, uint16_t width)
{
    uint64_t bits = 0;
    for (int i = 0; i < 4; i++)
        bits |= (uint64_t)((uint16_t)((i < 2 ? a : b).lanes[i % 2] - low) <= width) << i;
    return bits;
}

#endif
