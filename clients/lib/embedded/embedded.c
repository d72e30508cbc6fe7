#include "clients/lib/embedded/embedded.h"

#include <stdio.h>
#include <sys/mman.h>

#include "clients/lib/embedded/pool.h"
#include "core/base/clock.h"
#include "kernels/cuda/gpu.h"

/* A submitted call of at most this many logits runs at once: waking a thread would cost more. */
#define INLINE_LOGITS 65536U

struct embedded {
    lpsd_backend backend;
    uint32_t threads;
    const struct cpu_ops *cpu;
    struct pool *pool;
    struct grammar_service *service;
    struct grammar_owner *owner;
};

struct embedded_call {
    struct call *call;
    bool in_background;
    struct pool_job job;
    struct grammar_job *masks;
};

struct embedded_buffer {
    struct buffer buffer;
    struct gpu_memory *memory;
};

static void job_on_end(struct pool_job *job)
{
    struct call *call =
        ((struct embedded_call *)((char *)job - offsetof(struct embedded_call, job)))->call;
    sampler_lock(call->sampler);
    call_mark_ended(call);
    sampler_unlock(call->sampler);
}

static lpsd_code masks_prepare(struct embedded *self, struct embedded_call *own,
                               struct fault *fault)
{
    struct call *call = own->call;
    const lpsd_array *drafts = &call->task.args.draft_tokens;
    if (own->masks == NULL)
        own->masks = grammar_job_new(self->service, NULL, NULL);
    if (own->masks == NULL)
        return fault_memory(fault, "a call's constraints");
    lpsd_array copy;
    lpsd_code code = pins_fetch(&call->pins, &call->task, drafts, call->deadline, &copy, fault);
    if (code != LPSD_OK)
        return code;
    return grammar_prepare(self->owner, own->masks, &call->task,
                           drafts->place == LPSD_CUDA ? &copy : NULL, call->deadline, fault);
}

/* Finds the GPU, checks it at its first use, and refuses constraints during a capture. */
static lpsd_code gpu_choose(const struct call *call, struct gpu **gpu, struct fault *fault)
{
    bool capturing = false;
    lpsd_code code = gpu_of_task(&call->task, gpu, fault);
    if (code == LPSD_OK)
        code = gpu_warm_up(*gpu, fault);
    if (code == LPSD_OK && call->pins.epoch != 0)
        code = gpu_stream_is_capturing(*gpu, call->task.args.cuda_stream, &capturing, fault);
    if (code != LPSD_OK || !capturing)
        return code;
    return fault_set(fault, LPSD_INVALID_ARGUMENT,
                     "constraints cannot be part of a CUDA graph; give their masks as a bitmask");
}

bool embedded_uses_gpu(const lpsd_sampler *sampler, const struct task *task)
{
    return sampler->embedded != NULL &&
           (task->on_device || sampler->embedded->backend == LPSD_BACKEND_CUDA);
}

static bool task_is_small(const struct task *task)
{
    return (uint64_t)task->count * task->positions * task->args.logits.cols <= INLINE_LOGITS;
}

static lpsd_code embedded_call_start(struct call *call, struct fault *fault)
{
    struct embedded *self = call->sampler->embedded;
    struct embedded_call *own = call->embedded;
    bool on_gpu = embedded_uses_gpu(call->sampler, &call->task);

    if (on_gpu && self->backend == LPSD_BACKEND_CPU)
        return fault_set(fault, LPSD_INVALID_ARGUMENT,
                         "an array lies in CUDA memory, but options->backend is the CPU");
    struct gpu *gpu = NULL;
    lpsd_code code = on_gpu && call->task.count > 0 ? gpu_choose(call, &gpu, fault) : LPSD_OK;
    if (code == LPSD_OK && call->pins.epoch != 0)
        code = masks_prepare(self, own, fault);
    if (code != LPSD_OK)
        return code;

    own->in_background = !on_gpu && !call->blocking && !task_is_small(&call->task);
    if (own->in_background) {
        own->job.task = &call->task;
        own->job.deadline = call->deadline;
        own->job.on_end = job_on_end;
        return pool_start(self->pool, &own->job, fault);
    }
    call->ended = true;
    if (call->task.count == 0)
        return LPSD_OK;
    return on_gpu ? gpu_launch(gpu, &call->task, call->unseeded, call->deadline, fault)
                  : pool_run(self->pool, &call->task, call->deadline, fault);
}

static lpsd_code embedded_call_finish(struct call *call, uint64_t until, struct fault *fault)
{
    struct embedded_call *own = call->embedded;
    if (!own->in_background)
        return LPSD_OK;
    return pool_join(call->sampler->embedded->pool, &own->job, until, fault);
}

static void embedded_call_cancel(struct call *call)
{
    struct embedded_call *own = call->embedded;
    if (own->in_background)
        pool_cancel(call->sampler->embedded->pool, &own->job);
}

static lpsd_code embedded_call_commit(struct call *call, const lpsd_array *tokens,
                                      struct fault *fault)
{
    return grammar_commit(call->embedded->masks, tokens, fault);
}

static void embedded_call_release(struct call *call)
{
    if (call->pins.epoch != 0)
        grammar_finish(call->embedded->masks);
}

static bool embedded_call_init(struct call *call)
{
    call->embedded = calloc(1, sizeof *call->embedded);
    if (call->embedded != NULL)
        call->embedded->call = call;
    return call->embedded != NULL;
}

static void embedded_call_destroy(struct call *call)
{
    if (call->embedded != NULL)
        grammar_job_free(call->embedded->masks);
    free(call->embedded);
}

