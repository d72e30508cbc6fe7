#include "clients/lpsctl/input/bias.h"

#include <ctype.h>
#include <stdlib.h>

#include "clients/lpsctl/base/errors.h"
#include "clients/lpsctl/input/scanner.h"
#include "core/base/text.h"

/* Reads the ids in a key's next word. A quoted word may hold a whole sequence. */
static lpsd_code bias_read_ids(struct bias_lists *bias, struct scanner *scanner)
{
    const char *start = scanner->at;
    char word[WORD_SIZE];
    TRY(scanner_word(scanner, word));
    char *rest = word;
    for (char *part; (part = strsep(&rest, bias->sequences ? " " : ""));) {
        struct number id;
        if (!word_to_number(part, &id) || id.type != LPSD_I64 ||
            (bias->sequences && id.integer < 0)) {
            scanner->at = start;
            return scanner_expected(scanner, "a token id");
        }
        TRY(append_or_fail(&bias->ids, &id.integer, sizeof id.integer, scanner->fault));
    }
    return LPSD_OK;
}

static lpsd_code bias_read_pair(struct bias_lists *bias, struct scanner *scanner)
{
    do
        TRY(bias_read_ids(bias, scanner));
    while (bias->sequences && isdigit((unsigned char)scanner_peek(scanner)));
    if (bias->sequences)
        TRY(append_or_fail(&bias->ids, &(int64_t){-1}, sizeof(int64_t), scanner->fault));
    if (!scanner_take(scanner, ':'))
        return scanner_expected(scanner, "':' and the id's bias");

    const char *start = scanner->at;
    char word[WORD_SIZE];
    struct number number;
    TRY(scanner_word(scanner, word));
    if (!word_to_number(word, &number) || number.type == LPSD_U8) {
        scanner->at = start;
        return scanner_expected(scanner, "a number");
    }
    double value = number_real(number);
    while (bias->values.size / sizeof value < bias->ids.size / sizeof(int64_t))
        TRY(append_or_fail(&bias->values, &value, sizeof value, scanner->fault));
    return LPSD_OK;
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
