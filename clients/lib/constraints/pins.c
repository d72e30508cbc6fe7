#include "clients/lib/constraints/pins.h"

#include <inttypes.h>
#include <stdlib.h>

#include "clients/lib/sampler.h"
#include "core/base/clock.h"
#include "core/batch/array.h"
#include "kernels/cuda/gpu.h"

static bool binding_reserve(struct binding *binding, uint32_t count)
{
    if (count <= binding->capacity)
        return true;
    free(binding->constraints);
    free(binding->handles);
    binding->constraints = calloc(count, sizeof(lpsd_constraint *));
    binding->handles = malloc(count * sizeof *binding->handles);
    binding->capacity = binding->constraints != NULL && binding->handles != NULL ? count : 0;
    return binding->capacity > 0;
}

/* Holds the next output's constraint. Needs the sampler's lock. */
static lpsd_code binding_add(struct call *call, struct fault *fault)
{
    struct binding *binding = &call->binding;
    uint32_t output = binding->count;
    uint64_t id =
        call_skips(call, output) ? 0 : array_bits(&call->task.args.constraints, output, 0, 0);
    lpsd_constraint *constraint = id != 0 ? constraint_find(call->sampler, id) : NULL;
    if (constraint == NULL && id != 0)
        return fault_set(fault, LPSD_INVALID_ARGUMENT,
                         "constraints[%u] is %" PRIu64 ", no open constraint of this sampler",
                         output, id);
    if (constraint != NULL) {
        if (constraint->committing || (binding->commits && constraint->calls > 0))
            return fault_set(fault, LPSD_INVALID_ARGUMENT,
                             "constraints[%u] is named twice, by this call or by one in flight, "
                             "and a call that commits may name a constraint only once",
                             output);
        constraint->calls++;
        constraint->committing = binding->commits;
    }
    binding->constraints[binding->count++] = constraint;
    return LPSD_OK;
}

static lpsd_code binding_find_handle(struct call *call, uint32_t output, struct fault *fault)
{
    struct binding *binding = &call->binding;
    lpsd_constraint *constraint = binding->constraints[output];
    lpsd_code code = LPSD_OK;
    binding->handles[output] = 0;
    if (constraint == NULL)
        return LPSD_OK;
    if (binding->epoch == 0)
        code = call->sampler->ops->grammar_epoch(call->sampler, call->deadline, &binding->epoch,
                                                 fault);
    if (code == LPSD_OK && binding->commits)
        code = constraint_prepare_change(constraint, call->task.positions, fault);
    if (code == LPSD_OK)
        code = constraint_restore(constraint, binding->epoch, call->deadline, fault);
    /* A daemon with another engine or other limits may refuse what the last one took. */
    bool refused = code == LPSD_GRAMMAR_ERROR;
    binding->handles[output] = refused ? GRAMMAR_HANDLE_FAILED : constraint->handle.number;
    return refused ? LPSD_OK : code;
}

lpsd_code binding_hold(struct call *call, struct fault *fault)
{
    const struct task *task = &call->task;
    struct binding *binding = &call->binding;
    if (!array_present(&task->args.constraints))
        return LPSD_OK;
    if (!binding_reserve(binding, task->count))
        return fault_memory(fault, "a call's constraints");
    binding->commits = task_commits(task);

    lpsd_code code = LPSD_OK;
    sampler_lock(call->sampler);
    while (binding->count < task->count && code == LPSD_OK)
        code = binding_add(call, fault);
    sampler_unlock(call->sampler);
    for (uint32_t output = 0; output < task->count && code == LPSD_OK; output++)
        code = binding_find_handle(call, output, fault);

    call_replace(call, ARGUMENT_ID(constraints),
                 binding->epoch != 0 ? lpsd_column(binding->handles, LPSD_U64, task->count)
                                     : (lpsd_array){.place = LPSD_ABSENT});
    return code;
}

lpsd_code binding_fetch(struct call *call, const lpsd_array *array, uint64_t deadline,
                        lpsd_array *host, struct fault *fault)
{
    struct binding *binding = &call->binding;
    void *stream = call->task.args.cuda_stream;
    *host = *array;
    if (array->place != LPSD_CUDA || array_span(array) == 0)
        return LPSD_OK;
    size_t size = (size_t)array->rows * array->cols * lpsd_type_size(array->type);
    if (size > binding->scratch_size) {
        free(binding->scratch);
        binding->scratch = malloc(size);
        binding->scratch_size = binding->scratch != NULL ? size : 0;
    }
    if (binding->scratch == NULL)
        return fault_memory(fault, "a copy of the tokens");
    *host = lpsd_table(binding->scratch, array->type, array->rows, array->cols);

    /* Once the copy is queued, its target must not be given up. */
    struct gpu *gpu;
    lpsd_code code = gpu_of_task(&call->task, &gpu, fault);
    if (code == LPSD_OK && deadline != NO_DEADLINE)
        code = gpu_stream_finish(gpu, stream, deadline, fault);
    if (code == LPSD_OK)
        code = gpu_copy(gpu, host, array, stream, fault);
    if (code == LPSD_OK)
        code = gpu_stream_finish(gpu, stream, NO_DEADLINE, fault);
    return code;
}

static void binding_record(const struct binding *binding, const lpsd_array *tokens)
{
    for (uint32_t output = 0; output < binding->count; output++) {
        lpsd_constraint *constraint = binding->constraints[output];
        for (uint32_t at = 0; constraint != NULL && at < tokens->cols; at++) {
            int64_t token = array_integer(tokens, output, at, -1);
            if (token >= 0)
                constraint->tokens[constraint->position++] = (uint32_t)token;
        }
    }
}

static lpsd_code binding_commit(struct call *call, struct fault *fault)
{
    const struct sampler_ops *ops = call->sampler->ops;
    lpsd_array tokens;
    lpsd_code code = binding_fetch(call, &call->task.args.tokens, NO_DEADLINE, &tokens, fault);
    if (code == LPSD_OK && ops->call_commit != NULL)
        code = ops->call_commit(call, &tokens, fault);
    if (code == LPSD_OK)
        binding_record(&call->binding, &tokens);
    return code;
}

lpsd_code binding_settle(struct call *call, lpsd_code code, struct fault *fault)
{
    struct binding *binding = &call->binding;
    if (binding->epoch == 0)
        return code;
    if (code == LPSD_OK && binding->commits)
        code = binding_commit(call, fault);
    if (code == LPSD_OK || call->sampler->ops->call_commit != NULL)
        return code;
    /* The daemon may have committed, or may still be at work. */
    for (uint32_t output = 0; output < binding->count; output++) {
        if (binding->constraints[output] != NULL)
            constraint_abandon(binding->constraints[output], binding->commits);
    }
    return code;
}

void binding_release(struct call *call)
{
    struct binding *binding = &call->binding;
    binding->epoch = 0;
    if (binding->count == 0)
        return;
    uint32_t orphans = 0;
    sampler_lock(call->sampler);
    for (uint32_t output = 0; output < binding->count; output++) {
        lpsd_constraint *constraint = binding->constraints[output];
        if (constraint == NULL)
            continue;
        constraint->committing = false;
        if (--constraint->calls == 0 && constraint->closed)
            binding->constraints[orphans++] = constraint;
    }
    sampler_unlock(call->sampler);
    binding->count = 0;
    while (orphans > 0)
        constraint_free(binding->constraints[--orphans]);
}

void binding_destroy(struct binding *binding)
{
    free(binding->constraints);
    free(binding->handles);
    free(binding->scratch);
}
