/* Loads a row's parameters for the fast path, as row_load_at would for the values that it serves.
 */
#ifndef LPSD_CUDA_FAST_OPEN_CUH
#define LPSD_CUDA_FAST_OPEN_CUH

#include "kernels/cuda/device/fast_state.cuh"

/* Lanes read columns of different types. Choosing the load by its size alone lets all of them be in
 * flight at once. False if the value is out of range. */
static INLINE bool column_read(const fast_column &column, uint32_t index, uint32_t position,
                               int64_t *value)
{
    uint64_t bits = column.data + (uint64_t)index * column.stride + position * column.step;
    const char *element = reinterpret_cast<const char *>(bits);
    if (column.flags & FAST_8_BYTES)
        bits = READ_ONCE(uint64_t, element);
    if (column.flags & FAST_4_BYTES)
        bits = READ_ONCE(uint32_t, element);
    if (column.flags & FAST_1_BYTE)
        bits = READ_ONCE(uint8_t, element);

    double wide;
    memcpy(&wide, &bits, sizeof wide);
    bits = column.flags & FAST_DOUBLE ? float_bits((float)wide) : bits;
    *value = column.flags & FAST_SIGNED ? (int32_t)bits : (int64_t)bits;
    uint64_t ordered =
        column.flags & FAST_REAL ? float_key(float_from_bits((uint32_t)bits)) : *value;
    return ordered - column.low <= column.span;
}

static INLINE const char *table_row(const fast_table &table, int32_t index)
{
    return reinterpret_cast<const char *>(table.data + (uint64_t)(uint32_t)index * table.stride);
}

static INLINE const uint32_t *mask_find(const fast_table &masks, int32_t index, uint32_t *limit)
{
    *limit = index < 0 ? *limit : smaller(*limit, masks.cols);
    return index < 0 ? nullptr : reinterpret_cast<const uint32_t *>(table_row(masks, index));
}

/* The length of the list whose columns begin at `first`, or -1 if it is bad. */
static INLINE int32_t list_length(uint32_t first, uint32_t cols)
{
    uint32_t room = cols - (uint32_t)column_integer(first + FAST_LIST_START);
    int32_t given = column_integer(first + FAST_LIST_LEN);
    uint32_t len = given == FAST_LEN_TO_END ? room : (uint32_t)given;
    return len <= room && len <= LPSD_MAX_LIST ? (int32_t)len : -1;
}

/* Finds the drafts around a position, and returns its row of logits, or -1 if it has none. */
static INLINE int32_t drafts_open(uint32_t output, uint32_t position)
{
    FastShared &s = fast();
    const fast_tables &tables = s.tables;
    int32_t first = column_integer(FAST_ROW);
    uint32_t count =
        tables.ragged ? (uint32_t)(column_integer(FAST_ROWS_END) - first) : tables.positions;
    if (count > tables.positions || position >= count)
        return -1;
    s.history.drafts = {table_row(tables.draft_tokens, tables.ragged ? 0 : (int32_t)output),
                        tables.ragged ? (uint32_t)first + 1 : 0, position, tables.draft_type};
    if (position + 1 < count)
        s.draft =
            (uint32_t)smaller<uint64_t>((uint64_t)list_id(&s.history.drafts, position), NO_DRAFT);
    return tables.ragged ? first + (int32_t)position : first;
}

/* Where history[start:] begins, for the start that a column holds. */
static INLINE uint32_t slice_find(uint32_t column, int32_t len)
{
    int32_t start = column_integer(column);
    return (uint32_t)(start < 0 ? larger(start + len, 0) : smaller(start, len));
}

static INLINE bool history_open(uint32_t position, uint32_t *scratch)
{
    FastShared &s = fast();
    History &history = s.history;
    int32_t index = column_integer(FAST_HISTORY + FAST_LIST_ROW);
    int32_t len = index < 0 ? 0 : list_length(FAST_HISTORY, s.tables.history.cols);
    if (len < 0 || (uint32_t)len * s.tables.positions > LPSD_MAX_VERIFY_SIZE)
        return false;
    history.ids = {table_row(s.tables.history, larger(index, 0)),
                   (uint32_t)column_integer(FAST_HISTORY + FAST_LIST_START), (uint32_t)len,
                   s.tables.history_type};
    len += (int32_t)position;
    history.len = (uint32_t)len;
    bool repeats = column_real(FAST_REPETITION_PENALTY) != 1;
    bool counts =
        column_real(FAST_FREQUENCY_PENALTY) != 0 || column_real(FAST_PRESENCE_PENALTY) != 0;
    history.repetition_from = repeats ? slice_find(FAST_REPETITION_FROM, len) : history.len;
    history.count_from = counts ? slice_find(FAST_COUNT_FROM, len) : history.len;
    if (smaller(history.repetition_from, history.count_from) < history.len)
        s.marks =
            scratch + (Cluster::block_rank() - s.rank) * FAST_SCRATCH_WORDS(s.tables.logits.cols);
    return true;
}

/* Returns the limit of the row's ids, or 0 if the row lacks its mask. */
static INLINE uint32_t masks_find(int32_t row, const uint32_t **mask, const uint32_t **grammar_mask)
{
    const fast_tables &tables = fast().tables;
    int32_t index = column_integer(FAST_MASK_ROW);
    uint32_t limit = (uint32_t)column_integer(FAST_VALID_VOCAB);
    if (index == FAST_MASK_OF_ROW && (uint32_t)row >= tables.mask_rows)
        limit = 0;
    *mask = mask_find(tables.bitmask, index == FAST_MASK_OF_ROW ? row : index, &limit);
    *grammar_mask = mask_find(tables.grammar_masks, column_integer(FAST_GRAMMAR_ROW), &limit);
    return limit;
}

