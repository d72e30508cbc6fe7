#include "proto/wire.h"

#include <errno.h>
#include <pb_decode.h>
#include <pb_encode.h>
#include <poll.h>
#include <stdalign.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "core/base/clock.h"

#define BACKLOG_RETRY_MS 5
/* All that Linux lets a packet carry, so that the receiver decides how a surplus is closed. */
#define FD_ROOM 253

struct control {
    alignas(struct cmsghdr) char bytes[CMSG_SPACE(FD_ROOM * sizeof(int))];
};

lpsd_code wire_encode(const pb_msgdesc_t *fields, const void *message, struct packet *packet,
                      struct fault *fault)
{
    memcpy(packet->bytes, WIRE_MAGIC, WIRE_MAGIC_SIZE);
    pb_ostream_t stream =
        pb_ostream_from_buffer(packet->bytes + WIRE_MAGIC_SIZE, WIRE_MAX_PACKET - WIRE_MAGIC_SIZE);
    if (!pb_encode(&stream, fields, message))
        return fault_set(fault, LPSD_INTERNAL_ERROR, "cannot encode a message: %s",
                         PB_GET_ERROR(&stream));
    packet->size = WIRE_MAGIC_SIZE + stream.bytes_written;
    return LPSD_OK;
}

lpsd_code wire_decode(const uint8_t *bytes, size_t size, const pb_msgdesc_t *fields, void *message,
                      struct fault *fault)
{
    if (size < WIRE_MAGIC_SIZE || memcmp(bytes, WIRE_MAGIC, WIRE_MAGIC_SIZE) != 0)
        return fault_set(fault, LPSD_PROTOCOL_ERROR, "a packet does not start with " WIRE_MAGIC);
    pb_istream_t stream = pb_istream_from_buffer(bytes + WIRE_MAGIC_SIZE, size - WIRE_MAGIC_SIZE);
    if (!pb_decode(&stream, fields, message))
        return fault_set(fault, LPSD_PROTOCOL_ERROR, "cannot decode a packet: %s",
                         PB_GET_ERROR(&stream));
    return LPSD_OK;
}

static lpsd_code transfer_failed(struct fault *fault)
{
    if (errno == EAGAIN)
        return LPSD_PENDING;
    if (errno == EPIPE || errno == ECONNRESET || errno == ENOTCONN)
        return fault_set(fault, LPSD_UNAVAILABLE, "the connection was closed");
    if (errno == ETOOMANYREFS || errno == ENOBUFS || errno == ENOMEM)
        return fault_errno(fault, LPSD_BUSY, "the system has no room for a packet");
    return fault_errno(fault, LPSD_INTERNAL_ERROR, "cannot use the socket");
}

lpsd_code wire_write(int socket, const void *bytes, size_t size, int fd, struct fault *fault)
{
    struct iovec part = {(void *)bytes, size};
    struct msghdr header = {.msg_iov = &part, .msg_iovlen = 1};
    struct control control;
    if (fd != NO_FD) {
        memset(control.bytes, 0, CMSG_SPACE(sizeof fd));
        header.msg_control = control.bytes;
        header.msg_controllen = CMSG_SPACE(sizeof fd);
        struct cmsghdr *rights = (struct cmsghdr *)control.bytes;
        rights->cmsg_level = SOL_SOCKET;
        rights->cmsg_type = SCM_RIGHTS;
        rights->cmsg_len = CMSG_LEN(sizeof fd);
        memcpy(CMSG_DATA(rights), &fd, sizeof fd);
    }
    if (TEMP_FAILURE_RETRY(sendmsg(socket, &header, MSG_DONTWAIT | MSG_NOSIGNAL)) < 0)
        return transfer_failed(fault);
    return LPSD_OK;
}

lpsd_code wire_send(int socket, const pb_msgdesc_t *fields, const void *message, int fd,
                    struct fault *fault)
{
    struct packet packet;
    lpsd_code code = wire_encode(fields, message, &packet, fault);
    return code ? code : wire_write(socket, packet.bytes, packet.size, fd, fault);
}

/* Keeps the first descriptor, closes the others, and counts them all. */
static size_t descriptors_take(struct msghdr *header, int *first, wire_closer *closer)
{
    size_t count = 0;
    for (struct cmsghdr *part = CMSG_FIRSTHDR(header); part; part = CMSG_NXTHDR(header, part)) {
        if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS)
            continue;
        for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= part->cmsg_len; at += sizeof(int)) {
            int fd;
            memcpy(&fd, CMSG_DATA(part) + at, sizeof fd);
            if (count++ == 0)
                *first = fd;
            else
                closer(fd);
        }
    }
    return count;
}

