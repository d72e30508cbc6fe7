/* The CUDA back end, as the daemon and the library see it.
 *
 * The driver is loaded at first use. Without a driver, a GPU or CUDA in the build, the functions
 * that find a GPU fail with LPSD_UNSUPPORTED and the reason. Every function may be called from any
 * thread, works in the device's primary context, and leaves the thread's own context as it was.
 * A `stream` is a CUstream; NULL is the device's default stream. */
#ifndef LPSD_GPU_H
#define LPSD_GPU_H

#include "core/base/bytes.h"
#include "core/base/clock.h"
#include "core/batch/array.h"
#include "core/batch/task.h"

#define GPU_UUID_SIZE 16
#define GPU_UUID_TEXT_SIZE 41 /* "GPU-" and the 36 characters that nvidia-smi prints */
#define GPU_NAME_SIZE 128
#define GPU_HANDLE_SIZE 64

/* Host arrays pass through this much pinned memory, and as much device memory. */
#define GPU_STAGE_SIZE ((size_t)32 << 20)
/* The most host memory that one output may need on the GPU. */
#define GPU_OUTPUT_LIMIT ((size_t)1 << 30)
/* An allocation first releases the freed memory, if there is this much of it. */
#define GPU_RETIRED_LIMIT ((size_t)64 << 20)

/* ---- Devices ---- */

struct gpu;

struct gpu_info {
    int index; /* in this process; another may number its GPUs differently */
    uint8_t uuid[GPU_UUID_SIZE];
    char uuid_text[GPU_UUID_TEXT_SIZE];
    char name[GPU_NAME_SIZE];
    int major, minor;   /* compute capability */
    int driver_version; /* 13000 is CUDA 13.0 */
    int max_cluster;    /* blocks that can share a row; 0 until the kernel is loaded */
};

/* `device` is an index, or a UUID or a unique start of one, with "GPU-" in front. NULL is 0. */
lpsd_code gpu_open(const char *device, struct gpu **gpu, struct fault *fault);

/* Free its memory and events first. NULL is allowed. */
void gpu_close(struct gpu *gpu);

/* The process's own handle on a GPU, opened at first use. Never close it. */
lpsd_code gpu_shared(int index, struct gpu **gpu, struct fault *fault);

const struct gpu_info *gpu_info(const struct gpu *gpu);

/* True after an error from which this process cannot recover. From then on calls fail with
 * LPSD_UNAVAILABLE; no other failure has that code. */
bool gpu_is_lost(const struct gpu *gpu);

/* The call and the error by which it was lost; empty before that. */
const char *gpu_loss(const struct gpu *gpu);

/* Runs every kernel against the CPU on a fixed batch, and fails if one integer differs. */
lpsd_code gpu_self_check(struct gpu *gpu, struct fault *fault);

/* Loads the kernels and runs the self-check, unless that has been done. A GPU that has failed the
 * check keeps failing. Allowed during a capture. */
lpsd_code gpu_warm_up(struct gpu *gpu, struct fault *fault);

/* For tests and tuning: replaces the planner's threads in a block and blocks in a cluster, until it
 * is called with zeros. No launch may be starting at the time. */
void gpu_force_shape(struct gpu *gpu, uint32_t threads, uint32_t cluster);

/* The shared GPU that holds a task's LPSD_CUDA arrays. If it has none: that of args.cuda_stream,
 * else of the thread's context, else GPU 0. An array that is not in CUDA memory, or lies on another
 * GPU than the rest, is LPSD_INVALID_ARGUMENT. During a capture, an address that the driver does
 * not know is taken to be the graph's. */
lpsd_code gpu_of_task(const struct task *task, struct gpu **gpu, struct fault *fault);

/* ---- Memory that two processes share ---- */

struct gpu_memory;

enum gpu_share_kind {
    GPU_SHARE_HANDLE = 1,    /* legacy IPC: the owner must keep it until the importer is done */
    GPU_SHARE_DESCRIPTOR = 2 /* lives until both sides have freed it */
};

