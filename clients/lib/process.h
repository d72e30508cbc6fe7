/* What the library keeps for the whole process and for each thread: errors, entropy and forks. */
#ifndef LPSD_PROCESS_H
#define LPSD_PROCESS_H

#include "core/base/fault.h"

/* Where this thread's public calls leave their cause. */
struct fault *thread_fault(void);

/* A number that differs in every child of a fork. */
uint32_t process_generation(void);

/* Sockets that a child of a fork must not keep open, or the daemon would not see the parent die.
 * Without memory to note it down, process_socket_adopt closes the socket. */
lpsd_code process_socket_adopt(int fd, struct fault *fault);
void process_socket_close(int fd);

static inline lpsd_code fault_memory(struct fault *fault, const char *what)
{
    return fault_set(fault, LPSD_NO_MEMORY, "no memory for %s", what);
}

#endif