/* What the read of the row needs. */
static INLINE bool logits_open(uint32_t output, uint32_t position, uint32_t *scratch)
{
    FastShared &s = fast();
    int32_t row = column_integer(FAST_ROW);
    if (s.tables.positions + s.tables.ragged > 1 && (row = drafts_open(output, position)) < 0)
        return false;
    s.logits = table_row(s.tables.logits, row);
    s.limit = masks_find(row, &s.mask, &s.grammar_mask);
    bool has_history = column_integer(FAST_HISTORY + FAST_LIST_ROW) >= 0 || position > 0;
    return s.limit > 0 && (!has_history || history_open(position, scratch));
}

static INLINE bool filters_open()
{
    FastShared &s = fast();
    struct row row;
    row.temperature = larger(column_real(FAST_TEMPERATURE), 0.0F);
    /* row_load_at turns off a top_k that reaches a mask's end too. Left on, it keeps the same
     * tokens.
     */
    int32_t top_k = column_integer(FAST_TOP_K);
    row.top_k = (uint32_t)top_k < (uint32_t)column_integer(FAST_VALID_VOCAB) ? top_k : 0;
    row.top_p = smaller(column_real(FAST_TOP_P), 1.0F);
    row.min_p = larger(column_real(FAST_MIN_P), 0.0F);
    row.order = (uint32_t)column_integer(FAST_ORDER);
    row.top_p_rule = (uint32_t)column_integer(FAST_TOP_P_RULE);
    const filter_plan filters = s.filters = filter_plan_of(&row);
    s.scale.scale = weigher_make(0, filters.filter_temperature, false).scale;
    /* The cdf draw needs every kept token in the list, and so some filter. */
    bool head_suffices = row_races() || filters.top_p < 1;
    s.sought = filters.top_k ? filters.top_k : head_suffices ? LIKELY_KEPT : MAX_SOUGHT;
    return filters.top_k <= MAX_SOUGHT && filters.draw_temperature >= TINY_TEMPERATURE &&
           (filters.top_k || head_suffices || filters.min_p > 0);
}

static INLINE bool lists_are_idle(uint64_t offset)
{
    const fast_tables &tables = fast().tables;
    NO_UNROLL
    for (uint32_t list = 0; list < tables.idle_lists; list++) {
        uint32_t first = FAST_IDLE_LISTS + list * FAST_LIST_COLUMNS;
        if (column_integer(first + FAST_LIST_ROW) < 0 || column_integer(first + FAST_LIST_LEN) == 0)
            continue;
        bool may_stop = offset >= (uint32_t)larger(column_integer(FAST_MIN_TOKENS), 0);
        if (list > 0 || !tables.stop_cols || !may_stop || list_length(first, tables.stop_cols) < 0)
            return false;
    }
    return true;
}

static INLINE void randomness_open(uint64_t offset)
{
    FastShared &s = fast();
    uint64_t seed = (uint64_t)s.columns[FAST_SEED];
    uint32_t stream = (uint32_t)s.columns[FAST_STREAM];
    if (row_races())
        s.race = race_make(seed, offset, stream, column_real(FAST_TEMPERATURE), false);
    else
        s.random = rng_bits(seed, offset, stream, RNG_DRAW);
}

/* Opens this block's position of those from `first` on. False if the fast path cannot serve it. */
static INLINE bool fast_open(const fast_call *call, uint32_t positions, uint32_t launch_index,
                             uint32_t output, uint32_t first, uint32_t *scratch)
{
    FastShared &s = fast();
    const uint32_t own = positions > 1 ? Cluster::block_rank() : 0;
    const uint32_t position = first + own;
    __syncthreads();
    bool bad = false;
    NO_UNROLL
    for (uint32_t id = threadIdx.x; id < FAST_MAX_COLUMNS; id += blockDim.x) {
        const fast_column column = call->columns[id];
        int64_t slot = output;
        bool valid = call->slot.span == UINT64_MAX || column_read(call->slot, output, 0, &slot);
        uint32_t index = column.flags & FAST_BY_SLOT ? (uint32_t)slot : output;
        bad |= !(valid && position < positions &&
                 column_read(column, index, position, &s.columns[id]));
    }
    /* The last warp does the rest, so that no warp waits for two loads in turn. */
    static_assert(sizeof s.tables <= WARP * sizeof(uint64_t), "each lane copies one word");
    if (uint32_t at = blockDim.x - 1 - threadIdx.x; at < sizeof s.tables / sizeof(uint64_t))
        reinterpret_cast<uint64_t *>(&s.tables)[at] =
            reinterpret_cast<const uint64_t *>(&call->tables)[at];
    bins_reset();
    if (threadIdx.x == blockDim.x - WARP) {
        s.blocks = positions > 1 ? 1 : cluster_blocks();
        s.rank = Cluster::block_rank() - own;
        s.index = launch_index;
        s.position = position;
        s.marks = nullptr;
        s.draft = NO_DRAFT;
        s.best = LEVEL_BANNED;
    }
    if (__syncthreads_count(bad))
        return false;

    /* Three warps, if there are so many, do these side by side. */
    if (threadIdx.x == 0)
        bad = !logits_open(output, position, scratch);
    if (threadIdx.x == blockDim.x / 2 / WARP * WARP)
        bad |= !filters_open() || !lists_are_idle((uint64_t)s.columns[FAST_OFFSET] + position);
    if (threadIdx.x == blockDim.x - WARP)
        randomness_open((uint64_t)s.columns[FAST_OFFSET] + position);
    return !__syncthreads_count(bad);
}

#endif
