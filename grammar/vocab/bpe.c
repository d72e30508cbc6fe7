#include "grammar/vocab/bpe.h"

#include "core/base/text.h"

#define NO_SYMBOL UINT32_MAX

/* Each merge adds at most two candidates to the one for each symbol. */
#define CANDIDATES_PER_SYMBOL 3

struct merge {
    uint32_t pair[2];
    uint32_t result;
};

bool bpe_supports(const cJSON *model)
{
    return (json_says(model, "type", "BPE") || !json_get(model, "type")) &&
           cJSON_IsObject(json_get(model, "vocab")) && cJSON_IsArray(json_get(model, "merges")) &&
           !(cJSON_GetNumberValue(json_get(model, "dropout")) > 0) &&
           json_says(model, "continuing_subword_prefix", "") &&
           json_says(model, "end_of_word_suffix", "");
}

/* Indexes the model's ordinary tokens by their bytes, and in `names` by what the file calls them.
 */
static void tokens_index(struct bpe *bpe, const struct vocab *vocab, const cJSON *items,
                         struct map *names)
{
    const cJSON *item;
    memset(bpe->bytes, UINT8_MAX, sizeof bpe->bytes);
    cJSON_ArrayForEach (item, items) {
        uint32_t id = (uint32_t)item->valueint;
        const struct token *token = &vocab->tokens[id];
        if (token->kind == TOKEN_SPECIAL)
            continue;
        const uint8_t *text = vocab_bytes(vocab, id);
        map_put(names, item->string, strlen(item->string), id);
        if (token->kind == TOKEN_BYTE || (bpe->byte_level && token->size == 1))
            bpe->bytes[*text] = id;
        /* The tokenizer rewrites spaces first, so it never meets a name that holds a plain one. */
        if (token->kind == TOKEN_TEXT && (*vocab->space == ' ' || !strchr(item->string, ' ')))
            map_put(&bpe->texts, text, token->size, id);
    }
}

/* Whether the result's bytes are the pair's, so that no merge can change the text. */
static bool merge_is_sound(const struct merge *merge, const struct vocab *vocab)
{
    if (merge->pair[0] == MAP_MISSING || merge->pair[1] == MAP_MISSING ||
        merge->result == MAP_MISSING)
        return false;
    uint32_t left = vocab->tokens[merge->pair[0]].size;
    uint32_t right = vocab->tokens[merge->pair[1]].size;
    const uint8_t *whole = vocab_bytes(vocab, merge->result);
    return vocab->tokens[merge->result].size == left + right &&
           memcmp(whole, vocab_bytes(vocab, merge->pair[0]), left) == 0 &&
           memcmp(whole + left, vocab_bytes(vocab, merge->pair[1]), right) == 0;
}

/* A merge is written "left right", or ["left", "right"]. */
static bool merge_read(struct merge *merge, const cJSON *item, const struct map *names,
                       struct bytes *joined)
{
    const char *left = json_text(item->child ? item->child : item);
    size_t left_size = item->child ? strlen(left) : strcspn(left, " ");
    const char *right =
        item->child ? json_text(item->child->next) : left + left_size + (left[left_size] == ' ');
    joined->size = 0;
    if (!bytes_append(joined, left, left_size) || !bytes_append(joined, right, strlen(right)))
        return false;
    merge->pair[0] = map_get(names, left, left_size);
    merge->pair[1] = map_get(names, right, strlen(right));
    merge->result = map_get(names, joined->data, joined->size);
    return true;
}

bool bpe_init(struct bpe *bpe, const struct vocab *vocab, const cJSON *model)
{
    const cJSON *items = json_get(model, "vocab");
    const cJSON *merges = json_get(model, "merges");
    size_t item_count = (size_t)cJSON_GetArraySize(items);
    size_t merge_count = (size_t)cJSON_GetArraySize(merges);
    struct map names = {0};
    struct bytes joined = {0};

    bpe->byte_level = vocab->byte_level;
    bpe->whole_pieces = json_flag(model, "ignore_merges");
    bpe->merges = calloc(merge_count + 1, sizeof *bpe->merges);
    bool room = bpe->merges && map_init(&names, item_count) && map_init(&bpe->texts, item_count) &&
                map_init(&bpe->ranks, merge_count);
    if (room)
        tokens_index(bpe, vocab, items, &names);
    uint32_t rank = 0;
    for (const cJSON *item = merges->child; room && item; item = item->next, rank++) {
        struct merge *merge = &bpe->merges[rank];
        room = merge_read(merge, item, &names, &joined);
        if (room && merge_is_sound(merge, vocab))
            map_put(&bpe->ranks, merge->pair, sizeof merge->pair, rank);
    }
    bytes_free(&joined);
    map_free(&names);
    return room;
}

/* In tiktoken's encoding any two tokens merge if their bytes are a third's, and the lowest id wins.
 * A merge's rank is therefore its result. */
bool bpe_init_ranked(struct bpe *bpe, const struct vocab *vocab)
{
    bpe->byte_level = bpe->whole_pieces = true;
    memset(bpe->bytes, UINT8_MAX, sizeof bpe->bytes);
    if (!map_init(&bpe->texts, vocab->count))
        return false;
    for (uint32_t id = 0; id < vocab->count; id++) {
        if (vocab->tokens[id].kind == TOKEN_SPECIAL)
            continue;
        map_put(&bpe->texts, vocab_bytes(vocab, id), vocab->tokens[id].size, id);
        if (vocab->tokens[id].size == 1)
            bpe->bytes[*vocab_bytes(vocab, id)] = id;
    }
    return true;
}

