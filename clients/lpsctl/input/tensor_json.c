/* Nested JSON arrays as a tensor. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "clients/lpsctl/base/choice.h"
#include "clients/lpsctl/base/errors.h"
#include "clients/lpsctl/input/scanner.h"
#include "clients/lpsctl/input/tensor.h"
#include "core/base/bytes.h"
#include "lpsd.h"

/* Padding rows to the longest may cost this many cells more than the text held. */
#define MAX_PADDING (UINT64_C(1) << 24)
#define UNKNOWN UINT32_MAX

union cell {
    double real;
    int64_t integer;
};

/* Depth 0 is the text itself, a list without brackets. It is dropped if it has one entry. */
struct json_reader {
    struct scanner scanner;
    const struct tensor_rules *rules;
    lpsd_type type; /* the narrowest of U8, I64, U64 and F64 that holds the cells so far */
    struct bytes cells;
    struct bytes lens;   /* of each list that holds numbers or nothing */
    uint32_t leaf_depth; /* of those lists */
    uint32_t shape[TENSOR_MAX_DIMS];
    bool uneven;
};

static lpsd_code reader_store(struct json_reader *reader, struct number number)
{
    union cell *cells = reader->cells.data;
    if (number.type == LPSD_U64 && reader->rules->saturates)
        number = (struct number){LPSD_I64, .integer = INT64_MAX};
    if (number.type == LPSD_U64 && !reader->rules->wraps)
        number = (struct number){LPSD_F64, .real = number_real(number)};
    if (number.type == LPSD_F64 && reader->type != LPSD_F64) {
        for (size_t i = 0; i < reader->cells.size / sizeof *cells; i++)
            cells[i].real = number_real((struct number){reader->type, .integer = cells[i].integer});
        reader->type = LPSD_F64;
    } else if (reader->type == LPSD_U8 || (reader->type == LPSD_I64 && number.type == LPSD_U64)) {
        reader->type = number.type;
    }
    union cell cell = {.integer = number.integer};
    if (reader->type == LPSD_F64)
        cell.real = number_real(number);
    return append_or_fail(&reader->cells, &cell, sizeof cell, reader->scanner.fault);
}

static lpsd_code reader_number(struct json_reader *reader)
{
    struct scanner *scanner = &reader->scanner;
    const struct tensor_rules *rules = reader->rules;
    const char *start = scanner->at;
    char word[WORD_SIZE];
    TRY(scanner_word(scanner, word));
    struct number number = {.type = LPSD_I64};
    if (rules->name_of) {
        number.integer = choice_find(rules->name_of, word);
        if (number.integer >= 0)
            return reader_store(reader, number);
    } else if (rules->entropy && (word_is_null(word) || strcmp(word, "random") == 0)) {
        number.integer = (int64_t)lpsd_random_seed();
        return reader_store(reader, number);
    } else if (word_to_number(word, &number)) {
        return reader_store(reader, number);
    }

    scanner->at = start;
    char choices[CHOICES_TEXT_SIZE];
    if (rules->name_of)
        return scanner_expected(scanner, choices_text(rules->name_of, choices));
    if (word_is_null(word))
        return refuse(scanner->fault, "null is not a number; some programs write it for NaN and "
                                      "for infinities, which must be NaN or -Infinity here");
    return scanner_expected(scanner, "a number");
}

static lpsd_code reader_mark_leaf(struct json_reader *reader, uint32_t depth)
{
    if (reader->leaf_depth == UNKNOWN)
        reader->leaf_depth = depth;
    if (reader->leaf_depth == depth)
        return LPSD_OK;
    return refuse(reader->scanner.fault, "numbers and lists are mixed at one level");
}

static lpsd_code reader_end_list(struct json_reader *reader, uint32_t depth, uint32_t len)
{
    if (len == 0)
        TRY(reader_mark_leaf(reader, depth));
    bool leaf = depth == reader->leaf_depth;
    uint32_t *extent = &reader->shape[depth];
    if (*extent != UNKNOWN && *extent != len) {
        if (!leaf || !reader->rules->ragged)
            return refuse(reader->scanner.fault,
                          "the array is ragged: this list has %" PRIu32
                          " entries, and those before it %" PRIu32,
                          len, *extent);
        reader->uneven = true;
    }
    if (*extent == UNKNOWN || len > *extent)
        *extent = len;
    return leaf ? append_or_fail(&reader->lens, &len, sizeof len, reader->scanner.fault) : LPSD_OK;
}

static lpsd_code reader_list(struct json_reader *reader, uint32_t depth);

static lpsd_code reader_entry(struct json_reader *reader, uint32_t depth)
{
    struct scanner *scanner = &reader->scanner;
    bool null = reader->rules->ragged && scanner_take_null(scanner);
    if (!null && !scanner_take(scanner, '[')) {
        TRY(reader_number(reader));
        return reader_mark_leaf(reader, depth);
    }
    if (depth + 1 == TENSOR_MAX_DIMS)
        return refuse(scanner->fault, "lists are nested more than %" PRIu32 " deep", depth);
    return null ? reader_end_list(reader, depth + 1, 0) : reader_list(reader, depth + 1);
}

