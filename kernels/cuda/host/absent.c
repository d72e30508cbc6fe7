/* The CUDA back end of a build that has none. No GPU can be opened, so little else is reached. */
#include "kernels/cuda/gpu.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters, readability-non-const-parameter) */

static lpsd_code refuse(struct fault *fault)
{
    return fault_set(fault, LPSD_UNSUPPORTED,
                     "this lpsd was built without CUDA; build it again with the CUDA toolkit's "
                     "nvcc on the PATH");
}

/* Defines a function that only fails. Its last parameter is the fault. */
#define REFUSED(name, ...)                           \
    lpsd_code name(__VA_ARGS__, struct fault *fault) \
    {                                                \
        return refuse(fault);                        \
    }

REFUSED(gpu_open, const char *device, struct gpu **gpu)
REFUSED(gpu_shared, int index, struct gpu **gpu)
REFUSED(gpu_self_check, struct gpu *gpu)
REFUSED(gpu_warm_up, struct gpu *gpu)
REFUSED(gpu_of_task, const struct task *task, struct gpu **gpu)
REFUSED(gpu_memory_new, struct gpu *gpu, size_t bytes, struct gpu_memory **memory)
REFUSED(gpu_memory_export, struct gpu_memory *memory, struct gpu_share *share)
REFUSED(gpu_memory_import, struct gpu *gpu, const struct gpu_share *share,
        struct gpu_memory **memory)
REFUSED(gpu_event_new, struct gpu *gpu, struct gpu_event **event)
REFUSED(gpu_event_import, struct gpu *gpu, const uint8_t *handle, struct gpu_event **event)
REFUSED(gpu_event_record, struct gpu_event *event, void *stream)
REFUSED(gpu_event_poll, struct gpu_event *event)
REFUSED(gpu_copy, struct gpu *gpu, const lpsd_array *to, const lpsd_array *from, void *stream)
REFUSED(gpu_stream_follow, struct gpu_event *event, void *stream)
REFUSED(gpu_stream_finish, struct gpu *gpu, void *stream, uint64_t deadline)
REFUSED(gpu_stream_is_capturing, struct gpu *gpu, void *stream, bool *capturing)
REFUSED(gpu_launch, struct gpu *gpu, const struct task *task, bool unseeded, uint64_t deadline)
REFUSED(gpu_workspace_size, struct gpu *gpu, const struct task *task, size_t *bytes)

void gpu_close(struct gpu *gpu) {}

const struct gpu_info *gpu_info(const struct gpu *gpu)
{
    return NULL;
}

bool gpu_is_lost(const struct gpu *gpu)
{
    return false;
}

const char *gpu_loss(const struct gpu *gpu)
{
    return "";
}

void gpu_force_shape(struct gpu *gpu, uint32_t threads, uint32_t cluster) {}

void *gpu_memory_data(const struct gpu_memory *memory)
{
    return NULL;
}

void gpu_memory_free(struct gpu_memory *memory) {}

lpsd_code gpu_empty_cache(struct fault *fault)
{
    return LPSD_OK;
}

const uint8_t *gpu_event_handle(const struct gpu_event *event)
{
    return NULL;
}

void gpu_event_free(struct gpu_event *event) {}

void gpu_run(struct gpu *gpu, struct gpu_job *jobs, size_t count)
{
    for (size_t i = 0; i < count; i++)
        jobs[i].code = refuse(jobs[i].fault);
}

/* NOLINTEND(misc-unused-parameters, readability-non-const-parameter) */
