#include "clients/lib/remote/transfer.h"

#include <string.h>

#include "core/batch/array.h"

/* Rows of at least this many bytes start a cache line, for the sake of the vector loads. */
#define WIDE_ROW 1024
#define CACHE_LINE 64

static size_t round_up(size_t value, size_t step)
{
    return (value + step - 1) & ~(step - 1);
}

/* Nothing may be written for a call that has ended. So the daemon writes to the caller's memory
 * only for an in-place operation that nothing can end early, and otherwise to a copy. */
static lpsd_code operands_list(struct transfer *transfer, struct fault *fault)
{
    const struct call *call = transfer->call;
    const struct link *link = &transfer->slot->session->link;
    bool runs_to_end = call->blocking && call->deadline == NO_DEADLINE && link->stall_ns == 0;
    transfer->writes_caller = false;
    transfer->operands.count = call->given_count;
    for (uint32_t i = 0; i < call->given_count; i++) {
        const struct given_argument *given = &call->given[i];
        if (given->id >= link->welcome.arguments)
            return fault_set(fault, LPSD_UNSUPPORTED,
                             "the daemon at %s is older than this library, and does not know the "
                             "argument %s; upgrade and restart it, or use an embedded sampler",
                             link->path, argument_name(given->id));
        bool written = argument_is_written(call->task.op, given->id);
        bool direct =
            written && runs_to_end && given->id == ARGUMENT_ID(logits) && given->buffer != NULL;
        struct operand *operand = &transfer->operands.all[i];
        operand->id = given->id;
        operand->written = written && !direct;
        operand->buffer = operand->written ? NULL : given->buffer;
        operand->compaction = NULL;
        operand->own = *batch_argument(&call->task.args, given->id);
        transfer->writes_caller |= direct;
    }
    return LPSD_OK;
}

/* Shapes an operand's copy, and puts it after the bytes in use on its side: the host or the GPU.
 * Its offset is left in `integer`. False if no memory could hold it. */
static bool copy_place(struct operand *operand, size_t *host_bytes, size_t *gpu_bytes)
{
    const struct compaction *compaction = operand->compaction;
    lpsd_array *copy = &operand->copy;
    *copy = operand->own;
    if (compaction != NULL) {
        copy->rows = compaction->rows;
        copy->cols = compaction->cols;
    }
    size_t row_bytes = copy->cols * lpsd_type_size(copy->type);
    bool wide = row_bytes >= WIDE_ROW;
    bool repeats = compaction == NULL && copy->stride == 0 && copy->rows > 1;
    copy->stride = repeats ? 0 : round_up(row_bytes, wide ? CACHE_LINE : 1);

    uint64_t span = array_span(copy);
    if (span == 0)
        copy->place = LPSD_HOST;
    size_t *used = copy->place == LPSD_CUDA ? gpu_bytes : host_bytes;
    size_t offset = round_up(*used, wide ? CACHE_LINE : sizeof(uint64_t));
    copy->integer = (int64_t)offset;
    return !__builtin_add_overflow(offset, span, used) && *used <= PTRDIFF_MAX;
}

/* The request comes first, then the inputs and then the results. The results start a pair of
 * cache lines, so that each process writes to lines of its own. */
static lpsd_code transfer_lay_out(struct transfer *transfer, struct fault *fault)
{
    struct operands *operands = &transfer->operands;
    size_t host_bytes =
        sizeof(struct request_header) + operands->count * sizeof(struct request_argument);
    size_t gpu_bytes = 0;
    for (int written = 0; written <= 1; written++) {
        host_bytes = round_up(host_bytes, RING_LINE);
        for (struct operand *each = operands->all; each < operands->all + operands->count; each++) {
            if (operand_is_copied(each) && each->written == written &&
                !copy_place(each, &host_bytes, &gpu_bytes))
                return fault_memory(fault, "a copy of the batch");
        }
    }
    uint64_t deadline = transfer->ready_by;
    lpsd_code code =
        slot_reserve(transfer->slot, host_bytes, NULL, deadline, &transfer->request, fault);
    if (code == LPSD_OK && gpu_bytes > 0)
        code = slot_reserve(transfer->slot, gpu_bytes, transfer->gpu, deadline, &transfer->on_gpu,
                            fault);
    return code;
}

