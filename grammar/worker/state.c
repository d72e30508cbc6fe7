#include "grammar/worker/state.h"

#include "core/base/text.h"

#define ENGINE_NOISE "<non-verbose/>"

lpsd_code state_fault(const struct compiled_grammar *grammar, struct state *state, const char *what,
                      const char *verdict, struct fault *fault)
{
    const char *error = grammar->language->engine.matcher_get_error(state->matcher);
    fault_format(fault, LPSD_GRAMMAR_ERROR, "%s %s: %s", what, verdict,
                 error ? error : "no reason");
    const uint8_t *message = (const uint8_t *)fault->message;
    const char *noise = strstr(fault->message, ENGINE_NOISE);
    size_t size = noise ? (size_t)(noise - fault->message) : strlen(fault->message);
    /* The message ends after a whole character that is no space. */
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

struct state state_clone(const struct compiled_grammar *grammar, const struct state *state)
{
    struct state copy = *state;
    copy.matcher = grammar->language->engine.clone_matcher(state->matcher);
    return copy;
}

void state_free(const struct compiled_grammar *grammar, struct state *state)
{
    if (state->matcher)
        grammar->language->engine.free_matcher(state->matcher);
    *state = (struct state){0};
}

static bool is_eos(const struct language *language, uint32_t token)
{
    return mask_allows(language->eos_mask, language->words, token);
}

/* A grammar may name an EOS id where it goes on, as <[*]> does. That token would end the output
 * early, so it stays in the mask only if the grammar is complete after it. */
static bool mask_drop_early_ends(struct compiled_grammar *grammar, struct state *state)
{
    const struct language *language = grammar->language;
    const struct engine *engine = &language->engine;
    bool dropped = false;
    for (uint32_t i = 0; i < language->eos_count; i++) {
        uint32_t id = language->eos[i];
        if (!mask_allows(grammar->mask, language->words, id) ||
            engine->matcher_is_accepting(state->matcher))
            continue;
        struct state after = state_clone(grammar, state);
        if (engine->matcher_consume_token(after.matcher, id) != 0 ||
            !engine->matcher_is_accepting(after.matcher)) {
            grammar->mask[id / MASK_WORD_BITS] &= ~(UINT32_C(1) << id % MASK_WORD_BITS);
            dropped = true;
        }
        state_free(grammar, &after);
    }
    if (!dropped || !mask_is_empty(grammar->mask, language->words))
        return true;
    fault_format(&grammar->fault, LPSD_GRAMMAR_ERROR,
                 "the grammar asks for an EOS at position %u, and for more after it",
                 state->position);
    return false;
}

bool state_mask(struct compiled_grammar *grammar, struct state *state)
{
    const struct language *language = grammar->language;
    size_t size = language->words * sizeof *grammar->mask;
    if (state->ends > 0 || state->awaited < grammar->after_count) {
        memcpy(grammar->mask, state->ends > 0 ? language->eos_mask : language->free_mask, size);
        return true;
    }
    if (language->engine.matcher_compute_mask_into(state->matcher, grammar->mask, size) == 0)
        return mask_drop_early_ends(grammar, state);
    state_fault(grammar, state, "the grammar", "gave no mask", &grammar->fault);
    return false;
}

/* How many of the first ids of `after`, up to `most`, end the first `count` tokens. */
static uint32_t after_progress(const struct compiled_grammar *grammar, const uint32_t *tokens,
                               uint32_t count, uint32_t most)
{
    uint32_t size = most < count ? most : count;
    while (size > 0 && memcmp(tokens + count - size, grammar->after, size * sizeof *tokens) != 0)
        size--;
    return size;
}

static bool engine_consume(struct compiled_grammar *grammar, struct state *state, uint32_t token)
{
    if (grammar->language->engine.matcher_consume_token(state->matcher, token) == 0)
        return true;
    state_fault(grammar, state, "the grammar", "could not go on", &grammar->fault);
    return false;
}

/* No mask allows an added token such as <b> as text, but a resumed output may hold one. The engine
 * gets its bytes one by one. */
static bool engine_consume_name(struct compiled_grammar *grammar, struct state *state,
                                uint32_t token)
{
    const struct vocab *vocab = &grammar->language->vocab;
    for (uint32_t i = 1; i < vocab->tokens[token].size; i++)
        if (!engine_consume(grammar, state,
                            grammar->language->byte_tokens[vocab_bytes(vocab, token)[i]]))
            return false;
    state->floor = state->position + 1;
    return true;
}

bool state_advance(struct compiled_grammar *grammar, struct state *state, const uint32_t *tokens)
{
    const struct language *language = grammar->language;
    uint32_t token = tokens[state->position];
    bool known = token < language->vocab.count;
    bool awaits = state->awaited < grammar->after_count;
    bool ends = state->ends > 0 || is_eos(language, token);
    bool named = known && !ends && !awaits && language->vocab.tokens[token].decodes_to_name;
    if ((ends || named) && !state_mask(grammar, state))
        return false;
    if (!known || (ends && !mask_allows(grammar->mask, language->words, token))) {
        fault_format(&grammar->fault, LPSD_GRAMMAR_ERROR, TOKEN_FORBIDDEN_FORMAT, token,
                     state->position);
        return false;
    }
    if (ends) {
        state->ends++;
    } else if (awaits) {
        state->awaited = after_progress(grammar, tokens, state->position + 1, state->awaited + 1);
        state->opened = state->floor = state->position + 1;
    } else if (named && !mask_allows(grammar->mask, language->words, token)
                   ? !engine_consume_name(grammar, state, token)
                   : !engine_consume(grammar, state, token)) {
        return false;
    }
    state->position++;
    return true;
}

/* Whether the mask's tokens differ in their first byte, so that no byte was forced. */
static bool mask_is_open(const struct compiled_grammar *grammar)
{
    const struct language *language = grammar->language;
    int first = -1;
    for (uint32_t word = 0; word < language->words; word++) {
        for (uint32_t bits = grammar->mask[word] & ~language->eos_mask[word]; bits;
             bits &= bits - 1) {
            uint32_t id = word * MASK_WORD_BITS + (uint32_t)__builtin_ctz(bits);
            if (language->vocab.tokens[id].kind == TOKEN_SPECIAL)
                continue;
            if (first >= 0 && first != *vocab_bytes(&language->vocab, id))
                return true;
            first = *vocab_bytes(&language->vocab, id);
        }
    }
    return false;
}

/* The engine caches its last mask under the lexer's state and the number of lexemes, and keeps it
 * through a rollback, so another path of the same length could be given it. Computing a mask
 * replaces the cached one, but only where no byte is forced. So this goes back, twice as far each
 * time, until it has computed such a mask, or reaches the start of the grammar. */
static bool engine_rewind(struct compiled_grammar *grammar, struct state *state, uint32_t position)
{
    const struct engine *engine = &grammar->language->engine;
    for (uint32_t step = 1; position > state->opened; step *= 2) {
        if (!grammar->rewinds || position < state->floor)
            return false;
        grammar->rewinds =
            engine->matcher_rollback(state->matcher, state->position - position) == 0;
        state->position = position;
        if (!grammar->rewinds || !state_mask(grammar, state))
            return false;
        if (mask_is_open(grammar))
            return true;
        position = position > step ? position - step : 0;
    }
    engine->free_matcher(state->matcher);
    state->matcher = engine->clone_matcher(grammar->start.matcher);
    state->position = state->floor = state->opened;
    return true;
}

bool state_rewind(struct compiled_grammar *grammar, struct state *state, const uint32_t *tokens,
                  uint32_t position)
{
    uint32_t taken = state->position - state->ends;
    state->ends = position > taken ? position - taken : 0;
    state->position = taken + state->ends;
    if (position >= taken)
        return true;
    if (!engine_rewind(grammar, state, position))
        return false;
    if (position < state->opened) {
        state->awaited = after_progress(grammar, tokens, position, grammar->after_count);
        state->position = state->opened = state->floor = position;
    }
    while (state->position < position)
        if (!state_advance(grammar, state, tokens))
            return false;
    return true;
}
