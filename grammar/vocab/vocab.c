#include "grammar/vocab/vocab.h"

#include <math.h>
#include <stdio.h>

#include "core/base/text.h"
#include "grammar/token_name.h"

lpsd_code source_decode(const void *data, size_t size, const char *what, char **text,
                        struct fault *fault)
{
    struct fault cause;
    if (text_decode_exact(data, size, text, &cause) == LPSD_OK)
        return LPSD_OK;
    return fault_set(fault, cause.code == LPSD_NO_MEMORY ? LPSD_NO_MEMORY : LPSD_GRAMMAR_ERROR,
                     "%s: %s", what, cause.message);
}

lpsd_code vocab_parse(const uint8_t *data, size_t size, cJSON **root, struct fault *fault)
{
    char *text = NULL;
    if (source_decode(data, size, "tokenizer.json", &text, fault) != LPSD_OK)
        return fault->code;
    const char *end = text;
    token_names_hide_nuls(text);
    *root = cJSON_ParseWithOpts(text, &end, true);
    size_t line = 1;
    for (const char *at = text; !*root && at < end; at++)
        line += *at == '\n';
    free(text);
    return *root ? LPSD_OK
                 : fault_set(fault, LPSD_GRAMMAR_ERROR,
                             "tokenizer.json is not valid JSON at line %zu", line);
}

/* Notes how tokens turn into text, and returns whether every byte can be written. */
static bool decoder_read(struct vocab *vocab, const cJSON *decoder)
{
    const char *space = "";
    if (json_says(decoder, "type", "Replace") && json_says(decoder, "content", " "))
        space = json_text(json_get(json_get(decoder, "pattern"), "String"));
    else if (json_says(decoder, "type", "Metaspace"))
        space = json_text(json_get(decoder, "replacement"));
    if (*space && strlen(space) < sizeof vocab->space)
        snprintf(vocab->space, sizeof vocab->space, "%s", space);

    vocab->byte_level |= json_says(decoder, "type", "ByteLevel");
    bool known = vocab->byte_level || json_says(decoder, "type", "ByteFallback");
    const cJSON *step;
    cJSON_ArrayForEach (step, json_get(decoder, "decoders"))
        known |= decoder_read(vocab, step);
    return known;
}

/* `added` is the token's entry in added_tokens, if it has one. As in llguidance's own package, one
 * in angle brackets is special whatever the file says. */
static struct token name_read(const struct vocab *vocab, const char *name, const cJSON *added,
                              uint8_t *out)
{
    struct token token = {(uint32_t)vocab->text.size, 0, TOKEN_TEXT};
    size_t size = 1;
    if (added && (json_flag(added, "special") || (*name == '<' && name[strlen(name) - 1] == '>'))) {
        token.kind = TOKEN_SPECIAL;
        out[0] = SPECIAL_MARK;
        size += token_name_plain(name, " ", out + 1);
    } else if (vocab->byte_level) {
        size = token_name_byte_level(name, out);
        if (size == 0 && added)
            size = token_name_plain(name, " ", out);
    } else if (token_name_byte(name) >= 0) {
        token.kind = TOKEN_BYTE;
        out[0] = (uint8_t)token_name_byte(name);
    } else {
        size = token_name_plain(name, vocab->space, out);
    }
    token.size = (uint32_t)size;
    if (size == 0)
        token.kind = TOKEN_SPECIAL;
    return token;
}

static lpsd_code token_check_size(uint32_t id, uint32_t size, struct fault *fault)
{
    if (size > VOCAB_MAX_TOKEN_BYTES)
        return fault_set(fault, LPSD_GRAMMAR_ERROR, "token %u has %u bytes; the limit is %d", id,
                         size, VOCAB_MAX_TOKEN_BYTES);
    return LPSD_OK;
}

struct vocab_reader {
    struct vocab *vocab;
    struct bytes tokens;
    struct fault *fault;
};

