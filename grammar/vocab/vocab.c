#include "grammar/vocab/vocab.h"

#include <math.h>
#include <stdio.h>

#include "core/base/text.h"
#include "grammar/token_name.h"
#include "grammar/vocab/ranks.h"

lpsd_code source_decode(const void *data, size_t size, const char *what, char **text,
                        struct fault *fault)
{
    struct fault cause;
    if (text_decode_exact(data, size, text, &cause) == LPSD_OK)
        return LPSD_OK;
    return fault_set(fault, cause.code == LPSD_NO_MEMORY ? LPSD_NO_MEMORY : LPSD_GRAMMAR_ERROR,
                     "%s: %s", what, cause.message);
}

static lpsd_code json_parse(char *text, cJSON **root, struct fault *fault)
{
    const char *end = text;
    token_names_hide_nuls(text);
    *root = cJSON_ParseWithOpts(text, &end, true);
    size_t line = 1;
    for (const char *at = text; !*root && at < end; at++)
        line += *at == '\n';
    return *root ? LPSD_OK
                 : fault_set(fault, LPSD_GRAMMAR_ERROR,
                             "tokenizer.json is not valid JSON at line %zu", line);
}

/* The text that a step turns into a space, or "" if it does something else. */
static const char *space_of(const cJSON *step)
{
    const cJSON *pattern = json_get(step, "pattern");
    const char *regex = json_text(json_get(pattern, "Regex"));
    if (json_says(step, "type", "Metaspace"))
        return json_text(json_get(step, "replacement"));
    if (!json_says(step, "type", "Replace") || !json_says(step, "content", " "))
        return "";
    return *regex && !strpbrk(regex, "\\^$.|?*+()[]{}") ? regex
                                                        : json_text(json_get(pattern, "String"));
}

/* Notes how tokens turn into text. Returns a step that is not understood, or NULL. */
static const cJSON *decoder_read(struct vocab *vocab, const cJSON *step, bool *fused)
{
    const char *space = space_of(step);
    if (json_says(step, "type", "Sequence")) {
        const cJSON *inner;
        const cJSON *unknown = NULL;
        cJSON_ArrayForEach (inner, json_get(step, "decoders"))
            unknown = unknown ? unknown : decoder_read(vocab, inner, fused);
        return unknown;
    }
    if (json_says(step, "type", "ByteLevel")) {
        *fused = vocab->byte_level = true;
    } else if (json_says(step, "type", "ByteFallback")) {
        vocab->byte_fallback = true;
    } else if (json_says(step, "type", "Fuse")) {
        *fused = true;
    } else if (json_says(step, "type", "Strip")) {
        /* Once the tokens are fused, it trims only the ends of a whole text. */
        return *fused && json_says(step, "content", " ") ? NULL : step;
    } else if (*space && strlen(space) < sizeof vocab->space &&
               (*vocab->space == ' ' || strcmp(space, vocab->space) == 0)) {
        snprintf(vocab->space, sizeof vocab->space, "%s", space);
        vocab->drops_first_space |= json_says(step, "type", "Metaspace") &&
                                    !json_says(step, "prepend_scheme", "never") &&
                                    !cJSON_IsFalse(json_get(step, "add_prefix_space"));
    } else {
        return step;
    }
    return vocab->byte_level && *vocab->space != ' ' ? step : NULL;
}

/* `added` is the token's entry in added_tokens, if it has one. As in llguidance's own package, one
 * in angle brackets is special whatever the file says. */
