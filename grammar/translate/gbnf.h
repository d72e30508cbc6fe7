/* Reads llama.cpp's grammar format. */
#ifndef LPSD_GRAMMAR_GBNF_H
#define LPSD_GRAMMAR_GBNF_H

#include "grammar/translate/expr.h"

#define GBNF_MAX_RULES 20000
#define GBNF_MAX_DEPTH 128 /* of parentheses and repeats */

struct expr *gbnf_read(const char *text);

#endif
