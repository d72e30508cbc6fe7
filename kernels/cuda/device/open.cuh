/* Opens an output and its rows: reads their parameters, and finds their tiles' maxima. */
#ifndef LPSD_CUDA_OPEN_CUH
#define LPSD_CUDA_OPEN_CUH

#include "kernels/cuda/device/cluster.cuh"

/* One thread reads the row's parameters, and would wait for each column's memory in turn. So the
 * elements are first fetched side by side, and the leader's copy of the task pointed at them. */
static INLINE void column_fetch(uint32_t id, uint32_t index)
{
    Shared &s = shared();
    char *arrays = reinterpret_cast<char *>(&s.task.args) + offsetof(lpsd_batch, logits);
    lpsd_array &column = reinterpret_cast<lpsd_array *>(arrays)[id];
    if (column.type <= LPSD_F64) {
        s.cells[id].real = array_real(&column, index, 0);
        column.type = LPSD_F64;
    } else {
        s.cells[id].bits = array_bits(&column, index, 0, 0);
        column.type = column.type == LPSD_U64 ? LPSD_U64 : LPSD_I64;
    }
    column.data = &s.cells[id];
    column.stride = 0;
}

static INLINE void task_unpack(const plan_packed_job *job)
{
    constexpr uint32_t HEAD = sizeof job->head / sizeof(uint32_t);
    uint32_t *words = reinterpret_cast<uint32_t *>(&shared().task);
    if (threadIdx.x < HEAD)
        words[threadIdx.x] = job->head[threadIdx.x];
    for (uint32_t id = threadIdx.x; id < PLAN_ARRAYS; id += blockDim.x) {
        uint32_t place = __popc(job->present[id / 32] & (BIT(id % 32) - 1));
        for (uint32_t word = 0; word < id / 32; word++)
            place += __popc(job->present[word]);
        lpsd_array array = {};
        if (job->present[id / 32] & BIT(id % 32))
            memcpy(&array, job->arrays[place], PLAN_ARRAY_BYTES);
        reinterpret_cast<lpsd_array *>(words + HEAD)[id] = array;
    }
}

/* No thread may still be reading the last output's task. */
static INLINE void output_open(const plan_packed_job *job, uint32_t output, uint32_t *scratch)
{
    Shared &s = shared();
    task_unpack(job);
    if (threadIdx.x == 0) {
        s.output = output;
        s.position = s.depth = 0;
        s.pass.scratch = scratch;
    }
    __syncthreads();
    for (uint32_t id = threadIdx.x; id < ARGUMENT_COUNT; id += blockDim.x) {
        if (!(job->columns[id / 32] >> id % 32 & 1))
            continue;
        /* A bad slot fails the row later. */
        bool by_slot = job->by_slot[id / 32] >> id % 32 & 1;
        column_fetch(id,
                     by_slot ? (uint32_t)larger<int64_t>(task_slot(&s.task, output), 0) : output);
    }
    __syncthreads();
}

/* For one thread: a view of plain values. */
static INLINE View &view_set(const char *logits, uint32_t type, uint32_t limit, bool probs)
{
    Shared &s = shared();
    View view = {};
    view.logits = const_cast<char *>(logits);
    view.type = type;
    view.vocab = s.pass.row.vocab;
    view.limit = limit;
    view.probs = probs;
    view.skew = (uint32_t)((uintptr_t)logits % VECTOR_BYTES) / (type == LPSD_F32 ? 4 : 2);
    uint32_t steps = (view.vocab + view.skew + STEP - 1) / STEP;
    view.tile_steps = (steps + MAX_TILES - 1) / MAX_TILES;
    view.tiles = view.tile_steps == 1 ? steps : (steps + view.tile_steps - 1) / view.tile_steps;
    return s.pass.view = view;
}

/* For one thread: the row behind its masks. */
static INLINE View &view_set_masked()
{
    const struct row &row = shared().pass.row;
    View &view = view_set(row.logits, row.type, row.limit, row.probs);
    view.mask = row.mask ? row.mask : row.grammar_mask;
    view.second_mask = row.mask ? row.grammar_mask : nullptr;
    return view;
}

