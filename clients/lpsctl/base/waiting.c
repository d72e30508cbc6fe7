#include "clients/lpsctl/base/waiting.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "clients/lpsctl/base/errors.h"
#include "core/base/clock.h"

lpsd_code signals_open(int *fd, struct fault *fault)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGWINCH};
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        struct sigaction action; /* nohup ignores SIGHUP, and blocking it would undo that */
        if (sigaction(numbers[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&set, numbers[i]);
    }
    pthread_sigmask(SIG_BLOCK, &set, NULL);
    *fd = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
    return *fd >= 0 ? LPSD_OK : fault_errno(fault, LPSD_INTERNAL_ERROR, "cannot watch signals");
}

bool signals_take_stop(int fd)
{
    struct signalfd_siginfo signal;
    return read(fd, &signal, sizeof signal) == sizeof signal && signal.ssi_signo != SIGWINCH;
}

int poll_timeout(uint64_t deadline)
{
    uint64_t now = clock_now();
    uint64_t ms = deadline > now ? (deadline - now) / NS_PER_MS + 1 : 0;
    return ms > INT_MAX ? INT_MAX : (int)ms;
}

void sleep_for(uint64_t ns)
{
    struct timespec left = clock_timespec(ns);
    while (ns > 0 && nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
}
