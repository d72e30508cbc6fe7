/* The functions of llama.cpp that LD_PRELOAD replaces. Each calls the original. A sampler that gets
 * no note here stays in llama.cpp. */
#include <stdlib.h>
#include <string.h>

#include "clients/llama/server/breakers.h"
#include "clients/llama/server/chain.h"
#include "clients/llama/server/grammar.h"
#include "clients/llama/server/stand_in.h"
#include "clients/llama/server/stock.h"
#include "clients/llama/server/vocabulary.h"

#define MIROSTAT_BEST 100 /* the tokens from which lpsd estimates Mirostat 1's exponent */
#define NOTE(sampler, kind, ...) chain_note(sampler, kind, (lpsd_llama_params){__VA_ARGS__})

/* Whoever builds a chain for a model asks for its vocabulary first. */
const struct llama_vocab *llama_model_get_vocab(const struct llama_model *model)
{
    const struct llama_vocab *vocab = STOCK(llama_model_get_vocab)(model);
    chain_note_vocab(llama_vocab_n_tokens(vocab));
    return vocab;
}

/* A server that sleeps frees its model, and loads it again. */
void llama_model_free(struct llama_model *model)
{
    if (model)
        vocabulary_forget(STOCK(llama_model_get_vocab)(model));
    STOCK(llama_model_free)(model);
}

/* llama.cpp reads each grammar first, so an invalid one fails as in a stock server. */
struct llama_sampler *llama_sampler_init_grammar(const struct llama_vocab *vocab, const char *text,
                                                 const char *root)
{
    return grammar_replace(STOCK(llama_sampler_init_grammar)(vocab, text, root),
                           &(struct grammar_source){.vocab = vocab, .text = text, .root = root});
}

struct llama_sampler *llama_sampler_init_grammar_lazy_patterns(
    const struct llama_vocab *vocab, const char *text, const char *root, const char **patterns,
    size_t pattern_count, const llama_token *tokens, size_t token_count)
{
    struct llama_sampler *stock = STOCK(llama_sampler_init_grammar_lazy_patterns)(
        vocab, text, root, patterns, pattern_count, tokens, token_count);
    return grammar_replace(stock, &(struct grammar_source){vocab, text, root, true, patterns,
                                                           pattern_count, tokens, token_count});
}

struct llama_sampler *llama_sampler_init_logit_bias(int32_t vocab, int32_t count,
                                                    const llama_logit_bias *bias)
{
    struct llama_sampler *sampler = STOCK(llama_sampler_init_logit_bias)(vocab, count, bias);
    llama_logit_bias *copy = count > 0 ? malloc((size_t)count * sizeof *copy) : NULL;
    if (!copy)
        return sampler;
    memcpy(copy, bias, (size_t)count * sizeof *copy);
    return NOTE(sampler, LINK_BIAS, .bias = copy, .bias_count = (size_t)count);
}

struct llama_sampler *llama_sampler_init_penalties(int32_t first, int32_t second, float repetition,
                                                   float frequency, float presence)
{
    int32_t last_n = stock_penalties_take_vocab() ? second : first;
    return NOTE(STOCK(llama_sampler_init_penalties)(first, second, repetition, frequency, presence),
                LINK_PENALTIES, .penalty_last_n = last_n > 0 ? last_n : 0,
                .repetition_penalty = repetition, .frequency_penalty = frequency,
                .presence_penalty = presence);
}

struct llama_sampler *llama_sampler_init_top_k(int32_t k)
{
    return NOTE(STOCK(llama_sampler_init_top_k)(k), LINK_TOP_K, .top_k = k);
}

struct llama_sampler *llama_sampler_init_dry(const struct llama_vocab *vocab, intptr_t first,
                                             intptr_t second, intptr_t third, intptr_t fourth,
                                             intptr_t fifth, float multiplier, float base)
{
    struct llama_sampler *sampler =
        STOCK(llama_sampler_init_dry)(vocab, first, second, third, fourth, fifth, multiplier, base);
    if (stock_is_off(sampler))
        return sampler;
    bool older = stock_dry_takes_context();
    const intptr_t all[] = {first, second, third, fourth, fifth};
    const intptr_t *words = all + older;
    int32_t last_n = older && (int32_t)words[1] == -1 ? (int32_t)first : (int32_t)words[1];
    struct bytes breakers = {0};
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    if (!breakers_find(vocab, (const char *const *)words[2], (size_t)words[3], &breakers)) {
        bytes_free(&breakers);
        return sampler;
    }
    return NOTE(sampler, LINK_DRY, .dry_multiplier = multiplier, .dry_base = base,
                .dry_allowed_length = (int32_t)words[0],
                .dry_penalty_last_n = last_n > 0 ? last_n : 0, .dry_breakers = breakers.data,
                .dry_breakers_len = bytes_tokens(&breakers));
}

struct llama_sampler *llama_sampler_init_top_n_sigma(float n)
{
    return NOTE(STOCK(llama_sampler_init_top_n_sigma)(n), LINK_TOP_N_SIGMA, .top_n_sigma = n);
}

