/* What each array of a batch is for: one table, which the checks and the transports walk. */
#ifndef LPSD_ARGUMENTS_H
#define LPSD_ARGUMENTS_H

#include "core/batch/task.h"

#define BIT(n) (1U << (n))

enum argument_shape {
    SHAPE_TABLE,     /* any size; it has a rule of its own */
    SHAPE_COLUMN,    /* one value, or [N, 1] */
    SHAPE_POSITIONS, /* [N, P] */
    SHAPE_OUTPUTS,   /* [N, 1] */
    SHAPE_PER_TOKEN, /* [N, P], or [N, K] when scoring */
    SHAPE_ROWS       /* [N, any] */
};

struct argument {
    const char *name;
    enum argument_shape shape;
    unsigned types; /* BIT(lpsd_type) */
    unsigned ops;   /* BIT(lpsd_op) */
    bool result;
};

extern const struct argument arguments[ARGUMENT_COUNT];

#endif
