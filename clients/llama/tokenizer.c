/* An lpsd tokenizer from llama.cpp's vocabulary. */
#include "lpsd_adapter.h"

#include <stdlib.h>
#include <string.h>

/* llama.cpp answers a lack of room with the negated size. */
static size_t pieces_measure(const struct llama_vocab *vocab, bool control_is_text)
{
    size_t total = 0;
    char none;
    for (llama_token id = 0; id < llama_vocab_n_tokens(vocab); id++)
        total += (size_t)-llama_token_to_piece(vocab, id, &none, 0, 0, control_is_text);
    return total;
}

static lpsd_code pieces_open(lpsd_sampler *lpsd, const struct llama_vocab *vocab,
                             bool control_is_text, char *bytes, uint32_t *lens, uint32_t *eos,
                             lpsd_tokenizer **tokenizer)
{
    lpsd_tokenizer_source source = {.size = sizeof source,
                                    .token_count = (uint32_t)llama_vocab_n_tokens(vocab),
                                    .token_bytes = (const uint8_t *)bytes,
                                    .token_lens = lens,
                                    .eos = eos};
    for (llama_token id = 0; id < (llama_token)source.token_count; bytes += lens[id++]) {
        if (llama_vocab_is_eog(vocab, id)) {
            eos[source.eos_count++] = (uint32_t)id;
            continue;
        }
        int32_t len = llama_token_to_piece(vocab, id, bytes, INT32_MAX, 0, control_is_text);
        /* llama.cpp's grammars take a NUL for the end of a token's text. */
        if (!control_is_text || !memchr(bytes, 0, (size_t)len))
            lens[id] = (uint32_t)len;
    }
    return lpsd_adapter_relay(lpsd_adapter_thread_error,
                              lpsd_tokenizer_open(lpsd, &source, tokenizer));
}

lpsd_code lpsd_llama_tokenizer(lpsd_sampler *lpsd, const struct llama_vocab *vocab, uint32_t flags,
                               lpsd_tokenizer **tokenizer)
{
    char *error = lpsd_adapter_thread_error;
    error[0] = '\0';
    if (!vocab || llama_vocab_type(vocab) == LLAMA_VOCAB_TYPE_NONE)
        return lpsd_adapter_fail(error, LPSD_INVALID_ARGUMENT, "the model has no vocabulary");
    if (flags & ~LPSD_LLAMA_AS_GRAMMARS)
        return lpsd_adapter_fail(error, LPSD_INVALID_ARGUMENT, "flags: %#x has unknown bits",
                                 flags);
    bool control_is_text = flags & LPSD_LLAMA_AS_GRAMMARS;
    size_t count = (size_t)llama_vocab_n_tokens(vocab);
    char *bytes = malloc(pieces_measure(vocab, control_is_text) + 1);
    uint32_t *lens = calloc(count, sizeof *lens);
    uint32_t *eos = calloc(count, sizeof *eos);
    lpsd_code code = bytes && lens && eos
                         ? pieces_open(lpsd, vocab, control_is_text, bytes, lens, eos, tokenizer)
                         : lpsd_adapter_fail(error, LPSD_NO_MEMORY, "out of memory");
    free(bytes);
    free(lens);
    free(eos);
    return code;
}
