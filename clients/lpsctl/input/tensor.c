#include "clients/lpsctl/input/tensor.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "clients/lpsctl/base/errors.h"
#include "core/batch/array.h"

#define EXACT_IN_DOUBLE 0x1p53

lpsd_code tensor_measure(struct tensor *tensor, struct fault *fault)
{
    tensor->rows = 1;
    tensor->cols = tensor->dims ? tensor->shape[tensor->dims - 1] : 1;
    for (uint32_t dim = 0; dim + 1 < tensor->dims; dim++) {
        char text[TENSOR_SHAPE_TEXT_SIZE];
        if (__builtin_mul_overflow(tensor->rows, tensor->shape[dim], &tensor->rows))
            return refuse(fault, "shape %s has too many rows", tensor_shape_text(tensor, text));
    }
    return LPSD_OK;
}

lpsd_code tensor_create(struct tensor *tensor, lpsd_type type, uint32_t rows, uint32_t cols,
                        struct fault *fault)
{
    *tensor =
        (struct tensor){.type = type, .dims = 2, .shape = {rows, cols}, .rows = rows, .cols = cols};
    tensor->data = calloc(tensor_count(tensor) + 1, lpsd_type_size(type));
    return tensor->data ? LPSD_OK : out_of_memory(fault);
}

void tensor_free(struct tensor *tensor)
{
    free(tensor->data);
    free(tensor->lens);
    *tensor = (struct tensor){0};
}

double tensor_real(const struct tensor *tensor, size_t index)
{
    switch (tensor->type) {
    case LPSD_F16:
        return f16_to_float(((const uint16_t *)tensor->data)[index]);
    case LPSD_BF16:
        return bf16_to_float(((const uint16_t *)tensor->data)[index]);
    case LPSD_F32:
        return ((const float *)tensor->data)[index];
    case LPSD_F64:
        return ((const double *)tensor->data)[index];
    case LPSD_U8:
        return ((const uint8_t *)tensor->data)[index];
    case LPSD_I32:
        return ((const int32_t *)tensor->data)[index];
    case LPSD_U32:
        return ((const uint32_t *)tensor->data)[index];
    case LPSD_I64:
        return (double)((const int64_t *)tensor->data)[index];
    case LPSD_U64:
        return (double)((const uint64_t *)tensor->data)[index];
    }
    return NAN;
}

bool tensor_is_float(const struct tensor *tensor)
{
    return tensor->type == LPSD_F16 || tensor->type == LPSD_BF16 || tensor->type == LPSD_F32 ||
           tensor->type == LPSD_F64;
}

static void tensor_adopt(struct tensor *tensor, void *data, lpsd_type type)
{
    free(tensor->data);
    tensor->data = data;
    tensor->type = type;
}

lpsd_code tensor_make_float(struct tensor *tensor, struct fault *fault)
{
    if (tensor_is_float(tensor) && tensor->type != LPSD_F64)
        return LPSD_OK;
    size_t count = tensor_count(tensor);
    float *values = calloc(count + 1, sizeof *values);
    if (!values)
        return out_of_memory(fault);
    for (size_t i = 0; i < count; i++)
        values[i] = (float)tensor_real(tensor, i);
    tensor_adopt(tensor, values, LPSD_F32);
    return LPSD_OK;
}

void tensor_saturate(struct tensor *tensor)
{
    uint64_t *values = tensor->data;
    for (size_t i = 0; tensor->type == LPSD_U64 && i < tensor_count(tensor); i++)
        values[i] = values[i] > INT64_MAX ? INT64_MAX : values[i];
}

lpsd_code tensor_make_integer(struct tensor *tensor, struct fault *fault)
{
    if (tensor->type == LPSD_I64 || tensor->type == LPSD_U64) {
        tensor->type = LPSD_I64;
        return LPSD_OK;
    }
    size_t count = tensor_count(tensor);
    int64_t *values = calloc(count + 1, sizeof *values);
    if (!values)
        return out_of_memory(fault);
    for (size_t i = 0; i < count; i++) {
        double value = tensor_real(tensor, i);
        if (value != floor(value) || fabs(value) >= EXACT_IN_DOUBLE) {
            free(values);
            return refuse(fault, "%.15g is not %s", value,
                          value == floor(value) ? "an exact integer of at most 64 bits"
                                                : "a whole number");
        }
        values[i] = (int64_t)value;
    }
    tensor_adopt(tensor, values, LPSD_I64);
    return LPSD_OK;
}

const char *tensor_shape_text(const struct tensor *tensor, char text[TENSOR_SHAPE_TEXT_SIZE])
{
    size_t used = 0;
    text[used++] = '[';
    for (uint32_t dim = 0; dim < tensor->dims; dim++)
        used += (size_t)snprintf(text + used, TENSOR_SHAPE_TEXT_SIZE - used, "%s%" PRIu32,
                                 dim ? ", " : "", tensor->shape[dim]);
    snprintf(text + used, TENSOR_SHAPE_TEXT_SIZE - used, "]");
    return text;
}
