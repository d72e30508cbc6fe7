#include "clients/lib/remote/transfer.h"

#include <string.h>

#include "core/batch/array.h"

/* Rows of at least this many bytes start a cache line, for the sake of the vector loads. */
#define WIDE_ROW 1024
#define CACHE_LINE 64

static_assert(ARGUMENT_COUNT <= REQUEST_MAX_ARGUMENTS, "every argument fits a request");

/* Copies lie in two areas: one on the host, and one on the GPU. */
struct copy_layout {
    size_t bytes[2];
    struct area areas[2];
};

static size_t side_of(const lpsd_array *copy)
{
    return copy->place == LPSD_CUDA;
}

static size_t round_up(size_t value, size_t step)
{
    return (value + step - 1) & ~(step - 1);
}

/* Nothing may be written for a call that has ended. So the daemon writes to the caller's memory
 * only for an in-place operation that nothing can end early. */
static void transfer_choose(struct transfer *transfer)
{
    const struct call *call = transfer->call;
    uint64_t written = 0;
    for (uint64_t left = call->in_memory; left != 0;) {
        size_t id = arguments_pop(&left);
        written |= argument_is_written(call->task.op, id) ? argument_bit(id) : 0;
    }
    uint64_t direct = written & call->in_buffer & argument_bit(ARGUMENT_ID(logits));
    transfer->writes_caller = direct != 0 && call->blocking && call->deadline == NO_DEADLINE;
    transfer->written = transfer->writes_caller ? written & ~direct : written;
    transfer->copied = (call->in_memory & ~call->in_buffer) | transfer->written;
}

/* Shapes an argument's copy, and leaves its offset in `integer`. False if no memory holds it. */
static bool copy_place(struct transfer *transfer, size_t id, struct copy_layout *layout)
{
    const lpsd_array *own = batch_argument(&transfer->call->task.args, id);
    const struct gather *gather = gathers_find(&transfer->gathers, id);
    lpsd_array *copy = &transfer->copies[id];
    *copy = *own;
    if (gather != NULL) {
        copy->rows = gather->rows;
        copy->cols = gather->cols;
    }
    size_t row_bytes = copy->cols * lpsd_type_size(copy->type);
    bool wide = row_bytes >= WIDE_ROW;
    bool repeats = gather == NULL && own->stride == 0 && own->rows > 1;
    copy->stride = repeats ? 0 : round_up(row_bytes, wide ? CACHE_LINE : 1);

    uint64_t span = array_span(copy);
    if (span == 0)
        copy->place = LPSD_HOST;
    size_t *used = &layout->bytes[side_of(copy)];
    size_t offset = round_up(*used, wide ? CACHE_LINE : sizeof(uint64_t));
    copy->integer = (int64_t)offset;
    return !__builtin_add_overflow(offset, span, used) && *used <= PTRDIFF_MAX;
}

static lpsd_code transfer_lay_out(struct transfer *transfer, struct copy_layout *layout,
                                  struct fault *fault)
{
    /* Each process then writes to lines of its own. */
    const uint64_t groups[] = {transfer->written, transfer->copied & ~transfer->written};
    for (size_t i = 0; i < 2; i++) {
        layout->bytes[0] = round_up(layout->bytes[0], RING_LINE);
        for (uint64_t left = groups[i]; left != 0;) {
            if (!copy_place(transfer, arguments_pop(&left), layout))
                return fault_memory(fault, "a copy of the batch");
        }
    }
    uint64_t deadline = transfer->ready_by;
    lpsd_code code =
        slot_reserve(transfer->slot, layout->bytes[0], NULL, deadline, &layout->areas[0], fault);
    if (code == LPSD_OK && layout->bytes[1] > 0)
        code = slot_reserve(transfer->slot, layout->bytes[1], transfer->gpu, deadline,
                            &layout->areas[1], fault);
    if (code != LPSD_OK)
        return code;
    for (uint64_t left = transfer->copied; left != 0;) {
        lpsd_array *copy = &transfer->copies[arguments_pop(&left)];
        copy->data = layout->areas[side_of(copy)].data + copy->integer;
    }
    return LPSD_OK;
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
static lpsd_code argument_copy(const struct transfer *transfer, size_t id, bool back,
                               struct fault *fault)
{
    const lpsd_batch *args = &transfer->call->task.args;
    const lpsd_array *own = batch_argument(args, id);
    const lpsd_array *copy = &transfer->copies[id];
    if (copy->rows == 0 || copy->cols == 0)
        return LPSD_OK;
    const struct gather *gather = gathers_find(&transfer->gathers, id);
    const struct table_piece whole = {.rows = copy->stride == 0 ? 1 : copy->rows,
                                      .cols = copy->cols};
    const struct table_piece *piece = gather != NULL ? gather->pieces : &whole;

