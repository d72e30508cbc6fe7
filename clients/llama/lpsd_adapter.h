/* What the adapter's own files share. Programs include lpsd_llama.h. */
#ifndef LPSD_ADAPTER_H
#define LPSD_ADAPTER_H

#include "lpsd_llama.h"

#define ERROR_BYTES 512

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

static inline bool adapter_keeps_state(const lpsd_llama_params *params)
{
    return params->mirostat != 0 || params->adaptive_target >= 0;
}

/* ---- error.c ---- */

/* What lpsd_llama_error(NULL) gives. */
extern _Thread_local char lpsd_adapter_thread_error[ERROR_BYTES];

/* Each writes a message to `error`, its own or liblpsd's last, and returns `code`. */
lpsd_code lpsd_adapter_fail(char *error, lpsd_code code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
lpsd_code lpsd_adapter_relay(char *error, lpsd_code code);

/* ---- batch.c ---- */

/* The inputs of a call on `logits`, after so many draws that were not accepted. */
lpsd_batch lpsd_adapter_batch(const struct adapter *self, const float *logits, uint32_t redraws);

/* ---- draw.c ---- */

/* Gives the constraint the output that it lacks. What fails here, as while the daemon is away, is
 * tried again at the next draw. */
lpsd_code lpsd_adapter_catch_up(struct adapter *self);

lpsd_code lpsd_adapter_draw(struct adapter *self, const float *logits, llama_token *token);

/* Fills self->row from the candidates. */
lpsd_code lpsd_adapter_scatter(struct adapter *self, const llama_token_data_array *candidates);

/* The token's index among the candidates, or -1. */
int64_t lpsd_adapter_find(const llama_token_data_array *candidates, llama_token token);

/* ---- probabilities.c ---- */

lpsd_code lpsd_adapter_probabilities(struct adapter *self, llama_token_data_array *candidates);

#endif
