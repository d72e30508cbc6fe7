/* The tables of arguments.def and ops.def: what each array of a batch is for. */
#ifndef LPSD_ARGUMENTS_H
#define LPSD_ARGUMENTS_H

#include <stdbool.h>

#include "lpsd_batch.h"

#define BIT(n) (1U << (n))

/* The arrays of an lpsd_batch, numbered in the order of its fields. The protocol uses the same
 * numbers. */
#define ARGUMENT_COUNT ((sizeof(lpsd_batch) - offsetof(lpsd_batch, logits)) / sizeof(lpsd_array))
#define ARGUMENT_ID(field) \
    ((offsetof(lpsd_batch, field) - offsetof(lpsd_batch, logits)) / sizeof(lpsd_array))

static inline lpsd_array *batch_argument(const lpsd_batch *batch, size_t id)
{
    return (lpsd_array *)((char *)batch + offsetof(lpsd_batch, logits)) + id;
}

/* A list is its table and its columns of rows, starts and lengths. Any values come next. */
#define LIST_COLUMNS 3
#define LIST_ARRAYS (1 + LIST_COLUMNS)

enum argument_shape {
    SHAPE_TABLE,     /* any size; it has a rule of its own */
    SHAPE_COLUMN,    /* one value, or [N, 1] */
    SHAPE_POSITIONS, /* [N, P] */
    SHAPE_OUTPUTS,   /* [N, 1] */
    SHAPE_PER_TOKEN, /* [N, P], or [N, K] when scoring */
    SHAPE_PER_ID,    /* [N, K], as token_ids is */
    SHAPE_DRAFTS,    /* [N, G] */
    SHAPE_STATE,     /* [N, LPSD_STATE_SIZE] */
    SHAPE_ROWS       /* [N, any] */
};

enum argument_flag {
    ARGUMENT_RESULT = 1,  /* lpsd writes it */
    ARGUMENT_REAL = 2,    /* it takes fractions */
    ARGUMENT_WRAPS = 4,   /* a whole number too large for it wraps, where others saturate */
    ARGUMENT_LIST = 8,    /* a table of ids, followed by its columns of rows, starts and lengths */
    ARGUMENT_VALUES = 16, /* a number for each id of the list that it follows */
    ARGUMENT_SEQUENCES = 32, /* a list of sequences, parted by -1 */
    ARGUMENT_STEP = 64,      /* a column with a value for each output even under `slots` */
    ARGUMENT_RULE = 128,     /* kernels/rules.h applies it */
    ARGUMENT_CHAIN = 256     /* kernels/chain.h applies it */
};

struct argument {
    const char *name;
    enum argument_shape shape;
    unsigned types; /* BIT(lpsd_type) */
    unsigned ops;   /* BIT(lpsd_op) */
    unsigned flags;
    const char *(*value_name)(int value); /* set if it takes only the named values, from 0 up */
};

enum op_flag {
    OP_DRAWS = 1,   /* it uses a seed, and returns tokens */
    OP_IN_PLACE = 2 /* it rewrites the logits */
};

struct operation {
    unsigned flags;
    uint16_t required[2]; /* ids of arguments */
};

/* The operations are numbered from 1. */
enum {
    OP_NONE,
#define OP(NAME, ...) OP_NUMBER_##NAME,
#include "core/batch/ops.def"
#undef OP
    OP_END
};

extern const struct argument argument_table[ARGUMENT_COUNT];
extern const struct operation op_table[OP_END];

static inline bool op_draws(lpsd_op op)
{
    return (unsigned)op < OP_END && op_table[op].flags & OP_DRAWS;
}

static inline bool op_in_place(lpsd_op op)
{
    return (unsigned)op < OP_END && op_table[op].flags & OP_IN_PLACE;
}

static inline const char *argument_name(size_t id)
{
    return id < ARGUMENT_COUNT ? argument_table[id].name : NULL;
}

static inline bool argument_is_read(size_t id)
{
    return !(argument_table[id].flags & ARGUMENT_RESULT);
}

static inline bool argument_is_written(lpsd_op op, size_t id)
{
    return !argument_is_read(id) || (id == ARGUMENT_ID(logits) && op_in_place(op));
}

/* Whether the list whose table is `id` has a table of values, which is then id + LIST_ARRAYS. */
static inline bool list_has_values(size_t id)
{
    return id + LIST_ARRAYS < ARGUMENT_COUNT &&
           argument_table[id + LIST_ARRAYS].flags & ARGUMENT_VALUES;
}

/* Bytes from an array's first element to the end of its last, or UINT64_MAX on overflow. */
uint64_t array_span(const lpsd_array *array);

#endif
