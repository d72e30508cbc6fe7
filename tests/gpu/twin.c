#include "tests/gpu/twin.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/cpu.h"
#include "tests/kernels/dice.h"

#define POISON 0x5a
#define EXTRAS 4
#define ARRAYS (ARGUMENT_COUNT + EXTRAS)

static lpsd_array *array_of(const struct task *task, size_t id)
{
    const lpsd_array *extras[EXTRAS] = {&task->grammar_masks, &task->grammar_rows, &task->trace,
                                        &task->weights};
    return id < ARGUMENT_COUNT ? batch_argument(&task->args, id)
                               : (lpsd_array *)extras[id - ARGUMENT_COUNT];
}

static const char *name_of(size_t id)
{
    static const char *const extras[EXTRAS] = {"grammar_masks", "grammar_rows", "trace", "weights"};
    return id < ARGUMENT_COUNT ? argument_name(id) : extras[id - ARGUMENT_COUNT];
}

void twin_run_cpu(struct twin *twin)
{
    const struct cpu_ops *path;
    struct fault fault;
    CHECK(cpu_ops_find(NULL, &path, &fault) == LPSD_OK);
    struct cpu_worker *worker = cpu_worker_new(path);
    CHECK(worker && cpu_run(worker, &twin->expected, 0, twin->expected.count, &fault) == LPSD_OK);
    cpu_worker_free(worker);
}

static void copy_array(struct twin *twin, size_t id, bool on_device)
{
    lpsd_array *expected = array_of(&twin->expected, id);
    lpsd_array *array = array_of(&twin->task, id);
    size_t span = array_span(array);
    expected->data = rig_host_alloc(span);
    if (id < ARGUMENT_COUNT && !argument_is_read(id))
        memset(expected->data, POISON, span);
    else if (span)
        memcpy(expected->data, array->data, span);
    array->data = on_device ? rig_device_alloc(span) : rig_host_alloc(span);
    array->place = on_device ? LPSD_CUDA : LPSD_HOST;
    if (on_device)
        rig_copy(array->data, expected->data, span);
    else
        memcpy(array->data, expected->data, span);
}

void twin_make(struct twin *twin, const struct task *model, enum twin_place place)
{
    static struct dice dice;
    twin->expected = twin->task = *model;
    for (size_t id = 0; id < ARRAYS; id++) {
        bool on_device = place == TWIN_MIXED ? dice_one_in(&dice, 2) : place == TWIN_DEVICE;
        if (array_of(model, id)->place > LPSD_VALUE)
            copy_array(twin, id, on_device && id != ARGUMENT_ID(constraints));
    }
    twin_run_cpu(twin);
}

void twin_of_batch(struct twin *twin, lpsd_op op, const lpsd_batch *model, enum twin_place place)
{
    struct task task;
    CHECK_GPU(task_init(&task, op, model, &rig.fault));
    twin_make(twin, &task, place);
}

static void check_array(const struct twin *twin, size_t id)
{
    const lpsd_array *array = array_of(&twin->task, id);
    const unsigned char *expected = array_of(&twin->expected, id)->data;
    size_t span = array_span(array);
    unsigned char *fetched = array->place == LPSD_CUDA ? rig_host_alloc(span) : NULL;
    if (fetched)
        rig_copy(fetched, array->data, span);
    const unsigned char *found = fetched ? fetched : array->data;
    if (memcmp(found, expected, span) != 0) {
        size_t at = 0;
        while (found[at] == expected[at])
            at++;
        const lpsd_array *logits = &twin->task.args.logits;
        FAIL("%s of %u rows of %u %s logits: %s, on the %s, differs from the CPU's at byte %zu, "
             "with a stride of %zu (%#x for %#x)",
             op_name(twin->task.op), logits->rows, logits->cols, type_name(logits->type),
             name_of(id), fetched ? "device" : "host", at, (size_t)array->stride, found[at],
             expected[at]);
    }
    free(fetched);
}

void twin_check(const struct twin *twin)
{
    for (size_t id = 0; id < ARRAYS; id++)
        if (array_span(array_of(&twin->task, id)))
            check_array(twin, id);
}

void twin_free(struct twin *twin)
{
    for (size_t id = 0; id < ARRAYS; id++) {
        const lpsd_array *array = array_of(&twin->task, id);
        if (array->place == LPSD_CUDA)
            rig_device_free(array->data);
        else if (array->place == LPSD_HOST)
            free(array->data);
        if (array->place > LPSD_VALUE)
            free(array_of(&twin->expected, id)->data);
    }
}
