/* Reads a request's tools, as the calls that a family of models writes. */
#ifndef LPSD_GRAMMAR_TOOLS_H
#define LPSD_GRAMMAR_TOOLS_H

#include "grammar/translate/expr.h"

#define TOOLS_MAX 1024

/* A list of tools, or an object with "tools", "tool_choice" and "parallel_tool_calls". Its "tools"
 * may be such an object in turn, whose members then give way to the outer ones. */
struct expr *tools_read(const cJSON *request);

#endif
