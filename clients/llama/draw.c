/* One draw, from llama.cpp's candidates or a row of logits. */
#include "lpsd_adapter.h"

#include <math.h>

lpsd_code lpsd_adapter_catch_up(struct adapter *self)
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

lpsd_code lpsd_adapter_draw(struct adapter *self, const float *logits, llama_token *token)
{
    self->error[0] = '\0';
    self->progress.generating = true;
    if (self->progress.history_lost)
        return lpsd_adapter_fail(self->error, LPSD_NO_MEMORY,
                                 "out of memory for the accepted tokens");

    llama_token drawn = LLAMA_TOKEN_NULL;
    int32_t status = LPSD_ROW_OK;
    lpsd_batch batch = lpsd_adapter_batch(self, logits, self->progress.redraws);
    if (self->params.draw != LPSD_DRAW_CDF)
        batch.draw = lpsd_integer(self->params.draw);
    batch.tokens = lpsd_column(&drawn, LPSD_I32, 1);
    batch.status = lpsd_column(&status, LPSD_I32, 1);
    if (adapter_keeps_state(&self->params))
        batch.next_state = lpsd_results(self->progress.next_state, LPSD_F32, 1, LPSD_STATE_SIZE);
    lpsd_code code = lpsd_adapter_catch_up(self);
    if (code == LPSD_OK)
        code = lpsd_sample(self->lpsd, &batch);
    if (code != LPSD_OK)
        return lpsd_adapter_relay(self->error, code);
    if (status != LPSD_ROW_OK) {
        code = status == LPSD_ROW_CONSTRAINT_FAILED ? LPSD_GRAMMAR_ERROR : LPSD_INVALID_ARGUMENT;
        const char *name =
            status == LPSD_ROW_BAD_PARAM ? lpsd_bad_parameter(LPSD_OP_SAMPLE, &batch, 0) : NULL;
        return lpsd_adapter_fail(
            self->error, code, "%s: %s%s%s", lpsd_status_name((lpsd_status)status),
            lpsd_status_message((lpsd_status)status), name ? ": " : "", name ? name : "");
    }
    self->progress.redraws++;
    *token = self->progress.drawn = drawn;
    return LPSD_OK;
}

/* Earlier samplers may have sorted or cut the candidates, so they go back to their ids' places. */
lpsd_code lpsd_adapter_scatter(struct adapter *self, const llama_token_data_array *candidates)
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
            return lpsd_adapter_fail(self->error, LPSD_INVALID_ARGUMENT,
                                     "candidate %d lies outside vocab %d", id, self->params.vocab);
        self->row[id] = candidates->data[i].logit;
    }
    return LPSD_OK;
}

int64_t lpsd_adapter_find(const llama_token_data_array *candidates, llama_token token)
{
    if (token >= 0 && (size_t)token < candidates->size && candidates->data[token].id == token)
        return token;
    for (size_t i = 0; token >= 0 && i < candidates->size; i++)
        if (candidates->data[i].id == token)
            return (int64_t)i;
    return -1;
}