/* The service mends its own workers, so no handle is ever lost. */
static lpsd_code embedded_grammar_epoch(lpsd_sampler *sampler, uint64_t deadline, uint32_t *epoch,
                                        struct fault *fault)
{
    (void)sampler;
    (void)deadline;
    (void)fault;
    *epoch = EPOCH_EMBEDDED;
    return LPSD_OK;
}

static lpsd_code embedded_grammar_ask(lpsd_sampler *sampler, struct grammar_request *request,
                                      struct fault *fault)
{
    struct embedded *self = sampler->embedded;
    struct grammar_job *job = grammar_job_new(self->service, NULL, NULL);
    if (job == NULL)
        return fault_memory(fault, "a call to the grammar service");
    lpsd_code code = grammar_call(self->owner, job, &request->call, request->deadline, fault);
    if (code == LPSD_OK)
        grammar_request_deliver(request, request->call.output, request->call.output_count);
    grammar_job_free(job);
    return code;
}

static void embedded_grammar_close(lpsd_sampler *sampler, struct handle handle)
{
    struct fault fault;
    struct grammar_request request = {.call = {.op = GRAMMAR_CLOSE, .handle = handle.number},
                                      .deadline = NO_DEADLINE};
    embedded_grammar_ask(sampler, &request, &fault);
}

static lpsd_code embedded_buffer_open(lpsd_sampler *sampler, struct buffer *buffer,
                                      struct fault *fault)
{
    (void)sampler;
    struct embedded_buffer *own = (struct embedded_buffer *)buffer;
    if (buffer->device == LPSD_DEVICE_HOST) {
        buffer->data =
            mmap(NULL, buffer->bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (buffer->data == MAP_FAILED)
            return fault_errno(fault, LPSD_NO_MEMORY, "cannot map %zu bytes", buffer->bytes);
        return LPSD_OK;
    }
    struct gpu *gpu;
    lpsd_code code = gpu_shared(buffer->device, &gpu, fault);
    if (code == LPSD_OK)
        code = gpu_memory_new(gpu, buffer->bytes, &own->memory, fault);
    if (code == LPSD_OK)
        buffer->data = gpu_memory_data(own->memory);
    return code;
}

static void embedded_buffer_close(lpsd_sampler *sampler, struct buffer *buffer)
{
    (void)sampler;
    if (buffer->device == LPSD_DEVICE_HOST)
        munmap(buffer->data, buffer->bytes);
    else
        gpu_memory_free(((struct embedded_buffer *)buffer)->memory);
}

static lpsd_code embedded_describe(lpsd_sampler *sampler, char **json, struct fault *fault)
{
    static const char *const backends[] = {"auto", "cpu", "cuda"};
    const struct embedded *self = sampler->embedded;
    char *text;
    if (asprintf(&text,
                 "{\"mode\":\"embedded\",\"version\":\"%s\",\"backend\":\"%s\",\"isa\":\"%s\","
                 "\"threads\":%u}",
                 LPSD_VERSION, backends[self->backend], cpu_ops_name(self->cpu), self->threads) < 0)
        return fault_memory(fault, "a description");
    *json = text;
    return LPSD_OK;
}

static void embedded_stop(lpsd_sampler *sampler)
{
    struct embedded *self = sampler->embedded;
    if (self == NULL)
        return;
    grammar_owner_free(self->owner);
    grammar_service_free(self->service);
    pool_free(self->pool);
}

static void embedded_destroy(lpsd_sampler *sampler)
{
    free(sampler->embedded);
}

static lpsd_code embedded_open(lpsd_sampler *sampler, const char *path, const lpsd_options *options,
                               struct fault *fault)
{
    (void)path;
    struct embedded *self = sampler->embedded = calloc(1, sizeof *self);
    if (self == NULL)
        return fault_memory(fault, "a sampler");
    if (options->backend > LPSD_BACKEND_CUDA)
        return fault_set(fault, LPSD_INVALID_ARGUMENT,
                         "options->backend is %u, which is no lpsd_backend", options->backend);
    self->backend = (lpsd_backend)options->backend;
    self->threads = options->threads > 0 ? options->threads : 1;

    lpsd_code code = cpu_ops_find(NULL, &self->cpu, fault);
    if (code == LPSD_OK && self->backend == LPSD_BACKEND_CUDA) {
        static const struct task nothing;
        struct gpu *gpu;
        code = gpu_of_task(&nothing, &gpu, fault);
    }
    if (code == LPSD_OK)
        code = pool_new(self->cpu, self->threads, &self->pool, fault);
    if (code == LPSD_OK)
        code = grammar_service_new(&(struct grammar_options){0}, &self->service, fault);
    if (code != LPSD_OK)
        return code;
    self->owner = grammar_owner_new(self->service);
    return self->owner != NULL ? LPSD_OK : fault_memory(fault, "a sampler");
}

const struct sampler_ops embedded_ops = {
    .buffer_size = sizeof(struct embedded_buffer),
    .open = embedded_open,
    .call_init = embedded_call_init,
    .call_start = embedded_call_start,
    .call_finish = embedded_call_finish,
    .call_cancel = embedded_call_cancel,
    .call_commit = embedded_call_commit,
    .call_release = embedded_call_release,
    .call_destroy = embedded_call_destroy,
    .grammar_epoch = embedded_grammar_epoch,
    .grammar_ask = embedded_grammar_ask,
    .grammar_close = embedded_grammar_close,
    .buffer_open = embedded_buffer_open,
    .buffer_close = embedded_buffer_close,
    .describe = embedded_describe,
    .stop = embedded_stop,
    .destroy = embedded_destroy,
};