    lpsd_code code = LPSD_OK;
    for (uint32_t left = gather != NULL ? gather->count : 1; left > 0 && code == LPSD_OK; left--) {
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

static lpsd_code arguments_copy(const struct transfer *transfer, uint64_t set, bool back,
                                struct fault *fault)
{
    void *stream = transfer->call->task.args.cuda_stream;
    struct staging_area *stage = transfer->slot->gpu_stage;
    lpsd_code code = stage != NULL ? gpu_stream_follow(stage->copied, stream, fault) : LPSD_OK;
    while (set != 0 && code == LPSD_OK)
        code = argument_copy(transfer, arguments_pop(&set), back, fault);
    if (stage != NULL && code == LPSD_OK)
        code = gpu_event_record(stage->copied, stream, fault);
    return code;
}

static lpsd_code argument_describe(const struct transfer *transfer,
                                   const struct copy_layout *layout, size_t id,
                                   struct request_argument *entry, struct fault *fault)
{
    const struct call *call = transfer->call;
    bool copied = (transfer->copied & argument_bit(id)) != 0;
    const lpsd_array *array = copied ? &transfer->copies[id] : batch_argument(&call->task.args, id);
    *entry = (struct request_argument){.id = (uint16_t)id,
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
        const struct area *area = &layout->areas[side_of(array)];
        entry->region = area->region;
        entry->offset = area->offset + (uint64_t)((char *)array->data - area->data);
        return LPSD_OK;
    }
    struct remote_session *session = transfer->slot->session;
    struct remote_region *region = &((struct remote_buffer *)call->buffers[id])->region;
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

static lpsd_code request_write(const struct transfer *transfer, const struct copy_layout *layout,
                               struct fault *fault)
{
    const struct call *call = transfer->call;
    struct request_slot *slot = transfer->slot;
    struct request_header header = {
        .version = REQUEST_VERSION,
        .op = (uint16_t)call->task.op,
        .flags = call->task.args.flags,
        .deadline_ns = link_deadline(&slot->session->link, call->deadline),
        .event = transfer->gpu != NULL ? slot->event_id : 0,
    };
    for (uint64_t left = call->given; left != 0;) {
        struct request_argument entry;
        lpsd_code code = argument_describe(transfer, layout, arguments_pop(&left), &entry, fault);
        if (code != LPSD_OK)
            return code;
        store_if_changed(&slot->request->arguments[header.count++], &entry, sizeof entry);
    }
    store_if_changed(&slot->request->header, &header, sizeof header);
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
    struct copy_layout layout = {0};
    transfer->call = call;
    transfer->slot = slot;
    transfer->ready_by = ready_by;
    transfer->gpu = NULL;
    transfer_choose(transfer);

    lpsd_code code = call->task.on_device ? transfer_find_gpu(transfer, fault) : LPSD_OK;
    if (code == LPSD_OK)
        code = gathers_plan(&transfer->gathers, call, &transfer->copied, fault);
    if (code == LPSD_OK)
        code = transfer_lay_out(transfer, &layout, fault);
    if (code == LPSD_OK)
        code = request_write(transfer, &layout, fault);
    if (code != LPSD_OK)
        return code;

    /* Of the written arguments, only logits are read too. */
    uint64_t results = transfer->written & ~argument_bit(ARGUMENT_ID(logits));
    code = arguments_copy(transfer, transfer->copied & ~results, false, fault);
    if (code != LPSD_OK || transfer->gpu == NULL)
        return code;
    void *stream = call->task.args.cuda_stream;
    return slot->event_id != 0 ? gpu_event_record(slot->event, stream, fault)
                               : gpu_stream_finish(transfer->gpu, stream, ready_by, fault);
}

lpsd_code transfer_receive(struct transfer *transfer, struct fault *fault)
{
    return arguments_copy(transfer, transfer->written, true, fault);
}
