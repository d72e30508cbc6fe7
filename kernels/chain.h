/* The parameters of a chain: the rarer samplers, and stages in an order of the caller's.
 *
 * A back end runs such a row in three parts. The head is the stages that its own filters can do.
 * chain_run.h does the others on a list of what the head kept. The tail is a row with no filter,
 * whose mask allows what the list kept, and from which the back end draws as usual. */
#ifndef LPSD_CHAIN_H
#define LPSD_CHAIN_H

#include "core/batch/orders.h"
#include "kernels/row.h"

struct chain {
    bool on;                        /* the row needs more than the back end's filters */
    uint8_t stages[LPSD_MAX_CHAIN]; /* only those that are switched on */
    uint32_t stage_count;
    uint32_t head_count; /* the first stages, which are the head */

    float top_n_sigma, top_h, typical_p, epsilon_cutoff, eta_cutoff;
    uint32_t min_keep;
    bool xtc; /* XTC's coin toss says that it cuts this row */
    float xtc_threshold;
    float dynatemp_range, dynatemp_exponent;
    uint32_t mirostat;
    float mirostat_tau, mirostat_eta;
    bool adaptive;
    float adaptive_target, adaptive_decay;

    /* Mirostat's mu; or adaptive-p's weighted sum of probabilities, and the sum of its weights. It
     * outlasts a position, so that each draft is judged with the state that the last one left. */
    float state[LPSD_STATE_SIZE];
};

PORTABLE bool task_has_chains(const struct task *task)
{
    return task->uses & ARGUMENT_CHAIN;
}

PORTABLE float float_clamp(float value, float low, float high)
{
    return value < low ? low : value > high ? high : value;
}

PORTABLE void chain_state_load(const struct task *task, uint32_t output, struct chain *chain)
{
    const lpsd_array *state = &task->args.state;
    for (uint32_t i = 0; i < LPSD_STATE_SIZE; i++)
        chain->state[i] =
            array_present(state) ? real_at(array_row(state, output), LPSD_F32, i) : NAN;
}

/* An output that failed or was skipped hands on the state that it came with. */
PORTABLE void chain_state_store(const struct task *task, uint32_t output, lpsd_status status,
                                struct chain *chain)
{
    if (status != LPSD_ROW_OK)
        chain_state_load(task, output, chain);
    for (uint32_t i = 0; i < LPSD_STATE_SIZE; i++)
        array_store_real(&task->args.next_state, output, i, chain->state[i]);
}

#define CHAIN_REAL(field, absent) (chain->field = array_real(&args->field, row->slot, absent))

PORTABLE bool chain_load_cuts(const lpsd_batch *args, struct row *row, struct chain *chain)
{
    int64_t min_keep = array_integer(&args->min_keep, row->slot, 0, 0);
    chain->min_keep = min_keep < row->vocab ? (uint32_t)min_keep : row->vocab;
    float xtc = array_real(&args->xtc_probability, row->slot, 0);
    bool valid =
        ROW_NEEDS(row, top_n_sigma, CHAIN_REAL(top_n_sigma, 0) < INFINITY) &&
        ROW_NEEDS(row, top_h, CHAIN_REAL(top_h, 0) >= 0 && chain->top_h <= 1) &&
        ROW_NEEDS(row, typical_p, CHAIN_REAL(typical_p, 1) >= 0) &&
        ROW_NEEDS(row, epsilon_cutoff,
                  CHAIN_REAL(epsilon_cutoff, 0) >= 0 && chain->epsilon_cutoff <= 1) &&
        ROW_NEEDS(row, eta_cutoff, CHAIN_REAL(eta_cutoff, 0) >= 0 && chain->eta_cutoff <= 1) &&
        ROW_NEEDS(row, min_keep, min_keep >= 0) && ROW_NEEDS(row, xtc_probability, xtc >= 0) &&
        ROW_NEEDS(row, xtc_threshold, CHAIN_REAL(xtc_threshold, 0.1F) >= 0) &&
        ROW_NEEDS(row, dynatemp_range,
                  CHAIN_REAL(dynatemp_range, 0) >= 0 && chain->dynatemp_range < INFINITY) &&
        ROW_NEEDS(row, dynatemp_exponent,
                  CHAIN_REAL(dynatemp_exponent, 1) >= 0 && chain->dynatemp_exponent < INFINITY);
    chain->xtc = valid && xtc > 0 && chain->xtc_threshold <= 0.5F &&
                 (float)(row_random(row, RNG_XTC) >> 40) * 0x1p-24F < xtc;
    return valid;
}

PORTABLE bool chain_load_stateful(const lpsd_batch *args, struct row *row, struct chain *chain)
{
    uint64_t mirostat = array_bits(&args->mirostat, row->slot, 0, 0);
    chain->mirostat = (uint32_t)mirostat;
    if (!ROW_NEEDS(row, mirostat, mirostat <= 2) ||
        !ROW_NEEDS(row, mirostat_tau, float_finite(2 * CHAIN_REAL(mirostat_tau, 5))) ||
        !ROW_NEEDS(row, mirostat_eta, float_finite(CHAIN_REAL(mirostat_eta, 0.1F))) ||
        !ROW_NEEDS(row, adaptive_target, float_finite(CHAIN_REAL(adaptive_target, -1))) ||
        !ROW_NEEDS(row, adaptive_decay, float_finite(CHAIN_REAL(adaptive_decay, 0.9F))))
        return false;
    chain->adaptive = !mirostat && chain->adaptive_target >= 0;
    chain->adaptive_target = float_clamp(chain->adaptive_target, 0, 1);
    chain->adaptive_decay = float_clamp(chain->adaptive_decay, 0, 0.99F);
    if (!mirostat && !chain->adaptive)
        return true;
    float *state = chain->state;
    if (state[0] != state[0]) {
        state[0] = mirostat ? 2 * chain->mirostat_tau
                            : chain->adaptive_target / (1 - chain->adaptive_decay);
        state[1] = mirostat ? 0 : 1 / (1 - chain->adaptive_decay);
    }
    return ROW_NEEDS(row, state,
                     float_finite(state[0]) && (mirostat || (state[1] > 0 && state[1] < INFINITY)));
}

