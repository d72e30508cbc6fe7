#include "tests/llama/model.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>

static void log_errors(enum ggml_log_level level, const char *text, void *unused)
{
    (void)unused;
    if (level == GGML_LOG_LEVEL_ERROR)
        fputs(text, stderr);
}

void backend_start(void)
{
    llama_log_set(log_errors, NULL);
    llama_backend_init();
}

struct model model_open(void)
{
    backend_start();
    struct model model = {llama_model_load_from_file(GGUF_PATH, llama_model_default_params()), NULL,
                          NULL};
    cr_assert_not_null(model.weights, "cannot load %s", GGUF_PATH);
    struct llama_context_params params = llama_context_default_params();
    params.n_threads = params.n_threads_batch = 1;
    model.context = llama_init_from_model(model.weights, params);
    cr_assert_not_null(model.context);
    model.vocab = llama_model_get_vocab(model.weights);
    cr_assert_eq(llama_vocab_n_tokens(model.vocab), VOCAB);
    return model;
}

void model_close(struct model *model)
{
    llama_free(model->context);
    llama_model_free(model->weights);
}

int model_prompt(struct model *model, const char *text, llama_token tokens[MAX_PROMPT])
{
    int count =
        llama_tokenize(model->vocab, text, (int)strlen(text), tokens, MAX_PROMPT, false, false);
    cr_assert_gt(count, 0);
    int8_t wanted[MAX_PROMPT];
    memset(wanted, 1, sizeof wanted);
    struct llama_batch batch = llama_batch_get_one(tokens, count);
    batch.logits = wanted;
    llama_memory_clear(llama_get_memory(model->context), true);
    cr_assert_eq(llama_decode(model->context, batch), 0);
    return count;
}

void model_feed(struct model *model, llama_token token)
{
    cr_assert_eq(llama_decode(model->context, llama_batch_get_one(&token, 1)), 0);
}

llama_token_data_array candidates_from(const float *logits, int vocab)
{
    static llama_token_data records[VOCAB];
    for (int id = 0; id < vocab; id++)
        records[id] = (llama_token_data){id, logits[id], 0};
    return (llama_token_data_array){records, (size_t)vocab, -1, false};
}
