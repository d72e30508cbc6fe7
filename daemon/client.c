#include "daemon/client.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/base/clock.h"
#include "daemon/control.h"
#include "daemon/discard.h"
#include "daemon/log.h"

/* One client's turn on the loop is bounded in time too, since some calls take milliseconds. */
#define PACKETS_PER_TURN 16
#define TURN_NS (100 * NS_PER_US)
#define LAST_PACKETS 1024 /* more than a socket holds */

static void farewell_send(int socket, const struct fault *cause)
{
    lpsdpb_Reply reply = {0};
    struct fault ignored;
    reply_set_code(&reply, cause->code, cause->message);
    (void)wire_send(socket, lpsdpb_Reply_fields, &reply, NO_FD, &ignored);
}

static void client_free(uv_handle_t *handle)
{
    struct client *client = handle->data;
    struct server *server = client->server;
    list_remove(&client->member);
    discard_connection(client->outbox.socket);
    outbox_free(&client->outbox);
    free(client);
    server->client_count--;
    server->on_client_left(server);
}

/* The peer sees the end only at client_free, when nothing more can be written to its memory. */
static void client_close(struct client *client)
{
    if (client->closed)
        return;
    client->closed = true;
    log_debug("client %" PRIu64 " is gone", client->id);
    (void)uv_poll_stop(&client->poll);
    session_close(client->session);
}

static void client_drop(struct client *client, const struct fault *cause)
{
    log_warning("dropping client %" PRIu64 " (pid %d, uid %u): %s", client->id, client->peer.pid,
                client->peer.uid, cause->message);
    farewell_send(client->outbox.socket, cause);
    client_close(client);
}

/* False if no packet was there, or the client is now closed. */
static bool client_receive(struct client *client)
{
    lpsdpb_Call call;
    struct fault fault;
    int fd;
    lpsd_code code = wire_receive_with(client->outbox.socket, lpsdpb_Call_fields, &call, &fd,
                                       discard_descriptor, &fault);
    if (code == LPSD_PENDING)
        return false;
    if (code == LPSD_BUSY)
        code = control_refuse(client, &call, LPSD_BUSY, "the daemon is out of descriptors", &fault);
    else if (code == LPSD_OK)
        code = control_handle(client, &call, fd, &fault);
    if (fd != NO_FD)
        discard_descriptor(fd);
    if (code == LPSD_UNAVAILABLE)
        client_close(client);
    else if (code != LPSD_OK)
        client_drop(client, &fault);
    return code == LPSD_OK;
}

static void client_turn(struct client *client)
{
    uint64_t end = clock_after(TURN_NS);
    for (int i = 0; i < PACKETS_PER_TURN && client_receive(client) && clock_now() < end; i++)
        continue;
}

static void on_socket(uv_poll_t *handle, int status, int events)
{
    struct client *client = handle->data;
    if (status < 0 || (events & (UV_DISCONNECT | UV_READABLE)) == UV_DISCONNECT)
        client_close(client);
    else if (events & UV_READABLE)
        client_turn(client);
    client_update(client);
}

/* A client that lets its replies pile up is not read from, so that they cannot grow further. */
static void client_listen(struct client *client, size_t unsent)
{
    int events = UV_DISCONNECT | (unsent > 0 ? UV_WRITABLE : 0) |
                 (unsent < client->server->config->max_replies ? UV_READABLE : 0);
    if (events != client->events)
        (void)uv_poll_start(&client->poll, events, on_socket);
    client->events = events;
}

static void client_drain(struct client *client)
{
    struct session_report report;
    size_t unsent;
    session_report(client->session, &report);
    if (report.in_flight > 0 || report.unsent > 0 ||
        (outbox_flush(&client->outbox, &unsent) && unsent > 0 && !client->impatient))
        return;
    /* What it has sent meanwhile is refused, rather than left unanswered. */
    for (int i = 0; i < LAST_PACKETS && client_receive(client); i++)
        continue;
    client_close(client);
}

void client_update(struct client *client)
{
    if (!client->session)
        return;
    if (session_collect(client->session)) {
        session_free(client->session);
        client->session = NULL;
        uv_close((uv_handle_t *)&client->poll, client_free);
        return;
    }
    size_t unsent;
    if (!outbox_flush(&client->outbox, &unsent))
        client_close(client);
    if (!client->closed)
        client_listen(client, unsent);
    if (!client->closed && client->server->draining)
        client_drain(client);
}

void client_stop_waiting(struct client *client)
{
    client->impatient = true;
    client_update(client);
}

static lpsd_code peer_check(const struct server *server, int socket, struct ucred *peer,
                            struct fault *fault)
{
    socklen_t size = sizeof *peer;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, peer, &size) < 0)
        return fault_errno(fault, LPSD_INTERNAL_ERROR, "cannot read the peer's credentials");
    const struct uid_list *allowed = &server->config->allowed_uids;
    bool listed = allowed->count == 0;
    for (uint32_t i = 0; i < allowed->count; i++)
        listed |= allowed->uids[i] == peer->uid;
    if (!listed)
        return fault_set(fault, LPSD_DENIED, "uid %u is not in the daemon's allowed_uids",
                         peer->uid);
    if (server->client_count >= server->config->max_clients)
        return fault_set(fault, LPSD_BUSY,
                         "the daemon has %" PRIu64 " connections, and max_clients is %" PRIu64,
                         server->client_count, server->config->max_clients);
    return LPSD_OK;
}

static struct client *client_new(struct server *server, int socket)
{
    struct client *client = calloc(1, sizeof *client);
    if (!client || uv_poll_init(&server->loop, &client->poll, socket) != 0) {
        free(client);
        return NULL;
    }
    client->server = server;
    client->id = ++server->accepted;
    client->connected_at = clock_now();
    client->poll.data = client;
    outbox_init(&client->outbox, socket);
    list_init(&client->member);
    list_append(&server->clients, &client->member);
    server->client_count++;
    client->session = session_new(server->scheduler, &client->outbox, client);
    if (client->session)
        client_listen(client, 0);
    else
        uv_close((uv_handle_t *)&client->poll, client_free);
    return client;
}

void client_accept(struct server *server, int socket)
{
    struct ucred peer = {0};
    struct fault fault;
    if (peer_check(server, socket, &peer, &fault) == LPSD_OK) {
        struct client *client = client_new(server, socket);
        if (client) {
            client->peer = peer;
            return;
        }
        fault_format(&fault, LPSD_NO_MEMORY, "the daemon has no memory for a connection");
    }
    server->refused++;
    log_warning("refused pid %d: %s", peer.pid, fault.message);
    farewell_send(socket, &fault);
    discard_connection(socket);
}
