/* The descriptor that an event loop polls. It is an epoll set of a timer, which is due when a
 * watched call has ended or is late, and of a connected sampler's socket. So it stays readable for
 * as long as there is something to collect, and nobody needs to read it. */
#ifndef LPSD_DESCRIPTOR_H
#define LPSD_DESCRIPTOR_H

#include "core/base/fault.h"

/* The descriptors are -1 until somebody asks for them. */
struct descriptor {
    int epoll;
    int timer;
    int source;
    uint64_t due;
};

void descriptor_init(struct descriptor *descriptor);
lpsd_code descriptor_open(struct descriptor *descriptor, struct fault *fault);
void descriptor_destroy(struct descriptor *descriptor);

/* It is readable from `due` on: 0 is now, and NO_DEADLINE never. */
void descriptor_set_due(struct descriptor *descriptor, uint64_t due);

/* It is also readable while `fd` is; -1 names none. */
void descriptor_set_source(struct descriptor *descriptor, int fd);

#endif
