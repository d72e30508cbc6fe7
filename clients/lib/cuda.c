/* The public calls that concern only a GPU. */
#include "clients/lib/embedded/embedded.h"
#include "kernels/cuda/gpu.h"

lpsd_code lpsd_empty_cache(void)
{
    return gpu_empty_cache(thread_fault());
}

/* One skipped output has the daemon open this process's memory and events, as a step will. */
static lpsd_code daemon_warm_up(lpsd_sampler *sampler, int device)
{
    static const int32_t skipped = -1;
    int32_t token;
    void *logit;
    lpsd_code code = lpsd_alloc(sampler, sizeof(float), device, &logit);
    if (code != LPSD_OK)
        return code;
    lpsd_batch batch = LPSD_BATCH_INIT;
    batch.logits = lpsd_table(logit, LPSD_F32, 1, 1);
    batch.logits.place = LPSD_CUDA;
    batch.rows = lpsd_column(&skipped, LPSD_I32, 1);
    batch.tokens = lpsd_results(&token, LPSD_I32, 1, 1);
    code = lpsd_sample(sampler, &batch);
    lpsd_free(sampler, logit);
    return code;
}

lpsd_code lpsd_warm_up(lpsd_sampler *sampler, int device)
{
    struct fault *fault = thread_fault();
    lpsd_code code = sampler_enter(sampler, fault);
    if (code != LPSD_OK)
        return code;
    struct gpu *gpu;
    bool on_gpu = device != LPSD_DEVICE_HOST;
    if (on_gpu && sampler->embedded != NULL &&
        (gpu_shared(device, &gpu, fault) || gpu_warm_up(gpu, fault)))
        code = fault->code;
    else if (on_gpu && sampler->remote != NULL)
        code = daemon_warm_up(sampler, device);
    sampler_leave(sampler);
    return code;
}

lpsd_code lpsd_workspace_size(lpsd_sampler *sampler, lpsd_op op, const lpsd_batch *batch,
                              size_t *bytes)
{
    struct fault *fault = thread_fault();
    if (bytes == NULL)
        return fault_null(fault, "bytes");
    lpsd_code code = sampler_enter(sampler, fault);
    if (code != LPSD_OK)
        return code;
    struct task task;
    struct gpu *gpu;
    size_t size = 0;
    if (task_init(&task, op, batch, fault) ||
        (task.count > 0 && embedded_uses_gpu(sampler, &task) &&
         (gpu_of_task(&task, &gpu, fault) || gpu_workspace_size(gpu, &task, &size, fault))))
        code = fault->code;
    else
        *bytes = size;
    sampler_leave(sampler);
    return code;
}
