/* Writes a grammar's tree in the engine's Lark. */
#ifndef LPSD_GRAMMAR_LARK_WRITER_H
#define LPSD_GRAMMAR_LARK_WRITER_H

#include "grammar/translate/expr.h"

const char *lark_write(struct expr *root);

#endif
