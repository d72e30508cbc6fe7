#include "lpsd_llama.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    ERROR_BYTES = 512,
    FIRST_HISTORY = 256,
    CHOICE_BITS = 16
};

/* Where a generation stands. */
struct progress {
    bool generating;   /* the prompt has ended */
    bool history_lost; /* accept ran out of memory, and has no way to say so */
    size_t produced;   /* the history's last tokens, which are output */
    size_t committed;  /* those of them that the constraint has taken */
    size_t stale;      /* tokens from before a reset that the constraint still holds */
    uint32_t redraws;  /* draws since a token was accepted */

    /* Mirostat's or adaptive-p's state, and what it becomes if the last draw is accepted. */
    bool has_state;
    float state[LPSD_STATE_SIZE];
    float next_state[LPSD_STATE_SIZE];
    llama_token drawn;
};

struct adapter {
    lpsd_sampler *lpsd;
    lpsd_llama_params params; /* with a constraint and breakers of its own, and no bias */
    float *row;               /* in memory that lpsd reads in place */
    int32_t *bias_ids;
    float *bias_values;
    uint32_t bias_count;
    llama_token *history;
    size_t history_len, history_capacity;
    struct progress progress;
    char error[ERROR_BYTES];
};

static _Thread_local char init_error[ERROR_BYTES];

__attribute__((format(printf, 3, 4))) static lpsd_code fail(char *error, lpsd_code code,
                                                            const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error, ERROR_BYTES, format, arguments);
    va_end(arguments);
    return code;
}

static lpsd_code relay(char *error, lpsd_code code)
{
    return code == LPSD_OK ? code : fail(error, code, "%s", lpsd_error_message());
}

/* ---- Drawing ---- */

/* What fails here, as while the daemon is away, is tried again at the next draw. */
static lpsd_code constraint_catch_up(struct adapter *self)
{
    lpsd_constraint *constraint = self->params.constraint;
    struct progress *progress = &self->progress;
    if (!constraint)
        return LPSD_OK;
    if (progress->stale) {
        lpsd_code code = lpsd_constraint_rollback(constraint, progress->stale);
        if (code != LPSD_OK)
            return code;
        progress->stale = 0;
    }
    size_t behind = progress->produced - progress->committed;
    if (behind == 0)
        return LPSD_OK;
    const llama_token *tokens = self->history + self->history_len - behind;
    lpsd_code code = lpsd_constraint_commit(constraint, (const uint32_t *)tokens, behind);
    if (code == LPSD_OK)
        progress->committed = progress->produced;
    return code;
}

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

static bool keeps_state(const lpsd_llama_params *params)
{
    return params->mirostat != 0 || params->adaptive_target >= 0;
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
    if (keeps_state(params)) {
        batch->mirostat = lpsd_integer(params->mirostat);
        batch->mirostat_tau = lpsd_real(params->mirostat_tau);
        batch->mirostat_eta = lpsd_real(params->mirostat_eta);
        batch->adaptive_target = lpsd_real(params->adaptive_target);
        batch->adaptive_decay = lpsd_real(params->adaptive_decay);
    }
    if (keeps_state(params) && self->progress.has_state)
        batch->state = lpsd_table(self->progress.state, LPSD_F32, 1, LPSD_STATE_SIZE);
    if (params->chain_len > 0)
        batch->chain = lpsd_table(params->chain, LPSD_I32, 1, params->chain_len);
}

static lpsd_batch batch_describe(const struct adapter *self, const float *logits, uint32_t redraws)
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

