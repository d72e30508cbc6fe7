/* A connection's replies on their way to the socket. Any thread may post, and none ever waits. */
#ifndef LPSD_OUTBOX_H
#define LPSD_OUTBOX_H

#include <pthread.h>

#include "daemon/list.h"
#include "proto/wire.h"

struct outbox {
    int socket;
    pthread_mutex_t lock;
    struct list_node packets; /* those that the socket had no room for */
    size_t count;
    bool broken; /* a reply was lost, so the connection must end */
};

/* It does not own the socket. */
void outbox_init(struct outbox *outbox, int socket);
void outbox_free(struct outbox *outbox);

/* `fd` must stay open as long as the outbox. False if the reply was not sent at once, so that
 * outbox_flush must follow. */
bool outbox_post(struct outbox *outbox, const lpsdpb_Reply *reply, int fd);

/* Sends what fits, and counts the rest. False if the connection must end. */
bool outbox_flush(struct outbox *outbox, size_t *left);

/* Sets the code and, unless that is LPSD_OK, the cause as the valid UTF-8 that protobuf demands. */
void reply_set_code(lpsdpb_Reply *reply, lpsd_code code, const char *cause);

#endif