/* Changes the view through f, and finds its tiles' maxima. */
template <class F> static INLINE lpsd_status view_tile_max(F f)
{
    Shared &s = shared();
    cluster_run(PASS_TILE_MAX, [&] {
        f();
        s.best = LEVEL_BANNED;
        s.cut = KEEP_ALL;
        s.listed_from = KEY_NONE;
    });
    return s.best == LEVEL_BAD      ? LPSD_ROW_BAD_VALUE
           : s.best == LEVEL_BANNED ? LPSD_ROW_EMPTY
                                    : LPSD_ROW_OK;
}

static INLINE bool row_is_penalized(const struct row &row)
{
    return row.bias_ids.len > 0 || row.termed || history_begin(row) < row.history_len;
}

/* For one thread: reads the row's rules and its chain. */
NOINLINE bool extras_read()
{
    Shared &s = shared();
    struct row &row = s.pass.row;
    if (s.depth == 0)
        chain_state_load(&s.task, s.output, &s.chain.chain);
    if ((task_has_rules(&s.task) && !rules_load(&s.task, &row, &s.rules.rules)) ||
        (task_has_chains(&s.task) && !chain_load(&s.task, &row, &s.chain.chain)))
        return false;
    const plan_scratch at = plan_scratch_of(&s.task);
    s.rules.mask = s.pass.scratch + at.rules;
    s.rules.banned = s.rules.mask + at.bitmap;
    s.rules.termed = s.pass.scratch + at.terms;
    s.rules.terms = reinterpret_cast<term *>(s.rules.termed + at.bitmap);
    return true;
}

NOINLINE void row_read()
{
    Shared &s = shared();
    struct row &row = s.pass.row;
    s.status = row_load_at(&s.task, s.output, s.position, s.depth, &row);
    s.chain.chain.on = false;
    if (s.status == LPSD_ROW_OK && s.task.uses & (ARGUMENT_RULE | ARGUMENT_CHAIN) && !extras_read())
        s.status = LPSD_ROW_BAD_PARAM;
    s.token = s.next_position = 0;
    s.draft = task_draft(&s.task, s.output, s.position);
    if (s.status == LPSD_ROW_OK)
        s.filters = filter_plan_of(&row);
}

/* A bad bias sets Shared::status. */
static INLINE void scratch_fill()
{
    const struct row &row = shared().pass.row;
    cluster_run(PASS_CLEAR_MARKS);
    cluster_run(PASS_MARK);
    if (shared().status != LPSD_ROW_OK)
        return;
    if (history_begin(row) < row.history_len)
        cluster_run(PASS_COUNT_HISTORY);
    if (row_is_penalized(row))
        cluster_run(PASS_PENALIZE);
}

/* Everything about the position's row that comes before its logits. */
static INLINE lpsd_status row_open()
{
    const Shared &s = shared();
    const struct row &row = s.pass.row;
    once([] { row_read(); });
    if (s.status == LPSD_ROW_OK && task_has_rules(&s.task))
        rules_apply(&shared().pass.row, &shared().rules);
    if (s.status == LPSD_ROW_OK && (row.stop_ids.len > 0 || row_is_penalized(row)))
        scratch_fill();
    if (s.status == LPSD_ROW_OK && row.grammar_failed)
        return LPSD_ROW_CONSTRAINT_FAILED;
    return (lpsd_status)s.status;
}

static INLINE lpsd_status row_tile_max_as(bool stopped, bool penalized)
{
    return view_tile_max([&] {
        View &view = view_set_masked();
        view.stopped = stopped;
        view.penalized = penalized;
    });
}

/* Finds the tiles' maxima of the row as the filters see it. */
static INLINE lpsd_status row_tile_max()
{
    const struct row &row = shared().pass.row;
    lpsd_status status = row_tile_max_as(row.stop_ids.len > 0, row_is_penalized(row));
    if (status != LPSD_ROW_EMPTY || row.stop_ids.len == 0)
        return status;
    /* The stop ids stay banned if anything else was allowed before its bias took it away. */
    if (row_is_penalized(row) && row_tile_max_as(true, false) != LPSD_ROW_EMPTY)
        return LPSD_ROW_EMPTY;
    return row_tile_max_as(false, row_is_penalized(row));
}

#endif
