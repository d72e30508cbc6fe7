/* Turns the last samplers of a chain into the parameters of one lpsd_llama sampler. */
#ifndef LPSD_LLAMA_TAIL_PLAN_H
#define LPSD_LLAMA_TAIL_PLAN_H

#include "clients/llama/lpsd_llama.h"

/* In llama.cpp's default order. The edits must come in this order too, while the filters may come
 * in any. Those from LINK_DIST on draw a token, and end a chain. */
enum link_kind {
    LINK_BIAS,
    LINK_PENALTIES,
    LINK_DRY,

    LINK_TOP_N_SIGMA,
    LINK_TOP_K,
    LINK_TYPICAL_P,
    LINK_TOP_P,
    LINK_MIN_P,
    LINK_XTC,
    LINK_TEMPERATURE,

    LINK_DIST,
    LINK_GREEDY,
    LINK_MIROSTAT,
    LINK_ADAPTIVE_P,
    LINK_OTHER_DRAW
};

struct tail_plan {
    lpsd_llama_params params;
    unsigned taken;       /* a bit for each link_kind */
    enum link_kind first; /* of the samplers so far */
    bool reordered;       /* the filters are not in the default order */
};

struct tail_plan tail_plan_new(int32_t vocab, lpsd_draw draw);

/* Puts a sampler before those so far, starting with the draw. False if lpsd cannot run it there. */
bool tail_plan_prepend(struct tail_plan *plan, enum link_kind kind, const lpsd_llama_params *from);

/* False if lpsd cannot even draw for this chain. */
bool tail_plan_finish(struct tail_plan *plan);

#endif
