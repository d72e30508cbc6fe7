/* The stages that a row passes through on its way to the draw, and their order. */
#ifndef LPSD_STAGES_H
#define LPSD_STAGES_H

#include "core/batch/arguments.h"

enum stage_kind {
    STAGE_BANS,        /* it bans or edits tokens anywhere in the row, before the ranking */
    STAGE_KEEPS_PREFIX /* it keeps the best tokens of the ranking */
};

/* X(NAME, name, kind, first, last): the stage is off unless the argument `first` is given, and it
 * owns the arguments from there to `last`. The lines are in the order of LPSD_ORDER_HF. */
#define STAGE_MAP(X)                                            \
    X(VALID_VOCAB, valid_vocab, BANS, valid_vocab, valid_vocab) \
    X(MASK, mask, BANS, bitmask, mask_rows)                     \
    X(CONSTRAINT, constraint, BANS, constraints, constraints)   \
    X(MIN_TOKENS, min_tokens, BANS, stop_ids, stop_len)         \
    X(BIAS, bias, BANS, bias_ids, bias_values)                  \
    X(PENALTIES, penalties, BANS, history, history_len)         \
    X(TOP_K, top_k, KEEPS_PREFIX, top_k, top_k)                 \
    X(TOP_P, top_p, KEEPS_PREFIX, top_p, top_p)                 \
    X(MIN_P, min_p, KEEPS_PREFIX, min_p, min_p)

enum stage_id {
#define STAGE_NUMBER(NAME, ...) STAGE_##NAME,
    STAGE_MAP(STAGE_NUMBER)
#undef STAGE_NUMBER
    STAGE_COUNT
};

struct row_stage {
    const char *name;
    enum stage_kind kind;
    size_t first;
    size_t last;
};

/* The stage that runs at `position`, from 0 to STAGE_COUNT - 1. A filter comes after those that it
 * is measured against, so under LPSD_ORDER_VLLM min_p moves ahead of top_k and top_p. */
static inline const struct row_stage *stage_at(lpsd_order order, unsigned position)
{
    static const struct row_stage stages[STAGE_COUNT] = {
#define STAGE_ENTRY(NAME, name, kind, first, last) \
    {#name, STAGE_##kind, ARGUMENT_ID(first), ARGUMENT_ID(last)},
        STAGE_MAP(STAGE_ENTRY)
#undef STAGE_ENTRY
    };
    if (order == LPSD_ORDER_VLLM && position >= STAGE_TOP_K && position <= STAGE_MIN_P)
        position = position == STAGE_TOP_K ? STAGE_MIN_P : position - 1;
    return &stages[position];
}

#endif