static lpsd_code token_add(struct vocab_reader *reader, const char *name, double number,
                           const cJSON *added)
{
    if (!name)
        return fault_set(reader->fault, LPSD_GRAMMAR_ERROR, "tokenizer.json: a token has no text");
    if (isnan(number))
        return fault_set(reader->fault, LPSD_GRAMMAR_ERROR,
                         "tokenizer.json: the id of a token is missing, or is not a number");
    if (!(number >= 0 && number < LPSD_MAX_VOCAB) || number != (uint32_t)number)
        return fault_set(reader->fault, LPSD_GRAMMAR_ERROR,
                         "tokenizer.json: token id %g is not a whole number below %d", number,
                         LPSD_MAX_VOCAB);
    struct vocab *vocab = reader->vocab;
    uint32_t id = (uint32_t)number;
    size_t more = id < vocab->count ? 0 : (id + 1 - vocab->count) * sizeof(struct token);
    if (!bytes_reserve(&reader->tokens, more) || !bytes_reserve(&vocab->text, strlen(name) + 1))
        return fault_set(reader->fault, LPSD_NO_MEMORY, "no memory for the vocabulary");
    memset(bytes_end(&reader->tokens), 0, more);
    reader->tokens.size += more;
    vocab->count = (uint32_t)(reader->tokens.size / sizeof(struct token));

    struct token token = name_read(vocab, name, added, bytes_end(&vocab->text));
    vocab->text.size += token.size;
    ((struct token *)reader->tokens.data)[id] = token;
    return token_check_size(id, token.size, reader->fault);
}

/* A BPE model maps names to ids, and a Unigram model lists [name, score] in the ids' order. */
static lpsd_code tokens_read(struct vocab_reader *reader, const cJSON *root)
{
    const cJSON *names = json_get(json_get(root, "model"), "vocab");
    const cJSON *item;
    lpsd_code code = LPSD_OK;
    uint32_t index = 0;
    cJSON_ArrayForEach (item, names) {
        if (cJSON_IsArray(names))
            code = token_add(reader, cJSON_GetStringValue(item->child), index++, NULL);
        else
            code = token_add(reader, item->string, cJSON_GetNumberValue(item), NULL);
        if (code != LPSD_OK)
            return code;
    }
    cJSON_ArrayForEach (item, json_get(root, "added_tokens")) {
        code = token_add(reader, cJSON_GetStringValue(json_get(item, "content")),
                         cJSON_GetNumberValue(json_get(item, "id")), item);
        if (code != LPSD_OK)
            return code;
    }
    return LPSD_OK;
}

lpsd_code vocab_from_json(const cJSON *root, struct vocab *vocab, struct fault *fault)
{
    *vocab = (struct vocab){.space = " "};
    if (cJSON_GetArraySize(json_get(json_get(root, "model"), "vocab")) == 0)
        return fault_set(fault, LPSD_GRAMMAR_ERROR,
                         "this is not a tokenizer.json: it has no tokens under model.vocab");
    if (!decoder_read(vocab, json_get(root, "decoder")))
        return fault_set(fault, LPSD_GRAMMAR_ERROR,
                         "tokenizer.json has no ByteLevel or ByteFallback decoder, so its tokens' "
                         "bytes are unknown; give them as a list instead");
    struct vocab_reader reader = {vocab, {0}, fault};
    lpsd_code code = tokens_read(&reader, root);
    vocab->tokens = reader.tokens.data;
    if (code != LPSD_OK)
        vocab_free(vocab);
    return code;
}

lpsd_code vocab_from_list(const uint8_t *data, size_t size, const uint32_t *lens, uint32_t count,
                          struct vocab *vocab, struct fault *fault)
{
    *vocab = (struct vocab){.count = count, .tokens = calloc(count, sizeof *vocab->tokens)};
    lpsd_code code = LPSD_OK;
    if (!vocab->tokens || !bytes_append(&vocab->text, data, size))
        code = fault_set(fault, LPSD_NO_MEMORY, "no memory for the vocabulary");
    size_t total = 0;
    for (uint32_t id = 0; code == LPSD_OK && id < count; total += lens[id++]) {
        vocab->tokens[id] =
            (struct token){(uint32_t)total, lens[id], lens[id] > 0 ? TOKEN_TEXT : TOKEN_SPECIAL};
        code = token_check_size(id, lens[id], fault);
    }
    if (code == LPSD_OK && total != size)
        code = fault_set(fault, LPSD_INVALID_ARGUMENT,
                         "token_lens add up to %zu bytes, but token_bytes has %zu", total, size);
    if (code != LPSD_OK)
        vocab_free(vocab);
    return code;
}

void vocab_free(struct vocab *vocab)
{
    free(vocab->tokens);
    bytes_free(&vocab->text);
    memset(vocab, 0, sizeof *vocab);
}
