/* Text in aligned columns. */
#ifndef LPSCTL_TABLE_H
#define LPSCTL_TABLE_H

#include <stdio.h>

#include "core/base/bytes.h"
#include "core/base/fault.h"

#define TABLE_MAX_COLUMNS 16

struct table {
    const char *const *titles;
    size_t columns;
    struct bytes cells; /* strings, end to end */
    size_t cell_count;
    size_t widths[TABLE_MAX_COLUMNS];
    struct fault fault; /* the first, which table_finish reports */
};

/* `titles` ends in NULL. Each starts with '<' or '>', the side that its column keeps to. A column
 * whose cells are all empty is left out. */
void table_start(struct table *table, const char *const *titles);

/* Adds the next cell, escaped. */
void table_cell(struct table *table, const char *format, ...) __attribute__((format(printf, 2, 3)));
void table_skip(struct table *table, size_t cells);

/* Adds a line across the table, between two rows. */
void table_note(struct table *table, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Prints the table and releases it. */
lpsd_code table_finish(struct table *table, FILE *stream, struct fault *fault);

#endif
