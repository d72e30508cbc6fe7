#include "grammar/supervisor/channel.h"

#include <errno.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "grammar/wire.h"

#define READ_SIZE ((size_t)256 << 10)

static bool channel_watch(struct grammar_channel *channel, int operation)
{
    struct epoll_event event = {EPOLLIN | (channel->blocked ? EPOLLOUT : 0), {.ptr = channel}};
    return epoll_ctl(channel->epoll, operation, channel->fd, &event) == 0;
}

lpsd_code grammar_channel_open(struct grammar_channel *channel, int epoll, int *other_end,
                               struct fault *fault)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return fault_errno(fault, LPSD_BUSY, "cannot open a socket to a grammar worker");
    *channel = (struct grammar_channel){.open = true, .epoll = epoll, .fd = ends[0]};
    if (!channel_watch(channel, EPOLL_CTL_ADD)) {
        fault_format_errno(fault, LPSD_BUSY, "cannot watch a grammar worker");
        grammar_channel_close(channel);
        close(ends[1]);
        return LPSD_BUSY;
    }
    *other_end = ends[1];
    return LPSD_OK;
}

void grammar_channel_close(struct grammar_channel *channel)
{
    if (channel->open) {
        /* A fork of the embedding program may hold the descriptor too, so close is not enough. */
        channel_watch(channel, EPOLL_CTL_DEL);
        shutdown(channel->fd, SHUT_RDWR);
        close(channel->fd);
    }
    bytes_free(&channel->in);
    bytes_free(&channel->out);
    *channel = (struct grammar_channel){0};
}

void grammar_channel_read(struct grammar_channel *channel)
{
    struct bytes *in = &channel->in;
    if (channel->taken > 0) {
        in->size -= channel->taken;
        memmove(in->data, (char *)in->data + channel->taken, in->size);
        channel->taken = 0;
        if (in->size == 0)
            bytes_clear(in);
    }
    if (!bytes_reserve(in, READ_SIZE)) {
        channel->broken = true;
        return;
    }
    ssize_t count = recv(channel->fd, bytes_end(in), READ_SIZE, MSG_DONTWAIT);
    if (count > 0)
        in->size += (size_t)count;
    else if (count == 0 || errno != EAGAIN)
        channel->broken = true;
}

const void *grammar_channel_peek(const struct grammar_channel *channel, size_t size)
{
    return channel->in.size - channel->taken >= size ? (char *)channel->in.data + channel->taken
                                                     : NULL;
}

void grammar_channel_put(struct grammar_channel *channel, const void *data, size_t size)
{
    if (!channel->broken && !bytes_append(&channel->out, data, size))
        channel->broken = true;
}

void grammar_channel_flush(struct grammar_channel *channel)
{
    struct bytes *out = &channel->out;
    if (out->size == 0 || channel->broken)
        return;
    ssize_t count = send(channel->fd, (char *)out->data + channel->sent, out->size - channel->sent,
                         MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count >= 0)
        channel->sent += (size_t)count;
    else if (errno != EAGAIN)
        channel->broken = true;
    if (channel->sent == out->size) {
        channel->sent = 0;
        bytes_clear(out);
    }
    if (channel->blocked != (out->size > 0)) {
        channel->blocked = !channel->blocked;
        channel->broken |= !channel_watch(channel, EPOLL_CTL_MOD);
    }
}

bool grammar_channel_pass(struct grammar_channel *channel, void *data, size_t size, int fd)
{
    union worker_rights rights = {{0}};
    struct iovec part = {data, size};
    struct msghdr message = rights_message(&rights, &part);
    rights.header.cmsg_len = CMSG_LEN(sizeof fd);
    rights.header.cmsg_level = SOL_SOCKET;
    rights.header.cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(&rights.header), &fd, sizeof fd);
    grammar_channel_flush(channel);
    return channel->out.size == 0 &&
           sendmsg(channel->fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
}