static lpsd_code adapter_draw(struct adapter *self, const float *logits, llama_token *token)
{
    self->error[0] = '\0';
    self->progress.generating = true;
    if (self->progress.history_lost)
        return fail(self->error, LPSD_NO_MEMORY, "out of memory for the accepted tokens");

    llama_token drawn = LLAMA_TOKEN_NULL;
    int32_t status = LPSD_ROW_OK;
    lpsd_batch batch = batch_describe(self, logits, self->progress.redraws);
    if (self->params.draw != LPSD_DRAW_CDF)
        batch.draw = lpsd_integer(self->params.draw);
    batch.tokens = lpsd_column(&drawn, LPSD_I32, 1);
    batch.status = lpsd_column(&status, LPSD_I32, 1);
    if (keeps_state(&self->params))
        batch.next_state = lpsd_results(self->progress.next_state, LPSD_F32, 1, LPSD_STATE_SIZE);
    lpsd_code code = constraint_catch_up(self);
    if (code == LPSD_OK)
        code = lpsd_sample(self->lpsd, &batch);
    if (code != LPSD_OK)
        return relay(self->error, code);
    if (status != LPSD_ROW_OK) {
        code = status == LPSD_ROW_CONSTRAINT_FAILED ? LPSD_GRAMMAR_ERROR : LPSD_INVALID_ARGUMENT;
        const char *name =
            status == LPSD_ROW_BAD_PARAM ? lpsd_bad_parameter(LPSD_OP_SAMPLE, &batch, 0) : NULL;
        return fail(self->error, code, "%s: %s%s%s", lpsd_status_name((lpsd_status)status),
                    lpsd_status_message((lpsd_status)status), name ? ": " : "", name ? name : "");
    }
    self->progress.redraws++;
    *token = self->progress.drawn = drawn;
    return LPSD_OK;
}

/* Earlier samplers may have sorted or cut the candidates, so they go back to their ids' places. */
static lpsd_code row_scatter(struct adapter *self, const llama_token_data_array *candidates)
{
    size_t vocab = (size_t)self->params.vocab;
    size_t placed = 0; /* usually all of them, in a single pass */
    size_t most = candidates->size < vocab ? candidates->size : vocab;
    for (; placed < most && candidates->data[placed].id == (llama_token)placed; placed++)
        self->row[placed] = candidates->data[placed].logit;
    for (size_t id = placed; id < vocab; id++)
        self->row[id] = -INFINITY;
    for (size_t i = placed; i < candidates->size; i++) {
        llama_token id = candidates->data[i].id;
        if (id < 0 || id >= self->params.vocab)
            return fail(self->error, LPSD_INVALID_ARGUMENT, "candidate %d lies outside vocab %d",
                        id, self->params.vocab);
        self->row[id] = candidates->data[i].logit;
    }
    return LPSD_OK;
}

static int64_t candidates_find(const llama_token_data_array *candidates, llama_token token)
{
    if (token >= 0 && (size_t)token < candidates->size && candidates->data[token].id == token)
        return token;
    for (size_t i = 0; token >= 0 && i < candidates->size; i++)
        if (candidates->data[i].id == token)
            return (int64_t)i;
    return -1;
}

/* ---- Probabilities ---- */

/* Lists the ids that the last draw kept. `scratch` and `ids` have room for the whole row. */
static lpsd_code kept_list(struct adapter *self, float *scratch, llama_token *ids, uint32_t *count)
{
    memcpy(scratch, self->row, (size_t)self->params.vocab * sizeof *scratch);
    lpsd_batch batch = batch_describe(self, scratch, self->progress.redraws - 1);
    lpsd_code code = lpsd_filter(self->lpsd, &batch);
    for (llama_token id = 0; code == LPSD_OK && id < self->params.vocab; id++)
        if (scratch[id] != -INFINITY)
            ids[(*count)++] = id;
    return code;
}

/* An output scores at most LPSD_MAX_LOGPROBS ids, so several outputs may share the one row. */
static lpsd_code kept_score(struct adapter *self, const llama_token *ids, uint32_t count,
                            float *logprobs)
{
    static const int32_t first_row = 0;
    uint32_t width = count < LPSD_MAX_LOGPROBS ? count : LPSD_MAX_LOGPROBS;
    uint32_t outputs = (count + LPSD_MAX_LOGPROBS - 1) / LPSD_MAX_LOGPROBS;
    lpsd_batch batch = batch_describe(self, self->row, self->progress.redraws - 1);
    batch.rows = lpsd_column(&first_row, LPSD_I32, outputs);
    batch.rows.stride = 0;
    batch.logprobs_mode = lpsd_integer(LPSD_LOGPROBS_PROCESSED);
    batch.token_ids = lpsd_table(ids, LPSD_I32, outputs, width);
    batch.logprob = lpsd_results(logprobs, LPSD_F32, outputs, width);
    return lpsd_score(self->lpsd, &batch);
}

