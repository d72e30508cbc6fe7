/* What the libFuzzer targets share. Each fuzz_NAME.c is one target. */
#ifndef LPSD_TESTS_FUZZ_H
#define LPSD_TESTS_FUZZ_H

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/fault.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Unlike assert, it stays in every build. */
#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))

static inline _Noreturn void fuzz_fail(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: %s does not hold\n", file, line, condition);
    abort();
}

/* Whether a parser succeeded. If not, it must have said why. */
static inline bool accepted(lpsd_code code, const struct fault *fault)
{
    REQUIRE(code == LPSD_OK || (fault->code == code && fault->message[0] != '\0'));
    return code == LPSD_OK;
}

/* Reads every byte, so that ASan sees a result that is smaller than it claims. */
static inline void touch(const void *data, size_t size)
{
    for (size_t i = 0; i < size; i++)
        (void)((const volatile char *)data)[i];
}

#endif
