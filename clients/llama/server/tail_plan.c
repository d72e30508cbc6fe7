#include "clients/llama/server/tail_plan.h"

#include <string.h>

#define LINK(kind) (1U << LINK_##kind)
#define LINKS_WITH_MIN_KEEP (LINK(TYPICAL_P) | LINK(TOP_P) | LINK(MIN_P) | LINK(XTC))

static const lpsd_stage FILTER_STAGES[LINK_DIST] = {
    [LINK_TOP_N_SIGMA] = LPSD_STAGE_TOP_N_SIGMA,
    [LINK_TOP_K] = LPSD_STAGE_TOP_K,
    [LINK_TYPICAL_P] = LPSD_STAGE_TYPICAL_P,
    [LINK_TOP_P] = LPSD_STAGE_TOP_P,
    [LINK_MIN_P] = LPSD_STAGE_MIN_P,
    [LINK_XTC] = LPSD_STAGE_XTC,
    [LINK_TEMPERATURE] = LPSD_STAGE_TEMPERATURE,
};

struct tail_plan tail_plan_new(int32_t vocab, lpsd_draw draw)
{
    struct tail_plan plan = {.params = lpsd_llama_defaults(vocab), .first = LINK_OTHER_DRAW};
    plan.params.temperature = plan.params.top_p = 1;
    plan.params.top_k = 0;
    plan.params.min_p = 0;
    plan.params.draw = draw;
    return plan;
}

static void params_take(lpsd_llama_params *params, enum link_kind kind,
                        const lpsd_llama_params *from)
{
    switch (kind) {
    case LINK_BIAS:
        params->bias = from->bias;
        params->bias_count = from->bias_count;
        break;
    case LINK_PENALTIES:
        params->penalty_last_n = from->penalty_last_n;
        params->repetition_penalty = from->repetition_penalty;
        params->frequency_penalty = from->frequency_penalty;
        params->presence_penalty = from->presence_penalty;
        break;
    case LINK_DRY:
        params->dry_multiplier = from->dry_multiplier;
        params->dry_base = from->dry_base;
        params->dry_allowed_length = from->dry_allowed_length;
        params->dry_penalty_last_n = from->dry_penalty_last_n;
        params->dry_breakers = from->dry_breakers;
        params->dry_breakers_len = from->dry_breakers_len;
        break;
    case LINK_TOP_N_SIGMA:
        params->top_n_sigma = from->top_n_sigma;
        break;
    case LINK_TOP_K:
        params->top_k = from->top_k;
        break;
    case LINK_TYPICAL_P:
        params->typical_p = from->typical_p;
        break;
    case LINK_TOP_P:
        params->top_p = from->top_p;
        break;
    case LINK_MIN_P:
        params->min_p = from->min_p;
        break;
    case LINK_XTC:
        params->xtc_probability = from->xtc_probability;
        params->xtc_threshold = from->xtc_threshold;
        break;
    case LINK_TEMPERATURE:
        params->temperature = from->temperature;
        params->dynatemp_range = from->dynatemp_range;
        params->dynatemp_exponent = from->dynatemp_exponent;
        break;
    case LINK_MIROSTAT:
        params->mirostat = from->mirostat;
        params->mirostat_tau = from->mirostat_tau;
        params->mirostat_eta = from->mirostat_eta;
        break;
    case LINK_ADAPTIVE_P:
        params->adaptive_target = from->adaptive_target;
        params->adaptive_decay = from->adaptive_decay;
        break;
    case LINK_DIST:
    case LINK_GREEDY:
    case LINK_OTHER_DRAW:
        break;
    }
    if (1U << kind & LINKS_WITH_MIN_KEEP)
        params->min_keep = from->min_keep;
    if (kind >= LINK_DIST && from->seed != LLAMA_DEFAULT_SEED)
        params->seed = from->seed;
}

/* lpsd has one value of each parameter, so it takes each filter once, and one min_keep for all. */
static bool filter_fits(const struct tail_plan *plan, enum link_kind kind,
                        const lpsd_llama_params *from)
{
    if (plan->first < LINK_TOP_N_SIGMA || plan->taken & 1U << kind)
        return false;
    if (plan->taken & LINK(MIROSTAT))
        return kind == LINK_TEMPERATURE && from->dynatemp_range <= 0;
    return !(1U << kind & LINKS_WITH_MIN_KEEP && plan->taken & LINKS_WITH_MIN_KEEP) ||
           from->min_keep == plan->params.min_keep;
}

bool tail_plan_prepend(struct tail_plan *plan, enum link_kind kind, const lpsd_llama_params *from)
{
    lpsd_llama_params *params = &plan->params;
    bool filter = kind >= LINK_TOP_N_SIGMA && kind < LINK_DIST;
    if (filter ? !filter_fits(plan, kind, from) : kind >= plan->first)
        return false;
    if (filter) {
        memmove(params->chain + 1, params->chain, params->chain_len++ * sizeof *params->chain);
        params->chain[0] = (int32_t)FILTER_STAGES[kind];
    }
    params_take(params, kind, from);
    plan->reordered |= kind > plan->first;
    plan->taken |= 1U << kind;
    plan->first = kind < LINK_DIST ? kind : LINK_DIST;
    return true;
}

bool tail_plan_finish(struct tail_plan *plan)
{
    lpsd_llama_params *params = &plan->params;
    /* llama.cpp ends a chain in `greedy` only after a filter that leaves one token. */
    int32_t last = params->chain_len ? params->chain[params->chain_len - 1] : -1;
    bool single =
        (last == LPSD_STAGE_TOP_K && params->top_k == 1) ||
        (last == LPSD_STAGE_TEMPERATURE && params->temperature <= 0 && params->dynatemp_range <= 0);
    if (!plan->reordered)
        params->chain_len = 0;
    return plan->taken && (single || !(plan->taken & LINK(GREEDY)));
}
