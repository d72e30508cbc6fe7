#include "clients/lib/constraints/pins.h"

#include <inttypes.h>

#include "clients/lib/core.h"
#include "core/batch/lists.h"
#include "kernels/cuda/gpu.h"

static uint32_t pins_count(const struct constraint_pins *pins)
{
    return (uint32_t)(pins->constraints.size / sizeof(lpsd_constraint *));
}

static lpsd_constraint **pins_all(const struct constraint_pins *pins)
{
    return (lpsd_constraint **)pins->constraints.data;
}

/* Pins the next output's constraint. Needs the sampler's lock. */
static lpsd_code pins_add(struct constraint_pins *pins, const struct task *task,
                          struct fault *fault)
{
    uint32_t output = pins_count(pins);
    uint64_t id =
        output_is_skipped(task, output) ? 0 : array_bits(&task->args.constraints, output, 0, 0);
    lpsd_constraint *constraint = id != 0 ? constraint_find(pins->sampler, id) : NULL;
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
    pins_all(pins)[output] = constraint;
    pins->constraints.size += sizeof(lpsd_constraint *);
    return LPSD_OK;
}

lpsd_code pins_hold(struct constraint_pins *pins, struct task *task, struct fault *fault)
{
    if (!array_present(&task->args.constraints))
        return LPSD_OK;
    if (!bytes_reserve(&pins->constraints, task->count * sizeof(lpsd_constraint *)) ||
        !bytes_reserve(&pins->handles, task->count * sizeof(uint64_t)))
        return fault_memory(fault, "a call's constraints");
    pins->commits = task_commits(task);

    lpsd_code code = LPSD_OK;
    bool any = false;
    sampler_lock(pins->sampler);
    for (uint32_t output = 0; output < task->count && code == LPSD_OK; output++) {
        code = pins_add(pins, task, fault);
        any |= code == LPSD_OK && pins_all(pins)[output] != NULL;
    }
    sampler_unlock(pins->sampler);
    task->args.constraints = any ? lpsd_column(pins->handles.data, LPSD_U64, task->count)
                                 : (lpsd_array){.place = LPSD_ABSENT};
    return code;
}

static lpsd_code handles_try(struct constraint_pins *pins, const struct task *task,
                             uint64_t deadline, struct fault *fault)
{
    uint64_t *handles = pins->handles.data;
    lpsd_code code =
        pins->sampler->ops->grammar_epoch(pins->sampler, deadline, &pins->epoch, fault);
    for (uint32_t output = 0; output < task->count && code == LPSD_OK; output++) {
        lpsd_constraint *constraint = pins_all(pins)[output];
        handles[output] = 0;
        if (constraint == NULL)
            continue;
        if (pins->commits)
            code = constraint_prepare_change(constraint, task->positions, fault);
        if (code == LPSD_OK)
            code = constraint_restore(constraint, pins->epoch, deadline, fault);
        /* A daemon with another engine or other limits may refuse what the last one took. */
        bool refused = code == LPSD_GRAMMAR_ERROR;
        handles[output] = refused ? GRAMMAR_HANDLE_FAILED : constraint->handle.number;
        code = refused ? LPSD_OK : code;
    }
    return code;
}

lpsd_code pins_find_handles(struct constraint_pins *pins, const struct task *task,
                            uint64_t deadline, struct fault *fault)
{
    lpsd_code code = array_present(&task->args.constraints) ? LPSD_PENDING : LPSD_OK;
    while (code == LPSD_PENDING)
        code = handles_try(pins, task, deadline, fault);
    return code;
}

lpsd_code pins_fetch(struct constraint_pins *pins, const struct task *task, const lpsd_array *array,
                     uint64_t deadline, lpsd_array *host, struct fault *fault)
{
    struct gpu *gpu = NULL;
    if (array->place == LPSD_CUDA && gpu_of_task(task, &gpu, fault) != LPSD_OK)
        return fault->code;
    return gpu_fetch(gpu, array, task->args.cuda_stream, deadline, &pins->fetched, host, fault);
}

lpsd_code pins_fetch_committed(struct constraint_pins *pins, const struct task *task,
                               lpsd_array *tokens, struct fault *fault)
{
    struct gpu *gpu = NULL;
    if (task->on_device && gpu_of_task(task, &gpu, fault) != LPSD_OK)
        return fault->code;
    return gpu_fetch_committed(gpu, task, task->args.cuda_stream, &pins->fetched, tokens, fault);
}

void pins_record(const struct constraint_pins *pins, const lpsd_array *tokens)
{
    for (uint32_t output = 0; output < pins_count(pins); output++) {
        lpsd_constraint *constraint = pins_all(pins)[output];
        for (uint32_t at = 0; constraint != NULL && at < tokens->cols; at++) {
            int64_t token = array_integer(tokens, output, at, -1);
            if (token >= 0)
                constraint->tokens[constraint->position++] = (uint32_t)token;
        }
    }
}

void pins_abandon(const struct constraint_pins *pins)
{
    for (uint32_t output = 0; output < pins_count(pins); output++) {
        if (pins_all(pins)[output] != NULL)
            constraint_abandon(pins_all(pins)[output], pins->commits);
    }
}

void pins_release(struct constraint_pins *pins)
{
    uint32_t count = pins_count(pins);
    pins->epoch = 0;
    pins->constraints.size = 0;
    if (count == 0)
        return;
    lpsd_constraint **all = pins_all(pins);
    uint32_t orphans = 0;
    sampler_lock(pins->sampler);
    for (uint32_t output = 0; output < count; output++) {
        lpsd_constraint *constraint = all[output];
        if (constraint == NULL)
            continue;
        constraint->committing = false;
        if (--constraint->calls == 0 && constraint->closed)
            all[orphans++] = constraint;
    }
    sampler_unlock(pins->sampler);
    while (orphans > 0)
        constraint_free(all[--orphans]);
}

void pins_destroy(struct constraint_pins *pins)
{
    bytes_free(&pins->constraints);
    bytes_free(&pins->handles);
    bytes_free(&pins->fetched);
}
