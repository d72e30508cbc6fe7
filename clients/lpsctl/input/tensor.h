/* An array of numbers as a user gave it: in a .npy or JSON file, or on the command line. */
#ifndef LPSCTL_TENSOR_H
#define LPSCTL_TENSOR_H

#include <stdbool.h>
#include <stdio.h>

#include "core/base/fault.h"

#define TENSOR_MAX_DIMS 8
#define TENSOR_SHAPE_TEXT_SIZE (TENSOR_MAX_DIMS * 12 + 3)

/* Dense, in C order and in this machine's byte order. Integers are widened to I64 or U64, but for
 * booleans and unsigned bytes, which are U8. */
struct tensor {
    void *data;
    lpsd_type type;
    bool boolean;
    uint32_t stored_size; /* of an element in its .npy file, or 0 */
    uint32_t dims;
    uint32_t shape[TENSOR_MAX_DIMS];
    uint32_t rows;  /* the product of all dimensions but the last */
    uint32_t cols;  /* the last dimension, or 1 if there is none */
    uint32_t *lens; /* each row's length, if they differ; the rest of a row is -1 */
};

/* What JSON text may hold besides a rectangle of numbers. */
struct tensor_rules {
    const char *member; /* if the text is an object, the array is this member or the only one */
    bool ragged;        /* rows may differ in length, and null is an empty row */
    bool bare;          /* the outer brackets may be left out, as in 1,2,3 */
    bool wraps;         /* integers past INT64_MAX keep their bits, and do not become floats */
    bool saturates;     /* or they become INT64_MAX */
    bool entropy;       /* null and random stand for 64 fresh bits */
    const char *(*name_of)(int); /* the entries are these choices, by name */
};

/* tensor_json.c: reads UTF-8 that ends in a NUL. */
lpsd_code tensor_parse_json(const char *text, const struct tensor_rules *rules,
                            struct tensor *tensor, struct fault *fault);

/* Sets rows and cols from dims and shape. */
lpsd_code tensor_measure(struct tensor *tensor, struct fault *fault);

/* A zeroed table of two dimensions. */
lpsd_code tensor_create(struct tensor *tensor, lpsd_type type, uint32_t rows, uint32_t cols,
                        struct fault *fault);
void tensor_free(struct tensor *tensor);

/* Leaves F32, F16 and BF16 as they are, and rounds any other type to F32. */
lpsd_code tensor_make_float(struct tensor *tensor, struct fault *fault);

/* Turns any type into I64. U64 wraps; a float must be whole and exact. */
lpsd_code tensor_make_integer(struct tensor *tensor, struct fault *fault);

/* Lowers each U64 past INT64_MAX to that, so that it does not wrap. */
void tensor_saturate(struct tensor *tensor);

double tensor_real(const struct tensor *tensor, size_t index);
bool tensor_is_float(const struct tensor *tensor);

/* Such as "[2, 50257]". Returns `text`. */
const char *tensor_shape_text(const struct tensor *tensor, char text[TENSOR_SHAPE_TEXT_SIZE]);

static inline size_t tensor_count(const struct tensor *tensor)
{
    return (size_t)tensor->rows * tensor->cols;
}

static inline uint32_t tensor_row_len(const struct tensor *tensor, uint32_t row)
{
    return tensor->lens ? tensor->lens[row] : tensor->cols;
}

static inline void *tensor_row(const struct tensor *tensor, size_t row)
{
    return (char *)tensor->data + row * tensor->cols * lpsd_type_size(tensor->type);
}

static inline lpsd_array tensor_table(const struct tensor *tensor)
{
    return lpsd_table(tensor->data, tensor->type, tensor->rows, tensor->cols);
}

#endif
