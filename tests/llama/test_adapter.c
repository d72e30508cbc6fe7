/* The adapter's state, through libllama's own entry points and a real daemon. */
#include "lpsd_llama.h"
#include "tests/client/bytes.h"
#include "tests/llama/model.h"
#include "tests/support/support.h"

#include <criterion/criterion.h>
#include <math.h>
#include <signal.h>
#include <string.h>

enum {
    WIDTH = BYTES_EOS + 1,
    STEPS = 12
};

static struct test_daemon server;
static lpsd_sampler *lpsd;
static lpsd_llama_params params;
static float logits[WIDTH];

static void set_up(void)
{
    test_daemon_init(&server);
    test_daemon_start(&server, NULL);
    cr_assert_eq(lpsd_connect(server.socket, NULL, &lpsd), LPSD_OK, "%s", lpsd_error_message());
    params = lpsd_llama_defaults(WIDTH);
    params.seed = 7;
    for (int id = 0; id < WIDTH; id++)
        logits[id] = sinf((float)id);
}

static void tear_down(void)
{
    lpsd_close(lpsd);
    test_daemon_destroy(&server);
}

TestSuite(adapter, .init = set_up, .fini = tear_down, .timeout = 120);

static struct llama_sampler *sampler_new(void)
{
    struct llama_sampler *sampler = lpsd_llama_init(lpsd, &params);
    cr_assert_not_null(sampler, "%s", lpsd_llama_error(NULL));
    return sampler;
}

static llama_token choose(struct llama_sampler *sampler)
{
    llama_token_data_array candidates = candidates_from(logits, WIDTH);
    llama_sampler_apply(sampler, &candidates);
    return candidates.selected < 0 ? LLAMA_TOKEN_NULL : candidates.data[candidates.selected].id;
}

static void walk(struct llama_sampler *sampler, llama_token *tokens, int count)
{
    for (int step = 0; step < count; step++) {
        tokens[step] = choose(sampler);
        cr_assert_geq(tokens[step], 0, "%s", lpsd_llama_error(sampler));
        llama_sampler_accept(sampler, tokens[step]);
    }
}

static void walk_new(llama_token *tokens, int count)
{
    struct llama_sampler *sampler = sampler_new();
    walk(sampler, tokens, count);
    llama_sampler_free(sampler);
}

static void constrain(const char *regex)
{
    cr_assert_eq(bytes_regex_open(lpsd, regex, &params.constraint), LPSD_OK, "%s",
                 lpsd_error_message());
}

Test(adapter, carries_the_state_and_the_draw_from_token_to_token)
{
    params.draw = LPSD_DRAW_RACE;
    params.mirostat = 2;
    params.mirostat_tau = 4;
    params.mirostat_eta = 1;
    llama_token tokens[STEPS];
    walk_new(tokens, STEPS);

    float state[LPSD_STATE_SIZE] = {NAN, NAN};
    for (int step = 0; step < STEPS; step++) {
        int32_t token;
        lpsd_batch batch = LPSD_BATCH_INIT;
        batch.logits = lpsd_table(logits, LPSD_F32, 1, WIDTH);
        batch.temperature = lpsd_real(params.temperature);
        batch.draw = lpsd_integer(LPSD_DRAW_RACE);
        batch.mirostat = lpsd_integer(2);
        batch.mirostat_tau = lpsd_real(4);
        batch.mirostat_eta = lpsd_real(1);
        batch.seed = lpsd_integer(7);
        batch.offset = lpsd_integer(step);
        batch.state = batch.next_state = lpsd_results(state, LPSD_F32, 1, LPSD_STATE_SIZE);
        batch.tokens = lpsd_results(&token, LPSD_I32, 1, 1);
        cr_assert_eq(lpsd_sample(lpsd, &batch), LPSD_OK, "%s", lpsd_error_message());
        cr_expect_eq(tokens[step], token, "step %d", step);
    }
}

Test(adapter, gives_the_tokens_of_lpsd_sample)
{
    params.choice = 3;
    params.offset = 5;
    llama_token applied[STEPS], direct;
    walk_new(applied, STEPS);

    struct llama_sampler *sampler = sampler_new();
    cr_assert_str_eq(llama_sampler_name(sampler), "lpsd");
    llama_sampler_accept(sampler, 'p'); /* a prompt does not move the stream */
    for (int step = 0; step < STEPS; step++) {
        int32_t token = -1;
        lpsd_batch batch = LPSD_BATCH_INIT;
        batch.logits = lpsd_table(logits, LPSD_F32, 1, WIDTH);
        batch.temperature = lpsd_real(0.8);
        batch.top_k = lpsd_integer(40);
        batch.top_p = lpsd_real(0.95);
        batch.min_p = lpsd_real(0.05);
        batch.order = lpsd_integer(LPSD_ORDER_LLAMACPP);
        batch.seed = lpsd_integer(7);
        batch.stream = lpsd_integer(3);
        batch.offset = lpsd_integer(5 + step);
        batch.tokens = lpsd_column(&token, LPSD_I32, 1);
        cr_assert_eq(lpsd_sample(lpsd, &batch), LPSD_OK);
        cr_assert_eq(lpsd_llama_sample(sampler, logits, &direct), LPSD_OK);
        cr_assert_eq(applied[step], token);
        cr_assert_eq(direct, token);
    }
    llama_sampler_free(sampler);
}

