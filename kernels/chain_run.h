/* Runs the stages between a chain's head and its tail (chain.h), over lanes. */
#ifndef LPSD_CHAIN_RUN_H
#define LPSD_CHAIN_RUN_H

#include "kernels/bits.h"
#include "kernels/chain.h"
#include "kernels/cuts.h"

/* What the lanes share. Each array has room for the vocabulary. */
struct chain_work {
    struct chain chain;
    struct row row; /* as it was loaded */
    struct candidate_work candidates;
    uint32_t *mask; /* the tail's */
    float *logits;  /* the tail's, by id */
};

/* Each kept token's probability, by id, for the state's update. The selections are over by then. */
LANES_INLINE float *chain_chances(const struct chain_work *work)
{
    return (float *)work->candidates.keyed;
}

LANES_INLINE void stage_run(const struct chain_work *work, lpsd_stage stage, struct candidates *c)
{
    const struct chain *chain = &work->chain;
    const struct row *row = &work->row;
    switch (stage) {
    case LPSD_STAGE_TEMPERATURE:
        apply_temperature(c, row->temperature, chain->dynatemp_range, chain->dynatemp_exponent);
        break;
    case LPSD_STAGE_TOP_K:
        keep_top_k(c, row->top_k);
        break;
    case LPSD_STAGE_TOP_P:
        keep_top_p(c, row->top_p, row->top_p_rule, chain->min_keep);
        break;
    case LPSD_STAGE_MIN_P:
        keep_min_p(c, row->min_p, chain->min_keep);
        break;
    case LPSD_STAGE_TOP_N_SIGMA:
        keep_top_n_sigma(c, chain->top_n_sigma);
        break;
    case LPSD_STAGE_TOP_H:
        keep_top_h(c, chain->top_h);
        break;
    case LPSD_STAGE_TYPICAL_P:
        keep_typical(c, chain->typical_p, chain->min_keep);
        break;
    case LPSD_STAGE_EPSILON_CUTOFF:
        keep_likely(c, chain->epsilon_cutoff, false);
        break;
    case LPSD_STAGE_ETA_CUTOFF:
        keep_likely(c, chain->eta_cutoff, true);
        break;
    case LPSD_STAGE_XTC:
        keep_xtc(c, chain->xtc_threshold, chain->min_keep);
        break;
    }
}

/* Adaptive-p's new logit, which peaks where a token's probability is the one aimed at. */
LANES_INLINE float adaptive_logit(const struct chain *chain, float probability)
{
    float aim = float_clamp(2 * chain->adaptive_target - chain->state[0] / chain->state[1], 0, 1);
    float distance = fabsf(probability - aim) / 0.3F;
    return 5 - 10 * distance * distance / (1 + distance);
}

/* Mirostat's cut, and adaptive-p's logits. Both need the probability of the token to come. */
LANES_INLINE void stateful_run(struct chain_work *work, struct candidates *c, bool reshape)
{
    const struct chain *chain = &work->chain;
    const struct candidate_work *list = &work->candidates;
    if (chain->mirostat == 1)
        keep_mirostat_1(c, chain->state[0], work->row.valid_vocab);
    if (chain->mirostat == 2)
        keep_likely(c, natural_exp(-LN_2 * chain->state[0]), false);
    candidates_weigh(c);
    EACH_IN_LANE (i, c->end) {
        float probability = (float)(int64_t)list->weights[i] / (float)(int64_t)c->total;
        chain_chances(work)[list->ids[i]] = probability;
        list->values[i] = reshape ? adaptive_logit(chain, probability) : list->values[i];
    }
    c->temperature = reshape ? 1 : c->temperature;
}

/* The tail reads work->logits, where the edits are already made. It reads the caller's row where it
 * must write there, or where that row is probabilities, whose weights round otherwise. */
LANES_INLINE void tail_make(struct chain_work *work, bool own_logits, float temperature,
                            struct row *tail)
{
    *tail = work->row;
    row_unfilter(tail, temperature);
    tail->mask = work->mask;
    tail->grammar_mask = NULL;
    tail->stop_ids.len = 0;
    if (own_logits)
        return;
    tail->logits = (char *)work->logits;
    tail->type = LPSD_F32;
    tail->probs = false;
    tail->bias_ids.len = 0;
    tail->repetition_from = tail->count_from = tail->history_len;
    tail->termed = NULL;
}

/* Turns `*row` from the head into the tail. What the head kept lies in work->candidates' values and
 * ids, where this lane's entries end at `end`. `c` is room for this lane alone. */
LANES_INLINE void chain_run(struct chain_work *work, lpsd_op op, uint32_t end, struct candidates *c,
                            struct row *row)
{
    const struct chain *chain = &work->chain;
    struct candidate_work *list = &work->candidates;
    const struct candidates all = {
        list, end, 0, 0, row_greedy(row) ? 1 : row->temperature, weigher_make(0, 1, false), 0};
    *c = all;
    EACH_IN_LANE (i, row->probs ? end : 0)
        list->values[i] = (float)natural_log(list->values[i]);
    /* A client that rewrites its row during the call may have left anything in the list. */
    candidates_keep(c, by_rank(), value_key(-FLT_MAX), rank_key(FLT_MAX, 0));
    for (uint32_t i = chain->head_count; i < chain->stage_count && c->count > 0; i++)
        stage_run(work, (lpsd_stage)chain->stages[i], c);
    bool reshape = chain->adaptive && op != LPSD_OP_FILTER;
    if ((chain->mirostat || chain->adaptive) && c->count > 0)
        stateful_run(work, c, reshape);

    bits_fill(row, work->mask, 0);
    EACH_IN_LANE (i, c->end) {
        bits_set(row, work->mask, list->ids[i]);
        work->logits[list->ids[i]] = list->values[i];
    }
    lanes_sync();
    if (lane_index() == 0)
        tail_make(work, !reshape && (row->probs || op == LPSD_OP_FILTER), c->temperature, row);
    lanes_sync();
}

/* Whether the row's log-probabilities are over more than the tail. */
LANES_INLINE bool chain_needs_original(const struct chain_work *work)
{
    return work->chain.on && work->row.logprobs >= 0 &&
           work->row.logprobs_mode != LPSD_LOGPROBS_PROCESSED;
}

/* For one lane: moves the state on, past the token that the tail gave. */
LANES_INLINE void chain_accept(struct chain_work *work, uint32_t token)
{
    struct chain *chain = &work->chain;
    float *state = chain->state;
    if (chain->mirostat) {
        float chance = chain_chances(work)[token];
        float surprise = (float)(-LOG2_E * natural_log(chance > FLT_MIN ? chance : FLT_MIN));
        state[0] -= chain->mirostat_eta * (surprise - chain->mirostat_tau);
    } else if (chain->adaptive) {
        state[0] = chain_chances(work)[token] + chain->adaptive_decay * state[0];
        state[1] = 1 + chain->adaptive_decay * state[1];
    }
}

#endif
