/* Preloaded into llama-server, it appends the nanoseconds of each call of the sampler, whichever
 * that is, to the file STEP_TIMES. */
#include <dlfcn.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/base/clock.h"

#define SAMPLE "_Z21common_sampler_sampleP14common_samplerP13llama_contextib"

int32_t sample(void *sampler, void *context, int index, bool grammar_first) __asm__(SAMPLE);

int32_t sample(void *sampler, void *context, int index, bool grammar_first)
{
    static __typeof__(&sample) stock;
    static int times;
    if (!stock) {
        const char *path = getenv("STEP_TIMES");
        times = path ? open(path, O_WRONLY | O_APPEND | O_CLOEXEC) : -1;
        stock = (__typeof__(&sample))dlsym(RTLD_NEXT, SAMPLE);
    }
    uint64_t start = clock_now();
    int32_t token = stock(sampler, context, index, grammar_first);
    dprintf(times, "%" PRIu64 "\n", clock_now() - start);
    return token;
}
