/* A Lark grammar, in which schemas and tokens are looked for. */
#include "tests/fuzz/translation.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return translation_fuzz(LPSD_LARK, data, size);
}
