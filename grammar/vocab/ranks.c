#include "grammar/vocab/ranks.h"

#include "grammar/token_name.h"

/* What a tekken.json means if it lists no special tokens. */
static const char *const TEKKEN_SPECIALS[] = {"<unk>",
                                              "<s>",
                                              "</s>",
                                              "[INST]",
                                              "[/INST]",
                                              "[AVAILABLE_TOOLS]",
                                              "[/AVAILABLE_TOOLS]",
                                              "[TOOL_RESULTS]",
                                              "[/TOOL_RESULTS]",
                                              "[TOOL_CALLS]",
                                              "[IMG]",
                                              "<pad>",
                                              "[IMG_BREAK]",
                                              "[IMG_END]",
                                              "[PREFIX]",
                                              "[MIDDLE]",
                                              "[SUFFIX]",
                                              "[SYSTEM_PROMPT]",
                                              "[/SYSTEM_PROMPT]",
                                              "[TOOL_CONTENT]"};

bool ranks_is_tekken(const cJSON *root)
{
    return cJSON_IsArray(json_get(root, "vocab")) && json_get(json_get(root, "config"), "pattern");
}

static lpsd_code base64_put(struct vocab *vocab, double id, const char *text, size_t size,
                            struct fault *fault)
{
    uint8_t *room = vocab_reserve(vocab, size, fault);
    if (!room)
        return fault->code;
    struct token token = {.size = (uint32_t)token_name_base64(text, size, room),
                          .kind = TOKEN_TEXT};
    if (token.size == 0)
        return fault_set(fault, LPSD_GRAMMAR_ERROR, "the bytes of token %.0f are not base64", id);
    return vocab_put(vocab, id, token, fault);
}

static lpsd_code special_put(struct vocab *vocab, double id, const char *name, struct fault *fault)
{
    uint8_t *room = vocab_reserve(vocab, strlen(name) + 1, fault);
    if (!room)
        return fault->code;
    room[0] = SPECIAL_MARK;
    size_t size = 1 + token_name_plain(name, " ", room + 1);
    return vocab_put(vocab, id, (struct token){.size = (uint32_t)size}, fault);
}

/* The special tokens come first, and the model uses only so many of the ranked ones. */
lpsd_code ranks_read_tekken(const cJSON *root, struct vocab *vocab, struct fault *fault)
{
    const cJSON *config = json_get(root, "config");
    double size = cJSON_GetNumberValue(json_get(config, "default_vocab_size"));
    double specials = cJSON_GetNumberValue(json_get(config, "default_num_special_tokens"));
    if (!(specials >= 0 && size > specials) || !json_get(root, "vocab")->child)
        return fault_set(fault, LPSD_GRAMMAR_ERROR,
                         "tekken.json needs tokens, and a default_vocab_size above its "
                         "default_num_special_tokens");
    const cJSON *listed = json_get(root, "special_tokens");
    const cJSON *item;
    size_t defaults = cJSON_IsArray(listed) ? 0 : sizeof TEKKEN_SPECIALS / sizeof *TEKKEN_SPECIALS;
    for (uint32_t id = 0; id < defaults && id < specials; id++)
        if (special_put(vocab, id, TEKKEN_SPECIALS[id], fault) != LPSD_OK)
            return fault->code;
    cJSON_ArrayForEach (item, listed)
        if (special_put(vocab, cJSON_GetNumberValue(json_get(item, "rank")),
                        json_text(json_get(item, "token_str")), fault) != LPSD_OK)
            return fault->code;
    cJSON_ArrayForEach (item, json_get(root, "vocab")) {
        double id = specials + cJSON_GetNumberValue(json_get(item, "rank"));
        const char *bytes = json_text(json_get(item, "token_bytes"));
        if (!(id >= size) && base64_put(vocab, id, bytes, strlen(bytes), fault) != LPSD_OK)
            return fault->code;
    }
    return LPSD_OK;
}

lpsd_code ranks_read_tiktoken(const char *text, struct vocab *vocab, struct fault *fault)
{
    for (size_t line = 1; *(text += strspn(text, "\r\n")); line++) {
        size_t size;
        double id;
        const char *end = token_name_ranked_line(text, &size, &id);
        if (!end)
            return fault_set(fault, LPSD_GRAMMAR_ERROR,
                             "entry %zu of the tiktoken file is not base64, a space and an id",
                             line);
        if (base64_put(vocab, id, text, size, fault) != LPSD_OK)
            return fault->code;
        text = end;
    }
    return LPSD_OK;
}
