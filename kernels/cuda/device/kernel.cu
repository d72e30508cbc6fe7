/* The kernel: the five operations, one output at a time for each cluster (docs/gpu.md). */
#include "kernels/cuda/device/chain.cuh"
#include "kernels/cuda/device/fast.cuh"
#include "kernels/cuda/device/hooks.cuh"
#include "kernels/cuda/device/logprobs.cuh"
#include "kernels/cuda/device/speculate.cuh"

/* For one thread. */
NOINLINE void token_write()
{
    Shared &s = shared();
    array_store_integer(&s.task.args.tokens, s.output, s.depth, s.token);
    if (position_speculates())
        s.next_position = s.accepted ? s.position + 1 : 0;
    else if (s.draft != -1)
        s.next_position = task_child(&s.task, s.output, s.position, s.token);
    if (s.chain.chain.on)
        chain_accept(&s.chain, s.token);
}

/* Writes one position's token. Shared::next_position becomes the position that follows it. */
static INLINE lpsd_status position_sample()
{
    Shared &s = shared();
    if (position_speculates()) {
        if (!s.proposal_valid)
            return LPSD_ROW_BAD_VALUE;
        speculate();
    } else {
        draw(RNG_DRAW);
    }
    once([] { token_write(); });
    if (task_wants_kept(&s.task))
        kept_write();
    if (task_has_hooks())
        hooks_write();
    return LPSD_ROW_OK;
}

static INLINE lpsd_status position_run()
{
    const Shared &s = shared();
    lpsd_status status = row_open();
    if (status != LPSD_ROW_OK)
        return status;
    if (position_speculates())
        proposal_open();
    if (s.chain.chain.on)
        once([] { head_open(); });
    /* A chain takes two turns, for its head and its tail. */
    for (bool head = s.chain.chain.on;; head = false) {
        status = row_tile_max();
        if (status != LPSD_ROW_OK)
            return status;
        if (s.task.op != LPSD_OP_SCORE || s.pass.row.logprobs_mode == LPSD_LOGPROBS_PROCESSED)
            cut_find();
        if (!head)
            break;
        tail_open();
    }

    switch (s.task.op) {
    case LPSD_OP_SAMPLE:
    case LPSD_OP_VERIFY:
        status = position_sample();
        break;
    case LPSD_OP_FILTER:
        cluster_run_range(PASS_APPLY_CUT, s.cut);
        break;
    case LPSD_OP_SCORE:
    case LPSD_OP_APPLY_TOKEN_BITMASK: /* output_run takes it to mask_apply */
        break;
    }
    if (status == LPSD_ROW_OK && task_wants_logprobs(&s.task))
        logprobs_write();
    return status;
}

/* Pads the results of an output that has `count` positions to show. */
NOINLINE void positions_finish(lpsd_status status, uint32_t count)
{
    Shared &s = shared();
    __syncthreads();
    if (threadIdx.x == 0) {
        tokens_finish(&s.task, s.output, status, count);
        if (task_has_chains(&s.task))
            chain_state_store(&s.task, s.output, status, &s.chain.chain);
    }
    for (uint32_t depth = count; depth < s.task.positions; depth++) {
        logprobs_clear(depth);
        kept_pad(depth, 0);
    }
}

/* Sampling is verification with no drafts, and filtering and scoring stop short of the draw. */
static INLINE lpsd_status positions_run()
{
    Shared &s = shared();
    lpsd_status status;
    while ((status = position_run()) == LPSD_ROW_OK && s.next_position > 0)
        once([&] {
            array_store_integer(&s.task.args.path, s.output, s.depth++, s.next_position - 1);
            s.position = s.next_position;
        });

    positions_finish(status, status == LPSD_ROW_OK ? s.depth + 1 : 0);
    if (status != LPSD_ROW_OK)
        hooks_clear();
    return status;
}

NOINLINE void mask_read()
{
    Shared &s = shared();
    s.status = row_locate(&s.task, s.output, 0, &s.pass.row);
    if (s.status == LPSD_ROW_OK && s.pass.row.grammar_failed)
        s.status = LPSD_ROW_CONSTRAINT_FAILED;
    if (s.status == LPSD_ROW_OK)
        view_set_masked().probs = false;
}

static INLINE lpsd_status mask_apply()
{
    once([] { mask_read(); });
    if (shared().status == LPSD_ROW_OK)
        cluster_run(PASS_APPLY_MASK);
    return (lpsd_status)shared().status;
}

static INLINE void output_run()
{
    const Shared &s = shared();
    lpsd_status status = s.task.op == LPSD_OP_APPLY_TOKEN_BITMASK ? mask_apply() : positions_run();
    if (threadIdx.x == 0)
        array_store_integer(&s.task.args.status, s.output, 0, status);
}

/* Returns `index`, which meanwhile lies in shared memory, since the passes need the registers. */
static INLINE uint32_t general_run(const plan_packed_job *job, uint32_t output, uint32_t *scratch,
                                   uint32_t index)
{
    __syncthreads();
    if (threadIdx.x == 0)
        shared().index = index;
    if (Cluster::block_rank() > 0) {
        cluster_serve();
    } else {
        output_open(job, output, scratch);
        output_run();
        if (cluster_blocks() > 1)
            cluster_run(PASS_DISMISS);
    }
    return shared().index;
}

/* Starts to load the cluster's first row, while its parameters are still on their way. */
static INLINE void ahead_fetch(const fast_table &table, uint32_t cluster)
{
    uint32_t at = cluster_thread() * PLAN_AHEAD_BYTES;
    if (at < table.cols)
        prefetch(table_row(table, (int32_t)cluster) + at);
}

/* One of the launch's outputs. */
struct Place {
    const plan_packed_job *job;
    uint32_t output, fast_positions;
};

static INLINE Place place_find(const plan_params &params, uint32_t index)
{
    if (params.job_count == 1)
        return {&params.job, params.job.end - params.outputs + index, params.job.fast_positions};
    uint32_t which = 0;
    while (params.ends[which] <= index)
        which++;
    const plan_packed_job *job = reinterpret_cast<const plan_packed_job *>(params.jobs) + which;
    return {job, job->end - params.ends[which] + index, job->fast_positions};
}

extern "C" __global__ void __launch_bounds__(PLAN_MAX_THREADS, 1)
    lpsd_run_tasks(const __grid_constant__ plan_params params)
{
    uint32_t index = blockIdx.x >> params.cluster_shift;
    ahead_fetch(params.logits_ahead, index);
    ahead_fetch(params.mask_ahead, index);
    uint32_t next = 0; /* the position that the fast path takes next */
    do {
        const Place place = place_find(params, index);
        uint32_t *scratch = reinterpret_cast<uint32_t *>(
            params.scratch + (blockIdx.x >> params.cluster_shift) * params.slot_bytes);
        if (place.fast_positions > 0 && next != FAST_LEFT) {
            next = fast_run(fast_open(&place.job->fast.call, place.fast_positions, index,
                                      place.output, next, scratch));
            index = fast().index;
        } else {
            index = general_run(place.job, place.output, scratch, index);
            next = FAST_DONE;
        }
        index += next == FAST_DONE ? gridDim.x >> params.cluster_shift : 0;
    } while (index < params.outputs);
}
