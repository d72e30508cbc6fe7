/* Says a sampler's parameters and history as an lpsd_batch. */
#include "lpsd_adapter.h"

#define CHOICE_BITS 16

/* How many of the history's last tokens a `last_n` covers. */
static size_t history_window(const struct adapter *self, int32_t last_n)
{
    return last_n >= 0 && self->history_len > (size_t)last_n ? (size_t)last_n : self->history_len;
}

static void batch_add_history(lpsd_batch *batch, const struct adapter *self)
{
    const lpsd_llama_params *params = &self->params;
    bool penalties = params->repetition_penalty != 1 || params->frequency_penalty != 0 ||
                     params->presence_penalty != 0;
    size_t penalized = penalties ? history_window(self, params->penalty_last_n) : 0;
    size_t dry = params->dry_multiplier != 0 ? history_window(self, params->dry_penalty_last_n) : 0;
    size_t window = penalized > dry ? penalized : dry;
    if (window > 0)
        batch->history =
            lpsd_table(self->history + self->history_len - window, LPSD_I32, 1, (uint32_t)window);
    if (penalized > 0) {
        batch->repetition_penalty = lpsd_real(params->repetition_penalty);
        batch->frequency_penalty = lpsd_real(params->frequency_penalty);
        batch->presence_penalty = lpsd_real(params->presence_penalty);
        batch->repetition_from = batch->count_from = lpsd_integer((int64_t)(window - penalized));
    }
    if (dry > 0) {
        batch->dry_multiplier = lpsd_real(params->dry_multiplier);
        batch->dry_base = lpsd_real(params->dry_base);
        batch->dry_allowed_length = lpsd_integer(params->dry_allowed_length);
        batch->dry_from = lpsd_integer((int64_t)(window - dry));
    }
    if (dry > 0 && params->dry_breakers_len > 0)
        batch->dry_breakers =
            lpsd_table(params->dry_breakers, LPSD_I32, 1, (uint32_t)params->dry_breakers_len);
}

/* A sampler that is off stays out of the batch, which keeps the usual row on lpsd's fast path. */
static void batch_add_rarer_samplers(lpsd_batch *batch, const struct adapter *self)
{
    const lpsd_llama_params *params = &self->params;
    if (params->top_n_sigma > 0)
        batch->top_n_sigma = lpsd_real(params->top_n_sigma);
    if (params->typical_p < 1)
        batch->typical_p = lpsd_real(params->typical_p);
    if (params->min_keep > 1)
        batch->min_keep = lpsd_integer(params->min_keep);
    if (params->xtc_probability > 0) {
        batch->xtc_probability = lpsd_real(params->xtc_probability);
        batch->xtc_threshold = lpsd_real(params->xtc_threshold);
    }
    if (params->dynatemp_range > 0) {
        batch->dynatemp_range = lpsd_real(params->dynatemp_range);
        batch->dynatemp_exponent = lpsd_real(params->dynatemp_exponent);
    }
    if (adapter_keeps_state(params)) {
        batch->mirostat = lpsd_integer(params->mirostat);
        batch->mirostat_tau = lpsd_real(params->mirostat_tau);
        batch->mirostat_eta = lpsd_real(params->mirostat_eta);
        batch->adaptive_target = lpsd_real(params->adaptive_target);
        batch->adaptive_decay = lpsd_real(params->adaptive_decay);
    }
    if (adapter_keeps_state(params) && self->progress.has_state)
        batch->state = lpsd_table(self->progress.state, LPSD_F32, 1, LPSD_STATE_SIZE);
    if (params->chain_len > 0)
        batch->chain = lpsd_table(params->chain, LPSD_I32, 1, params->chain_len);
}

lpsd_batch lpsd_adapter_batch(const struct adapter *self, const float *logits, uint32_t redraws)
{
    const lpsd_llama_params *params = &self->params;
    lpsd_batch batch = LPSD_BATCH_INIT;
    batch.flags = LPSD_BATCH_NO_COMMIT;
    batch.logits = lpsd_table(logits, LPSD_F32, 1, (uint32_t)params->vocab);
    batch.temperature = lpsd_real(params->temperature);
    batch.top_k = lpsd_integer(params->top_k);
    batch.top_p = lpsd_real(params->top_p);
    batch.min_p = lpsd_real(params->min_p);
    batch.order = lpsd_integer(params->order);
    batch.seed = lpsd_integer((int64_t)params->seed);
    batch.offset = lpsd_integer((int64_t)(params->offset + self->progress.produced));
    /* llama.cpp draws again when its grammar rejects a token, and that must be a fresh draw. */
    batch.stream = lpsd_integer(redraws << CHOICE_BITS | params->choice);
    batch_add_history(&batch, self);
    batch_add_rarer_samplers(&batch, self);
    if (self->bias_count) {
        batch.bias_ids = lpsd_table(self->bias_ids, LPSD_I32, 1, self->bias_count);
        batch.bias_values = lpsd_table(self->bias_values, LPSD_F32, 1, self->bias_count);
    }
    if (params->constraint)
        batch.constraints = lpsd_integer((int64_t)lpsd_constraint_id(params->constraint));
    return batch;
}
