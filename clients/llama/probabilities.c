/* The probabilities of the candidates that the last draw kept. */
#include "lpsd_adapter.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Lists the ids that the last draw kept. `scratch` and `ids` have room for the whole row. */
static lpsd_code kept_list(struct adapter *self, float *scratch, llama_token *ids, uint32_t *count)
{
    memcpy(scratch, self->row, (size_t)self->params.vocab * sizeof *scratch);
    lpsd_batch batch = lpsd_adapter_batch(self, scratch, self->progress.redraws - 1);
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
    lpsd_batch batch = lpsd_adapter_batch(self, self->row, self->progress.redraws - 1);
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
        return lpsd_adapter_relay(self->error, code);
    if (count > candidates->size || candidates->selected < 0)
        return lpsd_adapter_fail(self->error, LPSD_INVALID_ARGUMENT,
                                 "these are not the last draw's candidates");
    llama_token drawn = candidates->data[candidates->selected].id;
    for (uint32_t i = 0; i < count; i++)
        candidates->data[i] = (llama_token_data){ids[i], self->row[ids[i]], expf(scratch[i])};
    candidates->size = count;
    candidates->sorted = false;
    candidates->selected = lpsd_adapter_find(candidates, drawn);
    return LPSD_OK;
}

lpsd_code lpsd_adapter_probabilities(struct adapter *self, llama_token_data_array *candidates)
{
    if (self->progress.redraws == 0)
        return lpsd_adapter_fail(self->error, LPSD_INVALID_ARGUMENT,
                                 "no draw is waiting to be accepted");
    size_t room = (size_t)self->params.vocab + LPSD_MAX_LOGPROBS;
    float *scratch = malloc(room * sizeof *scratch);
    llama_token *ids = calloc(room, sizeof *ids);
    lpsd_code code = scratch && ids
                         ? candidates_keep(self, candidates, scratch, ids)
                         : lpsd_adapter_fail(self->error, LPSD_NO_MEMORY, "out of memory");
    free(scratch);
    free(ids);
    return code;
}