/* What the other process needs, field for field. */
struct gpu_share {
    enum gpu_share_kind kind;
    uint64_t size;
    uint8_t uuid[GPU_UUID_SIZE];
    uint8_t handle[GPU_HANDLE_SIZE]; /* GPU_SHARE_HANDLE */
    int fd;                          /* GPU_SHARE_DESCRIPTOR; otherwise -1 */
};

/* At least `bytes`, in steps of 2 MiB as a rule. It is shared by descriptor where the GPU can do
 * that; $LPSD_CUDA_IPC (descriptor or handle) overrides the choice. */
lpsd_code gpu_memory_new(struct gpu *gpu, size_t bytes, struct gpu_memory **memory,
                         struct fault *fault);

/* May be repeated, as after a restart of the daemon. The caller closes share->fd. */
lpsd_code gpu_memory_export(struct gpu_memory *memory, struct gpu_share *share,
                            struct fault *fault);

/* Maps another process's memory. Memory that is smaller than share->size, or lies on another GPU,
 * is LPSD_INVALID_ARGUMENT. The caller still closes share->fd. */
lpsd_code gpu_memory_import(struct gpu *gpu, const struct gpu_share *share,
                            struct gpu_memory **memory, struct fault *fault);

void *gpu_memory_data(const struct gpu_memory *memory); /* a device address */

/* Memory from gpu_memory_new is only retired, with no driver call, so queued work may still use it.
 * gpu_memory_new releases it at GPU_RETIRED_LIMIT, or when the GPU is full. Imported memory must be
 * in no job. NULL is allowed. */
void gpu_memory_free(struct gpu_memory *memory);

/* Releases the retired memory of every shared GPU. Any release first waits for this process's work
 * on that GPU, which ruins a capture there. */
lpsd_code gpu_empty_cache(struct fault *fault);

/* ---- Events that two processes share ---- */

/* An event stands for its latest record, so each request in flight needs its own. */
struct gpu_event;

lpsd_code gpu_event_new(struct gpu *gpu, struct gpu_event **event, struct fault *fault);
const uint8_t *gpu_event_handle(const struct gpu_event *event); /* GPU_HANDLE_SIZE bytes */
lpsd_code gpu_event_import(struct gpu *gpu, const uint8_t *handle, struct gpu_event **event,
                           struct fault *fault);
lpsd_code gpu_event_record(struct gpu_event *event, void *stream, struct fault *fault);

/* LPSD_OK once the recorded work is done, and LPSD_PENDING before. It never blocks. */
lpsd_code gpu_event_poll(struct gpu_event *event, struct fault *fault);

void gpu_event_free(struct gpu_event *event); /* NULL is allowed */

/* ---- Streams ---- */

/* Queues a copy of from->rows rows of from->cols elements. Either side may lie in host or CUDA
 * memory, with any stride. */
lpsd_code gpu_copy(struct gpu *gpu, const lpsd_array *to, const lpsd_array *from, void *stream,
                   struct fault *fault);

/* Makes the stream's later work wait for the event. The host does not wait. */
lpsd_code gpu_stream_follow(struct gpu_event *event, void *stream, struct fault *fault);

/* Waits for the stream's work; LPSD_TIMEOUT at `deadline` (core/base/clock.h). */
lpsd_code gpu_stream_finish(struct gpu *gpu, void *stream, uint64_t deadline, struct fault *fault);

lpsd_code gpu_stream_is_capturing(struct gpu *gpu, void *stream, bool *capturing,
                                  struct fault *fault);

/* Gives the array itself if it lies on the host. Otherwise it waits for the stream, and gives a
 * copy that lies in `memory`. */
