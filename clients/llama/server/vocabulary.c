#include "clients/llama/server/vocabulary.h"

#include <pthread.h>
#include <string.h>

/* One is enough, since a server's draft model gets no grammar. */
static struct {
    pthread_mutex_t lock;
    const struct llama_vocab *vocab;
    lpsd_tokenizer *tokenizer;
} loaded = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* Needs the lock. */
static void loaded_drop(void)
{
    lpsd_tokenizer_close(loaded.tokenizer);
    loaded.tokenizer = NULL;
    loaded.vocab = NULL;
}

const char *vocabulary_constrain(lpsd_sampler *lpsd, const struct llama_vocab *vocab,
                                 const char *gbnf, lpsd_constraint **constraint)
{
    lpsd_constraint_source source = {
        .size = sizeof source, .kind = LPSD_GBNF, .text = gbnf, .text_len = strlen(gbnf)};
    const char *why = NULL;
    pthread_mutex_lock(&loaded.lock);
    if (loaded.vocab != vocab) {
        loaded_drop();
        if (lpsd_llama_tokenizer(lpsd, vocab, LPSD_LLAMA_AS_GRAMMARS, &loaded.tokenizer) == LPSD_OK)
            loaded.vocab = vocab;
        else
            why = lpsd_llama_error(NULL);
    }
    if (!why && lpsd_constraint_open(loaded.tokenizer, &source, constraint) != LPSD_OK)
        why = lpsd_error_message();
    pthread_mutex_unlock(&loaded.lock);
    return why;
}

void vocabulary_forget(const struct llama_vocab *vocab)
{
    pthread_mutex_lock(&loaded.lock);
    if (loaded.vocab == vocab)
        loaded_drop();
    pthread_mutex_unlock(&loaded.lock);
}
