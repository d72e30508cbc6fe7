/* Compiles a constraint's source: its settings, and its grammar by way of the translation. */
#ifndef LPSD_GRAMMAR_COMPILE_H
#define LPSD_GRAMMAR_COMPILE_H

#include "grammar/worker/state.h"

/* `kind` may include GRAMMAR_WITH_SETTINGS. Set grammar->language first. */
lpsd_code grammar_compile(struct compiled_grammar *grammar, uint32_t kind,
                          const struct bytes *source, struct bytes *warnings, struct fault *fault);

#endif
