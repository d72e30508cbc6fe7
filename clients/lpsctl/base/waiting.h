/* Waiting for a time, or for a signal beside other descriptors. */
#ifndef LPSCTL_WAITING_H
#define LPSCTL_WAITING_H

#include <stdbool.h>

#include "core/base/fault.h"

/* Blocks SIGINT, SIGTERM, SIGHUP and SIGWINCH, and gives a descriptor that they make readable. Call
 * it before any thread starts. */
lpsd_code signals_open(int *fd, struct fault *fault);

/* Takes a signal from the readable descriptor, and says whether it asks for a stop. */
bool signals_take_stop(int fd);

/* What poll takes for a wait until `deadline`. */
int poll_timeout(uint64_t deadline);

void sleep_for(uint64_t ns);

#endif
