/* Splits JSON into its words and marks. cJSON would not do for numbers: it refuses Python's NaN and
 * Infinity, rounds 64-bit seeds, and spends 64 bytes on each logit. */
#ifndef LPSCTL_SCANNER_H
#define LPSCTL_SCANNER_H

#include <stdbool.h>

#include "core/base/fault.h"

#define WORD_SIZE 400 /* room for any double written out in full */

struct scanner {
    const char *text; /* ends in a NUL */
    const char *at;
    struct fault *fault;
};

struct number {
    lpsd_type type; /* F64, I64, U64 for what I64 cannot hold, or U8 for true and false */
    union {
        double real;
        int64_t integer;
    };
};

/* The next character that is not blank, or NUL at the end. */
char scanner_peek(struct scanner *scanner);

/* Steps over the next character if it is `mark`. */
bool scanner_take(struct scanner *scanner, char mark);

/* Reads a number, a bare word or a short string, without its quotes. */
lpsd_code scanner_word(struct scanner *scanner, char word[WORD_SIZE]);

/* Steps over a null, if one is next. */
bool scanner_take_null(struct scanner *scanner);

/* Steps over a value of any kind and depth. */
lpsd_code scanner_skip(struct scanner *scanner);

/* Records that `wanted` should stand where the scanner is, and what stands there instead. */
void scanner_report(struct scanner *scanner, const char *wanted);
#define scanner_expected(scanner, wanted) (scanner_report(scanner, wanted), LPSD_INVALID_ARGUMENT)

/* Passes `code` on, with the scanner's line and column before the message of a failure. */
lpsd_code scanner_locate(const struct scanner *scanner, lpsd_code code);

bool word_is_null(const char *word);
bool word_to_number(const char *word, struct number *number);
double number_real(struct number number);

#endif
