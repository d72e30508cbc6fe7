/* The llama_sampler: its lifetime, llama.cpp's interface, and the public functions on it. */
#include "lpsd_adapter.h"

#include <stdlib.h>
#include <string.h>

#define FIRST_HISTORY 256

/* ---- Lifetime ---- */

static void adapter_free(struct adapter *self)
{
    lpsd_constraint_close(self->params.constraint);
    lpsd_free(self->lpsd, self->row);
    free(self->bias_ids);
    free(self->bias_values);
    free((void *)self->params.dry_breakers);
    free(self->history);
    free(self);
}

static bool history_reserve(struct adapter *self, size_t count)
{
    if (count <= self->history_capacity)
        return true;
    size_t capacity = count < FIRST_HISTORY ? FIRST_HISTORY : 2 * count;
    llama_token *history = realloc(self->history, capacity * sizeof *history);
    if (!history)
        return false;
    self->history = history;
    self->history_capacity = capacity;
    return true;
}

static bool bias_reserve(struct adapter *self, size_t count)
{
    self->bias_ids = calloc(count, sizeof *self->bias_ids);
    self->bias_values = calloc(count, sizeof *self->bias_values);
    return self->bias_ids && self->bias_values;
}

/* lpsd takes each id once, so the entries are summed in the row, which is not yet in use. */
static lpsd_code bias_merge(struct adapter *self, const llama_logit_bias *bias, size_t count)
{
    int32_t vocab = self->params.vocab;
    memset(self->row, 0, (size_t)vocab * sizeof *self->row);
    for (size_t i = 0; i < count; i++) {
        if (bias[i].token < 0 || bias[i].token >= vocab)
            return lpsd_adapter_fail(lpsd_adapter_thread_error, LPSD_INVALID_ARGUMENT,
                                     "bias: token %d lies outside vocab %d", bias[i].token, vocab);
        self->row[bias[i].token] += bias[i].bias;
    }
    if (!bias_reserve(self, count))
        return lpsd_adapter_fail(lpsd_adapter_thread_error, LPSD_NO_MEMORY,
                                 "out of memory for %zu biases", count);
    for (int32_t id = 0; id < vocab; id++) {
        if (self->row[id] != 0) {
            self->bias_ids[self->bias_count] = id;
            self->bias_values[self->bias_count++] = self->row[id];
        }
    }
    return LPSD_OK;
}

static lpsd_code breakers_copy(struct adapter *self, const llama_token *breakers, size_t len)
{
    llama_token *copy = calloc(len, sizeof *copy);
    if (!copy)
        return lpsd_adapter_fail(lpsd_adapter_thread_error, LPSD_NO_MEMORY,
                                 "out of memory for %zu breakers", len);
    self->params.dry_breakers = memcpy(copy, breakers, len * sizeof *copy);
    return LPSD_OK;
}

static struct adapter *adapter_new(lpsd_sampler *lpsd, const lpsd_llama_params *params)
{
    struct adapter *self = calloc(1, sizeof *self);
    if (!self) {
        lpsd_adapter_fail(lpsd_adapter_thread_error, LPSD_NO_MEMORY, "out of memory");
        return NULL;
    }
    self->lpsd = lpsd;
    self->params = *params;
    self->params.constraint = NULL;
    self->params.bias = NULL;
    self->params.bias_count = 0;
    self->params.dry_breakers = NULL;

    void *row = NULL;
    lpsd_code code =
        lpsd_alloc(lpsd, (size_t)params->vocab * sizeof(float), LPSD_DEVICE_HOST, &row);
    self->row = row;
    if (code == LPSD_OK && params->constraint)
        code = lpsd_constraint_fork(params->constraint, &self->params.constraint);
    if (lpsd_adapter_relay(lpsd_adapter_thread_error, code) != LPSD_OK ||
        (params->dry_breakers_len &&
         breakers_copy(self, params->dry_breakers, params->dry_breakers_len) != LPSD_OK) ||
        (params->bias_count && bias_merge(self, params->bias, params->bias_count) != LPSD_OK)) {
        adapter_free(self);
        return NULL;
    }
    return self;
}

static bool adapter_copy_state(struct adapter *copy, const struct adapter *self)
{
    if (!history_reserve(copy, self->history_len) ||
        (self->bias_count && !bias_reserve(copy, self->bias_count)))
        return false;
    for (size_t i = 0; i < self->history_len; i++)
        copy->history[i] = self->history[i];
    for (size_t i = 0; i < self->bias_count; i++) {
        copy->bias_ids[i] = self->bias_ids[i];
        copy->bias_values[i] = self->bias_values[i];
    }
    copy->history_len = self->history_len;
    copy->bias_count = self->bias_count;
    copy->progress = self->progress;
    return true;
}

/* ---- llama.cpp's interface ---- */

static const char *on_name(const struct llama_sampler *sampler)
{
    (void)sampler;
    return "lpsd";
}

