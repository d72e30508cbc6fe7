/* Packets on the SOCK_SEQPACKET socket: four bytes of magic, one protobuf message, and at most one
 * descriptor. Nothing here blocks but wire_connect, and nothing raises SIGPIPE. */
#ifndef LPSD_WIRE_H
#define LPSD_WIRE_H

#include <sys/un.h>

#include "core/base/fault.h"
#include "lpsd.pb.h"

#define WIRE_VERSION 1
#define WIRE_MAGIC "LPSD"
#define WIRE_MAGIC_SIZE 4
#define WIRE_MAX_PACKET 4096
#define NO_FD (-1)

struct packet {
    size_t size;
    uint8_t bytes[WIRE_MAX_PACKET];
};

/* `fields` is lpsdpb_Call_fields or lpsdpb_Reply_fields, and `message` the matching struct. */
lpsd_code wire_encode(const pb_msgdesc_t *fields, const void *message, struct packet *packet,
                      struct fault *fault);
lpsd_code wire_decode(const uint8_t *bytes, size_t size, const pb_msgdesc_t *fields, void *message,
                      struct fault *fault);

/* Sends one packet, with `fd` unless it is NO_FD. LPSD_PENDING if the socket is full, and
 * LPSD_UNAVAILABLE if the peer is gone. */
lpsd_code wire_write(int socket, const void *bytes, size_t size, int fd, struct fault *fault);

/* wire_encode, then wire_write. */
lpsd_code wire_send(int socket, const pb_msgdesc_t *fields, const void *message, int fd,
                    struct fault *fault);

/* Receives and decodes one packet. `*fd` gets its descriptor, which the caller owns, or NO_FD; with
 * a NULL `fd` a descriptor is closed. LPSD_PENDING if there is no packet, LPSD_UNAVAILABLE if the
 * peer is gone, and LPSD_PROTOCOL_ERROR for a bad packet. LPSD_BUSY means that `message` is valid,
 * but that this process had no room for the descriptor. */
lpsd_code wire_receive(int socket, const pb_msgdesc_t *fields, void *message, int *fd,
                       struct fault *fault);

/* As wire_receive, with another way to close the descriptors that it does not hand on. */
typedef void wire_closer(int fd);
lpsd_code wire_receive_with(int socket, const pb_msgdesc_t *fields, void *message, int *fd,
                            wire_closer *closer, struct fault *fault);

/* Sends the packet that wakes a sleeping client. A full socket has woken it already. */
void wire_wake(int socket);

lpsd_code wire_address(const char *path, struct sockaddr_un *address, struct fault *fault);

/* Fails with LPSD_UNAVAILABLE, LPSD_DENIED, or LPSD_TIMEOUT if the daemon's backlog stays full
 * until `deadline`. errno holds the system's reason. */
lpsd_code wire_connect(const char *path, uint64_t deadline, int *socket_fd, struct fault *fault);

#endif