Test(adapter, takes_candidates_that_were_sorted_and_cut)
{
    llama_token alone[STEPS], chained[STEPS];
    params.top_k = 9;
    walk_new(alone, STEPS);

    params.top_k = 0;
    struct llama_sampler *chain = llama_sampler_chain_init(llama_sampler_chain_default_params());
    llama_sampler_chain_add(chain, llama_sampler_init_top_k(9));
    llama_sampler_chain_add(chain, sampler_new());
    walk(chain, chained, STEPS);
    cr_assert_arr_eq(chained, alone, sizeof alone);
    llama_sampler_free(chain);
}

Test(adapter, a_clone_goes_on_and_a_reset_starts_again)
{
    llama_logit_bias bias = {'q', 2};
    params.bias = &bias;
    params.bias_count = 1;
    params.frequency_penalty = 1;
    constrain("[a-z]{5}[0-9]{6}");
    llama_token whole[STEPS], again[STEPS];
    struct llama_sampler *sampler = sampler_new();
    walk(sampler, whole, STEPS);
    for (int step = 0; step < STEPS - 1; step++)
        cr_assert(step < 5 ? whole[step] >= 'a' && whole[step] <= 'z'
                           : whole[step] >= '0' && whole[step] <= '9');
    cr_assert_eq(whole[STEPS - 1], BYTES_EOS);

    llama_sampler_reset(sampler);
    walk(sampler, again, 3);
    struct llama_sampler *clone = llama_sampler_clone(sampler);
    llama_sampler_free(sampler);
    walk(clone, again + 3, STEPS - 3);
    cr_assert_arr_eq(again, whole, sizeof whole);
    llama_sampler_free(clone);
}

Test(adapter, biases_for_one_token_add_up)
{
    llama_logit_bias bias[] = {{'a', 6}, {'b', 10}, {'a', 6}, {'c', 20}, {'c', -INFINITY}};
    params.bias = bias;
    params.bias_count = sizeof bias / sizeof *bias;
    params.temperature = 0;
    llama_token token;
    walk_new(&token, 1);
    cr_assert_eq(token, 'a');
}

Test(adapter, a_restart_of_the_daemon_changes_no_token)
{
    constrain("[a-z]{20}");
    llama_token whole[STEPS], again[STEPS], token;
    walk_new(whole, STEPS);

    params.error_token = BYTES_EOS;
    struct llama_sampler *sampler = sampler_new();
    walk(sampler, again, 3);
    again[3] = choose(sampler);
    test_daemon_end(&server, SIGKILL);
    llama_sampler_accept(sampler, again[3]);
    cr_assert_eq(choose(sampler), BYTES_EOS);
    cr_assert_not_null(lpsd_llama_error(sampler));
    cr_assert_eq(lpsd_llama_sample(sampler, logits, &token), LPSD_UNAVAILABLE);

    test_daemon_start(&server, NULL);
    walk(sampler, again + 4, STEPS - 4);
    cr_assert_null(lpsd_llama_error(sampler));
    cr_assert_arr_eq(again, whole, sizeof whole);
    llama_sampler_free(sampler);
}

Test(adapter, nothing_is_drawn_after_a_forbidden_token)
{
    constrain("[a-z]+");
    struct llama_sampler *sampler = sampler_new();
    llama_token first = choose(sampler);
    llama_sampler_accept(sampler, '7');
    cr_assert_eq(choose(sampler), LLAMA_TOKEN_NULL);
    llama_sampler_reset(sampler);
    cr_assert_eq(choose(sampler), first);
    llama_sampler_free(sampler);
}

Test(adapter, errors_name_their_cause)
{
    params.vocab = 100;
    struct llama_sampler *sampler = sampler_new();
    cr_assert_eq(choose(sampler), LLAMA_TOKEN_NULL);
    cr_assert_str_eq(lpsd_llama_error(sampler), "candidate 100 lies outside vocab 100");
    llama_token token;
    logits[1] = NAN;
    cr_assert_eq(lpsd_llama_sample(sampler, logits, &token), LPSD_INVALID_ARGUMENT);
    cr_assert_not_null(strstr(lpsd_llama_error(sampler), "BAD_VALUE"));
    llama_sampler_free(sampler);

    llama_logit_bias bias = {100, 1};
    params.bias = &bias;
    params.bias_count = 1;
    cr_assert_null(lpsd_llama_init(lpsd, &params));
    cr_assert_str_eq(lpsd_llama_error(NULL), "bias: token 100 lies outside vocab 100");
    params.vocab = 0;
    cr_assert_null(lpsd_llama_init(lpsd, &params));
    cr_assert_str_eq(lpsd_llama_error(NULL), "vocab: 0 is not in 1..4194304");
}
