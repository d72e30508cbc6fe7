#include "grammar/worker/compile.h"

#include "grammar/translate/translate.h"

/* The engine's defaults fail on an object of 1,500 optional properties, and 9,000 tokens into a
 * string that has a large maxLength. The process's limits on time and memory still hold. */
#define MAX_ITEMS_IN_ROW 50000
#define MAX_ITEMS_IN_STEP 1000000
#define MAX_LEXER_STATES 2000000

static struct llg_matcher *matcher_compile(const struct language *language, const char *type,
                                           const char *text)
{
    struct llg_constraint_init init = {0};
    language->engine.constraint_init_set_defaults(&init, language->tokenizer);
    init.log_stderr_level = 0;
    init.limits.verbose_errors = false;
    init.limits.max_items_in_row = MAX_ITEMS_IN_ROW;
    init.limits.step_max_items = MAX_ITEMS_IN_STEP;
    init.limits.max_lexer_states = MAX_LEXER_STATES;
    return language->engine.new_matcher(&init, type, text);
}

static bool engine_takes(const void *context, const char *schema)
{
    const struct language *language = context;
    struct llg_matcher *matcher = matcher_compile(language, "json_schema", schema);
    bool taken = !language->engine.matcher_get_error(matcher);
    language->engine.free_matcher(matcher);
    return taken;
}

static lpsd_code after_check(const struct compiled_grammar *grammar, struct fault *fault)
{
    const struct language *language = grammar->language;
    for (uint32_t i = 0; i < grammar->after_count; i++) {
        uint32_t id = grammar->after[i];
        if (id >= language->vocab.count)
            return fault_set(fault, LPSD_GRAMMAR_ERROR,
                             "after[%u] is %u, but the tokenizer has %u ids", i, id,
                             language->vocab.count);
        if (mask_allows(language->eos_mask, language->words, id))
            return fault_set(fault, LPSD_GRAMMAR_ERROR,
                             "after[%u] is the EOS id %u, so the grammar could never start", i, id);
    }
    return LPSD_OK;
}

/* Gives the number of bytes before the grammar's own text. */
static lpsd_code settings_read(struct compiled_grammar *grammar, const struct bytes *source,
                               struct grammar_settings *settings, size_t *size, struct fault *fault)
{
    if (source->size >= sizeof *settings)
        memcpy(settings, source->data, sizeof *settings);
    *size = sizeof *settings + (size_t)settings->after_count * sizeof(uint32_t);
    if (settings->size != sizeof *settings || source->size < *size)
        return fault_set(fault, LPSD_GRAMMAR_ERROR,
                         "the grammar's settings are cut short, or are a later release's");
    if (grammar_settings_check(settings, LPSD_GRAMMAR_ERROR, fault) != LPSD_OK)
        return fault->code;
    grammar->after_count = settings->after_count;
    memcpy(grammar->after, (const char *)source->data + sizeof *settings, *size - sizeof *settings);
    return after_check(grammar, fault);
}

static lpsd_code request_compile(struct compiled_grammar *grammar,
                                 struct translation_request *request, struct bytes *warnings,
                                 struct fault *fault)
{
    const struct language *language = grammar->language;
    struct translation result;
    bool may_retry = false;
    lpsd_code code = translate(request, &result, fault);
    if (code == LPSD_OK) {
        grammar->start.matcher = matcher_compile(language, result.type, result.text.data);
        grammar->rewinds = result.rewinds;
        if (language->engine.matcher_get_error(grammar->start.matcher)) {
            code = state_fault(grammar, &grammar->start, translation_subject(request->kind),
                               "was refused", fault);
            state_free(grammar, &grammar->start);
            may_retry = result.has_schema && !request->engine_takes;
        } else if (!bytes_append(warnings, result.warnings.data, result.warnings.size)) {
            code = fault_set(fault, LPSD_NO_MEMORY, "no memory for the grammar's warnings");
        }
    }
    translation_free(&result);
    request->engine_takes = engine_takes;
    return may_retry ? request_compile(grammar, request, warnings, fault) : code;
}

lpsd_code grammar_compile(struct compiled_grammar *grammar, uint32_t kind,
                          const struct bytes *source, struct bytes *warnings, struct fault *fault)
{
    const struct language *language = grammar->language;
    struct translation_request request = {.kind = kind % GRAMMAR_WITH_SETTINGS,
                                          .vocab = &language->vocab,
                                          .eos_mask = language->eos_mask,
                                          .skips_repeatedly = language->engine.before_1_8,
                                          .context = language};
    size_t skipped = 0;
    if (kind != request.kind &&
        settings_read(grammar, source, &request.settings, &skipped, fault) != LPSD_OK)
        return fault->code;
    const char *data = (const char *)source->data + skipped;
    size_t size = source->size - skipped;
    /* It might otherwise pass for UTF-16. */
    if (request.kind == LPSD_REGEX && memchr(data, 0, size))
        return fault_set(fault, LPSD_GRAMMAR_ERROR,
                         "the regex holds a NUL; give it in UTF-8, and write a NUL as \\x00");
    char *text = NULL;
    lpsd_code code = source_decode(data, size, translation_subject(request.kind), &text, fault);
    request.text = text;
    if (code == LPSD_OK)
        code = request_compile(grammar, &request, warnings, fault);
    free(text);
    return code;
}
