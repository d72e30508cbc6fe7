#include "clients/llama/server/breakers.h"

/* The first two are llama.cpp's limits. */
enum {
    MAX_BREAKER_BYTES = 40,
    MAX_TAIL_TOKENS = 20,
    MAX_WORD_BYTES = 4096
};

static bool sequence_append(struct bytes *ids, const struct llama_vocab *vocab, llama_token head,
                            const char *rest, size_t rest_len)
{
    llama_token sequence[2 * MAX_BREAKER_BYTES] = {head};
    int32_t room = sizeof sequence / sizeof *sequence - 1;
    int32_t tail =
        rest_len ? llama_tokenize(vocab, rest, (int32_t)rest_len, sequence + 1, room, false, false)
                 : 0;
    if (tail < 0)
        return false;
    size_t len = 1 + (size_t)(tail < MAX_TAIL_TOKENS ? tail : MAX_TAIL_TOKENS);
    sequence[len] = -1;
    return bytes_append(ids, sequence, (len + 1) * sizeof *sequence);
}

static bool word_match(struct bytes *ids, const struct llama_vocab *vocab, llama_token id,
                       const char *word, size_t word_len, const char *breaker)
{
    size_t len = breaker ? strnlen(breaker, MAX_BREAKER_BYTES) : 0;
    if (len > 0 && memmem(word, word_len, breaker, len))
        return sequence_append(ids, vocab, id, "", 0);
    for (size_t shared = 1; shared < len && shared <= word_len; shared++)
        if (memcmp(word + word_len - shared, breaker, shared) == 0 &&
            !sequence_append(ids, vocab, id, breaker + shared, len - shared))
            return false;
    return true;
}

bool breakers_find(const struct llama_vocab *vocab, const char *const *texts, size_t count,
                   struct bytes *ids)
{
    int32_t size = texts && count ? llama_vocab_n_tokens(vocab) : 0;
    for (llama_token id = 0; id < size; id++) {
        char word[MAX_WORD_BYTES];
        int32_t len = llama_detokenize(vocab, &id, 1, word, sizeof word, false, true);
        for (size_t i = 0; i < count; i++)
            if (len < 0 || !word_match(ids, vocab, id, word, (size_t)len, texts[i]))
                return false;
    }
    return true;
}
