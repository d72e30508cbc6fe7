/* The supervisor's end of a worker's socket. It never blocks. */
#ifndef LPSD_GRAMMAR_CHANNEL_H
#define LPSD_GRAMMAR_CHANNEL_H

#include "core/base/bytes.h"
#include "core/base/fault.h"

/* All zeros is a closed one. */
struct grammar_channel {
    bool open;
    bool broken;  /* the other end is gone, or memory ran out */
    bool blocked; /* epoll watches for room to write */
    int epoll;
    int fd;
    struct bytes in;
    size_t taken;
    struct bytes out;
    size_t sent;
};

/* Epoll's events point at the channel. The caller closes `other_end`. */
lpsd_code grammar_channel_open(struct grammar_channel *channel, int epoll, int *other_end,
                               struct fault *fault);
void grammar_channel_close(struct grammar_channel *channel);

void grammar_channel_read(struct grammar_channel *channel);

/* The next `size` bytes, or NULL until they are all in. Add to `taken` to pass them. */
const void *grammar_channel_peek(const struct grammar_channel *channel, size_t size);

void grammar_channel_put(struct grammar_channel *channel, const void *data, size_t size);
void grammar_channel_flush(struct grammar_channel *channel);

/* Sends a short message and a descriptor at once, after what is queued. False if it sent neither.
 */
bool grammar_channel_pass(struct grammar_channel *channel, void *data, size_t size, int fd);

#endif
