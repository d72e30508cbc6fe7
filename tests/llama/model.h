/* gpt2, run by llama.cpp. */
#ifndef LPSD_TESTS_LLAMA_MODEL_H
#define LPSD_TESTS_LLAMA_MODEL_H

#include <llama.h>

enum {
    VOCAB = 50257,
    EOS = 50256,
    MAX_PROMPT = 64
};

struct model {
    struct llama_model *weights;
    struct llama_context *context;
    const struct llama_vocab *vocab;
};

/* Starts llama.cpp, with only its errors in the log. */
void backend_start(void);

struct model model_open(void);
void model_close(struct model *model);

/* Starts afresh with `text`, keeping every position's logits. Returns the number of tokens. */
int model_prompt(struct model *model, const char *text, llama_token tokens[MAX_PROMPT]);
void model_feed(struct model *model, llama_token token);

/* One record for each token, as llama_sampler_sample builds them. The next call reuses them. */
llama_token_data_array candidates_from(const float *logits, int vocab);

#endif
