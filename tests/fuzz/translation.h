/* What the targets of the grammars' translation share. */
#ifndef LPSD_TESTS_FUZZ_TRANSLATION_H
#define LPSD_TESTS_FUZZ_TRANSLATION_H

#include "grammar/translate/translate.h"
#include "tests/fuzz/fuzz.h"

/* Stands in for an engine that refuses most schemas, so that every pass is tried. */
static inline bool takes_few(const void *context, const char *schema)
{
    (void)context;
    return strlen(schema) % 4 == 0;
}

/* The input's first byte chooses the settings, and the rest is the grammar. */
static inline int translation_fuzz(uint32_t kind, const uint8_t *data, size_t size)
{
    static const char TOKENIZER[] =
        "{\"decoder\": {\"type\": \"ByteLevel\"}, \"model\": {\"vocab\": {\"a\": 1, \"b\": 2}},"
        " \"added_tokens\": [{\"id\": 0, \"content\": \"<e>\", \"special\": true},"
        " {\"id\": 3, \"content\": \"<t>\"}, {\"id\": 4, \"content\": \"[ARGS]\", \"special\": "
        "true}]}";
    static struct vocab vocab;
    struct fault fault = {0};
    cJSON *root = NULL;
    if (vocab.count == 0)
        REQUIRE(vocab_from_file((const uint8_t *)TOKENIZER, sizeof TOKENIZER - 1, 0, &vocab, &root,
                                &fault) == LPSD_OK);
    cJSON_Delete(root);
    char *text = NULL;
    if (size == 0 || !accepted(source_decode(data + 1, size - 1, "it", &text, &fault), &fault))
        return 0;
    struct translation_request request = {
        .kind = kind,
        .text = text,
        .settings = {.flags = data[0] & LPSD_CONSTRAINT_LENIENT, .tool_format = data[0] >> 1 & 3},
        .vocab = &vocab,
        .eos_mask = &(uint32_t){1},
        .engine_takes = data[0] & 8 ? takes_few : NULL};
    struct translation result;
    if (accepted(translate(&request, &result, &fault), &fault))
        REQUIRE(strlen(result.text.data) + 1 == result.text.size &&
                result.warnings.size < LPSD_MAX_WARNINGS);
    translation_free(&result);
    free(text);
    return 0;
}

#endif
