#include "kernels/cuda/host/module.h"

#include <stdlib.h>

#define CLUSTER_PTX_VERSION 90

struct module {
    CUmodule code;
    CUfunction kernel;
    CUmemoryPool scratch; /* NULL on a GPU without pools */
    struct plan_device limits;
};

static CUlaunchConfig configure(const struct launch_plan *plan, CUstream stream,
                                CUlaunchAttribute *cluster)
{
    *cluster = (CUlaunchAttribute){
        .id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
        .value.clusterDim = {plan->cluster, 1, 1},
    };
    return (CUlaunchConfig){
        .gridDimX = plan->blocks,
        .gridDimY = 1,
        .gridDimZ = 1,
        .blockDimX = plan->threads,
        .blockDimY = 1,
        .blockDimZ = 1,
        .sharedMemBytes = plan->shared_bytes,
        .hStream = stream,
        .attrs = cluster,
        .numAttrs = plan->cluster > 1,
    };
}

/* A GPU with clusters may still run code compiled from older PTX, or be a slice too small for the
 * largest cluster. */
static uint32_t find_max_cluster(const struct gpu *gpu, CUfunction kernel)
{
    const struct launch_plan widest = {
        .blocks = PLAN_MAX_CLUSTER, .threads = PLAN_MAX_THREADS, .shared_bytes = PLAN_SHARED_BYTES};
    CUlaunchAttribute unused;
    CUlaunchConfig config = configure(&widest, gpu->stream, &unused);
    int version = 0;
    int possible = 0;
    if (!device_attribute(gpu, CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH) ||
        driver.cuFuncGetAttribute(&version, CU_FUNC_ATTRIBUTE_PTX_VERSION, kernel) ||
        version < CLUSTER_PTX_VERSION ||
        driver.cuOccupancyMaxPotentialClusterSize(&possible, kernel, &config))
        return 1;
    uint32_t size = 1;
    while (size < PLAN_MAX_CLUSTER && 2 * size <= (uint32_t)possible)
        size *= 2;
    return size;
}

/* The device's default pool would hand its memory back at every wait, and fetch it again at the
 * next launch. This one keeps it, and never makes one stream wait for another's. */
static lpsd_code create_pool(struct gpu *gpu, struct module *module, struct fault *fault)
{
    if (!device_attribute(gpu, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED))
        return LPSD_OK;
    CUmemPoolProps properties = {
        .allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = gpu->info.index},
    };
    cuuint64_t kept = PLAN_MAX_SCRATCH;
    int dependencies = 0;
    if (DEVICE_CALL(gpu, fault, cuMemPoolCreate, &module->scratch, &properties) ||
        DEVICE_CALL(gpu, fault, cuMemPoolSetAttribute, module->scratch,
                    CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept))
        return fault->code;
    return DEVICE_CALL(gpu, fault, cuMemPoolSetAttribute, module->scratch,
                       CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, &dependencies);
}

static lpsd_code load_code(struct gpu *gpu, struct module *module, struct fault *fault)
{
    struct fault cause;
    lpsd_code code = DEVICE_CALL(gpu, &cause, cuModuleLoadData, &module->code, image_bytes);
    if (!code)
        code = DEVICE_CALL(gpu, &cause, cuModuleGetFunction, &module->kernel, module->code,
                           PLAN_KERNEL_NAME);
    if (!code)
        return LPSD_OK;
    if (!image_is_present)
        return fault_set(fault, LPSD_UNSUPPORTED,
                         "this lpsd was built without nvcc, so it has no kernel for the GPU");
    return fault_set(fault, code == LPSD_INTERNAL_ERROR ? LPSD_UNSUPPORTED : code,
                     "cannot load the kernel on %s (sm_%d%d, with a driver for CUDA %d; built with "
                     "CUDA %d): %s",
                     gpu->info.name, gpu->info.major, gpu->info.minor,
                     gpu->info.driver_version / 1000, CUDA_VERSION / 1000, cause.message);
}

