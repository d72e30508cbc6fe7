/* Host memory that two processes share, and that neither can take from under the other. */
#ifndef LPSD_MEMFD_H
#define LPSD_MEMFD_H

#include <stdbool.h>

#include "core/base/fault.h"

/* Creates `size` zeroed bytes, sealed against shrinking, and maps them. The caller closes `*fd` and
 * unmaps `*data`. */
lpsd_code memfd_new(size_t size, int *fd, void **data, struct fault *fault);

/* Maps the first `size` bytes of a peer's descriptor, unless using them could raise SIGBUS. */
lpsd_code memfd_map(int fd, uint64_t size, bool writable, void **data, struct fault *fault);

#endif
