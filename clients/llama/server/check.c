#include "clients/llama/server/check.h"

#include <math.h>

#include "clients/llama/server/chain.h"
#include "clients/llama/server/report.h"
#include "clients/llama/server/stand_in.h"
#include "clients/llama/server/stock.h"

#define WIDTH 8
#define TOLERANCE 1e-3F

static const float LOGITS[WIDTH] = {0.5F, 2, -1, 1.25F, 0, 1.75F, -2, 1};
static const llama_token HISTORY[] = {5, 1, 3, 1, 3, 1};

static void probabilities_read(const llama_token_data_array *candidates, float p[WIDTH])
{
    for (size_t i = 0; i < candidates->size && i < WIDTH; i++)
        p[(uint32_t)candidates->data[i].id % WIDTH] = candidates->data[i].p;
}

static void chain_run(struct llama_sampler *chain, float p[WIDTH])
{
    llama_token_data data[WIDTH];
    for (llama_token id = 0; id < WIDTH; id++)
        data[id] = (llama_token_data){id, LOGITS[id], 0};
    llama_token_data_array candidates = {data, WIDTH, -1, false};
    llama_sampler_apply(chain, &candidates);
    stand_in_fill(chain, &candidates);
    probabilities_read(&candidates, p);
}

static void sampler_check(struct llama_sampler *sampler, const char *name)
{
    struct llama_sampler *chain = llama_sampler_chain_init((llama_sampler_chain_params){true});
    llama_sampler_chain_add(chain, sampler);
    if (!stand_in_replaced(chain))
        llama_sampler_chain_add(chain, llama_sampler_init_dist(1));
    struct llama_sampler *replaced = stand_in_replaced(chain);
    if (!replaced || llama_sampler_chain_n(chain) != 1)
        stock_refuse(name, "cannot be replaced");
    for (size_t i = 0; i < sizeof HISTORY / sizeof *HISTORY; i++)
        llama_sampler_accept(chain, HISTORY[i]);
    float ours[WIDTH] = {0};
    float theirs[WIDTH] = {0};
    chain_run(chain, ours);
    chain_run(replaced, theirs);
    for (size_t id = 0; id < WIDTH; id++)
        if (!(fabsf(ours[id] - theirs[id]) <= TOLERANCE))
            stock_refuse(name, "gives other probabilities than lpsd does");
    llama_sampler_free(chain);
}

#define CHECK(function, ...) sampler_check(function(__VA_ARGS__), #function)

void check_hooks(void)
{
    lpsd_sampler *lpsd;
    lpsd_options options = {.size = sizeof options, .backend = LPSD_BACKEND_CPU};
    if (lpsd_embedded(&options, &lpsd) != LPSD_OK)
        report_fatal("%s", lpsd_error_message());
    chain_configure(lpsd, LPSD_DRAW_CDF);
    chain_note_vocab(WIDTH);

    CHECK(llama_sampler_init_logit_bias, WIDTH, 1, &(llama_logit_bias){2, 3});
    CHECK(llama_sampler_init_penalties, stock_penalties_take_vocab() ? WIDTH : 4, 4, 1.5F, 0.25F,
          1);
    if (stock_dry_takes_context())
        CHECK(llama_sampler_init_dry, NULL, WIDTH, 2, 5, 0, 0, 0.5F, 2);
    else
        CHECK(llama_sampler_init_dry, NULL, 2, 5, 0, 0, 0, 0.5F, 2);
    CHECK(llama_sampler_init_top_n_sigma, 1);
    CHECK(llama_sampler_init_top_k, 3);
    CHECK(llama_sampler_init_typical, 0.5F, 0);
    CHECK(llama_sampler_init_top_p, 0.7F, 0);
    CHECK(llama_sampler_init_top_p, 0.1F, 2);
    CHECK(llama_sampler_init_min_p, 0.3F, 0);
    CHECK(llama_sampler_init_xtc, 1, 0.15F, 0, 1);
    CHECK(llama_sampler_init_temp, 0.5F);
    CHECK(llama_sampler_init_temp_ext, 0.5F, 0.25F, 2);
    CHECK(llama_sampler_init_mirostat, WIDTH, 1, 1, 0.1F, 100);
    CHECK(llama_sampler_init_mirostat_v2, 1, 1.5F, 0.1F);
    if (stock_has("llama_sampler_init_adaptive_p"))
        CHECK(llama_sampler_init_adaptive_p, 0.3F, 0.5F, 1);

    chain_configure(NULL, LPSD_DRAW_CDF);
    lpsd_close(lpsd);
}