PORTABLE bool chain_stage_on(const struct chain *chain, const struct row *row, lpsd_stage stage)
{
    /* Mirostat takes the place of every stage but the plain temperature. */
    if (chain->mirostat && stage != LPSD_STAGE_TEMPERATURE)
        return false;
    switch (stage) {
    case LPSD_STAGE_TEMPERATURE:
        return true;
    case LPSD_STAGE_TOP_K:
        return row->top_k > 0;
    case LPSD_STAGE_TOP_P:
        return row->top_p < 1;
    case LPSD_STAGE_MIN_P:
        return row->min_p > 0;
    case LPSD_STAGE_TOP_N_SIGMA:
        return chain->top_n_sigma > 0;
    case LPSD_STAGE_TOP_H:
        return chain->top_h > 0;
    case LPSD_STAGE_TYPICAL_P:
        return chain->typical_p < 1;
    case LPSD_STAGE_EPSILON_CUTOFF:
        return chain->epsilon_cutoff > 0;
    case LPSD_STAGE_ETA_CUTOFF:
        return chain->eta_cutoff > 0;
    case LPSD_STAGE_XTC:
        return chain->xtc;
    }
    return false;
}

/* Whether the back end's own filters have this stage, as the row asks for it. */
PORTABLE bool chain_stage_plain(const struct chain *chain, uint32_t stage)
{
    if (stage == LPSD_STAGE_TEMPERATURE)
        return chain->dynatemp_range == 0;
    return stage == LPSD_STAGE_TOP_K || (stage <= LPSD_STAGE_MIN_P && chain->min_keep <= 1);
}

PORTABLE bool chain_load_stages(const lpsd_batch *args, struct row *row, struct chain *chain)
{
    struct id_list named;
    int64_t table_row;
    if (!list_load(&args->chain, row->slot, &named, &table_row) || named.len > LPSD_MAX_CHAIN)
        return row_blame(row, ARGUMENT_ID(chain));
    bool ordered = table_row == -1 || chain->mirostat;
    chain->dynatemp_range = chain->mirostat ? 0 : chain->dynatemp_range;
    chain->on = !ordered || chain->mirostat || chain->adaptive;
    chain->stage_count = chain->head_count = 0;
    for (uint32_t i = 0; i < (ordered ? (uint32_t)ORDER_STAGES : named.len); i++) {
        int64_t stage = ordered ? (int64_t)order_stage(row->order, i) : list_id(&named, i);
        if (!ROW_NEEDS(row, chain, stage >= -1 && stage < ORDER_STAGES))
            return false;
        if (stage == -1 || !chain_stage_on(chain, row, (lpsd_stage)stage))
            continue;
        bool plain = chain_stage_plain(chain, (uint32_t)stage);
        /* The head runs in the order of LPSD_ORDER_HF, which is that of the stages' numbers. */
        uint32_t at = chain->stage_count++;
        chain->head_count +=
            plain && chain->head_count == at && (at == 0 || chain->stages[at - 1] < stage);
        chain->stages[at] = (uint8_t)stage;
        chain->on |= !plain;
    }
    return true;
}

/* Loads the chain of a row that has loaded, after chain_state_load. False if it is BAD_PARAM. */
PORTABLE bool chain_load(const struct task *task, struct row *row, struct chain *chain)
{
    const lpsd_batch *args = &task->args;
    bool valid = chain_load_cuts(args, row, chain) && chain_load_stateful(args, row, chain) &&
                 chain_load_stages(args, row, chain);
    chain->on = valid && chain->on &&
                (task->op != LPSD_OP_SCORE || row->logprobs_mode == LPSD_LOGPROBS_PROCESSED);
    return valid;
}

/* Switches a row's filters off, and sets its temperature. */
PORTABLE void row_unfilter(struct row *row, float temperature)
{
    row->temperature = temperature;
    row->top_k = 0;
    row->top_p = 1;
    row->min_p = 0;
    row->order = LPSD_ORDER_HF;
}

PORTABLE void chain_head(const struct chain *chain, const struct row *row, struct row *head)
{
    *head = *row;
    row_unfilter(head, 1);
    head->logprobs = -1;
    for (uint32_t i = 0; i < chain->head_count; i++) {
        uint32_t stage = chain->stages[i];
        head->temperature = stage == LPSD_STAGE_TEMPERATURE ? row->temperature : head->temperature;
        head->top_k = stage == LPSD_STAGE_TOP_K ? row->top_k : head->top_k;
        head->top_p = stage == LPSD_STAGE_TOP_P ? row->top_p : head->top_p;
        head->min_p = stage == LPSD_STAGE_MIN_P ? row->min_p : head->min_p;
    }
}

#endif
