/* Says a canonical schema in the keywords that the engine has. */
#ifndef LPSD_GRAMMAR_LOWER_H
#define LPSD_GRAMMAR_LOWER_H

#include "grammar/schema/canonical.h"

const cJSON *schema_lower(const cJSON *schema, enum schema_pass pass);

#endif
