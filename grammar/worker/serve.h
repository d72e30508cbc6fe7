/* A grammar process: it compiles one grammar, and computes the masks of its constraints. */
#ifndef LPSD_GRAMMAR_SERVE_H
#define LPSD_GRAMMAR_SERVE_H

#include "grammar/worker/language.h"

/* Answers queries until the socket closes or memory runs out, and then exits. */
_Noreturn void serve_grammar(const struct language *language, int socket);

/* Answers the compile with why this process cannot serve, and exits. */
_Noreturn void serve_busy(const struct fault *fault, int socket);

#endif
