#include "grammar/worker/language.h"

#include <stdio.h>

#include "core/base/text.h"

#define LARK_JSON "%json"

/* For each mask the engine asks for all the text that is forced, and uses only its first token.
 * Spelling no more than this keeps a regex such as a{100000} from costing its length each time. */
#define ENCODED_BYTES ((size_t)4 * VOCAB_MAX_TOKEN_BYTES)

/* The engine's defaults fail on an object of 1,500 optional properties, and 9,000 tokens into a
 * string that has a large maxLength. The process's limits on time and memory still hold. */
#define MAX_ITEMS_IN_ROW 50000
#define MAX_ITEMS_IN_STEP 1000000
#define MAX_LEXER_STATES 2000000

static size_t language_encode(const void *encoder, const uint8_t *text, size_t size,
                              uint32_t *tokens, size_t capacity)
{
    struct bytes spelling = {0};
    if (size > ENCODED_BYTES)
        for (size = ENCODED_BYTES; utf8_continues(text[size]);)
            size--;
    /* The engine cannot be told of a failure, and would trust a part as the whole. */
    if (!encoder_encode(encoder, text, size, &spelling))
        abort();
    size_t count = bytes_tokens(&spelling);
    if (count > 0)
        memcpy(tokens, spelling.data, (count < capacity ? count : capacity) * sizeof *tokens);
    bytes_free(&spelling);
    return count;
}

static lpsd_code eos_read(struct language *language, const uint32_t *eos, uint32_t count,
                          struct fault *fault)
{
    const struct vocab *vocab = &language->vocab;
    language->words = mask_words(vocab->count);
    language->eos_mask = calloc(language->words, sizeof *language->eos_mask);
    if (!language->eos_mask)
        return fault_set(fault, LPSD_NO_MEMORY, "no memory for a mask");
    language->encodes = language->encoder != NULL;
    for (uint32_t i = 0; i < count; i++) {
        if (eos[i] >= vocab->count)
            return fault_set(fault, LPSD_INVALID_ARGUMENT,
                             "eos[%u] is %u, but the tokenizer has %u ids", i, eos[i],
                             vocab->count);
        language->eos_mask[eos[i] / MASK_WORD_BITS] |= UINT32_C(1) << eos[i] % MASK_WORD_BITS;
        /* The tokenizer would spell some text with it, and so end the output. */
        if (vocab->tokens[eos[i]].kind != TOKEN_SPECIAL)
            language->encodes = false;
    }
    return LPSD_OK;
}

/* Lays the tokens end to end. An EOS id is made special, so that no text can allow it. */
static bool tokens_pack(const struct language *language, uint32_t *lens, struct bytes *text)
{
    static const uint8_t MARK = SPECIAL_MARK;
    const struct vocab *vocab = &language->vocab;
    for (uint32_t id = 0; id < vocab->count; id++) {
        const struct token *token = &vocab->tokens[id];
        bool marked =
            token->kind != TOKEN_SPECIAL && mask_allows(language->eos_mask, language->words, id);
        if (!bytes_append(text, &MARK, marked) ||
            !bytes_append(text, vocab_bytes(vocab, id), token->size))
            return false;
        lens[id] = token->size + marked;
    }
    return true;
}

static lpsd_code tokenizer_new(struct language *language, const uint32_t *eos, uint32_t eos_count,
                               struct fault *fault)
{
    lpsd_code code = LPSD_OK;
    struct bytes text = {0};
    uint32_t *lens = calloc(language->vocab.count, sizeof *lens);
    if (lens && tokens_pack(language, lens, &text)) {
        char error[FAULT_MESSAGE_SIZE] = "";
        struct llg_tokenizer_init init = {
            .struct_size = sizeof init,
            .vocab_size = language->vocab.count,
            .tok_eos = eos[0],
            .token_lens = lens,
            .token_bytes = text.data,
            .tokenize_assumes_string = true,
            .tokenize_fn = language->encodes ? language_encode : NULL,
            .use_approximate_greedy_tokenize_fn = !language->encodes,
            .tokenize_user_data = language->encoder,
            .tok_eos_extra = eos + 1,
            .tok_eos_extra_count = eos_count - 1,
        };
        language->tokenizer = language->engine.new_tokenizer_v2(&init, error, sizeof error);
        if (!language->tokenizer)
            code = fault_set(fault, LPSD_GRAMMAR_ERROR, "the tokenizer was refused: %s", error);
    } else {
        code = fault_set(fault, LPSD_NO_MEMORY, "no memory for the vocabulary");
    }
    bytes_free(&text);
    free(lens);
    return code;
}

