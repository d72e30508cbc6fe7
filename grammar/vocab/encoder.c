#include "grammar/vocab/encoder.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "core/base/text.h"
#include "grammar/vocab/bpe.h"
#include "grammar/vocab/ranks.h"

#define MAX_SPLITS 16

#define BYTE_LEVEL_PATTERN \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
#define METASPACE_PATTERN " [^ ]*"

/* Text passes through stages, each of which cuts up the pieces of the one before: the added tokens
 * that match raw text, those that match normalized text, each split, and at last the merges. */
#define ADDED_STAGES 2

struct added {
    struct map ids;
    uint32_t longest[UINT8_MAX + 1]; /* by first byte */
};

struct encoder {
    struct added added[ADDED_STAGES];
    pcre2_code *splits[MAX_SPLITS];
    size_t split_count;
    bool spaces_rewritten; /* a later split would see another character for a space */
    bool bytes_rewritten;  /* or for any byte */
    struct bpe bpe;
};

/* Text that Unicode normalization would change has no spelling of its own, so it is kept as is. */
static bool normalizer_read(struct encoder *encoder, const struct vocab *vocab, const cJSON *step)
{
    if (json_says(step, "type", "Sequence")) {
        const cJSON *inner;
        cJSON_ArrayForEach (inner, json_get(step, "normalizers"))
            if (!normalizer_read(encoder, vocab, inner))
                return false;
        return true;
    }
    if (json_says(step, "type", "Replace")) {
        encoder->spaces_rewritten = true;
        return json_says(json_get(step, "pattern"), "String", " ") &&
               json_says(step, "content", vocab->space);
    }
    return !cJSON_IsObject(step) || json_says(step, "type", "Prepend") ||
           json_says(step, "type", "NFC") || json_says(step, "type", "NFKC");
}

/* Whether PCRE2 reads a pattern as Oniguruma and Rust's regex do. Those two have operators and
 * classes inside a class, and differ from it on x{1,3}+, x{2}?, x{,3}, \h, \H and (?m). */
static bool pattern_is_portable(const char *pattern)
{
    bool in_class = false;
    for (const char *at = pattern; *at; at++) {
        if (*at == '\\' && at[1]) {
            if (strchr("hH", *++at))
                return false;
            if (at[1] == '{' && strchr(at, '}'))
                at = strchr(at, '}');
        } else if (in_class) {
            if (*at == '[' || (*at == '&' && at[1] == '&'))
                return false;
            in_class = *at != ']';
        } else if ((*at == '}' && (at[1] == '+' || at[1] == '?')) || (*at == '{' && at[1] == ',') ||
                   (*at == '(' && at[1] == '?' && at[2 + strspn(at + 2, "ix-")] == 'm')) {
            return false;
        } else {
            in_class = *at == '[';
        }
    }
    return true;
}

static bool split_add(struct encoder *encoder, const char *pattern, uint32_t options)
{
    int error;
    PCRE2_SIZE offset;
    if (encoder->split_count == MAX_SPLITS || encoder->bytes_rewritten || !*pattern ||
        (!(options & PCRE2_LITERAL) && !pattern_is_portable(pattern)))
        return false;
    pcre2_code *split = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED,
                                      PCRE2_UTF | options, &error, &offset, NULL);
    if (split)
        encoder->splits[encoder->split_count++] = split;
    return split != NULL;
}

static bool split_read(struct encoder *encoder, const cJSON *step)
{
    const cJSON *pattern = json_get(step, "pattern");
    if (encoder->spaces_rewritten)
        return json_says(pattern, "String", " ") && !json_flag(step, "invert");
    /* Removing what does not match would lose text, so such a pattern matches everything. */
    if (!json_says(step, "behavior", "Isolated") &&
        !(json_says(step, "behavior", "Removed") && json_flag(step, "invert")))
        return false;
    if (json_get(pattern, "String"))
        return split_add(encoder, json_text(json_get(pattern, "String")), PCRE2_LITERAL);
    return split_add(encoder, json_text(json_get(pattern, "Regex")), PCRE2_UCP | PCRE2_MULTILINE);
}

static bool pre_tokenizer_read(struct encoder *encoder, const struct vocab *vocab,
                               const cJSON *step)
{
    if (json_says(step, "type", "Sequence")) {
        const cJSON *inner;
        cJSON_ArrayForEach (inner, json_get(step, "pretokenizers"))
            if (!pre_tokenizer_read(encoder, vocab, inner))
                return false;
        return true;
    }
    if (json_says(step, "type", "ByteLevel")) {
        bool known = cJSON_IsFalse(json_get(step, "use_regex")) ||
                     split_add(encoder, BYTE_LEVEL_PATTERN, PCRE2_UCP);
        encoder->bytes_rewritten = true;
        return known;
    }
    if (json_says(step, "type", "Metaspace")) {
        encoder->spaces_rewritten = true;
        return json_says(step, "replacement", vocab->space) &&
               (cJSON_IsFalse(json_get(step, "split")) || split_add(encoder, METASPACE_PATTERN, 0));
    }
    if (json_says(step, "type", "Digits"))
        return split_add(encoder, json_flag(step, "individual_digits") ? "\\p{N}" : "\\p{N}+", 0);
    if (json_says(step, "type", "Split"))
        return split_read(encoder, step);
    return !cJSON_IsObject(step);
}

