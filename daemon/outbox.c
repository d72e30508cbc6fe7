#include "daemon/outbox.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/text.h"

struct queued_packet {
    struct list_node node;
    int fd;
    size_t size;
    uint8_t bytes[];
};

void outbox_init(struct outbox *outbox, int socket)
{
    *outbox = (struct outbox){.socket = socket, .lock = PTHREAD_MUTEX_INITIALIZER};
    list_init(&outbox->packets);
}

void outbox_free(struct outbox *outbox)
{
    foreach (node, &outbox->packets)
        free(LIST_ITEM(node, struct queued_packet, node));
    pthread_mutex_destroy(&outbox->lock);
}

static bool outbox_keep(struct outbox *outbox, const struct packet *packet, int fd)
{
    struct queued_packet *queued = malloc(sizeof *queued + packet->size);
    if (!queued)
        return false;
    queued->fd = fd;
    queued->size = packet->size;
    memcpy(queued->bytes, packet->bytes, packet->size);
    list_init(&queued->node);
    list_append(&outbox->packets, &queued->node);
    outbox->count++;
    return true;
}

bool outbox_post(struct outbox *outbox, const lpsdpb_Reply *reply, int fd)
{
    struct packet packet;
    struct fault fault;
    lpsd_code code = wire_encode(lpsdpb_Reply_fields, reply, &packet, &fault);
    pthread_mutex_lock(&outbox->lock);
    if (code == LPSD_OK)
        code = outbox->count ? LPSD_PENDING
                             : wire_write(outbox->socket, packet.bytes, packet.size, fd, &fault);
    if (code != LPSD_OK && (code != LPSD_PENDING || !outbox_keep(outbox, &packet, fd)))
        outbox->broken = true;
    pthread_mutex_unlock(&outbox->lock);
    return code == LPSD_OK;
}

bool outbox_flush(struct outbox *outbox, size_t *left)
{
    pthread_mutex_lock(&outbox->lock);
    foreach (node, &outbox->packets) {
        struct queued_packet *queued = LIST_ITEM(node, struct queued_packet, node);
        struct fault fault;
        lpsd_code code =
            wire_write(outbox->socket, queued->bytes, queued->size, queued->fd, &fault);
        if (code != LPSD_OK) {
            outbox->broken |= code != LPSD_PENDING;
            break;
        }
        list_remove(node);
        free(queued);
        outbox->count--;
    }
    *left = outbox->count;
    bool usable = !outbox->broken;
    pthread_mutex_unlock(&outbox->lock);
    return usable;
}

void reply_set_code(lpsdpb_Reply *reply, lpsd_code code, const char *cause)
{
    reply->code = code;
    if (code != LPSD_OK)
        text_repair(cause, strlen(cause), reply->message, sizeof reply->message);
}
