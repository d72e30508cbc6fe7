/* The stages that a row passes through on its way to the draw, and the arguments of each. The bans
 * and edits come first, then the filters in the sequence of orders.h or of the row's chain, and
 * last the samplers that keep state. */
#ifndef LPSD_STAGES_H
#define LPSD_STAGES_H

#include "core/batch/arguments.h"
#include "core/batch/orders.h"

enum stage_kind {
    STAGE_BANS,         /* it bans or edits tokens anywhere in the row, before the ranking */
    STAGE_KEEPS_PREFIX, /* it keeps the best tokens of the ranking */
    STAGE_KEEPS_BAND,   /* it may drop the best tokens too */
    STAGE_RESHAPES      /* it changes the probabilities, and drops no token */
};

/* A stage owns the arguments from `first` to `last`, and is off if all of them are absent. */
struct row_stage {
    const char *name;
    enum stage_kind kind;
    size_t first;
    size_t last;
};

#define ROW_STAGE(name, kind, first, last)                           \
    {                                                                \
        (#name), STAGE_##kind, ARGUMENT_ID(first), ARGUMENT_ID(last) \
    }

static const struct row_stage BAN_STAGES[] = {
    ROW_STAGE(valid_vocab, BANS, valid_vocab, valid_vocab),
    ROW_STAGE(mask, BANS, bitmask, bitmask),
    ROW_STAGE(allowed_ids, BANS, allowed_ids, allowed_len),
    ROW_STAGE(constraint, BANS, constraints, constraints),
    ROW_STAGE(thinking_budget, BANS, thinking_budget, thinking_end_len),
    ROW_STAGE(bad_words, BANS, bad_words, bad_words_len),
    ROW_STAGE(no_repeat_ngram_size, BANS, no_repeat_ngram_size, ngram_exempt_len),
    ROW_STAGE(min_tokens, BANS, stop_ids, stop_len),
    ROW_STAGE(bias, BANS, bias_ids, bias_values),
    ROW_STAGE(sequence_bias, BANS, sequence_ids, sequence_values),
    ROW_STAGE(penalties, BANS, repetition_penalty, presence_penalty),
    ROW_STAGE(dry, BANS, dry_multiplier, dry_breakers_len),
};

/* A fixed temperature is no stage of its own here, since every filter is measured under it. */
static const struct row_stage FILTER_STAGES[] = {
    [LPSD_STAGE_TEMPERATURE] = ROW_STAGE(dynatemp, RESHAPES, dynatemp_range, dynatemp_exponent),
    [LPSD_STAGE_TOP_K] = ROW_STAGE(top_k, KEEPS_PREFIX, top_k, top_k),
    [LPSD_STAGE_TOP_P] = ROW_STAGE(top_p, KEEPS_PREFIX, top_p, top_p),
    [LPSD_STAGE_MIN_P] = ROW_STAGE(min_p, KEEPS_PREFIX, min_p, min_p),
    [LPSD_STAGE_TOP_N_SIGMA] = ROW_STAGE(top_n_sigma, KEEPS_PREFIX, top_n_sigma, top_n_sigma),
    [LPSD_STAGE_TOP_H] = ROW_STAGE(top_h, KEEPS_PREFIX, top_h, top_h),
    [LPSD_STAGE_TYPICAL_P] = ROW_STAGE(typical_p, KEEPS_BAND, typical_p, typical_p),
    [LPSD_STAGE_EPSILON_CUTOFF] =
        ROW_STAGE(epsilon_cutoff, KEEPS_PREFIX, epsilon_cutoff, epsilon_cutoff),
    [LPSD_STAGE_ETA_CUTOFF] = ROW_STAGE(eta_cutoff, KEEPS_PREFIX, eta_cutoff, eta_cutoff),
    [LPSD_STAGE_XTC] = ROW_STAGE(xtc, KEEPS_BAND, xtc_probability, xtc_threshold),
};
_Static_assert(sizeof FILTER_STAGES == ORDER_STAGES * sizeof *FILTER_STAGES,
               "FILTER_STAGES has a line for each lpsd_stage");

static const struct row_stage MIROSTAT_STAGE =
    ROW_STAGE(mirostat, KEEPS_PREFIX, mirostat, mirostat_eta);
static const struct row_stage ADAPTIVE_STAGE =
    ROW_STAGE(adaptive_p, RESHAPES, adaptive_target, adaptive_decay);

#define MAX_ROW_STAGES (sizeof BAN_STAGES / sizeof *BAN_STAGES + LPSD_MAX_CHAIN + 2)

#endif
