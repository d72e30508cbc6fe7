#include "clients/llama/server/triggers.h"

#include <ctype.h>

#define REGEX_MARKS "^$.|?*+()[]{}"
#define NO_MEMORY "out of memory"

static const char *word_read(struct bytes *words, const char *pattern)
{
    if (!*pattern)
        return "a trigger is empty";
    for (const char *at = pattern; *at; at++) {
        bool escaped = *at == '\\';
        at += escaped;
        if (escaped ? !ispunct((unsigned char)*at) : strchr(REGEX_MARKS, *at) != NULL)
            return "a trigger is a regex, not a word or a token";
        if (!bytes_append(words, at, 1))
            return NO_MEMORY;
    }
    return bytes_append(words, "", 1) ? NULL : NO_MEMORY;
}

const char *triggers_read(struct triggers *triggers, const char *const *patterns,
                          size_t pattern_count, const llama_token *tokens, size_t token_count)
{
    const char *why =
        bytes_append(&triggers->tokens, tokens, token_count * sizeof *tokens) ? NULL : NO_MEMORY;
    for (size_t i = 0; !why && i < pattern_count; i++)
        why = word_read(&triggers->words, patterns[i]);
    return why;
}

const char *triggers_copy(struct triggers *copy, const struct triggers *triggers)
{
    bool copied = bytes_append(&copy->words, triggers->words.data, triggers->words.size) &&
                  bytes_append(&copy->tokens, triggers->tokens.data, triggers->tokens.size);
    return copied ? NULL : NO_MEMORY;
}

void triggers_free(struct triggers *triggers)
{
    bytes_free(&triggers->words);
    bytes_free(&triggers->tokens);
}

/* llama.cpp answers a lack of room with the negated size. */
static size_t piece_size(const struct llama_vocab *vocab, llama_token token)
{
    char none;
    return (size_t)-llama_token_to_piece(vocab, token, &none, 0, 0, true);
}

static bool piece_append(struct bytes *text, const struct llama_vocab *vocab, llama_token token)
{
    size_t size = piece_size(vocab, token);
    if (!bytes_reserve(text, size))
        return false;
    llama_token_to_piece(vocab, token, bytes_end(text), (int32_t)size, 0, true);
    text->size += size;
    return true;
}

/* The token whose text is this byte, or LLAMA_TOKEN_NULL. */
static llama_token byte_token(const struct llama_vocab *vocab, char byte)
{
    for (llama_token id = 0; id < llama_vocab_n_tokens(vocab); id++) {
        char text;
        if (llama_token_to_piece(vocab, id, &text, 1, 0, true) == 1 && text == byte)
            return id;
    }
    return LLAMA_TOKEN_NULL;
}

/* The offset of a word in the text, or SIZE_MAX. As in llama.cpp, the first listed word wins. */
static size_t words_find(const struct bytes *words, const struct bytes *text)
{
    for (size_t at = 0; at < words->size;) {
        const char *word = (const char *)words->data + at;
        const char *found = memmem(text->data, text->size, word, strlen(word));
        if (found)
            return (size_t)(found - (const char *)text->data);
        at += strlen(word) + 1;
    }
    return SIZE_MAX;
}

/* Spells `text`, which is that of the tokens, from the offset `from` on. A token that starts before
 * that offset gives way to the tokens of its remaining bytes. */
static const char *text_spell(const struct llama_vocab *vocab, const llama_token *tokens,
                              size_t count, const char *text, size_t from, struct bytes *ids)
{
    for (size_t i = 0, begin = 0, end; i < count; i++, begin = end) {
        end = begin + piece_size(vocab, tokens[i]);
        if (begin >= from && !bytes_append(ids, &tokens[i], sizeof *tokens))
            return NO_MEMORY;
        for (size_t at = from; begin < from && at < end; at++) {
            llama_token id = byte_token(vocab, text[at]);
            if (id == LLAMA_TOKEN_NULL)
                return "a trigger starts inside a token, and no token spells the rest";
            if (!bytes_append(ids, &id, sizeof id))
                return NO_MEMORY;
        }
    }
    return NULL;
}

const char *triggers_find(const struct triggers *triggers, const struct llama_vocab *vocab,
                          const struct bytes *output, struct bytes *start)
{
    const llama_token *tokens = output->data;
    size_t count = bytes_tokens(output);
    size_t first = count - 1;
    for (size_t i = 0; i < bytes_tokens(&triggers->tokens); i++)
        if (((const llama_token *)triggers->tokens.data)[i] == tokens[first])
            return bytes_append(start, &tokens[first], sizeof *tokens) ? NULL : NO_MEMORY;

    /* A word that ends in the last token starts less than words.size bytes before it. */
    for (size_t before = 0; first > 0 && before < triggers->words.size;)
        before += piece_size(vocab, tokens[--first]);
    struct bytes text = {0};
    const char *why = bytes_reserve(&text, 0) ? NULL : NO_MEMORY;
    for (size_t i = first; !why && i < count; i++)
        why = piece_append(&text, vocab, tokens[i]) ? NULL : NO_MEMORY;
    size_t from = why ? SIZE_MAX : words_find(&triggers->words, &text);
    if (from != SIZE_MAX)
        why = text_spell(vocab, tokens + first, count - first, text.data, from, start);
    bytes_free(&text);
    return why;
}
