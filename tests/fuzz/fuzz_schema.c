/* A JSON Schema, with its references and patterns. */
#include "tests/fuzz/translation.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return translation_fuzz(LPSD_JSON_SCHEMA, data, size);
}
