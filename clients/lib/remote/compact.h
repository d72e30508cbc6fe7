/* Compaction: finds the parts of a table that a task reads, so that a copy can leave the rest out,
 * and makes the columns that index the smaller table. */
#ifndef LPSD_COMPACT_H
#define LPSD_COMPACT_H

#include "clients/lib/call.h"

/* A rectangle of the caller's table, and its place in the compact one. */
struct table_piece {
    uint32_t rows, cols;
    uint32_t own_row, own_col;
    uint32_t compact_row, compact_col;
};

struct compaction {
    uint32_t rows, cols; /* of the compact table */
    uint32_t count;      /* of the pieces */
    struct bytes pieces;
    struct bytes index; /* the int32_t of the columns that index the compact table */
};

/* An argument on its way to the daemon. */
struct operand {
    uint32_t id;
    bool written;          /* by the daemon, to `copy`, from which it is copied back */
    struct buffer *buffer; /* that the daemon reads it from; NULL for a value and for a copy */
    const struct compaction *compaction; /* NULL if `copy` has the whole array */
    lpsd_array own;
    lpsd_array copy;
};

/* The arguments of one request. The call's own task is left as it is. */
struct operands {
    uint32_t count;
    struct operand all[ARGUMENT_COUNT];
    struct compaction compactions[ARGUMENT_COUNT]; /* by id; they keep their memory between calls */
};

static inline bool operand_is_copied(const struct operand *operand)
{
    return operand->buffer == NULL && operand->own.place != LPSD_VALUE;
}

/* Compacts the copied tables where that pays, and replaces the columns that index them. False
 * without memory. */
bool operands_compact(struct operands *operands, const struct task *task);

void operands_destroy(struct operands *operands);

#endif