static lpsd_code packet_check(const struct msghdr *header, size_t size, size_t descriptors,
                              struct fault *fault)
{
    if (size == 0)
        return fault_set(fault, LPSD_UNAVAILABLE, "the connection was closed");
    if (header->msg_flags & MSG_TRUNC)
        return fault_set(fault, LPSD_PROTOCOL_ERROR, "a packet is longer than %d bytes",
                         WIRE_MAX_PACKET);
    if (descriptors > 1 || (descriptors == 1 && (header->msg_flags & MSG_CTRUNC)))
        return fault_set(fault, LPSD_PROTOCOL_ERROR, "a packet carries more than one descriptor");
    return LPSD_OK;
}

lpsd_code wire_receive_with(int socket, const pb_msgdesc_t *fields, void *message, int *fd,
                            wire_closer *closer, struct fault *fault)
{
    uint8_t bytes[WIRE_MAX_PACKET];
    struct control control;
    struct iovec part = {bytes, sizeof bytes};
    struct msghdr header = {.msg_iov = &part,
                            .msg_iovlen = 1,
                            .msg_control = control.bytes,
                            .msg_controllen = sizeof control.bytes};
    if (fd)
        *fd = NO_FD;
    int flags = MSG_DONTWAIT | MSG_CMSG_CLOEXEC;
    ssize_t size = TEMP_FAILURE_RETRY(recvmsg(socket, &header, flags));
    /* A peer that closed with packets unread is reported once, ahead of those that it sent. */
    if (size < 0 && errno == ECONNRESET)
        size = TEMP_FAILURE_RETRY(recvmsg(socket, &header, flags));
    if (size < 0) {
        lpsd_code failure = transfer_failed(fault);
        return failure == LPSD_BUSY ? LPSD_PENDING : failure;
    }

    int received = NO_FD;
    size_t descriptors = descriptors_take(&header, &received, closer);
    lpsd_code code = packet_check(&header, (size_t)size, descriptors, fault);
    if (code == LPSD_OK)
        code = wire_decode(bytes, (size_t)size, fields, message, fault);
    if (code == LPSD_OK && (header.msg_flags & MSG_CTRUNC))
        code = fault_set(fault, LPSD_BUSY, "the limit on open descriptors was reached");
    if (code == LPSD_OK && fd)
        *fd = received;
    else if (received != NO_FD)
        closer(received);
    return code;
}

static void close_at_once(int fd)
{
    close(fd);
}

lpsd_code wire_receive(int socket, const pb_msgdesc_t *fields, void *message, int *fd,
                       struct fault *fault)
{
    return wire_receive_with(socket, fields, message, fd, close_at_once, fault);
}

void wire_wake(int socket)
{
    (void)send(socket, WIRE_MAGIC, WIRE_MAGIC_SIZE, MSG_DONTWAIT | MSG_NOSIGNAL);
}

lpsd_code wire_address(const char *path, struct sockaddr_un *address, struct fault *fault)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    size_t length = strlen(path);
    if (length == 0 || length >= sizeof address->sun_path)
        return fault_set(fault, LPSD_INVALID_ARGUMENT,
                         "the socket path \"%s\" has %zu bytes, and must have 1 to %zu", path,
                         length, sizeof address->sun_path - 1);
    memcpy(address->sun_path, path, length);
    return LPSD_OK;
}

static lpsd_code connect_failed(const char *path, int error, struct fault *fault)
{
    errno = error;
    if (error == EAGAIN)
        fault_format(fault, LPSD_TIMEOUT, "the daemon at %s accepts no connections", path);
    else if (error == EACCES || error == EPERM)
        fault_format_errno(fault, LPSD_DENIED, "this user may not connect to %s", path);
    else
        fault_format_errno(fault, LPSD_UNAVAILABLE, "no daemon is listening at %s", path);
    errno = error;
    return fault->code;
}

lpsd_code wire_connect(const char *path, uint64_t deadline, int *socket_fd, struct fault *fault)
{
    struct sockaddr_un address;
    lpsd_code code = wire_address(path, &address, fault);
    if (code)
        return code;
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return fault_errno(fault, LPSD_INTERNAL_ERROR, "cannot create a socket");
    while (connect(fd, (const struct sockaddr *)&address, sizeof address) < 0) {
        int error = errno;
        if (error != EAGAIN || clock_now() >= deadline) {
            close(fd);
            return connect_failed(path, error, fault);
        }
        (void)poll(NULL, 0, BACKLOG_RETRY_MS);
    }
    *socket_fd = fd;
    return LPSD_OK;
}
