/* The messages of failures. */
#include "lpsd_adapter.h"

#include <stdarg.h>
#include <stdio.h>

_Thread_local char lpsd_adapter_thread_error[ERROR_BYTES];

lpsd_code lpsd_adapter_fail(char *error, lpsd_code code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error, ERROR_BYTES, format, arguments);
    va_end(arguments);
    return code;
}

lpsd_code lpsd_adapter_relay(char *error, lpsd_code code)
{
    return code == LPSD_OK ? code : lpsd_adapter_fail(error, code, "%s", lpsd_error_message());
}