static bool added_read(struct encoder *encoder, const struct vocab *vocab, const cJSON *items)
{
    const cJSON *item;
    cJSON_ArrayForEach (item, items) {
        uint32_t id = (uint32_t)json_get(item, "id")->valueint;
        uint32_t size = vocab->tokens[id].size;
        if (vocab->tokens[id].kind != TOKEN_TEXT)
            continue;
        if (json_flag(item, "lstrip") || json_flag(item, "rstrip") ||
            json_flag(item, "single_word"))
            return false;
        /* Skip a token that stands for other text than it matches. */
        bool normalized = json_flag(item, "normalized");
        if (size != strlen(json_text(json_get(item, "content"))) &&
            (vocab->byte_level || !normalized))
            continue;
        struct added *added = &encoder->added[normalized];
        const uint8_t *text = vocab_bytes(vocab, id);
        map_put(&added->ids, text, size, id);
        if (added->longest[*text] < size)
            added->longest[*text] = size;
    }
    return true;
}

lpsd_code encoder_new(const struct vocab *vocab, const cJSON *root, struct encoder **result,
                      struct fault *fault)
{
    const cJSON *model = json_get(root, "model");
    const cJSON *added = json_get(root, "added_tokens");
    struct encoder *encoder = calloc(1, sizeof *encoder);
    bool room = encoder != NULL;
    for (size_t stage = 0; room && stage < ADDED_STAGES; stage++)
        room = map_init(&encoder->added[stage].ids, (size_t)cJSON_GetArraySize(added));

    bool ranked = ranks_is_tekken(root);
    bool known = room && !ranked && bpe_supports(model) &&
                 normalizer_read(encoder, vocab, json_get(root, "normalizer")) &&
                 pre_tokenizer_read(encoder, vocab, json_get(root, "pre_tokenizer")) &&
                 encoder->bytes_rewritten == vocab->byte_level && added_read(encoder, vocab, added);
    if (known)
        room = bpe_init(&encoder->bpe, vocab, model);
    if (room && ranked) {
        known =
            split_add(encoder, json_text(json_get(json_get(root, "config"), "pattern")), PCRE2_UCP);
        room = bpe_init_ranked(&encoder->bpe, vocab);
    }
    *result = known && room ? encoder : NULL;
    if (!*result)
        encoder_free(encoder);
    return room ? LPSD_OK : fault_set(fault, LPSD_NO_MEMORY, "no memory for the merges");
}

void encoder_free(struct encoder *encoder)
{
    if (!encoder)
        return;
    for (size_t stage = 0; stage < ADDED_STAGES; stage++)
        map_free(&encoder->added[stage].ids);
    for (size_t i = 0; i < encoder->split_count; i++)
        pcre2_code_free(encoder->splits[i]);
    bpe_free(&encoder->bpe);
    free(encoder);
}

struct encoding_run {
    const struct encoder *encoder;
    pcre2_match_data *match;
    struct bytes *tokens;
};

struct text_cut {
    size_t start;
    size_t end;
    uint32_t id; /* of an added token, or MAP_MISSING for a piece */
};

/* The leftmost added token, and of those the longest. */
static struct text_cut added_find(const struct added *added, const uint8_t *text, size_t size,
                                  size_t from)
{
    for (size_t at = from; at < size; at++) {
        size_t longest = added->longest[text[at]];
        for (size_t length = longest < size - at ? longest : size - at; length > 0; length--) {
            uint32_t id = map_get(&added->ids, text + at, length);
            if (id != MAP_MISSING)
                return (struct text_cut){at, at + length, id};
        }
    }
    return (struct text_cut){size, size, MAP_MISSING};
}

static struct text_cut split_find(const pcre2_code *split, pcre2_match_data *match,
                                  const uint8_t *text, size_t size, size_t from)
{
    /* One check covers the whole piece. */
    uint32_t options = PCRE2_NOTEMPTY | (from > 0 ? PCRE2_NO_UTF_CHECK : 0);
    const PCRE2_SIZE *span = pcre2_get_ovector_pointer(match);
    if (pcre2_match(split, text, size, from, options, match, NULL) < 0 || span[0] < from ||
        span[1] <= span[0] || (span[1] < size && utf8_continues(text[span[1]])))
        return (struct text_cut){size, size, MAP_MISSING};
    return (struct text_cut){span[0], span[1], MAP_MISSING};
}

static bool stage_encode(const struct encoding_run *run, size_t stage, const uint8_t *text,
                         size_t size)
{
    const struct encoder *encoder = run->encoder;
    if (stage == ADDED_STAGES + encoder->split_count)
        return bpe_encode(&encoder->bpe, text, size, run->tokens);
    for (size_t at = 0; at < size;) {
        struct text_cut cut =
            stage < ADDED_STAGES
                ? added_find(&encoder->added[stage], text, size, at)
                : split_find(encoder->splits[stage - ADDED_STAGES], run->match, text, size, at);
        if (!stage_encode(run, stage + 1, text + at, cut.start - at))
            return false;
        if (cut.id != MAP_MISSING
                ? !bytes_append(run->tokens, &cut.id, sizeof cut.id)
                : !stage_encode(run, stage + 1, text + cut.start, cut.end - cut.start))
            return false;
        at = cut.end;
    }
    return true;
}

bool encoder_encode(const struct encoder *encoder, const uint8_t *text, size_t size,
                    struct bytes *tokens)
{
    struct encoding_run run = {encoder, pcre2_match_data_create(1, NULL), tokens};
    bool room = run.match && stage_encode(&run, 0, text, size);
    pcre2_match_data_free(run.match);
    for (uint32_t i = 0; i < bytes_tokens(tokens); i++)
        if (((const uint32_t *)tokens->data)[i] == MAP_MISSING)
            tokens->size = i * sizeof(uint32_t);
    return room;
}