static lpsd_array array_part(const lpsd_array *array, uint32_t row, uint32_t col,
                             const struct table_piece *piece)
{
    lpsd_array part = *array;
    part.data = array_row(array, row) + col * lpsd_type_size(array->type);
    part.rows = piece->rows;
    part.cols = piece->cols;
    return part;
}

static void host_copy(const lpsd_array *to, const lpsd_array *from)
{
    size_t row_bytes = from->cols * lpsd_type_size(from->type);
    if (to->stride == row_bytes && from->stride == row_bytes) {
        memcpy(to->data, from->data, row_bytes * from->rows);
        return;
    }
    for (uint32_t row = 0; row < from->rows; row++)
        memcpy(array_row(to, row), array_row(from, row), row_bytes);
}

/* Copies one argument from the caller, or `back` to it. */
static lpsd_code operand_copy(const struct transfer *transfer, const struct operand *operand,
                              bool back, struct fault *fault)
{
    const lpsd_batch *args = &transfer->call->task.args;
    const lpsd_array *own = &operand->own;
    const lpsd_array *copy = &operand->copy;
    if (copy->rows == 0 || copy->cols == 0)
        return LPSD_OK;
    const struct compaction *compaction = operand->compaction;
    const struct table_piece whole = {.rows = copy->stride == 0 ? 1 : copy->rows,
                                      .cols = copy->cols};
    const struct table_piece *piece = compaction != NULL ? compaction->pieces.data : &whole;

    lpsd_code code = LPSD_OK;
    for (uint32_t left = compaction != NULL ? compaction->count : 1; left > 0 && code == LPSD_OK;
         left--) {
        lpsd_array mine = array_part(own, piece->own_row, piece->own_col, piece);
        lpsd_array shared = array_part(copy, piece->compact_row, piece->compact_col, piece);
        const lpsd_array *to = back ? &mine : &shared;
        const lpsd_array *from = back ? &shared : &mine;
        if (copy->place == LPSD_CUDA)
            code = gpu_copy(transfer->gpu, to, from, args->cuda_stream, fault);
        else
            host_copy(to, from);
        piece++;
    }
    return code;
}

static lpsd_code operands_copy(const struct transfer *transfer, bool back, struct fault *fault)
{
    void *stream = transfer->call->task.args.cuda_stream;
    struct staging_area *stage = transfer->slot->gpu_stage;
    lpsd_code code = stage != NULL ? gpu_stream_follow(stage->copied, stream, fault) : LPSD_OK;
    for (uint32_t i = 0; i < transfer->operands.count && code == LPSD_OK; i++) {
        const struct operand *operand = &transfer->operands.all[i];
        if (back ? operand->written : operand_is_copied(operand) && argument_is_read(operand->id))
            code = operand_copy(transfer, operand, back, fault);
    }
    if (stage != NULL && code == LPSD_OK)
        code = gpu_event_record(stage->copied, stream, fault);
    return code;
}

/* Says where the daemon finds an operand. A copy's offset becomes its address here. */
static lpsd_code operand_locate(const struct transfer *transfer, struct operand *operand,
                                struct request_argument *entry, struct fault *fault)
{
    bool copied = operand_is_copied(operand);
    lpsd_array *array = copied ? &operand->copy : &operand->own;
    *entry = (struct request_argument){.id = (uint16_t)operand->id,
                                       .type = (uint8_t)array->type,
                                       .place = (uint8_t)array->place,
                                       .stride = array->stride,
                                       .rows = array->rows,
                                       .cols = array->cols};
    if (array->place == LPSD_VALUE) {
        entry->offset = (uint64_t)array->integer;
        return LPSD_OK;
    }
    if (copied) {
        const struct area *area =
            array->place == LPSD_CUDA ? &transfer->on_gpu : &transfer->request;
        entry->region = area->region;
        entry->offset = area->offset + (uint64_t)array->integer;
        array->data = area->data + array->integer;
        return LPSD_OK;
    }
    struct remote_session *session = transfer->slot->session;
    struct remote_region *region = buffer_region(operand->buffer);
    entry->offset = (uint64_t)((char *)array->data - region->data);
    return staging_admit(&session->idle, &session->link, region, transfer->ready_by, &entry->region,
                         fault);
}

