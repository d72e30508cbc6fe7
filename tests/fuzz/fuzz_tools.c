/* A list of tools, or of choices. */
#include "tests/fuzz/translation.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return translation_fuzz(size > 0 && data[0] & 16 ? LPSD_CHOICE : LPSD_TOOLS, data, size);
}
