/* A structural tag. */
#include "tests/fuzz/translation.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return translation_fuzz(LPSD_STRUCTURAL_TAG, data, size);
}
