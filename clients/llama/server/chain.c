#include "clients/llama/server/chain.h"

#include <stdlib.h>

#include "clients/llama/server/stand_in.h"
#include "clients/llama/server/stock.h"

/* In a longer chain the first samplers lose their notes, and so stay in llama.cpp. */
#define MAX_NOTES 32

struct link_note {
    const struct llama_sampler *sampler;
    const struct llama_sampler_i *iface; /* tells it from a later sampler at the same address */
    enum link_kind kind;
    lpsd_llama_params settings;
};

static lpsd_sampler *chain_lpsd;
static lpsd_draw chain_draw;

static _Thread_local int32_t noted_vocab;
static _Thread_local struct link_note notes[MAX_NOTES];
static _Thread_local size_t note_count; /* since the last chain; the array is a ring */

void chain_configure(lpsd_sampler *lpsd, lpsd_draw draw)
{
    chain_lpsd = lpsd;
    chain_draw = draw;
}

void chain_note_vocab(int32_t vocab)
{
    noted_vocab = vocab;
}

static void note_clear(struct link_note *note)
{
    free((void *)note->settings.bias);
    free((void *)note->settings.dry_breakers);
    *note = (struct link_note){0};
}

struct llama_sampler *chain_note(struct llama_sampler *sampler, enum link_kind kind,
                                 lpsd_llama_params settings)
{
    struct link_note *note = &notes[note_count++ % MAX_NOTES];
    note_clear(note);
    *note = (struct link_note){sampler, sampler->iface, kind, settings};
    return sampler;
}

static const struct link_note *note_find(const struct llama_sampler *sampler)
{
    for (size_t age = 1; age <= MAX_NOTES && age <= note_count; age++) {
        const struct link_note *note = &notes[(note_count - age) % MAX_NOTES];
        if (note->sampler == sampler && note->iface == sampler->iface)
            return note;
    }
    return NULL;
}

/* Walks back from the draw for as long as the plan can take the samplers. Returns how many at the
 * chain's start are left to llama.cpp. */
static int32_t chain_gather(const struct llama_sampler *chain, struct tail_plan *plan)
{
    int32_t left = llama_sampler_chain_n(chain);
    for (; left > 0; left--) {
        const struct llama_sampler *sampler = llama_sampler_chain_get(chain, left - 1);
        const struct link_note *note = note_find(sampler);
        if (!stock_is_off(sampler) &&
            !(note && tail_plan_prepend(plan, note->kind, &note->settings)))
            break;
    }
    return left;
}

static void chain_replace_tail(struct llama_sampler *chain)
{
    struct tail_plan plan = tail_plan_new(noted_vocab, chain_draw);
    int32_t count = llama_sampler_chain_n(chain);
    int32_t left = chain_gather(chain, &plan);
    struct llama_sampler *adapter =
        tail_plan_finish(&plan) ? lpsd_llama_init(chain_lpsd, &plan.params) : NULL;
    if (!adapter)
        left = count;
    const char *name = left ? llama_sampler_name(llama_sampler_chain_get(chain, left - 1)) : NULL;

    /* Even a draw that stays in llama.cpp goes behind a stand-in, which counts its tokens. */
    int32_t first = adapter ? left : count - 1;
    struct llama_sampler *replaced = llama_sampler_chain_init((llama_sampler_chain_params){true});
    while (llama_sampler_chain_n(chain) > first)
        STOCK(llama_sampler_chain_add)(replaced, llama_sampler_chain_remove(chain, first));
    STOCK(llama_sampler_chain_add)(chain, stand_in_new(adapter, replaced, name));
}

void chain_added(struct llama_sampler *chain, const struct llama_sampler *sampler)
{
    const struct link_note *note = sampler ? note_find(sampler) : NULL;
    if (!note || note->kind < LINK_DIST)
        return;
    if (chain_lpsd)
        chain_replace_tail(chain);
    for (size_t i = 0; i < MAX_NOTES; i++)
        note_clear(&notes[i]);
    note_count = 0;
}
