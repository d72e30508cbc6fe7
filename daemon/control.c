#include "daemon/control.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/clock.h"
#include "daemon/log.h"
#include "daemon/status.h"

/* One call and its answer. A handler returns LPSD_PENDING if the session answers instead. */
struct control_call {
    struct client *client;
    const lpsdpb_Call *call;
    int fd;
    lpsdpb_Reply reply;
    int reply_fd;
    struct fault fault;
};

static lpsd_code hello_handle(struct control_call *control, const lpsdpb_Hello *hello)
{
    struct client *client = control->client;
    const struct backends *backends = &client->server->backends;
    const struct limits *limits = &client->server->config->limits;
    if (hello->version < WIRE_VERSION)
        return fault_set(&control->fault, LPSD_UNSUPPORTED,
                         "the client speaks protocol version %" PRIu32 ", and the daemon %d",
                         hello->version, WIRE_VERSION);
    client->greeted = true;
    text_escape(hello->name, strlen(hello->name), client->name, sizeof client->name);
    log_debug("client %" PRIu64 " is \"%s\", pid %d, uid %u", client->id, client->name,
              client->peer.pid, client->peer.uid);

    lpsdpb_Welcome *welcome = &control->reply.welcome;
    control->reply.has_welcome = true;
    *welcome = (lpsdpb_Welcome){.version = WIRE_VERSION,
                                .clock_ns = clock_now(),
                                .arguments = ARGUMENT_COUNT,
                                .max_requests = (uint32_t)limits->max_requests};
    if (backends->gpu) {
        welcome->device_uuid.size = GPU_UUID_SIZE;
        memcpy(welcome->device_uuid.bytes, gpu_info(backends->gpu)->uuid, GPU_UUID_SIZE);
    } else {
        const char *cause = backends->no_gpu.message;
        text_repair(cause, strlen(cause), welcome->no_device, sizeof welcome->no_device);
    }
    return LPSD_OK;
}

static lpsd_code describe_handle(struct control_call *control, const lpsdpb_Describe *describe)
{
    char *document = status_render(control->client->server);
    if (!document)
        return fault_set(&control->fault, LPSD_NO_MEMORY,
                         "the daemon has no memory for its status");
    control->reply.count = strlen(document);
    lpsd_code code = session_write(control->client->session, &describe->out, document,
                                   control->reply.count, &control->fault);
    free(document);
    return code;
}

static lpsd_code ping_handle(struct control_call *control)
{
    struct scheduler_report report;
    scheduler_report(control->client->server->scheduler, &report);
    control->reply.count = report.longest_slice_ns;
    return LPSD_OK;
}

static lpsd_code gpu_require(struct control_call *control, struct gpu **gpu)
{
    const struct backends *backends = &control->client->server->backends;
    *gpu = backends->gpu;
    return *gpu ? LPSD_OK
                : fault_set(&control->fault, LPSD_UNSUPPORTED, "the daemon has no GPU: %s",
                            backends->no_gpu.message);
}

static lpsd_code bytes_require(const char *name, size_t size, size_t wanted, struct fault *fault)
{
    return size == wanted ? LPSD_OK
                          : fault_set(fault, LPSD_INVALID_ARGUMENT,
                                      "%s has %zu bytes, and must have %zu", name, size, wanted);
}

static lpsd_code device_map(struct control_call *control, const lpsdpb_AddRegion *add,
                            struct region *region)
{
    struct fault *fault = &control->fault;
    bool by_handle = add->kind == lpsdpb_REGION_CUDA_IPC;
    struct gpu *gpu;
    if (gpu_require(control, &gpu) ||
        bytes_require("device_uuid", add->device_uuid.size, GPU_UUID_SIZE, fault) ||
        bytes_require("handle", by_handle ? add->handle.size : GPU_HANDLE_SIZE, GPU_HANDLE_SIZE,
                      fault))
        return fault->code;
    struct gpu_share share = {.kind = by_handle ? GPU_SHARE_HANDLE : GPU_SHARE_DESCRIPTOR,
                              .size = add->size,
                              .fd = control->fd};
    memcpy(share.uuid, add->device_uuid.bytes, GPU_UUID_SIZE);
    memcpy(share.handle, add->handle.bytes, GPU_HANDLE_SIZE);
    return region_map_device(region, gpu, &share, !add->read_only, fault);
}

static lpsd_code memory_map(struct control_call *control, struct region *region)
{
    const lpsdpb_AddRegion *add = &control->call->body.add_region;
    if (add->kind > lpsdpb_REGION_CUDA_FD)
        return fault_set(&control->fault, LPSD_UNSUPPORTED,
                         "this daemon does not know region kind %" PRIu32, add->kind);
    if (add->kind != lpsdpb_REGION_CUDA_IPC && control->fd == NO_FD)
        return fault_set(&control->fault, LPSD_INVALID_ARGUMENT,
                         "region %" PRIu32 " came without its descriptor", add->id);
    if (add->kind != lpsdpb_REGION_HOST)
        return device_map(control, add, region);
    return region_map_host(region, control->fd, add->size, !add->read_only, &control->fault);
}