/* A line that stays as it was stays in the daemon's cache. */
static void store_if_changed(void *shared, const void *value, size_t size)
{
    if (memcmp(shared, value, size) != 0)
        memcpy(shared, value, size);
}

static lpsd_code request_write(struct transfer *transfer, struct fault *fault)
{
    struct request *request = (struct request *)transfer->request.data;
    const struct call *call = transfer->call;
    struct request_slot *slot = transfer->slot;
    struct request_header header = {
        .version = REQUEST_VERSION,
        .op = (uint16_t)call->task.op,
        .flags = call->task.args.flags,
        .deadline_ns = link_deadline(&slot->session->link, call->deadline),
        .event = transfer->gpu != NULL ? slot->event_id : 0,
    };
    for (; header.count < transfer->operands.count; header.count++) {
        struct request_argument entry;
        lpsd_code code =
            operand_locate(transfer, &transfer->operands.all[header.count], &entry, fault);
        if (code != LPSD_OK)
            return code;
        store_if_changed(&request->arguments[header.count], &entry, sizeof entry);
    }
    store_if_changed(&request->header, &header, sizeof header);
    return LPSD_OK;
}

static lpsd_code transfer_find_gpu(struct transfer *transfer, struct fault *fault)
{
    const struct call *call = transfer->call;
    bool capturing = false;
    lpsd_code code = gpu_of_task(&call->task, &transfer->gpu, fault);
    if (code == LPSD_OK)
        code = region_check_gpu(transfer->gpu, &transfer->slot->session->link, fault);
    if (code == LPSD_OK)
        code =
            gpu_stream_is_capturing(transfer->gpu, call->task.args.cuda_stream, &capturing, fault);
    if (code != LPSD_OK)
        return code;
    if (capturing)
        return fault_set(fault, LPSD_INVALID_ARGUMENT,
                         "cuda_stream is being captured, and a CUDA graph cannot hold a call to "
                         "the daemon; use an embedded sampler");
    return slot_need_event(transfer->slot, transfer->gpu, transfer->ready_by, fault);
}

lpsd_code transfer_send(struct transfer *transfer, struct call *call, struct request_slot *slot,
                        uint64_t ready_by, struct fault *fault)
{
    transfer->call = call;
    transfer->slot = slot;
    transfer->ready_by = ready_by;
    transfer->gpu = NULL;

    lpsd_code code = operands_list(transfer, fault);
    if (code == LPSD_OK && call->task.on_device)
        code = transfer_find_gpu(transfer, fault);
    if (code == LPSD_OK && !operands_compact(&transfer->operands, &call->task))
        code = fault_memory(fault, "a copy of the batch");
    if (code == LPSD_OK)
        code = transfer_lay_out(transfer, fault);
    if (code == LPSD_OK)
        code = request_write(transfer, fault);
    if (code == LPSD_OK)
        code = operands_copy(transfer, false, fault);
    if (code != LPSD_OK || transfer->gpu == NULL)
        return code;
    void *stream = call->task.args.cuda_stream;
    return slot->event_id != 0 ? gpu_event_record(slot->event, stream, fault)
                               : gpu_stream_finish(transfer->gpu, stream, ready_by, fault);
}

lpsd_code transfer_receive(struct transfer *transfer, struct fault *fault)
{
    return operands_copy(transfer, true, fault);
}
