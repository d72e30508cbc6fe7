/* Reads and writes the elements of an lpsd_array, whatever its type. The caller checks bounds. */
#ifndef LPSD_ARRAY_H
#define LPSD_ARRAY_H

#include "core/base/portable.h"
#include "lpsd_batch.h"

PORTABLE float bf16_to_float(uint16_t bits)
{
    return float_from_bits((uint32_t)bits << 16);
}

PORTABLE float f16_to_float(uint16_t bits)
{
    uint32_t sign = (uint32_t)(bits & 0x8000U) << 16;
    uint32_t rest = bits & 0x7FFFU;
    if (rest < 0x0400U)
        return float_from_bits(sign | float_bits((float)rest * 0x1p-24F));
    return float_from_bits(sign | ((rest << 13) + (rest < 0x7C00U ? 0x38000000U : 0x70000000U)));
}

/* Element `index` of a row of F32, F16 or BF16. */
PORTABLE float logit_at(const void *row, uint32_t type, uint32_t index)
{
    if (type == LPSD_F32)
        return ((const float *)row)[index];
    uint16_t bits = ((const uint16_t *)row)[index];
    return type == LPSD_F16 ? f16_to_float(bits) : bf16_to_float(bits);
}

/* The bits that the in-place operations write over a token: -inf, or 0 for a probability. */
PORTABLE uint32_t banned_bits(uint32_t type, bool probs)
{
    if (probs)
        return 0;
    return type == LPSD_F32 ? 0xFF800000U : type == LPSD_F16 ? 0xFC00U : 0xFF80U;
}

/* A U64 past INT64_MAX wraps. */
PORTABLE int64_t integer_at(const void *row, uint32_t type, uint32_t index)
{
    switch (type) {
    case LPSD_I32:
        return READ_ONCE(int32_t, (const int32_t *)row + index);
    case LPSD_U32:
        return READ_ONCE(uint32_t, (const uint32_t *)row + index);
    case LPSD_U8:
        return READ_ONCE(uint8_t, (const uint8_t *)row + index);
    default:
        return READ_ONCE(int64_t, (const int64_t *)row + index);
    }
}

PORTABLE float real_at(const void *row, uint32_t type, uint32_t index)
{
    switch (type) {
    case LPSD_F32:
        return READ_ONCE(float, (const float *)row + index);
    case LPSD_F64:
        return (float)READ_ONCE(double, (const double *)row + index);
    case LPSD_F16:
        return f16_to_float(READ_ONCE(uint16_t, (const uint16_t *)row + index));
    case LPSD_BF16:
        return bf16_to_float(READ_ONCE(uint16_t, (const uint16_t *)row + index));
    case LPSD_U64:
        return (float)READ_ONCE(uint64_t, (const uint64_t *)row + index);
    default:
        return (float)integer_at(row, type, index);
    }
}

PORTABLE bool array_present(const lpsd_array *array)
{
    return array->place != LPSD_ABSENT;
}

/* An array of one row serves every index. */
PORTABLE char *array_row(const lpsd_array *array, uint64_t row)
{
    return (char *)array->data + (array->rows == 1 ? 0 : row * array->stride);
}

PORTABLE_OUTLINED int64_t array_load_integer(const lpsd_array *array, uint32_t row, uint32_t col)
{
    return integer_at(array_row(array, row), array->type, col);
}

PORTABLE_OUTLINED float array_load_real(const lpsd_array *array, uint32_t row)
{
    if (array->place != LPSD_VALUE)
        return real_at(array_row(array, row), array->type, 0);
    if (array->type == LPSD_F64)
        return (float)array->real;
    return array->type == LPSD_U64 ? (float)(uint64_t)array->integer : (float)array->integer;
}

/* For seeds and the like, which wrap. */
PORTABLE uint64_t array_bits(const lpsd_array *array, uint32_t row, uint32_t col, uint64_t absent)
{
    if (array->place == LPSD_ABSENT)
        return absent;
    if (array->place == LPSD_VALUE)
        return (uint64_t)array->integer;
    return (uint64_t)array_load_integer(array, row, col);
}

/* For counts and indices, which saturate. */
PORTABLE int64_t array_integer(const lpsd_array *array, uint32_t row, uint32_t col, int64_t absent)
{
    if (array->place == LPSD_ABSENT)
        return absent;
    int64_t value = (int64_t)array_bits(array, row, col, 0);
    return value < 0 && array->type == LPSD_U64 ? INT64_MAX : value;
}

PORTABLE float array_real(const lpsd_array *array, uint32_t row, float absent)
{
    return array_present(array) ? array_load_real(array, row) : absent;
}

/* A store to an absent result does nothing. */
PORTABLE void array_store_integer(const lpsd_array *array, uint32_t row, uint32_t col,
                                  int64_t value)
{
    if (!array_present(array))
        return;
    if (array->type == LPSD_I32)
        ((int32_t *)array_row(array, row))[col] = (int32_t)value;
    else
        ((int64_t *)array_row(array, row))[col] = value;
}

PORTABLE void array_store_real(const lpsd_array *array, uint32_t row, uint32_t col, float value)
{
    if (array_present(array))
        ((float *)array_row(array, row))[col] = value;
}

#endif
