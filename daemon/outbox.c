#include "daemon/outbox.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/text.h"

struct letter {
    struct list_node node;
    int fd;
    size_t size;
    uint8_t bytes[];
};

void outbox_init(struct outbox *outbox, int socket)
{
    *outbox = (struct outbox){.socket = socket, .lock = PTHREAD_MUTEX_INITIALIZER};
    list_init(&outbox->letters);
}

void outbox_free(struct outbox *outbox)
{
    foreach (node, &outbox->letters)
        free(LIST_ITEM(node, struct letter, node));
    pthread_mutex_destroy(&outbox->lock);
}

static bool outbox_keep(struct outbox *outbox, const struct packet *packet, int fd)
{
    struct letter *letter = malloc(sizeof *letter + packet->size);
    if (!letter)
        return false;
    letter->fd = fd;
    letter->size = packet->size;
    memcpy(letter->bytes, packet->bytes, packet->size);
    list_init(&letter->node);
    list_append(&outbox->letters, &letter->node);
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
    foreach (node, &outbox->letters) {
        struct letter *letter = LIST_ITEM(node, struct letter, node);
        struct fault fault;
        lpsd_code code =
            wire_write(outbox->socket, letter->bytes, letter->size, letter->fd, &fault);
        if (code != LPSD_OK) {
            outbox->broken |= code != LPSD_PENDING;
            break;
        }
        list_remove(node);
        free(letter);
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