void bpe_free(struct bpe *bpe)
{
    map_free(&bpe->texts);
    map_free(&bpe->ranks);
    free(bpe->merges);
}

/* A piece as a linked list, with a heap of the merges that may apply. A candidate is a rank above
 * a position, so the least is the best merge, and of equals the leftmost. */
struct symbol {
    uint32_t id;
    uint32_t previous;
    uint32_t next;
    uint32_t start; /* in the text */
};

struct bpe_piece {
    const uint8_t *text;
    size_t size;
    struct symbol *symbols;
    uint32_t count;
    uint64_t *heap;
    size_t candidates;
};

static void heap_push(struct bpe_piece *piece, uint64_t candidate)
{
    size_t at = piece->candidates++;
    for (; at > 0 && piece->heap[(at - 1) / 2] > candidate; at = (at - 1) / 2)
        piece->heap[at] = piece->heap[(at - 1) / 2];
    piece->heap[at] = candidate;
}

static uint64_t heap_pop(struct bpe_piece *piece)
{
    uint64_t least = piece->heap[0];
    uint64_t last = piece->heap[--piece->candidates];
    size_t at = 0;
    for (size_t child = 1; child < piece->candidates; at = child, child = 2 * at + 1) {
        if (child + 1 < piece->candidates && piece->heap[child + 1] < piece->heap[child])
            child++;
        if (last <= piece->heap[child])
            break;
        piece->heap[at] = piece->heap[child];
    }
    piece->heap[at] = last;
    return least;
}

static uint32_t piece_rank(const struct bpe_piece *piece, const struct bpe *bpe, uint32_t at)
{
    if (at == NO_SYMBOL || piece->symbols[at].next == NO_SYMBOL)
        return MAP_MISSING;
    if (!bpe->merges) {
        uint32_t start = piece->symbols[at].start;
        uint32_t beyond = piece->symbols[piece->symbols[at].next].next;
        size_t end = beyond == NO_SYMBOL ? piece->size : piece->symbols[beyond].start;
        return map_get(&bpe->texts, piece->text + start, end - start);
    }
    uint32_t pair[] = {piece->symbols[at].id, piece->symbols[piece->symbols[at].next].id};
    return map_get(&bpe->ranks, pair, sizeof pair);
}

static void piece_offer(struct bpe_piece *piece, const struct bpe *bpe, uint32_t at)
{
    uint32_t rank = piece_rank(piece, bpe, at);
    if (rank != MAP_MISSING)
        heap_push(piece, (uint64_t)rank << 32 | at);
}

/* Starts from bytes, or from characters with bytes for those that have no token. */
static void piece_fill(struct bpe_piece *piece, const struct bpe *bpe, const uint8_t *text,
                       size_t size)
{
    for (size_t at = 0; at < size; piece->count++) {
        uint32_t character;
        size_t length = bpe->byte_level ? 0 : utf8_read(text + at, size - at, &character);
        uint32_t id = length > 0 ? map_get(&bpe->texts, text + at, length) : MAP_MISSING;
        if (id == MAP_MISSING) {
            id = bpe->bytes[text[at]];
            length = 1;
        }
        at += length;
        piece->symbols[piece->count] =
            (struct symbol){id, piece->count > 0 ? piece->count - 1 : NO_SYMBOL,
                            at < size ? piece->count + 1 : NO_SYMBOL, (uint32_t)(at - length)};
    }
}

static void piece_merge(struct bpe_piece *piece, const struct bpe *bpe)
{
    for (uint32_t at = 0; at < piece->count; at++)
        piece_offer(piece, bpe, at);
    while (piece->candidates > 0) {
        uint64_t candidate = heap_pop(piece);
        uint32_t at = (uint32_t)candidate;
        uint32_t rank = (uint32_t)(candidate >> 32);
        if (piece_rank(piece, bpe, at) != rank)
            continue;
        struct symbol *left = &piece->symbols[at];
        struct symbol *right = &piece->symbols[left->next];
        left->id = bpe->merges ? bpe->merges[rank].result : rank;
        left->next = right->next;
        right->next = NO_SYMBOL;
        if (left->next != NO_SYMBOL)
            piece->symbols[left->next].previous = at;
        piece_offer(piece, bpe, left->previous);
        piece_offer(piece, bpe, at);
    }
}

bool bpe_encode(const struct bpe *bpe, const uint8_t *text, size_t size, struct bytes *tokens)
{
    if (size == 0)
        return true;
    uint32_t whole = bpe->whole_pieces ? map_get(&bpe->texts, text, size) : MAP_MISSING;
    if (whole != MAP_MISSING)
        return bytes_append(tokens, &whole, sizeof whole);

    struct bpe_piece piece = {.text = text,
                              .size = size,
                              .symbols = calloc(size, sizeof *piece.symbols),
                              .heap = calloc(size * CANDIDATES_PER_SYMBOL, sizeof *piece.heap)};
    bool room = piece.symbols && piece.heap;
    if (room) {
        piece_fill(&piece, bpe, text, size);
        piece_merge(&piece, bpe);
    }
    for (uint32_t at = 0; room && at != NO_SYMBOL; at = piece.symbols[at].next)
        room = bytes_append(tokens, &piece.symbols[at].id, sizeof(uint32_t));
    free(piece.symbols);
    free(piece.heap);
    return room;
}
