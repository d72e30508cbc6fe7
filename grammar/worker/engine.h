/* llguidance's C API, loaded at run time. Its packages ship no header, so the layouts are here. */
#ifndef LPSD_GRAMMAR_ENGINE_H
#define LPSD_GRAMMAR_ENGINE_H

#include <limits.h>
#include <stdbool.h>

#include "core/base/fault.h"

struct llg_tokenizer;
struct llg_matcher;

struct llg_tokenizer_init {
    size_t struct_size;
    uint32_t vocab_size;
    uint32_t tok_eos;
    const uint32_t *token_lens;
    const uint8_t *token_bytes;
    const char *tokenizer_json;
    bool tokenize_assumes_string;
    size_t (*tokenize_fn)(const void *user, const uint8_t *bytes, size_t size, uint32_t *tokens,
                          size_t capacity);
    bool use_approximate_greedy_tokenize_fn;
    const void *tokenize_user_data;
    const char *const *slices;
    const uint32_t *tok_eos_extra;
    uint32_t tok_eos_extra_count;
};

struct llg_constraint_init {
    const struct llg_tokenizer *tokenizer;
    uint32_t log_buffer_level;
    uint32_t log_stderr_level;
    bool ff_tokens_ok;
    bool backtrack_ok;
    struct {
        size_t max_items_in_row;
        uint64_t initial_lexer_fuel;
        uint64_t step_lexer_fuel;
        size_t step_max_items;
        size_t max_lexer_states;
        size_t max_grammar_size;
        bool precompute_large_lexemes;
        bool verbose_errors;
    } limits;
    uint64_t spare[16]; /* the engine writes its defaults here if a release adds fields */
};

/* Each function's name, without its "llg_". */
struct engine {
    char path[PATH_MAX];
    const char *version;
    bool before_1_8;
    const char *caveat; /* what to say after an untested version, or "" */
    struct llg_tokenizer *(*new_tokenizer_v2)(const struct llg_tokenizer_init *init, char *error,
                                              size_t error_size);
    void (*constraint_init_set_defaults)(struct llg_constraint_init *init,
                                         const struct llg_tokenizer *tokenizer);
    struct llg_matcher *(*new_matcher)(const struct llg_constraint_init *init, const char *type,
                                       const char *text);
    struct llg_matcher *(*clone_matcher)(const struct llg_matcher *matcher);
    void (*free_matcher)(struct llg_matcher *matcher);
    const char *(*matcher_get_error)(struct llg_matcher *matcher);
    int32_t (*matcher_compute_mask_into)(struct llg_matcher *matcher, uint32_t *mask, size_t size);
    int32_t (*matcher_consume_token)(struct llg_matcher *matcher, uint32_t token);
    int32_t (*matcher_rollback)(struct llg_matcher *matcher, size_t count);
    bool (*matcher_is_accepting)(struct llg_matcher *matcher);
};

/* `path` is the library or the Python package's folder. An empty one is taken from
 * $LPSD_LLGUIDANCE, or else searched for. */
lpsd_code engine_load(struct engine *engine, const char *path, struct fault *fault);

#endif