static lpsd_code file_read(struct language *language, const uint8_t *text, size_t size,
                           struct fault *fault)
{
    cJSON *root = NULL;
    lpsd_code code = vocab_parse(text, size, &root, fault);
    if (code == LPSD_OK)
        code = vocab_from_json(root, &language->vocab, fault);
    if (code == LPSD_OK)
        code = encoder_new(&language->vocab, root, &language->encoder, fault);
    cJSON_Delete(root);
    return code;
}

lpsd_code language_load(struct language *language, const struct source_header *source,
                        struct fault *fault)
{
    const uint32_t *eos = (const uint32_t *)(source + 1);
    const uint32_t *lens = eos + source->eos_count;
    const uint8_t *text = (const uint8_t *)(lens + source->len_count);
    lpsd_code code = source->len_count > 0
                         ? vocab_from_list(text, source->text_len, lens, source->len_count,
                                           &language->vocab, fault)
                         : file_read(language, text, source->text_len, fault);
    if (code == LPSD_OK)
        code = eos_read(language, eos, source->eos_count, fault);
    return code == LPSD_OK ? tokenizer_new(language, eos, source->eos_count, fault) : code;
}

/* Refuses the engine's options that let output break the schema at the start of `text`. Text that
 * is not JSON is left for the engine to describe. */
static lpsd_code schema_check(const char *text, struct fault *fault)
{
    lpsd_code code = LPSD_OK;
    cJSON *schema = cJSON_Parse(text);
    const cJSON *keyword;
    const cJSON *option;
    cJSON_ArrayForEach (keyword, schema) {
        if (!keyword->string || strcmp(keyword->string, "x-guidance") != 0)
            continue;
        cJSON_ArrayForEach (option, keyword) {
            /* The engine also takes the options as an array, where any `true` may be this one. */
            const char *name = option->string ? option->string : "lenient";
            if (cJSON_IsTrue(option) &&
                (strcmp(name, "lenient") == 0 || strcmp(name, "coerce_one_of") == 0))
                code = fault_set(fault, LPSD_GRAMMAR_ERROR,
                                 "x-guidance's \"%s\" is not supported: it allows output that "
                                 "breaks the schema",
                                 name);
        }
    }
    cJSON_Delete(schema);
    return code;
}

/* The engine's Lark takes LF and CRLF, but not CR alone. */
static void line_ends_mend(char *text)
{
    if (strchr(text, '\n'))
        return;
    while ((text = strchr(text, '\r')) != NULL)
        *text = '\n';
}

static lpsd_code grammar_check(uint32_t kind, const char *text, struct fault *fault)
{
    if (kind == GRAMMAR_KIND_JSON_SCHEMA)
        return schema_check(text, fault);
    while (kind == GRAMMAR_KIND_LARK && (text = strstr(text, LARK_JSON)) != NULL) {
        text += strlen(LARK_JSON);
        if (schema_check(text, fault) != LPSD_OK)
            return fault->code;
    }
    return LPSD_OK;
}

/* Takes out of the engine's message what only its own users could act on. */
static void advice_mend(struct fault *fault)
{
    static const char *const ADVICE[][2] = {
        {". Enable 'coerce_one_of'", " unless the choices exclude each other; write anyOf"},
        {"<non-verbose/>", ""}};
    for (size_t i = 0; i < sizeof ADVICE / sizeof *ADVICE; i++) {
        char *at = strstr(fault->message, ADVICE[i][0]);
        if (at)
            snprintf(at, sizeof fault->message - (size_t)(at - fault->message), "%s", ADVICE[i][1]);
    }
}

