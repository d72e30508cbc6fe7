#include "daemon/resolve.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>

#include "core/base/clock.h"

#define CACHE_LINE 64
#define USUAL_REQUEST_LINES 4

static_assert(ARGUMENT_COUNT <= REQUEST_MAX_ARGUMENTS, "every argument fits a request");

/* Bytes that a request is about to use. */
struct access {
    const char *name;
    uint32_t region;
    uint64_t offset, size;
    lpsd_place place;
    bool written;
};

static void lease_add(struct lease *lease, struct region *region)
{
    for (size_t i = 0; i < lease->count; i++)
        if (lease->regions[i] == region)
            return;
    lease->regions[lease->count++] = region;
    region->users++;
}

static lpsd_code access_resolve(const struct sorted *table, const struct access *access,
                                struct lease *lease, void **data, struct fault *fault)
{
    struct region *region = sorted_find(table, region_key(access->region, false));
    const char *wrong = NULL;
    if (!region)
        wrong = "is not registered on this connection";
    else if (region->place != access->place)
        wrong = access->place == LPSD_HOST ? "is not host memory" : "is not CUDA memory";
    else if (access->written && !region->writable)
        wrong = "is read-only";
    if (wrong)
        return fault_set(fault, LPSD_INVALID_ARGUMENT, "%s lies in region %" PRIu32 ", which %s",
                         access->name, access->region, wrong);
    if (access->offset > region->size || access->size > region->size - access->offset)
        return fault_set(fault, LPSD_INVALID_ARGUMENT,
                         "%s needs %" PRIu64 " bytes at offset %" PRIu64 ", but region %" PRIu32
                         " has %" PRIu64,
                         access->name, access->size, access->offset, access->region, region->size);
    lease_add(lease, region);
    *data = (char *)region->data + access->offset;
    return LPSD_OK;
}

lpsd_code range_resolve(const struct sorted *table, const char *name, const lpsdpb_Range *range,
                        bool written, struct lease *lease, void **data, struct fault *fault)
{
    *data = NULL;
    if (range->region == 0 && range->size == 0)
        return LPSD_OK;
    struct access access = {name, range->region, range->offset, range->size, LPSD_HOST, written};
    return access_resolve(table, &access, lease, data, fault);
}

static void shared_copy(void *to, const void *from, size_t size)
{
    memcpy(to, from, size);
    atomic_signal_fence(memory_order_seq_cst); /* the compiler must not read `from` again */
}

static lpsd_code header_check(const struct request_header *header, struct fault *fault)
{
    if (header->version != REQUEST_VERSION)
        return fault_set(fault, LPSD_UNSUPPORTED, "the request's version is %u, and must be %d",
                         header->version, REQUEST_VERSION);
    if (!op_name(header->op))
        return fault_set(fault, LPSD_UNSUPPORTED, "op is %u, which this daemon does not know",
                         header->op);
    if (header->flags & ~LPSD_BATCH_NO_COMMIT || header->reserved)
        return fault_set(fault, LPSD_UNSUPPORTED,
                         "the request has flags 0x%" PRIx32 " and reserved 0x%" PRIx64
                         ", which this daemon does not know",
                         header->flags, header->reserved);
    if (header->count > REQUEST_MAX_ARGUMENTS)
        return fault_set(fault, LPSD_INVALID_ARGUMENT,
                         "the request has %" PRIu32 " arguments, and may have %d", header->count,
                         REQUEST_MAX_ARGUMENTS);
    return LPSD_OK;
}

static lpsd_code request_copy(const struct sorted *table, uint32_t region, uint64_t offset,
                              struct lease *lease, struct request *copy, struct fault *fault)
{
    if (offset % REQUEST_ALIGN)
        return fault_set(fault, LPSD_INVALID_ARGUMENT,
                         "the request's offset is %" PRIu64 ", and must be a multiple of %d",
                         offset, REQUEST_ALIGN);
    struct access access = {"the request", region, offset, sizeof copy->header, LPSD_HOST, false};
    void *shared;
    lpsd_code code = access_resolve(table, &access, lease, &shared, fault);
    if (code)
        return code;
    /* The lines come from the client's cache, so fetch them side by side. */
    for (size_t line = 1; line < USUAL_REQUEST_LINES; line++)
        __builtin_prefetch((char *)shared + line * CACHE_LINE);
    shared_copy(&copy->header, shared, sizeof copy->header);
    if ((code = header_check(&copy->header, fault)))
        return code;

