/* The formats of strings. */
#ifndef LPSD_GRAMMAR_FORMATS_H
#define LPSD_GRAMMAR_FORMATS_H

#include "grammar/schema/canonical.h"

/* A canonical schema for a format. It is empty for one that JSON Schema does not define, which
 * forbids nothing. */
const cJSON *format_schema(const char *name, const char *place);

#endif