static lpsd_code event_map(struct control_call *control, struct region *region)
{
    const lpsdpb_AddEvent *add = &control->call->body.add_event;
    struct gpu *gpu;
    if (gpu_require(control, &gpu) ||
        bytes_require("handle", add->handle.size, GPU_HANDLE_SIZE, &control->fault))
        return control->fault.code;
    return gpu_event_import(gpu, add->handle.bytes, &region->event, &control->fault);
}

static lpsd_code region_add(struct control_call *control, uint64_t key, uint64_t size,
                            lpsd_code (*map)(struct control_call *, struct region *))
{
    struct session *session = control->client->session;
    lpsd_code code = session_check_region(session, key, size, &control->fault);
    if (code)
        return code;
    struct region *region = calloc(1, sizeof *region);
    if (!region)
        return fault_set(&control->fault, LPSD_NO_MEMORY, "the daemon has no memory for a region");
    region->key = key;
    if ((code = map(control, region)) ||
        (code = session_add_region(session, region, &control->fault)))
        region_free(region);
    return code;
}

static lpsd_code region_drop(struct control_call *control, uint64_t key)
{
    lpsd_code code =
        session_remove_region(control->client->session, control->call->id, key, &control->fault);
    return code ? code : LPSD_PENDING;
}

static lpsd_code call_dispatch(struct control_call *control)
{
    const lpsdpb_Call *call = control->call;
    struct session *session = control->client->session;
    switch (call->which_body) {
    case lpsdpb_Call_hello_tag:
        return hello_handle(control, &call->body.hello);
    case lpsdpb_Call_submit_tag:
        session_submit(session, call->id, &call->body.submit);
        return LPSD_PENDING;
    case lpsdpb_Call_cancel_tag:
        session_cancel(session, call->id);
        return LPSD_PENDING;
    case lpsdpb_Call_grammar_tag:
        session_grammar(session, call->id, &call->body.grammar);
        return LPSD_PENDING;
    case lpsdpb_Call_ping_tag:
        return ping_handle(control);
    case lpsdpb_Call_describe_tag:
        return describe_handle(control, &call->body.describe);
    case lpsdpb_Call_add_region_tag:
        return region_add(control, region_key(call->body.add_region.id, false),
                          call->body.add_region.size, memory_map);
    case lpsdpb_Call_add_event_tag:
        return region_add(control, region_key(call->body.add_event.id, true), 0, event_map);
    case lpsdpb_Call_remove_region_tag:
        return region_drop(control, region_key(call->body.remove_region.id, false));
    case lpsdpb_Call_remove_event_tag:
        return region_drop(control, region_key(call->body.remove_event.id, true));
    case lpsdpb_Call_open_ring_tag:
        return session_open_ring(session, call->body.open_ring.region, &control->reply_fd,
                                 &control->fault);
    default:
        return fault_set(&control->fault, LPSD_UNSUPPORTED,
                         "lpsd " LPSD_VERSION " does not know this call");
    }
}

static lpsd_code call_check(const struct client *client, const lpsdpb_Call *call, bool with_fd,
                            struct fault *fault)
{
    if (call->id == 0)
        return fault_set(fault, LPSD_PROTOCOL_ERROR, "a call has id 0");
    if (client->greeted == (call->which_body == lpsdpb_Call_hello_tag))
        return fault_set(fault, LPSD_PROTOCOL_ERROR, "Hello must be the first call, and only that");
    bool is_known = call->which_body != 0;
    bool takes_fd = call->which_body == lpsdpb_Call_add_region_tag &&
                    call->body.add_region.kind != lpsdpb_REGION_CUDA_IPC;
    if (with_fd && is_known && !takes_fd)
        return fault_set(fault, LPSD_PROTOCOL_ERROR,
                         "a call carries a descriptor that it has no use for");
    return LPSD_OK;
}

lpsd_code control_handle(struct client *client, const lpsdpb_Call *call, int fd,
                         struct fault *fault)
{
    lpsd_code code = call_check(client, call, fd != NO_FD, fault);
    if (code)
        return code;
    struct control_call control = {
        .client = client, .call = call, .fd = fd, .reply.id = call->id, .reply_fd = NO_FD};
    code = call_dispatch(&control);
    if (code != LPSD_PENDING) {
        reply_set_code(&control.reply, code, control.fault.message);
        (void)outbox_post(&client->outbox, &control.reply, control.reply_fd);
    }
    return LPSD_OK;
}

lpsd_code control_refuse(struct client *client, const lpsdpb_Call *call, lpsd_code code,
                         const char *cause, struct fault *fault)
{
    if (call_check(client, call, true, fault))
        return LPSD_PROTOCOL_ERROR;
    lpsdpb_Reply reply = {.id = call->id};
    reply_set_code(&reply, code, cause);
    (void)outbox_post(&client->outbox, &reply, NO_FD);
    return LPSD_OK;
}
