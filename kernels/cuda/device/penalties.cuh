/* The passes that turn a row's stop ids, biases and history into bitmaps and adjusted logits in the
 * cluster's scratch. They cost time for each id in a list, and one bit for each token of the row.
 * A list may change between two passes, so each checks its ids again, and only a word that this row
 * has cleared is ever used. */
#ifndef LPSD_CUDA_PENALTIES_CUH
#define LPSD_CUDA_PENALTIES_CUH

#include "kernels/cuda/device/state.cuh"

/* Until the last pass, a token's note is its count and this flag. */
constexpr uint32_t NOTE_REPEATED = 1U << 31;

static INLINE uint32_t history_begin(const struct row &row)
{
    return smaller(row.repetition_from, row.count_from);
}

static INLINE bool id_in_row(int64_t id)
{
    return id >= 0 && id < shared().pass.row.vocab;
}

/* Returns whether the bit was set before. */
static INLINE bool bitmap_set(Bitmap which, uint32_t id)
{
    return atomicOr(scratch_bitmap(which) + id / 32, 1U << id % 32) >> id % 32 & 1;
}

static INLINE void token_mark(uint32_t id)
{
    bitmap_set(BITMAP_PENALIZED, id);
    atomicExch(scratch_notes() + id, 0);
}

NOINLINE void pass_clear_marks()
{
    uint32_t *words = scratch_bitmap(BITMAP_STOPS);
    uint32_t count = BITMAP_COUNT * PLAN_BITMAP_WORDS(shared().pass.row.vocab);
    for (uint32_t i = cluster_thread(); i < count; i += cluster_threads())
        words[i] = 0;
}

NOINLINE void pass_mark()
{
    const struct row &row = shared().pass.row;
    for (uint32_t i = cluster_thread(); i < row.stop_ids.len; i += cluster_threads()) {
        int64_t id = list_id(&row.stop_ids, i);
        if (id_in_row(id))
            bitmap_set(BITMAP_STOPS, (uint32_t)id);
    }
    for (uint32_t i = cluster_thread(); i < row.bias_ids.len; i += cluster_threads()) {
        int64_t id = list_id(&row.bias_ids, i);
        if (row_bias_valid(&row, id, row_bias_value(&row, i)) &&
            !bitmap_set(BITMAP_BIASED, (uint32_t)id))
            token_mark((uint32_t)id);
        else
            atomicExch(&leader().status, LPSD_ROW_BAD_PARAM);
    }
    for (uint32_t i = history_begin(row) + cluster_thread(); i < row.history_len;
         i += cluster_threads()) {
        int64_t id = row_history_id(&row, i);
        if (id_in_row(id))
            token_mark((uint32_t)id);
    }
    for (uint32_t word = cluster_thread(); row.termed && word < mask_words(row.limit);
         word += cluster_threads())
        for (uint32_t rest = row.termed[word]; rest; rest &= rest - 1)
            token_mark(word * 32 + lowest_bit(rest));
}

NOINLINE void pass_count_history()
{
    const struct row &row = shared().pass.row;
    for (uint32_t i = history_begin(row) + cluster_thread(); i < row.history_len;
         i += cluster_threads()) {
        int64_t id = row_history_id(&row, i);
        if (!id_in_row(id))
            continue;
        if (i >= row.repetition_from)
            atomicOr(scratch_notes() + id, NOTE_REPEATED);
        if (i >= row.count_from)
            atomicAdd(scratch_notes() + id, 1);
    }
}

NOINLINE void token_penalize(uint32_t id, float bias)
{
    const struct row &row = shared().pass.row;
    uint32_t *note = scratch_notes() + id;
    float value = logit_at(row.logits, row.type, id);
    if (value > -INFINITY)
        value =
            row_adjust_token(&row, id, value, bias, *note & NOTE_REPEATED, *note & ~NOTE_REPEATED);
    *note = float_bits(value);
}

NOINLINE void pass_penalize()
{
    const struct row &row = shared().pass.row;
    const uint32_t *penalized = scratch_bitmap(BITMAP_PENALIZED);
    const uint32_t *biased = scratch_bitmap(BITMAP_BIASED);
    for (uint32_t i = cluster_thread(); i < row.bias_ids.len; i += cluster_threads()) {
        int64_t id = list_id(&row.bias_ids, i);
        if (id_in_row(id) && biased[id / 32] >> id % 32 & 1)
            token_penalize((uint32_t)id, row_bias_value(&row, i));
    }
    for (uint32_t word = cluster_thread(); word < PLAN_BITMAP_WORDS(row.vocab);
         word += cluster_threads())
        for (uint32_t rest = penalized[word] & ~biased[word]; rest; rest &= rest - 1)
            token_penalize(word * 32 + lowest_bit(rest), 0);
}

#endif
