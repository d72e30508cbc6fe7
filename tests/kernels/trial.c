#include "tests/kernels/trial.h"

#include <stdio.h>
#include <stdlib.h>

#include "tests/kernels/frozen_trial.h"
#include "tests/kernels/trial_serving.h"

/* Arguments that came after the frozen trial are added here, where no pinned hash sees them. */
void trial_make(struct trial *trial, uint64_t seed, lpsd_op op, uint32_t outputs, uint32_t vocab)
{
    frozen_trial_make(trial, seed, op, outputs, vocab);
    if (op != LPSD_OP_APPLY_TOKEN_BITMASK)
        INTEGER_COLUMN(trial, draw, outputs, LPSD_DRAW_CDF, LPSD_DRAW_RACE);
    trial_add_serving(trial);
    trial_check(trial);
}

void trial_check(struct trial *trial)
{
    struct fault fault;
    if (task_check(&trial->task, &fault)) {
        fprintf(stderr, "trial %llu is no valid call: %s\n", (unsigned long long)trial->dice.seed,
                fault.message);
        abort();
    }
}

void trial_free(struct trial *trial)
{
    free(trial->best);
    while (trial->block_count > 0)
        free(trial->blocks[--trial->block_count]);
}

enum {
    TRACE_ID = ARGUMENT_COUNT,
    WEIGHTS_ID,
    ARRAY_COUNT
};

/* The array of that number, if the task writes it. */
static const lpsd_array *written(const struct task *task, size_t id)
{
    const lpsd_array *array = id == TRACE_ID     ? &task->trace
                              : id == WEIGHTS_ID ? &task->weights
                                                 : batch_argument(&task->args, id);
    bool is_written = id >= ARGUMENT_COUNT || argument_is_written(task->op, id);
    return is_written && array_present(array) ? array : NULL;
}

static uint64_t element_bits(const lpsd_array *array, size_t byte)
{
    uint64_t bits = 0;
    memcpy(&bits, (const char *)array->data + byte, lpsd_type_size(array->type));
    return bits;
}

bool trials_agree(const struct trial *got, const struct trial *expected, struct fault *why)
{
    for (size_t id = 0; id < ARRAY_COUNT; id++) {
        const lpsd_array *a = written(&got->task, id);
        const lpsd_array *b = written(&expected->task, id);
        if (!a || memcmp(a->data, b->data, array_span(a)) == 0)
            continue;
        size_t size = lpsd_type_size(a->type);
        size_t byte = 0;
        while (element_bits(a, byte) == element_bits(b, byte))
            byte += size;
        fault_format(
            why, LPSD_INTERNAL_ERROR, "%s, seed %llu, V=%u: %s[%zu][%zu] is %#llx, not %#llx",
            op_name(got->task.op), (unsigned long long)got->dice.seed, got->task.args.logits.cols,
            id == TRACE_ID     ? "trace"
            : id == WEIGHTS_ID ? "weights"
                               : argument_name(id),
            (size_t)(byte / a->stride), (size_t)(byte % a->stride / size),
            (unsigned long long)element_bits(a, byte), (unsigned long long)element_bits(b, byte));
        return false;
    }
    return true;
}

uint64_t trial_hash(const struct trial *trial, uint64_t hash)
{
    for (size_t id = 0; id < ARRAY_COUNT; id++) {
        const lpsd_array *array = written(&trial->task, id);
        for (size_t byte = 0; array && byte < array_span(array);
             byte += lpsd_type_size(array->type))
            hash = hash_add(hash, element_bits(array, byte));
    }
    return hash;
}
