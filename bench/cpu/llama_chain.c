/* llama.cpp's own sampler chain over rows of logits, driven as llama_sampler_sample drives it. */
#include <llama.h>
#include <stdlib.h>

struct chain {
    struct llama_sampler *sampler;
    llama_token_data candidates[];
};

struct chain *chain_of(int32_t vocab, struct llama_sampler *const *steps, size_t count);
void chain_sample(struct chain *chain, const float *logits, size_t rows, int32_t vocab,
                  int64_t *tokens);
void chain_free(struct chain *chain);

/* The chain owns its steps. */
struct chain *chain_of(int32_t vocab, struct llama_sampler *const *steps, size_t count)
{
    struct chain *chain = malloc(sizeof *chain + (size_t)vocab * sizeof chain->candidates[0]);
    if (!chain)
        return NULL;
    chain->sampler = llama_sampler_chain_init(llama_sampler_chain_default_params());
    for (size_t i = 0; i < count; i++)
        llama_sampler_chain_add(chain->sampler, steps[i]);
    return chain;
}

void chain_sample(struct chain *chain, const float *logits, size_t rows, int32_t vocab,
                  int64_t *tokens)
{
    for (size_t row = 0; row < rows; row++, logits += vocab) {
        for (int32_t id = 0; id < vocab; id++)
            chain->candidates[id] = (llama_token_data){id, logits[id], 0};
        llama_token_data_array array = {chain->candidates, (size_t)vocab, -1, false};
        llama_sampler_apply(chain->sampler, &array);
        tokens[row] = array.data[array.selected].id;
    }
}

void chain_free(struct chain *chain)
{
    llama_sampler_free(chain->sampler);
    free(chain);
}
