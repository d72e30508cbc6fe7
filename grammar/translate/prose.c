#include "grammar/translate/prose.h"

#include "grammar/wire.h"

#define ANY_TEXT "/(?s:.*)/"

static const struct vocab *vocabulary(void)
{
    return translation_request()->vocab;
}

static bool token_is_eos(uint32_t id)
{
    return mask_allows(translation_request()->eos_mask, mask_words(vocabulary()->count), id);
}

/* The longest special token whose name starts `text`, or MAP_MISSING. */
static uint32_t special_at(const char *text, size_t most, size_t *size)
{
    const struct vocab *vocab = vocabulary();
    uint32_t found = MAP_MISSING;
    *size = 0;
    for (uint32_t i = 0; i < bytes_tokens(&vocab->named); i++) {
        uint32_t id = ((const uint32_t *)vocab->named.data)[i];
        size_t length = vocab->tokens[id].size - 1;
        const char *name = (const char *)vocab_bytes(vocab, id) + 1;
        if (*name == *text && length > *size && length <= most && memcmp(name, text, length) == 0) {
            found = id;
            *size = length;
        }
    }
    return found;
}

uint32_t prose_special_token(const char *name, size_t size)
{
    size_t matched;
    uint32_t id = special_at(name, size, &matched);
    return matched == size ? id : MAP_MISSING;
}

uint32_t prose_token_named(const char *name, size_t size)
{
    const struct vocab *vocab = vocabulary();
    uint32_t found = prose_special_token(name, size);
    for (uint32_t id = 0; found == MAP_MISSING && size > 0 && id < vocab->count; id++)
        if (vocab->tokens[id].size == size && memcmp(vocab_bytes(vocab, id), name, size) == 0)
            found = id;
    if (found == MAP_MISSING)
        translation_refuse("the tokenizer has no token %.*s", (int)size, name);
    return found;
}

struct expr *prose_other_token(const struct ranges *tokens)
{
    struct ranges excluded = {0};
    ranges_add_all(&excluded, tokens);
    for (uint32_t id = 0; id < vocabulary()->count; id++)
        if (token_is_eos(id))
            ranges_add(&excluded, id, id);
    return expr_with_set(EXPR_TOKENS, ranges_invert(&excluded, vocabulary()->count - 1));
}

static struct expr *text_with_tokens(const char *text, bool optional)
{
    struct expr *sequence = expr_new(EXPR_SEQUENCE);
    const char *end = text + strlen(text);
    for (const char *at = text;;) {
        size_t size;
        uint32_t id = special_at(at, (size_t)(end - at), &size);
        if (optional && id != MAP_MISSING &&
            (!vocabulary()->tokens[id].decodes_to_name || token_is_eos(id)))
            id = MAP_MISSING;
        if (id == MAP_MISSING && at < end) {
            doc_next_character(&at);
            continue;
        }
        if (at > text)
            expr_add(sequence, expr_text(scratch_format("%.*s", (int)(at - text), text)));
        if (id == MAP_MISSING)
            return sequence;
        struct ranges token = {0};
        ranges_add(&token, id, id);
        struct expr *named = expr_with_set(EXPR_TOKENS, token);
        expr_add(sequence,
                 optional ? expr_either(named, expr_text(scratch_format("%.*s", (int)size, at)))
                          : named);
        text = at += size;
    }
}

struct expr *prose_literal(const char *text)
{
    return text_with_tokens(text, false);
}

struct expr *prose_text(const char *text)
{
    return text_with_tokens(text, true);
}

struct expr *prose_added_token(const cJSON *stops)
{
    const struct vocab *vocab = vocabulary();
    struct ranges tokens = {0};
    for (uint32_t i = 0; i < bytes_tokens(&vocab->named); i++) {
        uint32_t id = ((const uint32_t *)vocab->named.data)[i];
        if (!vocab->tokens[id].decodes_to_name || token_is_eos(id))
            continue;
        const char *name =
            scratch_format("%.*s", (int)vocab->tokens[id].size - 1, vocab_bytes(vocab, id) + 1);
        const cJSON *stop = stops->child;
        while (stop && !strstr(stop->valuestring, name) && !strstr(name, stop->valuestring))
            stop = stop->next;
        if (!stop)
            ranges_add(&tokens, id, id);
    }
    return tokens.items.size > 0 ? expr_with_set(EXPR_TOKENS, tokens) : NULL;
}

/* A state of the Aho-Corasick automaton of the stops: the longest end of the text so far that
 * starts one of them. */