static lpsd_code load(struct gpu *gpu, struct fault *fault)
{
    struct module *module = calloc(1, sizeof *module);
    if (!module)
        return fault_set(fault, LPSD_NO_MEMORY, "no memory to load the CUDA kernel");
    if (load_code(gpu, module, fault) || create_pool(gpu, module, fault)) {
        module_free(module);
        return fault->code;
    }
    module->limits.multiprocessors =
        (uint32_t)device_attribute(gpu, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    module->limits.max_cluster = find_max_cluster(gpu, module->kernel);
    gpu->info.max_cluster = (int)module->limits.max_cluster;
    gpu->module = module;
    return LPSD_OK;
}

lpsd_code module_enter(struct gpu *gpu, struct visit *visit, struct fault *fault)
{
    lpsd_code code = device_enter(gpu, visit, fault);
    if (code || gpu->module)
        return code;
    pthread_mutex_lock(&gpu->lock);
    code = gpu->module ? LPSD_OK : load(gpu, fault);
    pthread_mutex_unlock(&gpu->lock);
    if (code)
        device_leave(visit);
    return code;
}

void module_free(struct module *module)
{
    if (!module)
        return;
    if (module->scratch)
        driver.cuMemPoolDestroy(module->scratch);
    if (module->code)
        driver.cuModuleUnload(module->code);
    free(module);
}

static lpsd_code launch(struct gpu *gpu, struct launch_plan *plan, CUstream stream,
                        struct fault *fault)
{
    CUlaunchAttribute cluster;
    CUlaunchConfig config = configure(plan, stream, &cluster);
    void *params[] = {&plan->params};
    return DEVICE_CALL(gpu, fault, cuLaunchKernelEx, &config, gpu->module->kernel, params, NULL);
}

static lpsd_code launch_with_scratch(struct gpu *gpu, struct launch_plan *plan, CUstream stream,
                                     struct fault *fault)
{
    CUmemoryPool pool = gpu->module->scratch;
    if (!pool)
        return fault_set(fault, LPSD_UNSUPPORTED,
                         "%s has no memory pools, so this call needs a workspace", gpu->info.name);
    CUdeviceptr scratch = 0;
    if (DEVICE_CALL(gpu, fault, cuMemAllocFromPoolAsync, &scratch, plan->scratch_bytes, pool,
                    stream))
        return fault->code;
    plan->params.scratch = scratch;
    lpsd_code code = launch(gpu, plan, stream, fault);
    driver.cuMemFreeAsync(scratch, stream);
    return code;
}

static void plan_for(const struct gpu *gpu, struct launch_plan *plan, const struct plan_job *jobs,
                     uint32_t count, size_t scratch_limit)
{
    struct plan_device limits = gpu->module->limits;
    limits.force_threads = gpu->force_threads;
    limits.force_cluster = gpu->force_cluster;
    limits.scratch_limit = scratch_limit;
    plan_make(plan, &limits, jobs, count);
}

size_t module_scratch_size(const struct gpu *gpu, const struct plan_job *job)
{
    struct launch_plan plan;
    plan_for(gpu, &plan, job, 1, 0);
    return plan.scratch_bytes;
}

lpsd_code module_launch(struct gpu *gpu, const struct plan_job *jobs, uint32_t count,
                        CUdeviceptr device_jobs, const lpsd_array *workspace, CUstream stream,
                        struct fault *fault)
{
    size_t room = workspace && workspace->place == LPSD_CUDA ? array_span(workspace) : 0;
    struct launch_plan plan;
    plan_for(gpu, &plan, jobs, count, room);
    if (!plan.blocks)
        return LPSD_OK;
    if (room && plan.scratch_bytes > room)
        return fault_set(fault, LPSD_INVALID_ARGUMENT,
                         "workspace has %zu bytes, but one output needs %zu", room,
                         plan.scratch_bytes);
    plan.params.jobs = device_jobs;
    plan.params.scratch = room ? driver_address(workspace->data) : 0;
    if (room || !plan.scratch_bytes)
        return launch(gpu, &plan, stream, fault);
    struct visit allocation = {0};
    device_relax(&allocation);
    lpsd_code code = launch_with_scratch(gpu, &plan, stream, fault);
    device_leave(&allocation);
    return code;
}
