#include "core/batch/task.h"
#include "lpsd.h"

const char *lpsd_version(void)
{
    return LPSD_VERSION;
}

static const char *or_unknown(const char *name)
{
    return name != NULL ? name : "UNKNOWN";
}

const char *lpsd_code_name(lpsd_code code)
{
    return or_unknown(code_name((int)code));
}

const char *lpsd_status_name(lpsd_status status)
{
    return or_unknown(status_name((int)status));
}

const char *lpsd_status_message(lpsd_status status)
{
    switch (status) {
#define STATUS_CASE(name, number, text) \
    case LPSD_ROW_##name:               \
        return text;
        LPSD_STATUS_MAP(STATUS_CASE)
#undef STATUS_CASE
    }
    return "the row failed in a way that only a later release can name";
}