    size_t rest = copy->header.count * sizeof *copy->arguments;
    access.size += rest;
    if ((code = access_resolve(table, &access, lease, &shared, fault)))
        return code;
    shared_copy(copy->arguments, (char *)shared + sizeof copy->header, rest);
    return LPSD_OK;
}

static lpsd_code argument_check(const struct request_argument *argument, const struct task *task,
                                struct fault *fault)
{
    if (argument->id >= ARGUMENT_COUNT)
        return fault_set(fault, LPSD_UNSUPPORTED, "this daemon does not know argument %u",
                         argument->id);
    const char *name = argument_name(argument->id);
    if (batch_argument(&task->args, argument->id)->place != LPSD_ABSENT)
        return fault_set(fault, LPSD_INVALID_ARGUMENT, "%s is given twice", name);
    if (lpsd_type_size(argument->type) == 0)
        return fault_set(fault, LPSD_INVALID_ARGUMENT, "%s has the unknown type %u", name,
                         argument->type);
    if (argument->place < LPSD_VALUE || argument->place > LPSD_CUDA)
        return fault_set(fault, LPSD_INVALID_ARGUMENT, "%s has the unknown place %u", name,
                         argument->place);
    return LPSD_OK;
}

static lpsd_code argument_resolve(const struct sorted *table,
                                  const struct request_argument *argument, struct lease *lease,
                                  struct task *task, struct fault *fault)
{
    lpsd_code code = argument_check(argument, task, fault);
    if (code)
        return code;
    lpsd_array *array = batch_argument(&task->args, argument->id);
    array->type = argument->type;
    array->place = argument->place;
    if (array->place == LPSD_VALUE) {
        array->integer = (int64_t)argument->offset;
        array->rows = array->cols = 1;
        return LPSD_OK;
    }
    array->stride = argument->stride;
    array->rows = argument->rows;
    array->cols = argument->cols;
    if (argument->region == 0 && (array->rows == 0 || array->cols == 0)) {
        static uint64_t nothing;
        array->data = &nothing;
        array->stride = 0;
        return LPSD_OK;
    }
    struct access access = {.name = argument_name(argument->id),
                            .region = argument->region,
                            .offset = argument->offset,
                            .size = array_span(array),
                            .place = array->place,
                            .written = argument_is_written(task->op, argument->id)};
    return access_resolve(table, &access, lease, &array->data, fault);
}

static lpsd_code event_resolve(const struct sorted *table, uint32_t id, struct lease *lease,
                               struct gpu_event **event, struct fault *fault)
{
    struct region *region = sorted_find(table, region_key(id, true));
    if (!region)
        return fault_set(fault, LPSD_INVALID_ARGUMENT,
                         "event %" PRIu32 " is not registered on this connection", id);
    lease_add(lease, region);
    *event = region->event;
    return LPSD_OK;
}

lpsd_code request_resolve(const struct sorted *table, uint32_t region, uint64_t offset,
                          struct lease *lease, struct resolved *resolved, uint64_t *deadline,
                          struct fault *fault)
{
    struct request copy;
    lpsd_code code = request_copy(table, region, offset, lease, &copy, fault);
    if (code)
        return code;
    const struct request_header *header = &copy.header;
    memset(resolved, 0, sizeof *resolved);
    resolved->task.op = header->op;
    resolved->task.args.size = sizeof(lpsd_batch);
    resolved->task.args.flags = header->flags;
    *deadline = header->deadline_ns ? header->deadline_ns : NO_DEADLINE;
    if (header->event)
        code = event_resolve(table, header->event, lease, &resolved->event, fault);
    for (uint32_t i = 0; i < header->count && code == LPSD_OK; i++)
        code = argument_resolve(table, &copy.arguments[i], lease, &resolved->task, fault);
    return code;
}
