/* Serves one page over HTTP, with libevent. */
#ifndef LPSCTL_HTTP_H
#define LPSCTL_HTTP_H

#include <stdio.h>

#include "core/base/fault.h"

struct http_page {
    const char *path;
    const char *content_type;
    void (*print)(void *context, FILE *stream);
    void *context;
};

/* Serves the page on PORT of the loopback address, or on IP:PORT or [IPv6]:PORT, until a signal
 * asks for a stop. Port 0 takes a free one. The URL goes to standard output. */
lpsd_code http_serve(const char *address, const struct http_page *page, struct fault *fault);

#endif
