#include "clients/lpsctl/input/bias.h"

#include <stdlib.h>

#include "clients/lpsctl/base/errors.h"
#include "clients/lpsctl/input/scanner.h"
#include "core/base/text.h"

static lpsd_code number_read(struct scanner *scanner, bool is_id, struct number *number)
{
    const char *start = scanner->at;
    char word[WORD_SIZE];
    TRY(scanner_word(scanner, word));
    if (word_to_number(word, number) &&
        (is_id ? number->type == LPSD_I64 : number->type != LPSD_U8))
        return LPSD_OK;
    scanner->at = start;
    return scanner_expected(scanner, is_id ? "a token id" : "a number");
}

static lpsd_code bias_read_pair(struct bias_lists *bias, struct scanner *scanner)
{
    struct number id;
    struct number number;
    TRY(number_read(scanner, true, &id));
    if (!scanner_take(scanner, ':'))
        return scanner_expected(scanner, "':' and the id's bias");
    TRY(number_read(scanner, false, &number));
    double value = number_real(number);
    TRY(append_or_fail(&bias->ids, &id.integer, sizeof id.integer, scanner->fault));
    return append_or_fail(&bias->values, &value, sizeof value, scanner->fault);
}

/* Reads pairs up to `end`, which it leaves. */
static lpsd_code bias_read_pairs(struct bias_lists *bias, struct scanner *scanner, char end)
{
    while (scanner_peek(scanner) != end) {
        TRY(bias_read_pair(bias, scanner));
        if (!scanner_take(scanner, ',') && scanner_peek(scanner) != end)
            return scanner_expected(scanner, end ? "',' or '}'" : "','");
    }
    return LPSD_OK;
}

static lpsd_code bias_read_row(struct bias_lists *bias, struct scanner *scanner, bool bare)
{
    int64_t start = (int64_t)(bias->ids.size / sizeof start);
    if (scanner_take(scanner, '{')) {
        TRY(bias_read_pairs(bias, scanner, '}'));
        scanner_take(scanner, '}');
    } else if (!scanner_take_null(scanner)) {
        TRY(bare ? bias_read_pairs(bias, scanner, '\0')
                 : scanner_expected(scanner, "an object of ids and biases, or null"));
    }
    int64_t len = (int64_t)(bias->ids.size / sizeof len) - start;
    bias->rows++;
    TRY(append_or_fail(&bias->starts, &start, sizeof start, scanner->fault));
    return append_or_fail(&bias->lens, &len, sizeof len, scanner->fault);
}

static lpsd_code bias_read(struct bias_lists *bias, struct scanner *scanner)
{
    if (!scanner_peek(scanner))
        return scanner_expected(scanner, "biases, or {} for none");
    if (!scanner_take(scanner, '[')) {
        TRY(bias_read_row(bias, scanner, true));
    } else {
        while (!scanner_take(scanner, ']')) {
            TRY(bias_read_row(bias, scanner, false));
            if (!scanner_take(scanner, ',') && scanner_peek(scanner) != ']')
                return scanner_expected(scanner, "',' or ']'");
        }
    }
    return scanner_peek(scanner) ? scanner_expected(scanner, "the end") : LPSD_OK;
}

lpsd_code bias_parse(const void *bytes, size_t size, struct bias_lists *bias, struct fault *fault)
{
    *bias = (struct bias_lists){0};
    char *text;
    TRY(text_decode(bytes, size, &text, NULL, fault));
    struct scanner scanner = {text, text, fault};
    lpsd_code code = bias_read(bias, &scanner);
    code = scanner_locate(&scanner, code);
    free(text);
    return code;
}

void bias_free(struct bias_lists *bias)
{
    free(bias->ids.data);
    free(bias->values.data);
    free(bias->starts.data);
    free(bias->lens.data);
    *bias = (struct bias_lists){0};
}
