#include "clients/lpsctl/base/errors.h"

#include <stdarg.h>
#include <stdio.h>

#include "lpsd.h"

lpsd_code fault_within(struct fault *fault, lpsd_code code, const char *format, ...)
{
    if (code == LPSD_OK)
        return code;
    struct fault cause = *fault;
    char prefix[FAULT_MESSAGE_SIZE / 2];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(prefix, sizeof prefix, format, arguments);
    va_end(arguments);
    return fault_set(fault, code, "%s: %s", prefix, cause.message);
}

lpsd_code fault_from_library(struct fault *fault, lpsd_code code)
{
    return code == LPSD_OK ? code : fault_set(fault, code, "%s", lpsd_error_message());
}
