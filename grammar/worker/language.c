#include "grammar/worker/language.h"

#include "core/base/text.h"

/* For each mask the engine asks for all the text that is forced, and uses only its first token.
 * Spelling no more than this keeps a regex such as a{100000} from costing its length each time. */
#define ENCODED_BYTES ((size_t)4 * VOCAB_MAX_TOKEN_BYTES)

static size_t language_encode(const void *encoder, const uint8_t *text, size_t size,
                              uint32_t *tokens, size_t capacity)
{
    struct bytes spelling = {0};
    if (size > ENCODED_BYTES)
        for (size = ENCODED_BYTES; utf8_continues(text[size]);)
            size--;
    /* The engine cannot be told of a failure, and would trust a part as the whole. */
    if (!encoder_encode(encoder, text, size, &spelling))
        abort();
    size_t count = bytes_tokens(&spelling);
    if (count > 0)
        memcpy(tokens, spelling.data, (count < capacity ? count : capacity) * sizeof *tokens);
    bytes_free(&spelling);
    return count;
}

static lpsd_code eos_read(struct language *language, const uint32_t *eos, uint32_t count,
                          struct fault *fault)
{
    const struct vocab *vocab = &language->vocab;
    language->words = mask_words(vocab->count);
    language->eos_mask = calloc(language->words, sizeof *language->eos_mask);
    language->free_mask = calloc(language->words, sizeof *language->free_mask);
    if (!language->eos_mask || !language->free_mask)
        return fault_set(fault, LPSD_NO_MEMORY, "no memory for a mask");
    language->encodes = language->encoder != NULL;
    for (uint32_t i = 0; i < count; i++) {
        if (eos[i] >= vocab->count)
            return fault_set(fault, LPSD_INVALID_ARGUMENT,
                             "eos[%u] is %u, but the tokenizer has %u ids", i, eos[i],
                             vocab->count);
        language->eos_mask[eos[i] / MASK_WORD_BITS] |= UINT32_C(1) << eos[i] % MASK_WORD_BITS;
        /* The tokenizer would spell some text with it, and so end the output. */
        if (vocab->tokens[eos[i]].kind != TOKEN_SPECIAL)
            language->encodes = false;
    }
    memset(language->byte_tokens, UINT8_MAX, sizeof language->byte_tokens);
    for (uint32_t id = 0; id < vocab->count; id++) {
        if (mask_allows(language->eos_mask, language->words, id))
            continue;
        language->free_mask[id / MASK_WORD_BITS] |= UINT32_C(1) << id % MASK_WORD_BITS;
        if (vocab->tokens[id].kind != TOKEN_SPECIAL && vocab->tokens[id].size == 1)
            language->byte_tokens[*vocab_bytes(vocab, id)] = id;
    }
    return LPSD_OK;
}

/* Lays the tokens end to end. An EOS id is made special, so that no text can allow it. */
static bool tokens_pack(const struct language *language, uint32_t *lens, struct bytes *text)
{
    static const uint8_t MARK = SPECIAL_MARK;
    const struct vocab *vocab = &language->vocab;
    for (uint32_t id = 0; id < vocab->count; id++) {
        const struct token *token = &vocab->tokens[id];
        bool marked =
            token->kind != TOKEN_SPECIAL && mask_allows(language->eos_mask, language->words, id);
        if (!bytes_append(text, &MARK, marked) ||
            !bytes_append(text, vocab_bytes(vocab, id), token->size))
            return false;
        lens[id] = token->size + marked;
    }
    return true;
}

static lpsd_code tokenizer_new(struct language *language, const uint32_t *eos, uint32_t eos_count,
                               struct fault *fault)
{
    lpsd_code code = LPSD_OK;
    struct bytes text = {0};
    uint32_t *lens = calloc(language->vocab.count, sizeof *lens);
    if (lens && tokens_pack(language, lens, &text)) {
        char error[FAULT_MESSAGE_SIZE] = "";
        struct llg_tokenizer_init init = {
            .struct_size = sizeof init,
            .vocab_size = language->vocab.count,
            .tok_eos = eos[0],
            .token_lens = lens,
            .token_bytes = text.data,
            .tokenize_assumes_string = true,
            .tokenize_fn = language->encodes ? language_encode : NULL,
            .use_approximate_greedy_tokenize_fn = !language->encodes,
            .tokenize_user_data = language->encoder,
            .tok_eos_extra = eos + 1,
            .tok_eos_extra_count = eos_count - 1,
        };
        language->tokenizer = language->engine.new_tokenizer_v2(&init, error, sizeof error);
        if (!language->tokenizer)
            code = fault_set(fault, LPSD_GRAMMAR_ERROR, "the tokenizer was refused: %s", error);
    } else {
        code = fault_set(fault, LPSD_NO_MEMORY, "no memory for the vocabulary");
    }
    bytes_free(&text);
    free(lens);
    return code;
}

static lpsd_code language_read_file(struct language *language, const uint8_t *text, size_t size,
                                    struct fault *fault)
{
    cJSON *root;
    uint32_t least = 0;
    for (uint32_t i = 0; i < language->eos_count; i++)
        least = language->eos[i] >= least ? language->eos[i] + 1 : least;
    lpsd_code code = vocab_from_file(text, size, least, &language->vocab, &root, fault);
    if (code == LPSD_OK)
        code = encoder_new(&language->vocab, root, &language->encoder, fault);
    cJSON_Delete(root);
    return code;
}

lpsd_code language_load(struct language *language, const struct source_header *source,
                        struct fault *fault)
{
    const uint32_t *eos = (const uint32_t *)(source + 1);
    const uint32_t *lens = eos + source->eos_count;
    const uint8_t *text = (const uint8_t *)(lens + source->len_count);
    language->eos_count = source->eos_count;
    memcpy(language->eos, eos, source->eos_count * sizeof *eos);
    lpsd_code code = source->len_count > 0
                         ? vocab_from_list(text, source->text_len, lens, source->len_count,
                                           &language->vocab, fault)
                         : language_read_file(language, text, source->text_len, fault);
    if (code == LPSD_OK)
        code = eos_read(language, eos, source->eos_count, fault);
    return code == LPSD_OK ? tokenizer_new(language, eos, source->eos_count, fault) : code;
}