/* The engine's last error, cut to the size of a message between two characters. */
static lpsd_code engine_fault(const struct language *language, struct state *state,
                              const char *what, const char *verdict, struct fault *fault)
{
    const char *error = language->engine.matcher_get_error(state->matcher);
    fault_format(fault, LPSD_GRAMMAR_ERROR, "%s %s: %s", what, verdict,
                 error ? error : "no reason");
    advice_mend(fault);
    const uint8_t *message = (const uint8_t *)fault->message;
    size_t size = strlen(fault->message);
    size_t end = 0;
    uint32_t character;
    for (size_t at = 0, length; (length = utf8_read(message + at, size - at, &character)) > 0;) {
        at += length;
        if (character > ' ')
            end = at;
    }
    fault->message[end] = '\0';
    return LPSD_GRAMMAR_ERROR;
}

static struct llg_constraint_init engine_settings(const struct language *language)
{
    struct llg_constraint_init init = {0};
    language->engine.constraint_init_set_defaults(&init, language->tokenizer);
    init.log_stderr_level = 0;
    init.limits.verbose_errors = false;
    init.limits.max_items_in_row = MAX_ITEMS_IN_ROW;
    init.limits.step_max_items = MAX_ITEMS_IN_STEP;
    init.limits.max_lexer_states = MAX_LEXER_STATES;
    return init;
}

lpsd_code state_compile(const struct language *language, uint32_t kind, const struct bytes *source,
                        struct state *state, struct fault *fault)
{
    static const struct {
        const char *type;
        const char *what;
    } KINDS[] = {[GRAMMAR_KIND_JSON_SCHEMA] = {"json_schema", "the JSON schema"},
                 [GRAMMAR_KIND_REGEX] = {"regex", "the regex"},
                 [GRAMMAR_KIND_LARK] = {"lark", "the Lark grammar"}};
    const struct engine *engine = &language->engine;
    /* It might otherwise pass for UTF-16. */
    if (kind == GRAMMAR_KIND_REGEX && memchr(source->data, 0, source->size))
        return fault_set(fault, LPSD_GRAMMAR_ERROR,
                         "the regex holds a NUL; give it in UTF-8, and write a NUL as \\x00");
    char *text = NULL;
    lpsd_code code = source_decode(source->data, source->size, KINDS[kind].what, &text, fault);
    if (code == LPSD_OK && kind == GRAMMAR_KIND_LARK)
        line_ends_mend(text);
    if (code == LPSD_OK)
        code = grammar_check(kind, text, fault);
    if (code == LPSD_OK) {
        struct llg_constraint_init init = engine_settings(language);
        *state = (struct state){.matcher = engine->new_matcher(&init, KINDS[kind].type, text)};
        if (engine->matcher_get_error(state->matcher))
            code = engine_fault(language, state, KINDS[kind].what, "was refused", fault);
    }
    free(text);
    return code;
}

struct state state_clone(const struct language *language, const struct state *state)
{
    struct state copy = *state;
    copy.matcher = language->engine.clone_matcher(state->matcher);
    return copy;
}

void state_free(const struct language *language, struct state *state)
{
    if (state->matcher)
        language->engine.free_matcher(state->matcher);
    *state = (struct state){0};
}

lpsd_code state_mask(const struct language *language, struct state *state, uint32_t *mask,
                     struct fault *fault)
{
    size_t size = language->words * sizeof *mask;
    if (state->ended)
        memcpy(mask, language->eos_mask, size);
    else if (language->engine.matcher_compute_mask_into(state->matcher, mask, size) != 0)
        return engine_fault(language, state, "the grammar", "gave no mask", fault);
    return LPSD_OK;
}

lpsd_code state_advance(const struct language *language, struct state *state, uint32_t token,
                        uint32_t *scratch, struct fault *fault)
{
    if (state->ended || mask_allows(language->eos_mask, language->words, token)) {
        if (state_mask(language, state, scratch, fault) != LPSD_OK)
            return fault->code;
        if (!mask_allows(scratch, language->words, token))
            return fault_set(fault, LPSD_GRAMMAR_ERROR, TOKEN_FORBIDDEN_FORMAT, token,
                             state->position);
        state->ended = true;
    } else if (language->engine.matcher_consume_token(state->matcher, token) != 0) {
        return engine_fault(language, state, "the grammar", "could not go on", fault);
    }
    state->position++;
    return LPSD_OK;
}
