/* Chooses which parts of a grammar become lexemes of the engine.
 *
 * Large lexemes make masks fast, but the engine's lexer is greedy: it ends a lexeme only where no
 * lexeme can go on, so "do" "ne" | "don" never matches "done". Lexemes of one character are always
 * right. So each regular part starts as one lexeme, and is split while it could hide the end of
 * another, or its own. */
#ifndef LPSD_GRAMMAR_LEXEMES_H
#define LPSD_GRAMMAR_LEXEMES_H

#include "grammar/translate/expr.h"

/* Sets `regular` and `split`. False if the grammar is too large to tell, and all must be split. */
bool lexemes_choose(struct expr *root);

#endif
