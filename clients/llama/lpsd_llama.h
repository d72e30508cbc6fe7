/* A llama_sampler backed by lpsd. It stands for llama.cpp's whole chain but grammars and infill,
 * from the bias to the draw, so it ends a chain, or is used alone.
 *
 *     lpsd_llama_params params = lpsd_llama_defaults(llama_vocab_n_tokens(vocab));
 *     params.error_token = llama_vocab_eos(vocab);
 *     struct llama_sampler *sampler = lpsd_llama_init(lpsd, &params);
 *     llama_token token = llama_sampler_sample(sampler, context, -1);
 *
 * Tokens accepted before the first draw are the prompt: they count for the penalties only. Later
 * ones are output, and advance the random stream and the constraint too.
 *
 * llama.h changes between builds, so compile lpsd_llama.c with your program. In a checkout it
 * includes the other files of its folder; the installed one stands alone. */
#ifndef LPSD_LLAMA_H
#define LPSD_LLAMA_H

#include <llama.h>
#include <lpsd.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Start from lpsd_llama_defaults(): later releases add fields. */
typedef struct lpsd_llama_params {
    int32_t vocab; /* logits in a row */
    float temperature;
    int32_t top_k;
    float top_p;
    float min_p;
    lpsd_order order;
    int32_t penalty_last_n; /* tokens that the penalties look back; 0 is off, and -1 all */
    float repetition_penalty;
    float frequency_penalty;
    float presence_penalty;
    uint64_t seed;   /* any number is that seed, LLAMA_DEFAULT_SEED too; a reset keeps it */
    uint16_t choice; /* tells apart the choices of one request */
    uint64_t offset; /* tokens already produced, to resume a request */
    const llama_logit_bias *bias; /* copied; entries for one token add up */
    size_t bias_count;
    lpsd_constraint *constraint; /* or NULL; it is forked, and stays the caller's */
    /* What a failed llama_sampler_apply selects. With the default, LLAMA_TOKEN_NULL, or if it is
     * no candidate, `selected` is -1, on which llama_sampler_sample aborts. */
    llama_token error_token;
    lpsd_draw draw; /* LPSD_DRAW_RACE keeps a seed's text better when the logits vary by batch */

    /* These are off by default, and have the meanings of docs/sampling.md. */
    float dry_multiplier;
    float dry_base;
    int32_t dry_allowed_length;
    int32_t dry_penalty_last_n;      /* as penalty_last_n */
    const llama_token *dry_breakers; /* copied; sequences of ids, each followed by -1 */
    size_t dry_breakers_len;
    float top_n_sigma;
    float typical_p;
    uint32_t min_keep;
    float xtc_probability;
    float xtc_threshold;
    float dynatemp_range;
    float dynatemp_exponent;
    int32_t mirostat;
    float mirostat_tau;
    float mirostat_eta;
    float adaptive_target;
    float adaptive_decay;
    int32_t chain[LPSD_MAX_CHAIN]; /* of lpsd_stage, in place of `order` */
    uint32_t chain_len;            /* 0 follows `order` */
} lpsd_llama_params;

/* llama.cpp's own defaults and order, and a fresh seed. */
lpsd_llama_params lpsd_llama_defaults(int32_t vocab);

/* `lpsd` must outlive the result and its clones, which llama_sampler_free releases. On failure
 * this, like llama_sampler_clone, returns NULL, and lpsd_llama_error(NULL) says why. */
struct llama_sampler *lpsd_llama_init(lpsd_sampler *lpsd, const lpsd_llama_params *params);

/* Draws from the row of llama_get_logits_ith and accepts the token. It gives the tokens of
 * llama_sampler_sample without building the candidates. After a failure it may be called again. */
lpsd_code lpsd_llama_sample(struct llama_sampler *sampler, const float *logits, llama_token *token);

/* After llama_sampler_apply and before the token is accepted: cuts the same candidates down to
 * those that could have been drawn, in the order of their ids, and sets each one's `p`. */
lpsd_code lpsd_llama_probabilities(struct llama_sampler *sampler,
                                   llama_token_data_array *candidates);

/* Why the sampler's last draw failed, or NULL if it did not. */
const char *lpsd_llama_error(const struct llama_sampler *sampler);

/* Reads the tokens as llama.cpp's own grammars do: a control token that ends no generation is the
 * text of its name, such as "<|im_start|>", and no text produces a token that holds a NUL. */
#define LPSD_LLAMA_AS_GRAMMARS 1U

/* A tokenizer for lpsd_constraint_open, which lpsd_tokenizer_close releases. Each end-of-generation
 * id is an EOS id. Without `flags`, control tokens are special: no text produces one, and a grammar
 * asks for it by id, as <[128010]>. On failure lpsd_llama_error(NULL) says why. */
lpsd_code lpsd_llama_tokenizer(lpsd_sampler *lpsd, const struct llama_vocab *vocab, uint32_t flags,
                               lpsd_tokenizer **tokenizer);

#ifdef __cplusplus
}
#endif

#endif
