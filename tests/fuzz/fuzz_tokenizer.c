/* A tokenizer.json or a list of tokens, as the grammar worker reads it and spells text with it. */
#include "grammar/vocab/encoder.h"
#include "tests/fuzz/fuzz.h"

#define LIST_TOKENS 4

/* The tokens must spell the text, or a beginning of it. */
static void check_spelling(const struct vocab *vocab, const struct encoder *encoder)
{
    static const uint8_t TEXT[] = "the hat, the 12 h\xc3\xa4ts\n {\"a\": <s>}";
    struct bytes tokens = {0};
    REQUIRE(encoder_encode(encoder, TEXT, sizeof TEXT - 1, &tokens));
    size_t spelt = 0;
    for (uint32_t i = 0; i < bytes_tokens(&tokens); i++) {
        uint32_t id = ((const uint32_t *)tokens.data)[i];
        REQUIRE(id < vocab->count);
        size_t size = vocab->tokens[id].size;
        REQUIRE(spelt + size < sizeof TEXT);
        REQUIRE(memcmp(TEXT + spelt, vocab_bytes(vocab, id), size) == 0);
        spelt += size;
    }
    bytes_free(&tokens);
}

static void vocab_exercise(struct vocab *vocab, const cJSON *root)
{
    for (uint32_t id = 0; id < vocab->count; id++)
        REQUIRE((size_t)vocab->tokens[id].start + vocab->tokens[id].size <= vocab->text.size);
    struct encoder *encoder = NULL;
    struct fault fault = {0};
    if (root && accepted(encoder_new(vocab, root, &encoder, &fault), &fault) && encoder)
        check_spelling(vocab, encoder);
    encoder_free(encoder);
    vocab_free(vocab);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct vocab vocab;
    struct fault fault = {0};
    cJSON *root = NULL;
    if (accepted(vocab_from_file(data, size, 0, &vocab, &root, &fault), &fault))
        vocab_exercise(&vocab, root);
    cJSON_Delete(root);

    uint32_t lens[LIST_TOKENS];
    if (size < sizeof lens)
        return 0;
    memcpy(lens, data, sizeof lens);
    if (accepted(vocab_from_list(data + sizeof lens, size - sizeof lens, lens, LIST_TOKENS, &vocab,
                                 &fault),
                 &fault))
        vocab_exercise(&vocab, NULL);
    return 0;
}
