#include "clients/lpsctl/input/vocabulary.h"

#include <cjson/cJSON.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "clients/lpsctl/base/errors.h"
#include "clients/lpsctl/input/scanner.h"
#include "core/base/text.h"
#include "grammar/token_name.h"

#define BYTE_LEVEL_SPACE "\u0120"
#define PIECE_SPACE "\u2581"

enum spelling {
    SPELLING_PLAIN,
    SPELLING_BYTE_LEVEL, /* GPT-2's: one printable character for each byte */
    SPELLING_PIECES      /* SentencePiece's: a mark for each space, and <0x0A> for a byte */
};

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* Only a tokenizer.json says how it spells, so every kind of file is judged by its words. */
static enum spelling spelling_of(const struct vocabulary *vocabulary)
{
    size_t byte_level = 0;
    size_t pieces = 0;
    size_t plain = 0;
    for (uint32_t id = 0; id < vocabulary->count; id++) {
        const char *word = vocabulary->words[id].bytes;
        if (!word)
            continue;
        byte_level += starts_with(word, BYTE_LEVEL_SPACE);
        pieces += starts_with(word, PIECE_SPACE);
        plain += *word == ' ';
    }
    if (plain >= byte_level && plain >= pieces)
        return SPELLING_PLAIN;
    return byte_level > pieces ? SPELLING_BYTE_LEVEL : SPELLING_PIECES;
}

/* Rewrites a word in place as its bytes, and gives their number. */
static size_t word_decode(char *word, enum spelling spelling)
{
    uint8_t *out = (uint8_t *)word;
    int byte = spelling == SPELLING_PIECES ? token_name_byte(word) : -1;
    if (byte >= 0) {
        *out = (uint8_t)byte;
        return 1;
    }
    size_t size = spelling == SPELLING_BYTE_LEVEL ? token_name_byte_level(word, out) : 0;
    if (size > 0)
        return size;
    return token_name_plain(word, spelling == SPELLING_PIECES ? PIECE_SPACE : " ", out);
}

static double number_at(const cJSON *object, const char *key)
{
    return cJSON_GetNumberValue(cJSON_GetObjectItemCaseSensitive(object, key));
}

struct vocabulary_entry {
    double id;
    char *word;
};

/* An entry is "word": id, "id": "word", a word or [word, score] in its place in a list, or one of
 * a tokenizer.json's added tokens. */
static bool entry_read(const cJSON *item, uint32_t index, struct vocabulary_entry *entry)
{
    *entry = (struct vocabulary_entry){index, cJSON_GetStringValue(item)};
    if (item->string && cJSON_IsNumber(item)) {
        *entry = (struct vocabulary_entry){item->valuedouble, item->string};
    } else if (item->string) {
        struct number id;
        entry->id = word_to_number(item->string, &id) ? number_real(id) : -1;
    } else if (cJSON_IsObject(item)) {
        entry->id = number_at(item, "id");
        entry->word = cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(item, "content"));
    } else if (cJSON_IsArray(item)) {
        entry->word = cJSON_GetStringValue(item->child);
    }
    return (entry->word || cJSON_IsNull(item)) && entry->id >= 0 && entry->id < LPSD_MAX_VOCAB &&
           entry->id == (uint32_t)entry->id;
}

static lpsd_code vocabulary_measure(struct vocabulary *vocabulary, const cJSON *list,
                                    struct fault *fault)
{
    uint32_t index = 0;
    for (const cJSON *item = list ? list->child : NULL; item; item = item->next) {
        struct vocabulary_entry entry;
        if (!entry_read(item, index++, &entry))
            return refuse(fault,
                          "entry %" PRIu32
                          "%s%.60s%s is not a token with a number from 0 to %d as its id; "
                          "give a tokenizer.json, a vocab.json or a list of strings",
                          index, item->string ? " (\"" : "", item->string ? item->string : "",
                          item->string ? "\")" : "", LPSD_MAX_VOCAB - 1);
        if (entry.id >= vocabulary->count)
            vocabulary->count = (uint32_t)entry.id + 1;
    }
    return LPSD_OK;
}

static void vocabulary_place(struct vocabulary *vocabulary, const cJSON *list)
{
    uint32_t index = 0;
    for (const cJSON *item = list ? list->child : NULL; item; item = item->next) {
        struct vocabulary_entry entry;
        if (entry_read(item, index++, &entry))
            vocabulary->words[(uint32_t)entry.id].bytes = entry.word;
    }
}

static lpsd_code vocabulary_fill(struct vocabulary *vocabulary, const cJSON *list,
                                 const cJSON *added, struct fault *fault)
{
    TRY(vocabulary_measure(vocabulary, list, fault));
    TRY(vocabulary_measure(vocabulary, added, fault));
    if (vocabulary->count == 0)
        return refuse(fault, "it holds no tokens");
    vocabulary->words = calloc(vocabulary->count, sizeof *vocabulary->words);
    if (!vocabulary->words)
        return out_of_memory(fault);
    vocabulary_place(vocabulary, list);
    vocabulary_place(vocabulary, added);
    enum spelling spelling = spelling_of(vocabulary);
    for (struct word *word = vocabulary->words; word < vocabulary->words + vocabulary->count;
         word++)
        if (word->bytes)
            word->len = word_decode((char *)word->bytes, spelling);
    return LPSD_OK;
}

