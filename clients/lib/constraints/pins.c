#include "clients/lib/constraints/pins.h"

#include <inttypes.h>
#include <stdlib.h>

#include "clients/lib/sampler.h"
#include "core/base/clock.h"
#include "core/batch/array.h"
#include "kernels/cuda/gpu.h"

static bool pins_reserve(struct constraint_pins *pins, uint32_t count)
{
    if (count <= pins->capacity)
        return true;
    free(pins->constraints);
    free(pins->handles);
    pins->constraints = calloc(count, sizeof(lpsd_constraint *));
    pins->handles = malloc(count * sizeof *pins->handles);
    pins->capacity = pins->constraints != NULL && pins->handles != NULL ? count : 0;
    return pins->capacity > 0;
}

/* Holds the next output's constraint. Needs the sampler's lock. */
static lpsd_code pins_add(struct call *call, struct fault *fault)
{
    struct constraint_pins *pins = &call->pins;
    uint32_t output = pins->count;
    uint64_t id =
        call_skips(call, output) ? 0 : array_bits(&call->task.args.constraints, output, 0, 0);
    lpsd_constraint *constraint = id != 0 ? constraint_find(call->sampler, id) : NULL;
    if (constraint == NULL && id != 0)
        return fault_set(fault, LPSD_INVALID_ARGUMENT,
                         "constraints[%u] is %" PRIu64 ", no open constraint of this sampler",
                         output, id);
    if (constraint != NULL) {
        if (constraint->committing || (pins->commits && constraint->calls > 0))
            return fault_set(fault, LPSD_INVALID_ARGUMENT,
                             "constraints[%u] is named twice, by this call or by one in flight, "
                             "and a call that commits may name a constraint only once",
                             output);
        constraint->calls++;
        constraint->committing = pins->commits;
    }
    pins->constraints[pins->count++] = constraint;
    return LPSD_OK;
}

static lpsd_code pins_find_handle(struct call *call, uint32_t output, struct fault *fault)
{
    struct constraint_pins *pins = &call->pins;
    lpsd_constraint *constraint = pins->constraints[output];
    lpsd_code code = LPSD_OK;
    pins->handles[output] = 0;
    if (constraint == NULL)
        return LPSD_OK;
    if (pins->epoch == 0)
        code =
            call->sampler->ops->grammar_epoch(call->sampler, call->deadline, &pins->epoch, fault);
    if (code == LPSD_OK && pins->commits)
        code = constraint_prepare_change(constraint, call->task.positions, fault);
    if (code == LPSD_OK)
        code = constraint_restore(constraint, pins->epoch, call->deadline, fault);
    /* A daemon with another engine or other limits may refuse what the last one took. */
    bool refused = code == LPSD_GRAMMAR_ERROR;
    pins->handles[output] = refused ? GRAMMAR_HANDLE_FAILED : constraint->handle.number;
    return refused ? LPSD_OK : code;
}

lpsd_code pins_hold(struct call *call, struct fault *fault)
{
    const struct task *task = &call->task;
    struct constraint_pins *pins = &call->pins;
    if (!array_present(&task->args.constraints))
        return LPSD_OK;
    if (!pins_reserve(pins, task->count))
        return fault_memory(fault, "a call's constraints");
    pins->commits = task_commits(task);

    lpsd_code code = LPSD_OK;
    sampler_lock(call->sampler);
    while (pins->count < task->count && code == LPSD_OK)
        code = pins_add(call, fault);
    sampler_unlock(call->sampler);
    for (uint32_t output = 0; output < task->count && code == LPSD_OK; output++)
        code = pins_find_handle(call, output, fault);

    call_replace(call, ARGUMENT_ID(constraints),
                 pins->epoch != 0 ? lpsd_column(pins->handles, LPSD_U64, task->count)
                                  : (lpsd_array){.place = LPSD_ABSENT});
    return code;
}

lpsd_code pins_fetch(struct call *call, const lpsd_array *array, uint64_t deadline,
                     lpsd_array *host, struct fault *fault)
{
    struct constraint_pins *pins = &call->pins;
    void *stream = call->task.args.cuda_stream;
    *host = *array;
    if (array->place != LPSD_CUDA || array_span(array) == 0)
        return LPSD_OK;
    size_t size = (size_t)array->rows * array->cols * lpsd_type_size(array->type);
    if (size > pins->scratch_size) {
        free(pins->scratch);
        pins->scratch = malloc(size);
        pins->scratch_size = pins->scratch != NULL ? size : 0;
    }
    if (pins->scratch == NULL)
        return fault_memory(fault, "a copy of the tokens");
    *host = lpsd_table(pins->scratch, array->type, array->rows, array->cols);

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

static void pins_record(const struct constraint_pins *pins, const lpsd_array *tokens)
{
    for (uint32_t output = 0; output < pins->count; output++) {
        lpsd_constraint *constraint = pins->constraints[output];
        for (uint32_t at = 0; constraint != NULL && at < tokens->cols; at++) {
            int64_t token = array_integer(tokens, output, at, -1);
            if (token >= 0)
                constraint->tokens[constraint->position++] = (uint32_t)token;
        }
    }
}

static lpsd_code pins_commit(struct call *call, struct fault *fault)
{
    const struct sampler_ops *ops = call->sampler->ops;
    lpsd_array tokens;
    lpsd_code code = pins_fetch(call, &call->task.args.tokens, NO_DEADLINE, &tokens, fault);
    if (code == LPSD_OK && ops->call_commit != NULL)
        code = ops->call_commit(call, &tokens, fault);
    if (code == LPSD_OK)
        pins_record(&call->pins, &tokens);
    return code;
}

lpsd_code pins_settle(struct call *call, lpsd_code code, struct fault *fault)
{
    struct constraint_pins *pins = &call->pins;
    if (pins->epoch == 0)
        return code;
    if (code == LPSD_OK && pins->commits)
        code = pins_commit(call, fault);
    if (code == LPSD_OK || call->sampler->ops->call_commit != NULL)
        return code;
    /* The daemon may have committed, or may still be at work. */
    for (uint32_t output = 0; output < pins->count; output++) {
        if (pins->constraints[output] != NULL)
            constraint_abandon(pins->constraints[output], pins->commits);
    }
    return code;
}

void pins_release(struct call *call)
{
    struct constraint_pins *pins = &call->pins;
    pins->epoch = 0;
    if (pins->count == 0)
        return;
    uint32_t orphans = 0;
    sampler_lock(call->sampler);
    for (uint32_t output = 0; output < pins->count; output++) {
        lpsd_constraint *constraint = pins->constraints[output];
        if (constraint == NULL)
            continue;
        constraint->committing = false;
        if (--constraint->calls == 0 && constraint->closed)
            pins->constraints[orphans++] = constraint;
    }
    sampler_unlock(call->sampler);
    pins->count = 0;
    while (orphans > 0)
        constraint_free(pins->constraints[--orphans]);
}

void pins_destroy(struct constraint_pins *pins)
{
    free(pins->constraints);
    free(pins->handles);
    free(pins->scratch);
}
