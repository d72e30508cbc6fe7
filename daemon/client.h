/* One connection, from its accept to its destructor. Only the event loop touches it. */
#ifndef LPSD_CLIENT_H
#define LPSD_CLIENT_H

#include "core/base/text.h"
#include "daemon/server.h"

struct client {
    struct server *server;
    struct list_node member;
    uint64_t id;
    struct ucred peer;
    char name[TEXT_ESCAPE_GROWTH * sizeof((lpsdpb_Hello *)0)->name];
    uint64_t connected_at;

    uv_poll_t poll;
    int events; /* that `poll` waits for */
    struct outbox outbox;
    struct session *session; /* NULL once it is over */
    bool greeted, closed;
    bool impatient; /* the drain no longer waits for it to read */
};

/* Takes the socket, and either serves the peer or tells it why not. */
void client_accept(struct server *server, int socket);

/* Catches up with its session. It may close the client, but never frees it at once. */
void client_update(struct client *client);

/* Closes it once its requests are answered, even if it does not read the answers. */
void client_stop_waiting(struct client *client);

#endif
