/* Finds the parts of a table that a task uses, so that a copy can leave the others out. */
#ifndef LPSD_COMPACT_H
#define LPSD_COMPACT_H

#include "clients/lib/call.h"

/* A rectangle of the caller's table, and its place in the compact one. */
struct table_piece {
    uint32_t rows, cols;
    uint32_t own_row, own_col;
    uint32_t compact_row, compact_col;
};

struct gather {
    uint32_t rows, cols; /* of the compact table */
    uint32_t count;
    struct table_piece *pieces;
    int32_t *index; /* the arguments that index the compact table */
    size_t capacity;
};

enum {
    GATHER_LOGITS,
    GATHER_BITMASK,
    GATHER_HISTORY,
    GATHER_BIAS,
    GATHER_STOP,
    GATHER_COUNT
};

/* They keep their memory from one call to the next. */
struct gathers {
    uint64_t compacted; /* a set of arguments */
    struct gather tables[GATHER_COUNT];
};

/* Of the arguments in `*copied`, compacts those tables where that pays. The call's index arguments
 * are replaced by ones for the compact tables, which join `*copied`. */
lpsd_code gathers_plan(struct gathers *gathers, struct call *call, uint64_t *copied,
                       struct fault *fault);

/* How an argument was compacted, or NULL. */
const struct gather *gathers_find(const struct gathers *gathers, size_t id);

void gathers_destroy(struct gathers *gathers);

#endif
