/* Turns jobs into launches: as few as the stage allows. */
#include <stdlib.h>

#include "core/base/clock.h"
#include "kernels/cuda/host/module.h"
#include "kernels/cuda/host/upload.h"

struct run {
    struct gpu *gpu;
    CUstream stream;
    const lpsd_array *workspace; /* never a daemon's client's, who could change it meanwhile */
    uint64_t deadline;
    struct gpu_stage *stage;
    struct gpu_job *owners[PLAN_MAX_JOBS]; /* of the stage's jobs */
};

/* A launch that fails takes all of its jobs with it. */
static void flush(struct run *run, bool wait)
{
    uint32_t count = run->stage ? run->stage->job_count : 0;
    struct fault fault;
    if (!count || !stage_flush(run->gpu, run->stage, run->workspace, run->stream, wait, &fault))
        return;
    for (uint32_t i = 0; i < count; i++) {
        run->owners[i]->code = fault.code;
        *run->owners[i]->fault = fault;
    }
}

/* Trades the empty stage for a larger one, when a single output does not fit. */
static lpsd_code enlarge(struct run *run, struct fault *fault)
{
    size_t wanted = run->stage->wanted;
    if (wanted > GPU_OUTPUT_LIMIT)
        return fault_set(fault, LPSD_INVALID_ARGUMENT,
                         "one output needs more than %zu bytes of host arrays on the GPU; keep "
                         "the large ones in CUDA memory",
                         GPU_OUTPUT_LIMIT);
    size_t size = 2 * run->stage->size;
    while (size < wanted)
        size *= 2;
    stage_return(run->gpu, run->stage);
    run->stage = NULL;
    return stage_borrow(run->gpu, size, run->deadline, &run->stage, fault);
}

static void add_outputs(struct run *run, struct gpu_job *job, const struct task *task)
{
    uint32_t begin = job->begin;
    uint32_t most = job->end - begin;
    while (begin < job->end && !job->code) {
        uint32_t count = most < job->end - begin ? most : job->end - begin;
        if (!run->stage) {
            job->code =
                stage_borrow(run->gpu, GPU_STAGE_SIZE, run->deadline, &run->stage, job->fault);
        } else if (upload_job(run->stage, task, begin, begin + count)) {
            run->owners[run->stage->job_count - 1] = job;
            begin += count;
        } else if (run->deadline != NO_DEADLINE) {
            /* What does not fit one stage makes the host wait for launches, which cannot be called
             * back. So the deadline must be met before the first. */
            job->code = device_wait_stream(run->gpu, run->stream, run->deadline, job->fault);
            run->deadline = NO_DEADLINE;
        } else if (run->stage->job_count) {
            flush(run, true);
        } else if (count > 1) {
            most = (count + 1) / 2;
        } else {
            job->code = enlarge(run, job->fault);
            most = job->end - begin;
        }
    }
}

/* To write only the named rows of host logits back, the host must know the names. */
static void add_with_fetched_rows(struct run *run, struct gpu_job *job)
{
    struct task task = *job->task;
    const lpsd_array *named = &job->task->args.rows;
    lpsd_array *rows = &task.args.rows;
    *rows = lpsd_table(NULL, named->type, named->rows, named->cols);
    rows->data = malloc(rows->rows * rows->stride);
    if (!rows->data)
        job->code = fault_set(job->fault, LPSD_NO_MEMORY, "no memory to fetch rows from the GPU");
    else if (gpu_copy(run->gpu, rows, named, run->stream, job->fault) ||
             device_wait_stream(run->gpu, run->stream, NO_DEADLINE, job->fault))
        job->code = job->fault->code;
    else
        add_outputs(run, job, &task);
    free(rows->data);
}

static void add(struct run *run, struct gpu_job *job)
{
    const struct task *task = job->task;
    if (job->begin == job->end)
        return;
    if (op_in_place(task->op) && task->args.logits.place == LPSD_HOST &&
        task->args.rows.place == LPSD_CUDA)
        add_with_fetched_rows(run, job);
    else
        add_outputs(run, job, task);
}

void gpu_run(struct gpu *gpu, struct gpu_job *jobs, size_t count)
{
    struct visit visit;
    struct fault fault;
    if (module_enter(gpu, &visit, &fault)) {
        for (size_t i = 0; i < count; i++) {
            jobs[i].code = fault.code;
            *jobs[i].fault = fault;
        }
        return;
    }
    struct run run = {.gpu = gpu, .stream = gpu->stream, .deadline = NO_DEADLINE};
    for (struct gpu_job *job = jobs; job < jobs + count; job++) {
        job->code = LPSD_OK;
        add(&run, job);
    }
    flush(&run, true);
    stage_return(gpu, run.stage);
    device_leave(&visit);
}

static lpsd_code launch_staged(struct gpu *gpu, const struct task *task, uint64_t deadline,
                               struct fault *fault)
{
    struct run run = {.gpu = gpu,
                      .stream = task->args.cuda_stream,
                      .workspace = &task->args.workspace,
                      .deadline = deadline};
    /* A queued launch cannot be called back, so the deadline must be met before it. */
    if (deadline != NO_DEADLINE && upload_has_host_results(task) &&
        device_wait_stream(gpu, run.stream, deadline, fault))
        return fault->code;

    struct gpu_job job = {.task = task, .end = task->count, .fault = fault};
    add(&run, &job);
    flush(&run, false);
    stage_return(gpu, run.stage);
    return job.code;
}

/* Refuses what a graph could not replay. `host_array` may be NULL. */
static lpsd_code check_capture(struct gpu *gpu, const struct task *task, bool unseeded,
                               const char *host_array, struct fault *fault)
{
    bool capturing = false;
    if ((unseeded || host_array) &&
        device_is_capturing(gpu, task->args.cuda_stream, &capturing, fault))
        return fault->code;
    if (!capturing)
        return LPSD_OK;
    if (unseeded)
        return fault_set(fault, LPSD_INVALID_ARGUMENT,
                         "seed is absent while a CUDA graph is being captured, so every replay "
                         "would repeat one draw; give a seed, and offset in CUDA memory");
    return fault_set(fault, LPSD_INVALID_ARGUMENT,
                     "%s lies in host memory, which a CUDA graph cannot capture", host_array);
}

lpsd_code gpu_launch(struct gpu *gpu, const struct task *task, bool unseeded, uint64_t deadline,
                     struct fault *fault)
{
    const char *host_array = upload_find_host_array(task);
    struct visit visit;
    lpsd_code code = gpu->module && !host_array ? device_enter_to_launch(gpu, &visit, fault)
                                                : module_enter(gpu, &visit, fault);
    if (code)
        return code;
    code = check_capture(gpu, task, unseeded, host_array, fault);
    if (!code && host_array)
        code = launch_staged(gpu, task, deadline, fault);
    else if (!code)
        code = module_launch(gpu, &(struct plan_job){*task, 0, task->count}, 1, 0,
                             &task->args.workspace, task->args.cuda_stream, fault);
    device_leave(&visit);
    return code;
}

lpsd_code gpu_workspace_size(struct gpu *gpu, const struct task *task, size_t *bytes,
                             struct fault *fault)
{
    struct visit visit;
    if (module_enter(gpu, &visit, fault))
        return fault->code;
    *bytes = module_scratch_size(gpu, &(struct plan_job){*task, 0, task->count});
    device_leave(&visit);
    return LPSD_OK;
}
