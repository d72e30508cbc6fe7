#include "core/base/fault.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void fault_format(struct fault *fault, lpsd_code code, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    vsnprintf(fault->message, sizeof fault->message, format, values);
    va_end(values);
    fault->code = code;
}

void fault_format_errno(struct fault *fault, lpsd_code code, const char *format, ...)
{
    char buffer[128];
    const char *cause = strerror_r(errno, buffer, sizeof buffer);
    va_list values;
    va_start(values, format);
    vsnprintf(fault->message, sizeof fault->message, format, values);
    va_end(values);
    size_t used = strlen(fault->message);
    snprintf(fault->message + used, sizeof fault->message - used, ": %s", cause);
    fault->code = code;
}