static struct token name_read(const struct vocab *vocab, const char *name, const cJSON *added,
                              uint8_t *out)
{
    struct token token = {.kind = TOKEN_TEXT};
    size_t size = 1;
    if (added && (json_flag(added, "special") || (*name == '<' && name[strlen(name) - 1] == '>'))) {
        token.kind = TOKEN_SPECIAL;
        token.decodes_to_name = !json_flag(added, "special");
        out[0] = SPECIAL_MARK;
        size += token_name_plain(name, " ", out + 1);
    } else if (vocab->byte_level) {
        size = token_name_byte_level(name, out);
        if (size == 0 && added)
            size = token_name_plain(name, " ", out);
    } else if (vocab->byte_fallback && token_name_byte(name) >= 0) {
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

static lpsd_code memory_refuse(struct fault *fault)
{
    return fault_set(fault, LPSD_NO_MEMORY, "no memory for the vocabulary");
}

uint8_t *vocab_reserve(struct vocab *vocab, size_t size, struct fault *fault)
{
    if (bytes_reserve(&vocab->text, size))
        return bytes_end(&vocab->text);
    memory_refuse(fault);
    return NULL;
}

/* The new ids are special, and have no name. */
static bool vocab_widen(struct vocab *vocab, uint32_t count)
{
    size_t more = count > vocab->count ? (count - vocab->count) * sizeof(struct token) : 0;
    if (!bytes_reserve(&vocab->token_memory, more))
        return false;
    memset(bytes_end(&vocab->token_memory), 0, more);
    vocab->token_memory.size += more;
    vocab->tokens = vocab->token_memory.data;
    vocab->count = (uint32_t)(vocab->token_memory.size / sizeof(struct token));
    return true;
}

lpsd_code vocab_put(struct vocab *vocab, double id, struct token token, struct fault *fault)
{
    if (isnan(id))
        return fault_set(fault, LPSD_GRAMMAR_ERROR,
                         "the id of a token is missing, or is not a number");
    if (!(id >= 0 && id < LPSD_MAX_VOCAB) || id != (uint32_t)id)
        return fault_set(fault, LPSD_GRAMMAR_ERROR, "token id %g is not a whole number below %d",
                         id, LPSD_MAX_VOCAB);
    if (!vocab_widen(vocab, (uint32_t)id + 1))
        return memory_refuse(fault);
    token.start = (uint32_t)vocab->text.size;
    vocab->text.size += token.size;
    vocab->tokens[(uint32_t)id] = token;
    return token_check_size((uint32_t)id, token.size, fault);
}

static lpsd_code token_add(struct vocab *vocab, const char *name, double id, const cJSON *added,
                           struct fault *fault)
{
    if (!name)
        return fault_set(fault, LPSD_GRAMMAR_ERROR, "tokenizer.json: a token has no text");
    uint8_t *room = vocab_reserve(vocab, strlen(name) + 1, fault);
    return room ? vocab_put(vocab, id, name_read(vocab, name, added, room), fault) : fault->code;
}

/* A BPE model maps names to ids, and a Unigram model lists [name, score] in the ids' order. */
static lpsd_code tokens_read(struct vocab *vocab, const cJSON *root, struct fault *fault)
{
    const cJSON *names = json_get(json_get(root, "model"), "vocab");
    const cJSON *item;
    lpsd_code code = LPSD_OK;
    uint32_t index = 0;
    cJSON_ArrayForEach (item, names) {
        if (cJSON_IsArray(names))
            code = token_add(vocab, cJSON_GetStringValue(item->child), index++, NULL, fault);
        else
            code = token_add(vocab, item->string, cJSON_GetNumberValue(item), NULL, fault);
        if (code != LPSD_OK)
            return code;
    }
    cJSON_ArrayForEach (item, json_get(root, "added_tokens")) {
        code = token_add(vocab, cJSON_GetStringValue(json_get(item, "content")),
                         cJSON_GetNumberValue(json_get(item, "id")), item, fault);
        if (code != LPSD_OK)
            return code;
    }
    return LPSD_OK;
}

static lpsd_code json_read(const cJSON *root, struct vocab *vocab, struct fault *fault)
{
    if (ranks_is_tekken(root))
        return ranks_read_tekken(root, vocab, fault);
    if (cJSON_GetArraySize(json_get(json_get(root, "model"), "vocab")) == 0)
        return fault_set(fault, LPSD_GRAMMAR_ERROR,
                         "this is not a tokenizer.json: it has no tokens under model.vocab");
    const cJSON *unknown = decoder_read(vocab, json_get(root, "decoder"), &(bool){false});
    if (!vocab->byte_level && !vocab->byte_fallback && *vocab->space == ' ')
        return fault_set(
            fault, LPSD_GRAMMAR_ERROR,
            "tokenizer.json has no ByteLevel, ByteFallback or Metaspace decoder, so its "
            "tokens' bytes are unknown; give them as a list instead");
    if (unknown)
        return fault_set(fault, LPSD_GRAMMAR_ERROR,
                         "tokenizer.json's decoder has a step \"%.40s\" that lpsd does not "
                         "understand; give the tokens' bytes as a list instead",
                         json_text(json_get(unknown, "type")));
    vocab->drops_first_space &= !vocab->byte_fallback;
    return tokens_read(vocab, root, fault);
}

lpsd_code vocab_from_file(const uint8_t *data, size_t size, uint32_t least, struct vocab *vocab,
                          cJSON **root, struct fault *fault)
{
    char *text = NULL;
    *vocab = (struct vocab){.space = " "};
    *root = NULL;
    lpsd_code code = source_decode(data, size, "tokenizer.json", &text, fault);
    if (code == LPSD_OK && token_name_ranked_line(text, &(size_t){0}, &(double){0})) {
        code = ranks_read_tiktoken(text, vocab, fault);
        if (code == LPSD_OK && least <= LPSD_MAX_VOCAB && !vocab_widen(vocab, least))
            code = memory_refuse(fault);
    } else if (code == LPSD_OK) {
        code = json_parse(text, root, fault);
    }
    free(text);
    if (*root)
        code = json_read(*root, vocab, fault);
    for (uint32_t id = 0; code == LPSD_OK && id < vocab->count; id++)
        /* NOLINTNEXTLINE(clang-analyzer-core.Undefined*): vocab_widen zeroes what it adds. */
        if (vocab->tokens[id].kind == TOKEN_SPECIAL && vocab->tokens[id].size > 1 &&
            !bytes_append(&vocab->named, &id, sizeof id))
            code = memory_refuse(fault);
    if (code != LPSD_OK)
        vocab_free(vocab);
    return code;
}

lpsd_code vocab_from_list(const uint8_t *data, size_t size, const uint32_t *lens, uint32_t count,
                          struct vocab *vocab, struct fault *fault)
{
    *vocab = (struct vocab){0};
    lpsd_code code = LPSD_OK;
    if (!vocab_widen(vocab, count) || !bytes_append(&vocab->text, data, size))
        code = memory_refuse(fault);
    size_t total = 0;
    for (uint32_t id = 0; code == LPSD_OK && id < count; total += lens[id++]) {
        vocab->tokens[id] = (struct token){(uint32_t)total, lens[id],
                                           lens[id] > 0 ? TOKEN_TEXT : TOKEN_SPECIAL, false};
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
    bytes_free(&vocab->token_memory);
    bytes_free(&vocab->named);
    bytes_free(&vocab->text);
    memset(vocab, 0, sizeof *vocab);
}