static lpsd_code candidates_keep(struct adapter *self, llama_token_data_array *candidates,
                                 float *scratch, llama_token *ids)
{
    uint32_t count = 0;
    lpsd_code code = kept_list(self, scratch, ids, &count);
    if (code == LPSD_OK)
        code = kept_score(self, ids, count, scratch);
    if (code != LPSD_OK)
        return relay(self->error, code);
    if (count > candidates->size || candidates->selected < 0)
        return fail(self->error, LPSD_INVALID_ARGUMENT, "these are not the last draw's candidates");
    llama_token drawn = candidates->data[candidates->selected].id;
    for (uint32_t i = 0; i < count; i++)
        candidates->data[i] = (llama_token_data){ids[i], self->row[ids[i]], expf(scratch[i])};
    candidates->size = count;
    candidates->sorted = false;
    candidates->selected = candidates_find(candidates, drawn);
    return LPSD_OK;
}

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
            return fail(init_error, LPSD_INVALID_ARGUMENT, "bias: token %d lies outside vocab %d",
                        bias[i].token, vocab);
        self->row[bias[i].token] += bias[i].bias;
    }
    if (!bias_reserve(self, count))
        return fail(init_error, LPSD_NO_MEMORY, "out of memory for %zu biases", count);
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
        return fail(init_error, LPSD_NO_MEMORY, "out of memory for %zu breakers", len);
    self->params.dry_breakers = memcpy(copy, breakers, len * sizeof *copy);
    return LPSD_OK;
}

static struct adapter *adapter_new(lpsd_sampler *lpsd, const lpsd_llama_params *params)
{
    struct adapter *self = calloc(1, sizeof *self);
    if (!self) {
        fail(init_error, LPSD_NO_MEMORY, "out of memory");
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
    if (relay(init_error, code) != LPSD_OK ||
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
        constraint_catch_up(self);
    }
}

static void on_apply(struct llama_sampler *sampler, llama_token_data_array *candidates)
{
    struct adapter *self = sampler->ctx;
    llama_token token = self->params.error_token;
    if (row_scatter(self, candidates) == LPSD_OK)
        adapter_draw(self, self->row, &token);
    candidates->selected = candidates_find(candidates, token);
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
        fail(init_error, LPSD_NO_MEMORY, "out of memory");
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
    init_error[0] = '\0';
    if (params->vocab < 1 || params->vocab > LPSD_MAX_VOCAB) {
        fail(init_error, LPSD_INVALID_ARGUMENT, "vocab: %d is not in 1..%d", params->vocab,
             LPSD_MAX_VOCAB);
        return NULL;
    }
    if (params->chain_len > LPSD_MAX_CHAIN) {
        fail(init_error, LPSD_INVALID_ARGUMENT, "chain_len: %u is more than %d", params->chain_len,
             LPSD_MAX_CHAIN);
        return NULL;
    }
    struct adapter *self = adapter_new(lpsd, params);
    return self ? llama_sampler_init(&interface, self) : NULL;
}

lpsd_code lpsd_llama_sample(struct llama_sampler *sampler, const float *logits, llama_token *token)
{
    if (sampler->iface != &interface)
        return LPSD_INVALID_ARGUMENT;
    lpsd_code code = adapter_draw(sampler->ctx, logits, token);
    if (code == LPSD_OK)
        on_accept(sampler, *token);
    return code;
}

lpsd_code lpsd_llama_probabilities(struct llama_sampler *sampler,
                                   llama_token_data_array *candidates)
{
    if (sampler->iface != &interface)
        return LPSD_INVALID_ARGUMENT;
    struct adapter *self = sampler->ctx;
    if (self->progress.redraws == 0)
        return fail(self->error, LPSD_INVALID_ARGUMENT, "no draw is waiting to be accepted");
    size_t room = (size_t)self->params.vocab + LPSD_MAX_LOGPROBS;
    float *scratch = malloc(room * sizeof *scratch);
    llama_token *ids = calloc(room, sizeof *ids);
    lpsd_code code = scratch && ids ? candidates_keep(self, candidates, scratch, ids)
                                    : fail(self->error, LPSD_NO_MEMORY, "out of memory");
    free(scratch);
    free(ids);
    return code;
}

const char *lpsd_llama_error(const struct llama_sampler *sampler)
{
    if (sampler && sampler->iface != &interface)
        return "the sampler did not come from lpsd_llama_init";
    const char *error = sampler ? ((const struct adapter *)sampler->ctx)->error : init_error;
    return error[0] ? error : NULL;
}
