#include "clients/llama/server/stand_in.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "clients/llama/lpsd_llama.h"
#include "clients/llama/server/report.h"
#include "clients/llama/server/stock.h"

#define NAME_BYTES 32

struct stand_in {
    struct llama_sampler *adapter;
    struct llama_sampler *replaced;
    char left[NAME_BYTES];
    bool eager;    /* nothing will call stand_in_fill, so each draw fills its candidates */
    bool unfilled; /* the last draw's candidates have no probabilities yet */
    /* The server accepts a token before it asks for that draw's probabilities, so the adapter hears
     * of the token one call late. */
    llama_token held;
};

static void stand_in_release_held(struct stand_in *self)
{
    if (self->held == LLAMA_TOKEN_NULL || !self->adapter)
        return;
    llama_sampler_accept(self->adapter, self->held);
    self->held = LLAMA_TOKEN_NULL;
    self->unfilled = false;
}

static void candidates_fill(struct stand_in *self, llama_token_data_array *candidates)
{
    if (self->unfilled && lpsd_llama_probabilities(self->adapter, candidates) != LPSD_OK)
        report_line("no probabilities for a token: %s", lpsd_llama_error(self->adapter));
    self->unfilled = false;
}

static const char *on_name(const struct llama_sampler *sampler)
{
    const struct stand_in *self = sampler->ctx;
    return self->adapter ? "lpsd" : self->left;
}

static void on_accept(struct llama_sampler *sampler, llama_token token)
{
    struct stand_in *self = sampler->ctx;
    stand_in_release_held(self);
    self->held = token;
    llama_sampler_accept(self->replaced, token);
}

static void on_apply(struct llama_sampler *sampler, llama_token_data_array *candidates)
{
    struct stand_in *self = sampler->ctx;
    if (self->left[0])
        report_stock(self->left, "lpsd cannot run it there, nor the samplers before it");
    if (self->adapter) {
        stand_in_release_held(self);
        llama_sampler_apply(self->adapter, candidates);
        const char *error = lpsd_llama_error(self->adapter);
        self->unfilled = !error;
        if (!error) {
            report_draw();
            if (self->eager)
                candidates_fill(self, candidates);
            return;
        }
        report_stock("the whole chain", error);
    }
    llama_sampler_apply(self->replaced, candidates);
}

static void on_reset(struct llama_sampler *sampler)
{
    struct stand_in *self = sampler->ctx;
    self->held = LLAMA_TOKEN_NULL;
    self->unfilled = false;
    if (self->adapter)
        llama_sampler_reset(self->adapter);
    llama_sampler_reset(self->replaced);
}

static struct llama_sampler *on_clone(const struct llama_sampler *sampler)
{
    struct stand_in *self = sampler->ctx;
    stand_in_release_held(self);
    struct llama_sampler *adapter = self->adapter ? llama_sampler_clone(self->adapter) : NULL;
    bool lost = self->adapter && !adapter;
    return stand_in_new(adapter, llama_sampler_clone(self->replaced),
                        lost ? "the whole chain" : self->left);
}

static void on_free(struct llama_sampler *sampler)
{
    struct stand_in *self = sampler->ctx;
    llama_sampler_free(self->adapter);
    llama_sampler_free(self->replaced);
    free(self);
}

static struct llama_sampler_i interface = {
    .name = on_name,
    .accept = on_accept,
    .apply = on_apply,
    .reset = on_reset,
    .clone = on_clone,
    .free = on_free,
};

struct llama_sampler *stand_in_new(struct llama_sampler *adapter, struct llama_sampler *replaced,
                                   const char *left)
{
    struct stand_in *self = malloc(sizeof *self);
    if (!self) {
        llama_sampler_free(adapter);
        return replaced;
    }
    *self = (struct stand_in){.adapter = adapter,
                              .replaced = replaced,
                              .eager = !stock_has(COMMON_GET_CANDIDATES),
                              .held = LLAMA_TOKEN_NULL};
    snprintf(self->left, sizeof self->left, "%s", left ? left : "");
    return llama_sampler_init(&interface, self);
}

static struct stand_in *stand_in_of(const struct llama_sampler *chain)
{
    if (!chain || strcmp(llama_sampler_name(chain), "chain") != 0 || !llama_sampler_chain_n(chain))
        return NULL;
    struct llama_sampler *last = llama_sampler_chain_get(chain, llama_sampler_chain_n(chain) - 1);
    return last->iface == &interface ? last->ctx : NULL;
}

struct llama_sampler *stand_in_replaced(const struct llama_sampler *chain)
{
    struct stand_in *self = stand_in_of(chain);
    return self ? self->replaced : NULL;
}

void stand_in_fill(const struct llama_sampler *chain, llama_token_data_array *candidates)
{
    struct stand_in *self = stand_in_of(chain);
    if (self)
        candidates_fill(self, candidates);
}
