#include "kernels/cuda/plan.h"

#include "core/batch/array.h"

enum {
    WARP = 32,
    /* A thread of a small block gets about this many tokens, and a block of a cluster at least
     * CLUSTER_BLOCK_TOKENS: below that, barriers cost more than the loads that they spread. */
    THREAD_TOKENS = 32,
    CLUSTER_BLOCK_TOKENS = 4096,
    /* Two such blocks share a multiprocessor, so one can read while the other selects. */
    PAIRED_THREADS = PLAN_MAX_THREADS / 2,
    MAX_CLUSTERS_PER_MULTIPROCESSOR = 32,
    SLOT_ALIGNMENT = 256
};

_Static_assert(sizeof(struct plan_params) <= 4096, "CUDA 12.0 takes no larger parameters");
_Static_assert((sizeof(struct task) - PLAN_HEAD_BYTES) % sizeof(lpsd_array) == 0,
               "a task's scalars must come before its arrays");

void plan_pack(struct plan_packed_job *packed, const struct plan_job *job)
{
    packed->end = job->end;
    memcpy(packed->head, &job->task, sizeof packed->head);
    memset(packed->columns, 0, sizeof packed->columns);
    memset(packed->by_slot, 0, sizeof packed->by_slot);
    memset(packed->present, 0, sizeof packed->present);
    for (size_t id = 0, count = 0; id < PLAN_ARRAYS; id++) {
        const lpsd_array *array = batch_argument(&job->task.args, id);
        if (!array_present(array))
            continue;
        packed->present[id / 32] |= BIT(id % 32);
        memcpy(packed->arrays[count++], array, PLAN_ARRAY_BYTES);
        if (array->place > LPSD_VALUE && array->cols == 1 && id < ARGUMENT_COUNT &&
            argument_is_read(id) && id != ARGUMENT_ID(constraints) && id != ARGUMENT_ID(slots) &&
            (argument_table[id].shape == SHAPE_COLUMN ||
             argument_table[id].shape == SHAPE_POSITIONS))
            packed->columns[id / 32] |= BIT(id % 32);
        if (id < ARGUMENT_COUNT && task_reads_by_slot(&job->task, id))
            packed->by_slot[id / 32] |= BIT(id % 32);
    }
    packed->fast_positions = fast_serves(&job->task) ? job->task.positions : 0;
    if (packed->fast_positions)
        fast_prepare(&packed->fast.call, &job->task);
}

static size_t slot_round(size_t bytes)
{
    return (bytes + SLOT_ALIGNMENT - 1) / SLOT_ALIGNMENT * SLOT_ALIGNMENT;
}

static size_t task_slot_bytes(const struct task *task)
{
    return slot_round(plan_scratch_of(task).end * sizeof(uint32_t));
}

static size_t scratch_limit(const struct plan_device *device)
{
    size_t limit = device->scratch_limit;
    return limit && limit < PLAN_MAX_SCRATCH ? limit : PLAN_MAX_SCRATCH;
}

static uint32_t slots_in_limit(const struct plan_device *device, size_t slot_bytes)
{
    size_t slots = scratch_limit(device) / slot_bytes;
    return slots ? (uint32_t)slots : 1;
}

/* A cluster must fit into one group of multiprocessors, which wastes some of them, so clusters are
 * given only three quarters of the places for paired blocks. */
static uint32_t cluster_size_pick(const struct plan_device *device, uint32_t clusters,
                                  uint32_t vocab)
{
    if (device->force_cluster)
        return min_u32(device->force_cluster, device->max_cluster);
    uint32_t cluster = device->max_cluster;
    while (cluster > 1 && (cluster * CLUSTER_BLOCK_TOKENS > vocab ||
                           cluster * clusters > device->multiprocessors * 3 / 2))
        cluster /= 2;
    return cluster;
}

static uint32_t threads_pick(const struct plan_device *device, uint32_t clusters, uint32_t cluster,
                             uint32_t vocab)
{
    if (device->force_threads)
        return min_u32(device->force_threads, PLAN_MAX_THREADS);
    bool roomy = clusters * cluster <= device->multiprocessors / (cluster > 1 ? 2 : 1);
    uint32_t warps = (vocab - 1) / (cluster * WARP * THREAD_TOKENS) + 1;
    return min_u32(warps * WARP, roomy ? PLAN_MAX_THREADS : PAIRED_THREADS);
}

/* For a table that has a row for each position, in order. */
static struct fast_table ahead_of(const lpsd_array *table, const struct plan_job *job)
{
    const struct task *task = &job->task;
    uint64_t stride = table->stride * task->positions;
    if (table->place <= LPSD_VALUE || stride > UINT32_MAX ||
        table->rows < task->count * task->positions || array_present(&task->args.rows) ||
        array_present(&task->args.cu_rows))
        return (struct fast_table){0};
    return (struct fast_table){(uintptr_t)table->data + job->begin * stride, (uint32_t)stride,
                               min_u32(table->cols, FAST_MAX_VOCAB) *
                                   (uint32_t)lpsd_type_size(table->type)};
}

void plan_make(struct launch_plan *plan, const struct plan_device *device,
               const struct plan_job *jobs, uint32_t job_count)
{
    *plan = (struct launch_plan){.shared_bytes = PLAN_SHARED_BYTES};
    struct plan_params *params = &plan->params;
    params->job_count = job_count;
    plan_pack(&params->job, jobs);

    if (job_count == 1 && params->job.fast_positions) {
        const lpsd_batch *args = &jobs->task.args;
        params->logits_ahead = ahead_of(&args->logits, jobs);
        if (!array_present(&args->mask_rows))
            params->mask_ahead = ahead_of(&args->bitmask, jobs);
    }

    uint32_t vocab = 0;
    bool abreast = false;   /* the blocks of a cluster may take a position each */
    size_t block_bytes = 0; /* the scratch that each of them then needs */
    for (uint32_t i = 0; i < job_count; i++) {
        const struct task *task = &jobs[i].task;
        params->outputs += jobs[i].end - jobs[i].begin;
        params->ends[i] = params->outputs;
        if (task->args.logits.cols > vocab)
            vocab = task->args.logits.cols;
        size_t slot_bytes = task_slot_bytes(task);
        if (slot_bytes > params->slot_bytes)
            params->slot_bytes = slot_bytes;
        if (task->positions > 1 && fast_serves(task)) {
            abreast = true;
            if (plan_scratch_of(task).rules > 0)
                block_bytes = slot_round(FAST_SCRATCH_WORDS(vocab) * sizeof(uint32_t));
        }
    }

    uint32_t clusters =
        min_u32(params->outputs, device->multiprocessors * MAX_CLUSTERS_PER_MULTIPROCESSOR);
    if (params->slot_bytes)
        clusters = min_u32(clusters, slots_in_limit(device, params->slot_bytes));
    plan->cluster = cluster_size_pick(device, clusters, vocab);
    while (plan->cluster > 1 && block_bytes * plan->cluster * clusters > scratch_limit(device))
        plan->cluster /= 2;
    if (plan->cluster > 1 && block_bytes * plan->cluster > params->slot_bytes)
        params->slot_bytes = block_bytes * plan->cluster;
    params->cluster_shift = (uint32_t)__builtin_ctz(plan->cluster);
    plan->threads =
        threads_pick(device, clusters, plan->cluster, abreast ? vocab * plan->cluster : vocab);
    plan->blocks = clusters * plan->cluster;
    plan->scratch_bytes = clusters * params->slot_bytes;
}
