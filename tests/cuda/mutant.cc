/* The kernel with a fault that $LPSD_MUTANT chooses, to show that the harness notices. It is built
 * from a copy of the source in which mutant.sed has planted the faults. */
#include <stdlib.h>
#include <string.h>

static const char *const mutant_name = getenv("LPSD_MUTANT");

static bool mutant_is(const char *name)
{
    return mutant_name && strcmp(mutant_name, name) == 0;
}

#include "tests/cuda_host/harness_kernel.cc"
