#include "kernels/cuda/host/stage.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/clock.h"
#include "kernels/cuda/host/module.h"

#define ALIGNMENT 128 /* so that a staged table starts a cache line */
#define JOBS_ROOM (PLAN_MAX_JOBS * sizeof(struct plan_packed_job))

/* ---- Lending ---- */

static void stage_free(struct gpu_stage *stage)
{
    if (stage->done)
        driver.cuEventDestroy(stage->done);
    if (stage->device)
        driver.cuMemFree(stage->device);
    if (stage->size != GPU_STAGE_SIZE)
        free(stage->host);
    else if (stage->host)
        driver.cuMemFreeHost(stage->host);
    free(stage);
}

static lpsd_code allocate_host(struct gpu *gpu, struct gpu_stage *stage, struct fault *fault)
{
    if (stage->size != GPU_STAGE_SIZE) {
        stage->host = malloc(stage->size);
        if (!stage->host)
            return fault_set(fault, LPSD_NO_MEMORY, "no memory to stage %zu bytes", stage->size);
        return LPSD_OK;
    }
    void *host = NULL;
    if (DEVICE_CALL(gpu, fault, cuMemHostAlloc, &host, stage->size, CU_MEMHOSTALLOC_DEVICEMAP))
        return fault->code;
    stage->host = host;
    return DEVICE_CALL(gpu, fault, cuMemHostGetDevicePointer, &stage->mapped, host, 0);
}

static lpsd_code stage_new(struct gpu *gpu, size_t size, struct gpu_stage **made,
                           struct fault *fault)
{
    struct gpu_stage *stage = calloc(1, sizeof *stage);
    if (!stage)
        return fault_set(fault, LPSD_NO_MEMORY, "no memory to stage host arrays");
    stage->size = size;
    lpsd_code code = allocate_host(gpu, stage, fault);
    if (!code)
        code = DEVICE_CALL(gpu, fault, cuMemAlloc, &stage->device, size);
    if (!code)
        code = DEVICE_CALL(gpu, fault, cuEventCreate, &stage->done, CU_EVENT_DISABLE_TIMING);
    if (code)
        stage_free(stage);
    else
        *made = stage;
    return code;
}

/* With the lock. False if other threads still hold every stage at the deadline. */
static bool await_one(struct gpu *gpu, uint64_t deadline)
{
    struct timespec end = clock_timespec(deadline);
    while (!gpu->stages && gpu->stage_count == STAGE_LIMIT) {
        if (clock_now() >= deadline)
            return false;
        pthread_cond_timedwait(&gpu->stage_returned, &gpu->lock, &end);
    }
    return true;
}

/* With the lock: the link to an idle stage that the GPU has finished with; failing that, and if no
 * other may be made, to the one that was returned first. NULL asks for a new one. */
static struct gpu_stage **choose(struct gpu *gpu)
{
    struct gpu_stage **oldest = NULL;
    for (struct gpu_stage **link = &gpu->stages; *link; link = &(*link)->next) {
        if (!(*link)->in_flight || driver.cuEventQuery((*link)->done) != CUDA_ERROR_NOT_READY)
            return link;
        oldest = link;
    }
    return gpu->stage_count == STAGE_LIMIT ? oldest : NULL;
}

lpsd_code stage_borrow(struct gpu *gpu, size_t size, uint64_t deadline, struct gpu_stage **stage,
                       struct fault *fault)
{
    if (size != GPU_STAGE_SIZE)
        return stage_new(gpu, size, stage, fault);

    lpsd_code code = LPSD_OK;
    pthread_mutex_lock(&gpu->lock);
    if (!await_one(gpu, deadline)) {
        pthread_mutex_unlock(&gpu->lock);
        return fault_set(fault, LPSD_TIMEOUT,
                         "%d other calls with host arrays are still waiting for the GPU",
                         STAGE_LIMIT);
    }
    struct gpu_stage **link = choose(gpu);
    if (link) {
        *stage = *link;
        *link = (*stage)->next;
    } else {
        code = stage_new(gpu, size, stage, fault);
        gpu->stage_count += !code;
    }
    pthread_mutex_unlock(&gpu->lock);
    if (code || !(*stage)->in_flight)
        return code;

    code = device_wait_event(gpu, (*stage)->done, deadline, fault);
    (*stage)->in_flight = code != LPSD_OK;
    if (code) {
        stage_return(gpu, *stage);
        *stage = NULL;
    }
    return code;
}

static void empty(struct gpu_stage *stage)
{
    stage->fill = (struct stage_fill){0};
    stage->job_count = 0;
}

