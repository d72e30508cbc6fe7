#include "clients/lib/descriptor.h"

#include <stdbool.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "core/base/clock.h"

void descriptor_init(struct descriptor *descriptor)
{
    *descriptor = (struct descriptor){.epoll = -1, .timer = -1, .source = -1, .due = NO_DEADLINE};
}

static bool descriptor_add(const struct descriptor *descriptor, int fd)
{
    struct epoll_event event = {.events = EPOLLIN};
    return epoll_ctl(descriptor->epoll, EPOLL_CTL_ADD, fd, &event) == 0;
}

static void timer_arm(const struct descriptor *descriptor)
{
    /* Setting a timer clears it, and a time of zero switches it off. */
    struct itimerspec when = {0};
    if (descriptor->due != NO_DEADLINE)
        when.it_value = clock_timespec(descriptor->due | 1U);
    timerfd_settime(descriptor->timer, TFD_TIMER_ABSTIME, &when, NULL);
}

lpsd_code descriptor_open(struct descriptor *descriptor, struct fault *fault)
{
    if (descriptor->epoll >= 0)
        return LPSD_OK;
    descriptor->epoll = epoll_create1(EPOLL_CLOEXEC);
    descriptor->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    if (descriptor->epoll < 0 || descriptor->timer < 0 ||
        !descriptor_add(descriptor, descriptor->timer) ||
        (descriptor->source >= 0 && !descriptor_add(descriptor, descriptor->source))) {
        lpsd_code code = fault_errno(fault, LPSD_INTERNAL_ERROR, "cannot make a descriptor");
        descriptor_destroy(descriptor);
        return code;
    }
    timer_arm(descriptor);
    return LPSD_OK;
}

void descriptor_destroy(struct descriptor *descriptor)
{
    if (descriptor->epoll >= 0)
        close(descriptor->epoll);
    if (descriptor->timer >= 0)
        close(descriptor->timer);
    descriptor->epoll = -1;
    descriptor->timer = -1;
}

void descriptor_set_due(struct descriptor *descriptor, uint64_t due)
{
    if (descriptor->due == due)
        return;
    descriptor->due = due;
    if (descriptor->timer >= 0)
        timer_arm(descriptor);
}

void descriptor_set_source(struct descriptor *descriptor, int fd)
{
    if (descriptor->source == fd)
        return;
    if (descriptor->epoll >= 0 && descriptor->source >= 0)
        epoll_ctl(descriptor->epoll, EPOLL_CTL_DEL, descriptor->source, NULL);
    descriptor->source = fd;
    if (descriptor->epoll >= 0 && fd >= 0)
        descriptor_add(descriptor, fd);
}
