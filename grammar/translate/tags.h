/* Reads a structural tag, the JSON with which XGrammar describes free text and tagged parts. */
#ifndef LPSD_GRAMMAR_TAGS_H
#define LPSD_GRAMMAR_TAGS_H

#include "grammar/translate/expr.h"

struct expr *tags_read(const cJSON *document);

#endif
