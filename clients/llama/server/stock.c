#include "clients/llama/server/stock.h"

#include <dlfcn.h>
#include <errno.h>

#include "clients/llama/server/report.h"

bool stock_has(const char *symbol)
{
    return dlsym(RTLD_NEXT, symbol) != NULL;
}

void *stock_find(const char *symbol)
{
    void *function = dlsym(RTLD_NEXT, symbol);
    if (!function)
        stock_refuse(symbol, "is in no shared library that it links");
    return function;
}

void stock_refuse(const char *what, const char *problem)
{
    const int *build = dlsym(RTLD_DEFAULT, "LLAMA_BUILD_NUMBER");
    const char *const *commit = dlsym(RTLD_DEFAULT, "LLAMA_COMMIT");
    if (build && commit)
        report_fatal("llama.cpp build %d (%s) is not supported: %s %s", *build, *commit, what,
                     problem);
    report_fatal("the llama.cpp in %s is not supported: %s %s", program_invocation_name, what,
                 problem);
}

bool stock_is_off(const struct llama_sampler *sampler)
{
    return llama_sampler_name(sampler)[0] == '?';
}

bool stock_penalties_take_vocab(void)
{
    /* This is a window of one token in the older form, and of none in the newer. */
    struct llama_sampler *probe = STOCK(llama_sampler_init_penalties)(1, 0, 2, 0, 0);
    bool newer = stock_is_off(probe);
    llama_sampler_free(probe);
    return newer;
}

bool stock_dry_takes_context(void)
{
    /* This is a window of no token in the older form, and of one in the newer. */
    struct llama_sampler *probe = STOCK(llama_sampler_init_dry)(NULL, 1, 1, 0, 0, 0, 1, 2);
    bool older = stock_is_off(probe);
    llama_sampler_free(probe);
    return older;
}
