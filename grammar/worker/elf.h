/* llguidance ships its C API only inside a Python extension, which imports Python's symbols
 * although that API calls none of them. Many Pythons have no libpython that could supply those. */
#ifndef LPSD_GRAMMAR_ELF_H
#define LPSD_GRAMMAR_ELF_H

#include "core/base/fault.h"

/* dlopens a copy of the library, in memory, whose undefined Py* and _Py* symbols are weak. */
void *library_open_without_python(const char *path, struct fault *fault);

#endif
