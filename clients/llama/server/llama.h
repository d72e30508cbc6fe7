/* The part of libllama's binary interface that the preloaded library uses. It stands in for
 * llama.cpp's header, which its binary releases lack, so one build serves many versions. check.c
 * holds the loaded libllama against it at start-up. */
#ifndef LPSD_LLAMA_ABI_H
#define LPSD_LLAMA_ABI_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define LLAMA_TOKEN_NULL (-1)
#define LLAMA_VOCAB_TYPE_NONE 0
#define LLAMA_DEFAULT_SEED UINT32_MAX

typedef int32_t llama_token;

typedef struct {
    llama_token id;
    float logit;
    float p;
} llama_token_data;

typedef struct {
    llama_token_data *data;
    size_t size;
    int64_t selected;
    bool sorted;
} llama_token_data_array;

typedef struct {
    llama_token token;
    float bias;
} llama_logit_bias;

typedef struct {
    bool no_perf;
} llama_sampler_chain_params;

struct llama_model;
struct llama_vocab;

struct llama_sampler {
    struct llama_sampler_i *iface;
    void *ctx;
};

struct llama_sampler_i {
    const char *(*name)(const struct llama_sampler *);
    void (*accept)(struct llama_sampler *, llama_token);
    void (*apply)(struct llama_sampler *, llama_token_data_array *);
    void (*reset)(struct llama_sampler *);
    struct llama_sampler *(*clone)(const struct llama_sampler *);
    void (*free)(struct llama_sampler *);
    void (*optional[26])(void); /* each version has its own number of these, and NULL is none */
};

void llama_backend_init(void);
const struct llama_vocab *llama_model_get_vocab(const struct llama_model *model);
void llama_model_free(struct llama_model *model);
int32_t llama_vocab_n_tokens(const struct llama_vocab *vocab);
int llama_vocab_type(const struct llama_vocab *vocab);
bool llama_vocab_is_eog(const struct llama_vocab *vocab, llama_token token);
int32_t llama_token_to_piece(const struct llama_vocab *vocab, llama_token token, char *text,
                             int32_t room, int32_t strip, bool show_special);
int32_t llama_tokenize(const struct llama_vocab *vocab, const char *text, int32_t len,
                       llama_token *tokens, int32_t room, bool add_special, bool parse_special);
int32_t llama_detokenize(const struct llama_vocab *vocab, const llama_token *tokens, int32_t count,
                         char *text, int32_t room, bool remove_special, bool show_special);

struct llama_sampler *llama_sampler_init(struct llama_sampler_i *iface, void *ctx);
const char *llama_sampler_name(const struct llama_sampler *sampler);
void llama_sampler_accept(struct llama_sampler *sampler, llama_token token);
void llama_sampler_apply(struct llama_sampler *sampler, llama_token_data_array *candidates);
void llama_sampler_reset(struct llama_sampler *sampler);
struct llama_sampler *llama_sampler_clone(const struct llama_sampler *sampler);
void llama_sampler_free(struct llama_sampler *sampler);
uint32_t llama_sampler_get_seed(const struct llama_sampler *sampler);

struct llama_sampler *llama_sampler_chain_init(llama_sampler_chain_params params);
void llama_sampler_chain_add(struct llama_sampler *chain, struct llama_sampler *sampler);
struct llama_sampler *llama_sampler_chain_get(const struct llama_sampler *chain, int32_t index);
int llama_sampler_chain_n(const struct llama_sampler *chain);
struct llama_sampler *llama_sampler_chain_remove(struct llama_sampler *chain, int32_t index);

struct llama_sampler *llama_sampler_init_logit_bias(int32_t vocab, int32_t count,
                                                    const llama_logit_bias *bias);
struct llama_sampler *llama_sampler_init_top_k(int32_t k);
struct llama_sampler *llama_sampler_init_top_p(float p, size_t min_keep);
struct llama_sampler *llama_sampler_init_min_p(float p, size_t min_keep);
struct llama_sampler *llama_sampler_init_top_n_sigma(float n);
struct llama_sampler *llama_sampler_init_typical(float p, size_t min_keep);
struct llama_sampler *llama_sampler_init_xtc(float p, float threshold, size_t min_keep,
                                             uint32_t seed);
struct llama_sampler *llama_sampler_init_temp(float temperature);
struct llama_sampler *llama_sampler_init_temp_ext(float temperature, float range, float exponent);
struct llama_sampler *llama_sampler_init_dist(uint32_t seed);
struct llama_sampler *llama_sampler_init_greedy(void);
struct llama_sampler *llama_sampler_init_mirostat(int32_t vocab, uint32_t seed, float tau,
                                                  float eta, int32_t best);
struct llama_sampler *llama_sampler_init_mirostat_v2(uint32_t seed, float tau, float eta);
struct llama_sampler *llama_sampler_init_adaptive_p(float target, float decay, uint32_t seed);
struct llama_sampler *llama_sampler_init_grammar(const struct llama_vocab *vocab, const char *text,
                                                 const char *root);
struct llama_sampler *llama_sampler_init_grammar_lazy_patterns(
    const struct llama_vocab *vocab, const char *text, const char *root, const char **patterns,
    size_t pattern_count, const llama_token *tokens, size_t token_count);

/* The integers are (last_n) in older versions and (vocab, last_n) in newer ones. x86-64 and AArch64
 * pass integers and floats in registers of their own, so this one prototype forwards either. */
struct llama_sampler *llama_sampler_init_penalties(int32_t first, int32_t second, float repetition,
                                                   float frequency, float presence);

/* Likewise: the words are (allowed length, last_n, breakers, their count), and older versions have
 * the trained context's size before them. */
struct llama_sampler *llama_sampler_init_dry(const struct llama_vocab *vocab, intptr_t first,
                                             intptr_t second, intptr_t third, intptr_t fourth,
                                             intptr_t fifth, float multiplier, float base);

/* Two C++ functions of libllama-common. */
#define COMMON_GET_CHAIN "_Z18common_sampler_getPK14common_sampler"
#define COMMON_GET_CANDIDATES "_Z29common_sampler_get_candidatesP14common_samplerb"
struct llama_sampler *common_get_chain(const void *common_sampler);
llama_token_data_array *common_get_candidates(void *common_sampler,
                                              bool sort) __asm__(COMMON_GET_CANDIDATES);

#endif