static inline lpsd_code gpu_fetch(struct gpu *gpu, const lpsd_array *array, void *stream,
                                  uint64_t deadline, struct bytes *memory, lpsd_array *host,
                                  struct fault *fault)
{
    *host = *array;
    if (array->place != LPSD_CUDA)
        return LPSD_OK;
    size_t size = (size_t)array->rows * array->cols * lpsd_type_size((lpsd_type)array->type);
    if (!bytes_reserve(memory, size))
        return fault_set(fault, LPSD_NO_MEMORY, "no memory for %zu bytes from the GPU", size);
    *host = lpsd_table(memory->data, (lpsd_type)array->type, array->rows, array->cols);
    if (size == 0)
        return LPSD_OK;
    /* A queued copy cannot be called off, so the deadline bounds only the work before it. */
    if ((deadline != NO_DEADLINE && gpu_stream_finish(gpu, stream, deadline, fault)) ||
        gpu_copy(gpu, host, array, stream, fault))
        return fault->code;
    return gpu_stream_finish(gpu, stream, NO_DEADLINE, fault);
}

/* Fetches the tokens that a finished task commits. An error token is none of them. */
static inline lpsd_code gpu_fetch_committed(struct gpu *gpu, const struct task *task, void *stream,
                                            struct bytes *memory, lpsd_array *host,
                                            struct fault *fault)
{
    const lpsd_batch *args = &task->args;
    if (!array_present(&args->error_token))
        return gpu_fetch(gpu, &args->tokens, stream, NO_DEADLINE, memory, host, fault);
    if (!bytes_reserve(memory, (size_t)task->count * task->positions * sizeof(int64_t)))
        return fault_set(fault, LPSD_NO_MEMORY, "no memory for the tokens of %u rows", task->count);
    *host = lpsd_table(memory->data, LPSD_I64, task->count, task->positions);
    struct bytes tokens_copy = {0};
    struct bytes status_copy = {0};
    lpsd_array tokens, status;
    bool failed =
        gpu_fetch(gpu, &args->tokens, stream, NO_DEADLINE, &tokens_copy, &tokens, fault) ||
        gpu_fetch(gpu, &args->status, stream, NO_DEADLINE, &status_copy, &status, fault);
    for (uint32_t i = 0; !failed && i < task->count; i++)
        for (uint32_t j = 0; j < task->positions; j++)
            array_store_integer(host, i, j,
                                array_integer(&status, i, 0, 0) == LPSD_ROW_OK
                                    ? array_integer(&tokens, i, j, -1)
                                    : -1);
    bytes_free(&tokens_copy);
    bytes_free(&status_copy);
    return failed ? fault->code : LPSD_OK;
}

/* ---- Running tasks ----
 *
 * Any array of a task may lie in host or in CUDA memory, grammar_masks and grammar_rows too. */

/* Outputs [begin, end) of a checked task. */
struct gpu_job {
    const struct task *task;
    uint32_t begin, end;
    struct fault *fault; /* receives the cause if it fails */
    lpsd_code code;      /* set by gpu_run */
};

/* Runs the jobs on the GPU's own stream, in one launch if their host arrays
 * fit GPU_STAGE_SIZE. It returns when their results are in place. One thread at a time. */
void gpu_run(struct gpu *gpu, struct gpu_job *jobs, size_t count);

/* Launches a checked task on args.cuda_stream.
 * - With no host array it does not wait, and a graph can capture it. It allocates nothing, except
 *   that a task with no args.workspace may borrow scratch from a pool, in the stream's order.
 * - Host inputs have been read when it returns, and it still does not wait for the launch.
 * - With host results it waits, and with more than GPU_STAGE_SIZE of host inputs.
 * - `deadline` bounds the wait for earlier work, and after LPSD_TIMEOUT nothing is written.
 * During a capture, a host array is LPSD_INVALID_ARGUMENT, and so is an `unseeded` task, whose seed
 * is this call's fresh entropy. The capture stays valid. */
lpsd_code gpu_launch(struct gpu *gpu, const struct task *task, bool unseeded, uint64_t deadline,
                     struct fault *fault);

/* The most of args.workspace that gpu_launch would use. gpu_run uses none. */
lpsd_code gpu_workspace_size(struct gpu *gpu, const struct task *task, size_t *bytes,
                             struct fault *fault);

#endif
