#include "tests/llama/small_vocab.h"

#include <criterion/criterion.h>
#include <gguf.h>
#include <limits.h>
#include <stdio.h>

#include "tests/llama/model.h"

static const struct {
    const char *name;
    enum llama_token_type type;
} NAMED[SMALL_VOCAB] = {
    [SMALL_UNKNOWN] = {"<unk>", LLAMA_TOKEN_TYPE_UNKNOWN},
    [SMALL_BOS] = {"<s>", LLAMA_TOKEN_TYPE_CONTROL},
    [SMALL_EOS] = {"</s>", LLAMA_TOKEN_TYPE_CONTROL},
    [SMALL_END_OF_TURN] = {"<|im_end|>", LLAMA_TOKEN_TYPE_CONTROL},
    [SMALL_CALLS] = {"[CALLS]", LLAMA_TOKEN_TYPE_CONTROL},
    [SMALL_THINK] = {"<think>", LLAMA_TOKEN_TYPE_USER_DEFINED},
    [SMALL_SPACE_LESS] = {"▁<", LLAMA_TOKEN_TYPE_NORMAL},
    [SMALL_CALL] = {"call", LLAMA_TOKEN_TYPE_NORMAL},
    [SMALL_MORE_BRACE] = {">{", LLAMA_TOKEN_TYPE_NORMAL},
    [SMALL_E_ACUTE] = {"é", LLAMA_TOKEN_TYPE_NORMAL},
    [SMALL_AB] = {"ab", LLAMA_TOKEN_TYPE_NORMAL},
};

static void file_write(const char *path)
{
    char bytes[SMALL_VOCAB][sizeof "<0x000>"];
    const char *names[SMALL_VOCAB];
    int32_t types[SMALL_VOCAB];
    for (int id = 0; id < SMALL_VOCAB; id++) {
        snprintf(bytes[id], sizeof bytes[id], "<0x%02X>", id);
        names[id] = NAMED[id].name ? NAMED[id].name : bytes[id];
        types[id] = NAMED[id].name ? NAMED[id].type : LLAMA_TOKEN_TYPE_BYTE;
    }
    struct gguf_context *file = gguf_init_empty();
    gguf_set_val_str(file, "general.architecture", "llama");
    gguf_set_val_str(file, "tokenizer.ggml.model", "llama");
    gguf_set_arr_str(file, "tokenizer.ggml.tokens", names, SMALL_VOCAB);
    gguf_set_arr_data(file, "tokenizer.ggml.token_type", GGUF_TYPE_INT32, types, SMALL_VOCAB);
    gguf_set_val_u32(file, "tokenizer.ggml.unknown_token_id", SMALL_UNKNOWN);
    gguf_set_val_u32(file, "tokenizer.ggml.bos_token_id", SMALL_BOS);
    gguf_set_val_u32(file, "tokenizer.ggml.eos_token_id", SMALL_EOS);
    cr_assert(gguf_write_to_file(file, path, false));
    gguf_free(file);
}

struct llama_model *small_vocab_load(const char *folder)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/small.gguf", folder);
    file_write(path);
    backend_start();
    struct llama_model_params params = llama_model_default_params();
    params.vocab_only = true;
    struct llama_model *model = llama_model_load_from_file(path, params);
    cr_assert_not_null(model);
    return model;
}