static uint32_t min_keep_clamp(size_t min_keep)
{
    return min_keep < LPSD_MAX_VOCAB ? (uint32_t)min_keep : LPSD_MAX_VOCAB;
}

struct llama_sampler *llama_sampler_init_typical(float p, size_t min_keep)
{
    return NOTE(STOCK(llama_sampler_init_typical)(p, min_keep), LINK_TYPICAL_P, .typical_p = p,
                .min_keep = min_keep_clamp(min_keep));
}

struct llama_sampler *llama_sampler_init_top_p(float p, size_t min_keep)
{
    return NOTE(STOCK(llama_sampler_init_top_p)(p, min_keep), LINK_TOP_P, .top_p = p,
                .min_keep = min_keep_clamp(min_keep));
}

struct llama_sampler *llama_sampler_init_min_p(float p, size_t min_keep)
{
    return NOTE(STOCK(llama_sampler_init_min_p)(p, min_keep), LINK_MIN_P, .min_p = p,
                .min_keep = min_keep_clamp(min_keep));
}

struct llama_sampler *llama_sampler_init_xtc(float p, float threshold, size_t min_keep,
                                             uint32_t seed)
{
    return NOTE(STOCK(llama_sampler_init_xtc)(p, threshold, min_keep, seed), LINK_XTC,
                .xtc_probability = p, .xtc_threshold = threshold,
                .min_keep = min_keep_clamp(min_keep));
}

struct llama_sampler *llama_sampler_init_temp(float temperature)
{
    return NOTE(STOCK(llama_sampler_init_temp)(temperature), LINK_TEMPERATURE,
                .temperature = temperature);
}

struct llama_sampler *llama_sampler_init_temp_ext(float temperature, float range, float exponent)
{
    return NOTE(STOCK(llama_sampler_init_temp_ext)(temperature, range, exponent), LINK_TEMPERATURE,
                .temperature = temperature, .dynatemp_range = range, .dynatemp_exponent = exponent);
}

/* An unseeded draw takes the seed that llama.cpp chose, so the seed that it reports repeats the
 * text. */
#define SEED_OF(sampler, seed) \
    ((seed) == LLAMA_DEFAULT_SEED ? STOCK(llama_sampler_get_seed)(sampler) : (seed))

struct llama_sampler *llama_sampler_init_dist(uint32_t seed)
{
    struct llama_sampler *sampler = STOCK(llama_sampler_init_dist)(seed);
    return NOTE(sampler, LINK_DIST, .seed = SEED_OF(sampler, seed));
}

struct llama_sampler *llama_sampler_init_greedy(void)
{
    return NOTE(STOCK(llama_sampler_init_greedy)(), LINK_GREEDY, .seed = LLAMA_DEFAULT_SEED);
}

struct llama_sampler *llama_sampler_init_mirostat(int32_t vocab, uint32_t seed, float tau,
                                                  float eta, int32_t best)
{
    struct llama_sampler *sampler = STOCK(llama_sampler_init_mirostat)(vocab, seed, tau, eta, best);
    return NOTE(sampler, best == MIROSTAT_BEST ? LINK_MIROSTAT : LINK_OTHER_DRAW,
                .seed = SEED_OF(sampler, seed), .mirostat = 1, .mirostat_tau = tau,
                .mirostat_eta = eta);
}

struct llama_sampler *llama_sampler_init_mirostat_v2(uint32_t seed, float tau, float eta)
{
    struct llama_sampler *sampler = STOCK(llama_sampler_init_mirostat_v2)(seed, tau, eta);
    return NOTE(sampler, LINK_MIROSTAT, .seed = SEED_OF(sampler, seed), .mirostat = 2,
                .mirostat_tau = tau, .mirostat_eta = eta);
}

struct llama_sampler *llama_sampler_init_adaptive_p(float target, float decay, uint32_t seed)
{
    struct llama_sampler *sampler = STOCK(llama_sampler_init_adaptive_p)(target, decay, seed);
    return NOTE(sampler, LINK_ADAPTIVE_P, .seed = SEED_OF(sampler, seed), .adaptive_target = target,
                .adaptive_decay = decay);
}

void llama_sampler_chain_add(struct llama_sampler *chain, struct llama_sampler *sampler)
{
    STOCK(llama_sampler_chain_add)(chain, sampler);
    chain_added(chain, sampler);
}

/* llama.cpp seeds its speculative decoding from the chain's draw. */
uint32_t llama_sampler_get_seed(const struct llama_sampler *sampler)
{
    const struct llama_sampler *replaced = stand_in_replaced(sampler);
    return STOCK(llama_sampler_get_seed)(replaced ? replaced : sampler);
}

/* Probabilities cost lpsd two more calls, so they wait until `post_sampling_probs` or a drafter
 * asks for the candidates. */
llama_token_data_array *common_get_candidates(void *common_sampler, bool sort)
{
    __typeof__(&common_get_candidates) get = STOCK_AS(common_get_candidates, COMMON_GET_CANDIDATES);
    stand_in_fill(STOCK_AS(common_get_chain, COMMON_GET_CHAIN)(common_sampler),
                  get(common_sampler, false));
    return get(common_sampler, sort);
}
