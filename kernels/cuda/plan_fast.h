/* What the host prepares for the kernel's fast path, which serves the usual sample and verify.
 *
 * The host resolves every default, so that each of a row's parameters is one load and one check of
 * its range, and threads can fetch them all side by side. The ranges hold only what the fast path
 * serves. Any other value, valid or not, leaves the output to the general path. */
#ifndef LPSD_CUDA_PLAN_FAST_H
#define LPSD_CUDA_PLAN_FAST_H

#include "core/batch/task.h"

#define FAST_MAX_VOCAB (257 * 1024) /* whose maxima fill the shared memory */
#define FAST_ALIGNMENT 16           /* of each row of logits */
#define FAST_VOCAB_STEP 8           /* the width of a row is a multiple of this */

#define FAST_MAX_ARRAYS 64 /* no fewer than the fast path knows */

/* A block's scratch for a penalized row: a bit and a word for each token. */
#define FAST_SCRATCH_WORDS(vocab) (((vocab) + 31) / 32 + (vocab))

/* Where a list's columns lie, from the first. */
enum {
    FAST_LIST_ROW,
    FAST_LIST_START,
    FAST_LIST_LEN,
    FAST_LIST_COLUMNS
};

#define FAST_MAX_IDLE_LISTS 5

enum fast_column_id {
    FAST_ROW,      /* of logits; under cu_rows, the output's first */
    FAST_ROWS_END, /* under cu_rows */
    FAST_MASK_ROW,
    FAST_GRAMMAR_ROW,
    FAST_VALID_VOCAB,
    FAST_PROBS,
    FAST_TEMPERATURE,
    FAST_TOP_K,
    FAST_TOP_P,
    FAST_MIN_P,
    FAST_ORDER,
    FAST_TOP_P_RULE,
    FAST_DRAW,
    FAST_SEED,
    FAST_OFFSET,
    FAST_STREAM,
    FAST_REPETITION_PENALTY,
    FAST_FREQUENCY_PENALTY,
    FAST_PRESENCE_PENALTY,
    FAST_REPETITION_FROM,
    FAST_COUNT_FROM,
    FAST_MIN_TOKENS,
    FAST_TOKENS_AT, /* these three are addresses, and 0 for an absent result */
    FAST_STATUS_AT,
    FAST_ACCEPTED_AT,
    FAST_HISTORY,
    /* The call's other lists. The fast path serves a row only if it uses none of them. */
    FAST_IDLE_LISTS = FAST_HISTORY + FAST_LIST_COLUMNS,
    FAST_MAX_COLUMNS = FAST_IDLE_LISTS + FAST_MAX_IDLE_LISTS * FAST_LIST_COLUMNS
};

/* Defaults that depend on another column. */
#define FAST_MASK_OF_ROW (-2) /* the mask has the number of the row of logits */
#define FAST_LEN_TO_END (-1)  /* the list runs to the end of its table's row */

enum fast_column_flag {
    FAST_BY_SLOT = 1, /* its index is the slot, and not the output */
    FAST_REAL = 2,    /* its value is the bits of a float, and its range is one of float_keys */
    FAST_1_BYTE = 4,
    FAST_4_BYTES = 8,
    FAST_8_BYTES = 16,
    FAST_SIGNED = 32, /* an I32 */
    FAST_DOUBLE = 64
};

/* The value lies at data + index * stride + position * step. If the flags give no size, that sum is
 * itself the value: a constant, a result's address, or a default such as the output's number. */
struct fast_column {
    uint64_t data;
    uint64_t low, span; /* the range is from low to low + span, modulo 2^64 */
    uint32_t stride;
    uint16_t step, flags;
};

struct fast_table {
    uint64_t data;
    uint32_t stride; /* 0 if one row serves every index */
    uint32_t cols;   /* of a mask: how many tokens it covers */
};

/* The tables of a call, and what else all of its rows share. */
struct fast_tables {
    struct fast_table logits, bitmask, grammar_masks, history, draft_tokens;
    uint32_t logits_type, history_type, draft_type;
    uint32_t mask_rows;
    uint32_t wide_results; /* bit i says that the result at FAST_TOKENS_AT + i is I64 */
    uint32_t positions;
    uint32_t stop_cols; /* the width of stop_ids, which is then the first idle list; or 0 */
    uint16_t idle_lists;
    uint16_t ragged; /* cu_rows is present */
};

struct fast_call {
    struct fast_tables tables;
    struct fast_column slot;
    struct fast_column columns[FAST_MAX_COLUMNS];
};

/* Whether the fast path knows every array that the task has, and can read its logits. */
bool fast_serves(const struct task *task);

/* For a task that fast_serves. */
void fast_prepare(struct fast_call *call, const struct task *task);

#endif