static void on_accept(struct llama_sampler *sampler, llama_token token)
{
    struct adapter *self = sampler->ctx;
    if (self->progress.redraws > 0 && token == self->progress.drawn) {
        memcpy(self->progress.state, self->progress.next_state, sizeof self->progress.state);
        self->progress.has_state = true;
    }
    self->progress.redraws = 0;
    if (!history_reserve(self, self->history_len + 1)) {
        self->progress.history_lost = true;
        return;
    }
    self->history[self->history_len++] = token;
    if (self->progress.generating) {
        self->progress.produced++;
        /* Now rather than at the draw, so that the next mask is made while the model runs. */
        lpsd_adapter_catch_up(self);
    }
}

static void on_apply(struct llama_sampler *sampler, llama_token_data_array *candidates)
{
    struct adapter *self = sampler->ctx;
    llama_token token = self->params.error_token;
    if (lpsd_adapter_scatter(self, candidates) == LPSD_OK)
        lpsd_adapter_draw(self, self->row, &token);
    candidates->selected = lpsd_adapter_find(candidates, token);
}

static void on_reset(struct llama_sampler *sampler)
{
    struct adapter *self = sampler->ctx;
    self->history_len = 0;
    self->progress = (struct progress){.stale = self->progress.stale + self->progress.committed};
    self->error[0] = '\0';
}

static struct llama_sampler *on_clone(const struct llama_sampler *sampler)
{
    const struct adapter *self = sampler->ctx;
    struct adapter *copy = adapter_new(self->lpsd, &self->params);
    if (!copy)
        return NULL;
    if (!adapter_copy_state(copy, self)) {
        lpsd_adapter_fail(lpsd_adapter_thread_error, LPSD_NO_MEMORY, "out of memory");
        adapter_free(copy);
        return NULL;
    }
    return llama_sampler_init(sampler->iface, copy);
}

static void on_free(struct llama_sampler *sampler)
{
    adapter_free(sampler->ctx);
}

static struct llama_sampler_i interface = {
    .name = on_name,
    .accept = on_accept,
    .apply = on_apply,
    .reset = on_reset,
    .clone = on_clone,
    .free = on_free,
};

/* ---- Public ---- */

lpsd_llama_params lpsd_llama_defaults(int32_t vocab)
{
    return (lpsd_llama_params){
        .vocab = vocab,
        .temperature = 0.8F,
        .top_k = 40,
        .top_p = 0.95F,
        .min_p = 0.05F,
        .order = LPSD_ORDER_LLAMACPP,
        .penalty_last_n = 64,
        .repetition_penalty = 1,
        .seed = lpsd_random_seed(),
        .error_token = LLAMA_TOKEN_NULL,
        .dry_base = 1.75F,
        .dry_allowed_length = 2,
        .dry_penalty_last_n = 64,
        .typical_p = 1,
        .xtc_threshold = 0.1F,
        .dynatemp_exponent = 1,
        .mirostat_tau = 5,
        .mirostat_eta = 0.1F,
        .adaptive_target = -1,
        .adaptive_decay = 0.9F,
    };
}

struct llama_sampler *lpsd_llama_init(lpsd_sampler *lpsd, const lpsd_llama_params *params)
{
    lpsd_adapter_thread_error[0] = '\0';
    if (params->vocab < 1 || params->vocab > LPSD_MAX_VOCAB) {
        lpsd_adapter_fail(lpsd_adapter_thread_error, LPSD_INVALID_ARGUMENT,
                          "vocab: %d is not in 1..%d", params->vocab, LPSD_MAX_VOCAB);
        return NULL;
    }
    if (params->chain_len > LPSD_MAX_CHAIN) {
        lpsd_adapter_fail(lpsd_adapter_thread_error, LPSD_INVALID_ARGUMENT,
                          "chain_len: %u is more than %d", params->chain_len, LPSD_MAX_CHAIN);
        return NULL;
    }
    struct adapter *self = adapter_new(lpsd, params);
    return self ? llama_sampler_init(&interface, self) : NULL;
}

lpsd_code lpsd_llama_sample(struct llama_sampler *sampler, const float *logits, llama_token *token)
{
    if (sampler->iface != &interface)
        return LPSD_INVALID_ARGUMENT;
    lpsd_code code = lpsd_adapter_draw(sampler->ctx, logits, token);
    if (code == LPSD_OK)
        on_accept(sampler, *token);
    return code;
}

lpsd_code lpsd_llama_probabilities(struct llama_sampler *sampler,
                                   llama_token_data_array *candidates)
{
    if (sampler->iface != &interface)
        return LPSD_INVALID_ARGUMENT;
    return lpsd_adapter_probabilities(sampler->ctx, candidates);
}

const char *lpsd_llama_error(const struct llama_sampler *sampler)
{
    if (sampler && sampler->iface != &interface)
        return "the sampler did not come from lpsd_llama_init";
    const char *error =
        sampler ? ((const struct adapter *)sampler->ctx)->error : lpsd_adapter_thread_error;
    return error[0] ? error : NULL;
}