void stage_return(struct gpu *gpu, struct gpu_stage *stage)
{
    if (!stage)
        return;
    if (stage->size != GPU_STAGE_SIZE) {
        stage_free(stage);
        return;
    }
    empty(stage);
    pthread_mutex_lock(&gpu->lock);
    stage->next = gpu->stages;
    gpu->stages = stage;
    pthread_cond_signal(&gpu->stage_returned);
    pthread_mutex_unlock(&gpu->lock);
}

void stage_free_all(struct gpu *gpu)
{
    for (struct gpu_stage *stage = gpu->stages, *next; stage; stage = next) {
        next = stage->next;
        stage_free(stage);
    }
    gpu->stages = NULL;
    gpu->stage_count = 0;
}

/* ---- Filling ---- */

void *stage_take(struct gpu_stage *stage, uint64_t bytes, enum stage_use use)
{
    struct stage_fill *fill = &stage->fill;
    bytes =
        bytes < GPU_OUTPUT_LIMIT ? (bytes + ALIGNMENT) / ALIGNMENT * ALIGNMENT : GPU_OUTPUT_LIMIT;
    size_t wanted = fill->uploaded + fill->kept + JOBS_ROOM + bytes;
    if (wanted > stage->size) {
        stage->wanted = wanted;
        return NULL;
    }
    /* Results go straight to pinned memory, which saves a copy. */
    if (use == STAGE_NOTE || (use == STAGE_RESULT && stage->mapped)) {
        fill->kept += bytes;
        return stage->host + stage->size - fill->kept;
    }
    fill->uploaded += bytes;
    return stage->host + fill->uploaded - bytes;
}

static bool is_uploaded(const struct gpu_stage *stage, const char *taken)
{
    return taken < stage->host + stage->fill.uploaded;
}

CUdeviceptr stage_address(const struct gpu_stage *stage, const void *taken)
{
    size_t offset = (size_t)((const char *)taken - stage->host);
    return (is_uploaded(stage, taken) ? stage->device : stage->mapped) + offset;
}

/* ---- Launching ---- */

static lpsd_code launch(struct gpu *gpu, struct gpu_stage *stage, const lpsd_array *workspace,
                        CUstream stream, struct fault *fault)
{
    size_t jobs_at = stage->fill.uploaded;
    struct plan_packed_job *packed = (void *)(stage->host + jobs_at);
    size_t jobs_size = stage->job_count > 1 ? stage->job_count * sizeof *packed : 0;
    for (size_t i = 0; i < jobs_size / sizeof *packed; i++)
        plan_pack(packed + i, stage->jobs + i);
    if (jobs_at + jobs_size &&
        DEVICE_CALL(gpu, fault, cuMemcpyAsync, stage->device, driver_address(stage->host),
                    jobs_at + jobs_size, stream))
        return fault->code;
    if (module_launch(gpu, stage->jobs, stage->job_count, stage->device + jobs_at, workspace,
                      stream, fault))
        return fault->code;
    for (const struct delivery *d = stage->fill.deliveries; d; d = d->next)
        if (is_uploaded(stage, d->from) &&
            DEVICE_CALL(gpu, fault, cuMemcpyAsync, driver_address(d->from),
                        stage_address(stage, d->from), d->rows * d->width, stream))
            return fault->code;
    return LPSD_OK;
}

static void deliver(const struct delivery *delivery)
{
    for (; delivery; delivery = delivery->next) {
        for (uint32_t i = 0; i < delivery->rows; i++) {
            int64_t row = delivery->origins ? delivery->origins[i] : (int64_t)i;
            if (row >= 0)
                memcpy(delivery->to + (uint64_t)row * delivery->stride,
                       delivery->from + i * delivery->width, delivery->width);
        }
    }
}

lpsd_code stage_flush(struct gpu *gpu, struct gpu_stage *stage, const lpsd_array *workspace,
                      CUstream stream, bool wait, struct fault *fault)
{
    lpsd_code code = launch(gpu, stage, workspace, stream, fault);
    wait = wait || stage->fill.deliveries || !stage->mapped;
    if (!code && !wait) {
        code = DEVICE_CALL(gpu, fault, cuEventRecord, stage->done, stream);
        stage->in_flight = !code;
    }
    if (code) {
        /* Whatever was queued before the failure may still use the stage. */
        struct fault ignored;
        device_wait_stream(gpu, stream, NO_DEADLINE, &ignored);
    } else if (wait) {
        code = device_wait_stream(gpu, stream, NO_DEADLINE, fault);
    }
    if (!code)
        deliver(stage->fill.deliveries);
    empty(stage);
    return code;
}
