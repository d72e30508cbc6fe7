#include "daemon/scheduler/slice.h"

#include <sys/random.h>

#include "core/batch/array.h"
#include "daemon/scheduler/constraint.h"
#include "daemon/scheduler/cost.h"

/* In the units of cost.h. */
#define CPU_SLICE_WORK (UINT64_C(1) << 17)
#define GPU_SLICE_WORK (UINT64_C(1) << 26)
#define STAGED_SLICE_WORK (UINT64_C(1) << 22) /* host rows, which cross the bus */

static lpsd_code defaults_fill(struct job *job)
{
    struct task *task = &job->request.task;
    if (!array_present(&task->args.seed) && task_needs_seed(task)) {
        int64_t seed;
        if (getrandom(&seed, sizeof seed, 0) != sizeof seed)
            return fault_errno(&job->fault, LPSD_INTERNAL_ERROR, "cannot draw a seed");
        task->args.seed = lpsd_integer(seed);
    }
    /* Failed rows are counted even if the client does not ask, unless that needs a GPU copy. */
    if (!array_present(&task->args.status) && !task->on_device) {
        if (!bytes_reserve(&job->status, task->count * sizeof(int32_t)))
            return fault_set(&job->fault, LPSD_NO_MEMORY, "no memory for %u statuses", task->count);
        task->args.status = lpsd_column(job->status.data, LPSD_I32, task->count);
    }
    return LPSD_OK;
}

lpsd_code slice_plan(struct job *job, enum backend_queue *queue, uint32_t *slice)
{
    const struct backends *backends = job->session->scheduler->backends;
    struct task *task = &job->request.task;
    lpsd_code code = task_check(task, &job->fault);
    if (code)
        return code;
    if (task->on_device && !backends->gpu)
        return fault_set(&job->fault, LPSD_UNSUPPORTED, "%s", backends->no_gpu.message);

    bool on_gpu = task->on_device || job->request.event || backends->host_rows_on_gpu;
    uint64_t work = CPU_SLICE_WORK;
    if (on_gpu)
        work = task->args.logits.place == LPSD_CUDA ? GPU_SLICE_WORK : STAGED_SLICE_WORK;
    job->output_cost = output_cost(task, on_gpu);
    uint64_t outputs = work / job->output_cost;
    *queue = on_gpu ? QUEUE_GPU : QUEUE_CPU;
    *slice = outputs ? (uint32_t)outputs : 1;
    return defaults_fill(job);
}

void slice_count(const struct job *job, uint32_t begin, uint32_t end,
                 uint32_t statuses[STATUS_COUNT])
{
    const lpsd_array *status = &job->request.task.args.status;
    for (uint32_t i = begin; i < end && status->place == LPSD_HOST; i++) {
        uint64_t value = (uint64_t)array_integer(status, i, 0, LPSD_ROW_OK);
        if (value < STATUS_COUNT)
            statuses[value]++;
    }
}

void slice_end_unlocking(struct job *job, uint32_t outputs, const uint32_t statuses[STATUS_COUNT])
{
    for (size_t status = 0; status < STATUS_COUNT; status++)
        job->statuses[status] += statuses[status];
    job->finished += outputs;
    bool last = job->code == LPSD_OK && job->finished == job->request.task.count;
    if (last && job_has_constraints(job))
        constraint_commit_unlocking(job);
    /* The client's next request is likely to follow at once, and this thread is about to look. */
    if (last && job->from_ring)
        poller_watch(job->session);
    job_release(job);
}