struct stop_state {
    const char *text;
    size_t size;
    struct rule *rule; /* for the texts that lead to it */
};

static bool text_ends_with(const struct bytes *text, const char *end, size_t size)
{
    return size <= text->size && memcmp((const char *)bytes_end(text) - size, end, size) == 0;
}

/* The state after `text`, which is added if it is new. NULL if the text ends in a stop. */
static struct rule *state_after(struct bytes *states, const cJSON *stops, const struct bytes *text)
{
    struct stop_state best = {"", 0, NULL};
    const cJSON *stop;
    cJSON_ArrayForEach (stop, stops) {
        size_t whole = strlen(stop->valuestring);
        if (text_ends_with(text, stop->valuestring, whole))
            return NULL;
        for (size_t size = whole; size > best.size; size--)
            if (text_ends_with(text, stop->valuestring, size))
                best = (struct stop_state){stop->valuestring, size, NULL};
    }
    for (const struct stop_state *state = states->data; (const void *)state < bytes_end(states);
         state++)
        if (state->size == best.size && memcmp(state->text, best.text, best.size) == 0)
            return state->rule;
    best.rule = rule_new(expr_new(EXPR_CHOICE));
    scratch_append(states, &best, sizeof best);
    return best.rule;
}

static void transition_add(struct rule *from, struct ranges characters, struct rule *to)
{
    expr_add(to->body, expr_sequence(expr_rule(from), expr_with_set(EXPR_CLASS, characters), NULL));
}

/* Adds the transitions of one state. A character that continues no stop leads back to the first. */
static void state_explore(struct bytes *states, const cJSON *stops, struct stop_state state,
                          struct rule *first)
{
    struct ranges continuing = {0};
    struct bytes text = {0};
    scratch_append(&text, state.text, state.size);
    const cJSON *stop;
    cJSON_ArrayForEach (stop, stops) {
        for (const char *at = stop->valuestring; *at;) {
            const char *start = at;
            uint32_t character = doc_next_character(&at);
            text.size = state.size;
            scratch_append(&text, start, (size_t)(at - start));
            if (!text_ends_with(&text, stop->valuestring, (size_t)(at - stop->valuestring)) ||
                ranges_hold(&continuing, character))
                continue;
            struct ranges one = {0};
            ranges_add(&one, character, character);
            ranges_add_all(&continuing, &one);
            struct rule *to = state_after(states, stops, &text);
            if (to)
                transition_add(state.rule, one, to);
        }
    }
    transition_add(state.rule, ranges_invert(&continuing, LAST_CHARACTER), first);
}

/* The rules recurse on the left, which costs the engine's parser least. */
static struct expr *free_rules(const cJSON *stops)
{
    struct expr *any_state = expr_new(EXPR_CHOICE);
    struct bytes states = {0};
    struct stop_state first = {"", 0, rule_new(expr_new(EXPR_CHOICE))};
    expr_add(first.rule->body, expr_text(""));
    scratch_append(&states, &first, sizeof first);
    for (size_t i = 0; i < states.size / sizeof first; i++) {
        struct stop_state state = ((struct stop_state *)states.data)[i];
        expr_add(any_state, expr_rule(state.rule));
        state_explore(&states, stops, state, first.rule);
    }
    return any_state;
}

static struct expr *free_text(const cJSON *stops)
{
    struct bytes terminal = {0};
    size_t total = 0;
    scratch_print(&terminal, ANY_TEXT);
    const cJSON *stop;
    cJSON_ArrayForEach (stop, stops) {
        total += strlen(stop->valuestring);
        if (!*stop->valuestring)
            translation_refuse("a trigger or an excluded string is empty");
        scratch_print(&terminal, "%s", stop == stops->child ? " & ~(" ANY_TEXT " (" : " | ");
        doc_print(&terminal, stop);
        scratch_print(&terminal, "%s", stop->next ? "" : ") " ANY_TEXT ")");
    }
    if (total > PROSE_MAX_STOP_BYTES)
        translation_refuse("the strings that end a free text have %zu bytes; the limit is %d",
                           total, PROSE_MAX_STOP_BYTES);
    struct expr *text = expr_with_text(EXPR_FREE, terminal.data);
    expr_add(text, free_rules(stops));
    return text;
}

struct expr *prose_free(const cJSON *stops)
{
    struct expr *token = prose_added_token(stops);
    if (!token)
        return free_text(stops);
    return expr_sequence(
        expr_repeat(expr_sequence(free_text(stops), token, NULL), 0, EXPR_UNBOUNDED),
        free_text(stops), NULL);
}