static lpsd_code tree_parse(const char *text, cJSON **tree, struct fault *fault)
{
    if (!scanner_peek(&(struct scanner){.at = text}))
        return refuse(fault, "it is empty");
    char *copy = strdup(text);
    if (!copy)
        return out_of_memory(fault);
    token_names_hide_nuls(copy);
    struct scanner scanner = {copy, copy, fault};
    *tree = cJSON_ParseWithOpts(copy, &scanner.at, true);
    lpsd_code code = *tree ? LPSD_OK : refuse(fault, "it is not valid JSON near here");
    code = scanner_locate(&scanner, code);
    free(copy);
    return code;
}

lpsd_code vocabulary_widen(struct vocabulary *vocabulary, uint32_t count, struct fault *fault)
{
    struct word *words = reallocarray(vocabulary->words, count, sizeof *words);
    if (!words)
        return out_of_memory(fault);
    memset(words + vocabulary->count, 0, (count - vocabulary->count) * sizeof *words);
    vocabulary->words = words;
    vocabulary->count = count;
    return LPSD_OK;
}

/* Decodes a word's base64 in place. */
static lpsd_code ranked_put(struct vocabulary *vocabulary, double id, char *word, size_t size,
                            struct fault *fault)
{
    if (!word || !(id >= 0 && id < LPSD_MAX_VOCAB))
        return refuse(fault, "a token lacks its bytes, or a rank from 0 to %d", LPSD_MAX_VOCAB - 1);
    if (id >= vocabulary->count)
        TRY(vocabulary_widen(vocabulary, (uint32_t)id + 1, fault));
    vocabulary->words[(uint32_t)id] =
        (struct word){word, token_name_base64(word, size, (uint8_t *)word)};
    return LPSD_OK;
}

static lpsd_code tiktoken_read(struct vocabulary *vocabulary, struct fault *fault)
{
    char *line = vocabulary->tiktoken = strdup(vocabulary->text);
    if (!line)
        return out_of_memory(fault);
    while (*(line += strspn(line, "\n"))) {
        size_t size;
        double id;
        const char *end = token_name_ranked_line(line, &size, &id);
        if (!end)
            return refuse(fault, "a line is not base64, a space and an id");
        TRY(ranked_put(vocabulary, id, line, size, fault));
        line += end - line;
    }
    return LPSD_OK;
}

/* The special tokens come first, and are shown by their ids alone. */
static lpsd_code tekken_read(struct vocabulary *vocabulary, const cJSON *config, const cJSON *list,
                             struct fault *fault)
{
    for (const cJSON *item = list->child; item; item = item->next) {
        double id = number_at(config, "default_num_special_tokens") + number_at(item, "rank");
        char *word = cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(item, "token_bytes"));
        if (!(id >= number_at(config, "default_vocab_size")))
            TRY(ranked_put(vocabulary, id, word, word ? strlen(word) : 0, fault));
    }
    return vocabulary->count > 0 ? LPSD_OK : refuse(fault, "it holds no tokens");
}

lpsd_code vocabulary_parse(const void *bytes, size_t size, struct vocabulary *vocabulary,
                           struct fault *fault)
{
    *vocabulary = (struct vocabulary){0};
    TRY(text_decode(bytes, size, &vocabulary->text, NULL, fault));
    if (token_name_ranked_line(vocabulary->text, &(size_t){0}, &(double){0}))
        return tiktoken_read(vocabulary, fault);
    TRY(tree_parse(vocabulary->text, &vocabulary->tree, fault));
    const cJSON *config = cJSON_GetObjectItemCaseSensitive(vocabulary->tree, "config");
    const cJSON *ranks = cJSON_GetObjectItemCaseSensitive(vocabulary->tree, "vocab");
    if (cJSON_IsObject(config) && cJSON_IsArray(ranks))
        return tekken_read(vocabulary, config, ranks, fault);
    const cJSON *model = cJSON_GetObjectItemCaseSensitive(vocabulary->tree, "model");
    if (cJSON_IsObject(model))
        return vocabulary_fill(vocabulary, cJSON_GetObjectItemCaseSensitive(model, "vocab"),
                               cJSON_GetObjectItemCaseSensitive(vocabulary->tree, "added_tokens"),
                               fault);
    free(vocabulary->text);
    vocabulary->text = NULL;
    return vocabulary_fill(vocabulary, vocabulary->tree, NULL, fault);
}

void vocabulary_free(struct vocabulary *vocabulary)
{
    free(vocabulary->words);
    free(vocabulary->tiktoken);
    free(vocabulary->text);
    cJSON_Delete(vocabulary->tree);
    *vocabulary = (struct vocabulary){0};
}

struct word vocabulary_word(const struct vocabulary *vocabulary, int64_t id)
{
    return id >= 0 && id < vocabulary->count ? vocabulary->words[id] : (struct word){0};
}
