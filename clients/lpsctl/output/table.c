#include "clients/lpsctl/output/table.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "clients/lpsctl/base/errors.h"
#include "clients/lpsctl/output/screen.h"
#include "core/base/text.h"

#define CELL_SIZE 512
#define GUTTER 2
#define NOTE_MARK '\1' /* no escaped text holds it */

void table_start(struct table *table, const char *const *titles)
{
    *table = (struct table){.titles = titles};
    while (titles[table->columns])
        table->columns++;
}

/* Stores the text, and gives its width. */
__attribute__((format(printf, 2, 0))) static size_t
table_store(struct table *table, const char *format, va_list arguments)
{
    char text[CELL_SIZE];
    char escaped[CELL_SIZE];
    vsnprintf(text, sizeof text, format, arguments);
    text_escape(text, strlen(text), escaped, sizeof escaped);
    append_or_fail(&table->cells, escaped, strlen(escaped) + 1, &table->fault);
    return screen_width(escaped);
}

void table_cell(struct table *table, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    size_t width = table_store(table, format, arguments);
    va_end(arguments);
    size_t *widest = &table->widths[table->cell_count++ % table->columns];
    if (width > *widest)
        *widest = width;
}

void table_skip(struct table *table, size_t cells)
{
    while (cells-- > 0)
        table_cell(table, "%s", "");
}

void table_note(struct table *table, const char *format, ...)
{
    append_or_fail(&table->cells, &(char){NOTE_MARK}, 1, &table->fault);
    va_list arguments;
    va_start(arguments, format);
    table_store(table, format, arguments);
    va_end(arguments);
}

/* Blanks are owed until text follows them, so that no line ends in any. */
static void cell_print(const struct table *table, size_t column, const char *text, size_t *owed,
                       FILE *stream)
{
    if (table->widths[column] > 0) {
        size_t padding = table->widths[column] - screen_width(text);
        bool right = table->titles[column][0] == '>';
        *owed += right ? padding : 0;
        if (*text) {
            fprintf(stream, "%*s%s", (int)*owed, "", text);
            *owed = 0;
        }
        *owed += (right ? 0 : padding) + GUTTER;
    }
    if (column + 1 == table->columns) {
        fputc('\n', stream);
        *owed = 0;
    }
}

static void table_print(struct table *table, FILE *stream)
{
    size_t owed = 0;
    for (size_t column = 0; column < table->columns; column++) {
        const char *title = table->titles[column] + 1;
        size_t *width = &table->widths[column];
        if ((*width > 0 || table->cell_count == 0) && *width < screen_width(title))
            *width = screen_width(title);
        cell_print(table, column, title, &owed, stream);
    }
    for (size_t at = 0, column = 0; at < table->cells.size;) {
        const char *text = (const char *)table->cells.data + at;
        if (*text == NOTE_MARK) {
            fprintf(stream, "%s\n", text + 1);
        } else {
            cell_print(table, column, text, &owed, stream);
            column = column + 1 < table->columns ? column + 1 : 0;
        }
        at += strlen(text) + 1;
    }
}

lpsd_code table_finish(struct table *table, FILE *stream, struct fault *fault)
{
    if (table->fault.code == LPSD_OK)
        table_print(table, stream);
    else
        *fault = table->fault;
    free(table->cells.data);
    return table->fault.code;
}