static lpsd_code reader_list(struct json_reader *reader, uint32_t depth)
{
    struct scanner *scanner = &reader->scanner;
    uint32_t len = 0;
    while (!scanner_take(scanner, ']')) {
        TRY(reader_entry(reader, depth));
        len++;
        if (!scanner_take(scanner, ',') && scanner_peek(scanner) != ']')
            return scanner_expected(scanner, "',' or ']'");
    }
    return reader_end_list(reader, depth, len);
}

/* One value, one list on each line, or the entries of a list without its brackets. */
static lpsd_code reader_sequence(struct json_reader *reader)
{
    struct scanner *scanner = &reader->scanner;
    bool bare = reader->rules->bare;
    uint32_t len = 0;
    while (scanner_peek(scanner)) {
        if (len > 0 && !bare && scanner_peek(scanner) != '[')
            return reader->leaf_depth == 0
                       ? refuse(scanner->fault, "it looks like CSV or plain text; give a .npy "
                                                "file, or JSON with each row in brackets")
                       : scanner_expected(scanner, "the end");
        if (len > 0 && bare && !scanner_take(scanner, ','))
            return scanner_expected(scanner, "','");
        TRY(reader_entry(reader, 0));
        len++;
    }
    return reader_end_list(reader, 0, len);
}

static lpsd_code reader_object(struct json_reader *reader)
{
    struct scanner *scanner = &reader->scanner;
    const char *wanted = reader->rules->member ? reader->rules->member : "values";
    const char *first = NULL;
    const char *named = NULL;
    size_t members = 0;
    for (; !scanner_take(scanner, '}'); members++) {
        char key[WORD_SIZE];
        TRY(scanner_word(scanner, key));
        if (!scanner_take(scanner, ':'))
            return scanner_expected(scanner, "':'");
        if (strcmp(key, wanted) == 0 && named)
            return refuse(scanner->fault, "\"%s\" appears twice", wanted);
        first = first ? first : scanner->at;
        named = strcmp(key, wanted) == 0 ? scanner->at : named;
        TRY(scanner_skip(scanner));
        if (!scanner_take(scanner, ',') && scanner_peek(scanner) != '}')
            return scanner_expected(scanner, "',' or '}'");
    }
    if (scanner_peek(scanner))
        return scanner_expected(scanner, "the end");
    if (!named && members != 1)
        return refuse(scanner->fault, "the object has no member \"%s\"", wanted);
    scanner->at = named ? named : first;
    TRY(reader_entry(reader, 0));
    return reader_end_list(reader, 0, 1);
}

static lpsd_code reader_pad(struct json_reader *reader, struct tensor *tensor)
{
    const union cell *from = reader->cells.data;
    size_t count = tensor_count(tensor);
    if (count - reader->cells.size / sizeof *from > MAX_PADDING)
        return refuse(reader->scanner.fault, "its %" PRIu32 " lists differ too much in length",
                      tensor->rows);
    union cell *to = calloc(count + 1, sizeof *to);
    if (!to)
        return out_of_memory(reader->scanner.fault);
    tensor->data = to;
    tensor->lens = reader->lens.data;
    reader->lens.data = NULL;
    union cell padding = {.integer = -1};
    if (tensor->type == LPSD_F64)
        padding.real = -1;
    for (uint32_t row = 0; row < tensor->rows; row++)
        for (uint32_t col = 0; col < tensor->cols; col++)
            *to++ = col < tensor->lens[row] ? *from++ : padding;
    return LPSD_OK;
}

static lpsd_code reader_finish(struct json_reader *reader, struct tensor *tensor)
{
    for (uint32_t depth = reader->shape[0] == 1; depth <= reader->leaf_depth; depth++)
        tensor->shape[tensor->dims++] = reader->shape[depth];
    TRY(tensor_measure(tensor, reader->scanner.fault));
    tensor->boolean = reader->type == LPSD_U8 && reader->cells.size > 0;
    tensor->type = reader->type == LPSD_U8 ? LPSD_I64 : reader->type;
    if (reader->uneven)
        return reader_pad(reader, tensor);
    TRY(append_or_fail(&reader->cells, NULL, 0, reader->scanner.fault));
    tensor->data = reader->cells.data;
    reader->cells.data = NULL;
    return LPSD_OK;
}

lpsd_code tensor_parse_json(const char *text, const struct tensor_rules *rules,
                            struct tensor *tensor, struct fault *fault)
{
    *tensor = (struct tensor){0};
    struct json_reader reader = {
        .scanner = {text, text, fault}, .rules = rules, .type = LPSD_U8, .leaf_depth = UNKNOWN};
    memset(reader.shape, 0xff, sizeof reader.shape);
    if (!scanner_peek(&reader.scanner) && !rules->bare)
        return refuse(fault, "it is empty");
    lpsd_code code =
        scanner_take(&reader.scanner, '{') ? reader_object(&reader) : reader_sequence(&reader);
    if (!rules->bare)
        code = scanner_locate(&reader.scanner, code);
    if (code == LPSD_OK)
        code = reader_finish(&reader, tensor);
    free(reader.cells.data);
    free(reader.lens.data);
    return code;
}
