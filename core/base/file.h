/* Reading a whole file. */
#ifndef LPSD_FILE_H
#define LPSD_FILE_H

#include "core/base/bytes.h"
#include "core/base/fault.h"

/* Reads all of a file or pipe, or of standard input if `path` is NULL, and refuses more than
 * `limit` bytes. Errors leave the path to the caller. Free `content` after a failure too. */
lpsd_code file_read(const char *path, uint64_t limit, struct bytes *content, struct fault *fault);

#endif
