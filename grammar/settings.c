#include "grammar/grammar.h"

lpsd_code grammar_settings_check(const struct grammar_settings *settings, lpsd_code code,
                                 struct fault *fault)
{
    if (settings->flags & ~LPSD_CONSTRAINT_LENIENT)
        return fault_set(fault, code, "flags is %#x, which has unknown bits", settings->flags);
    if (settings->max_whitespace > LPSD_MAX_WHITESPACE &&
        settings->max_whitespace < LPSD_NO_WHITESPACE)
        return fault_set(fault, code, "max_whitespace is %u; the limit is %d",
                         settings->max_whitespace, LPSD_MAX_WHITESPACE);
    if (settings->tool_format > LPSD_TOOLS_MISTRAL)
        return fault_set(fault, code, "tool_format is %u, which is no lpsd_tool_format",
                         settings->tool_format);
    if (settings->after_count > LPSD_MAX_AFTER)
        return fault_set(fault, code, "after has too many ids; the limit is %d", LPSD_MAX_AFTER);
    return LPSD_OK;
}
