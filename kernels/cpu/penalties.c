#include "kernels/cpu/penalties.h"

#define PENALTY_ID_MASK (LPSD_MAX_VOCAB - 1U)

/* In an entry's `what`: a sequence bias raises the token. */
#define PENALTY_RAISED (1U << 30)

/* A history longer than the vocabulary divided by this is first reduced to a count for each id. */
#define TALLIED_SHARE 8

static inline void file_penalty(struct penalty *entries, struct penalised_tile *tiles, uint32_t at,
                                uint32_t what, uint32_t amount)
{
    struct penalised_tile *tile = &tiles[(what & PENALTY_ID_MASK) / TILE];
    entries[at] = (struct penalty){tile->first, what, amount};
    tile->first = at;
}

static bool load_biases(struct penalties *penalties, uint32_t *seen)
{
    const struct row row = *penalties->row;
    struct penalties filed = *penalties;
    if (row.bias_ids.len > 0)
        memset(seen, 0, mask_words(row.vocab) * sizeof *seen);
    for (uint32_t i = 0; i < row.bias_ids.len; i++) {
        struct token_bias bias;
        if (!bias_read(&row, i, seen, &bias))
            return false;
        if (bias.id < row.limit)
            file_penalty(filed.entries, filed.tiles, filed.end++, bias.id, float_bits(bias.value));
    }
    penalties->end = penalties->bias_end = filed.end;
    return true;
}

/* The part of a list from `from` up to `to`, where the list begins at `begin`. */
static struct id_list list_part(struct id_list list, uint32_t begin, uint32_t from, uint32_t to)
{
    uint32_t first = from > begin ? min_u32(from - begin, list.len) : 0;
    uint32_t last = to > begin ? min_u32(to - begin, list.len) : 0;
    list.start += first;
    list.len = last - first;
    return list;
}

void history_split(const struct row *row, struct stretch stretches[MOST_STRETCHES])
{
    bool repeats_first = row->repetition_from < row->count_from;
    uint32_t first = repeats_first ? row->repetition_from : row->count_from;
    uint32_t both = repeats_first ? row->count_from : row->repetition_from;
    for (size_t i = 0; i < 2; i++) {
        struct id_list list = i ? row->drafts : row->history;
        uint32_t begin = i ? row->history.len : 0;
        stretches[2 * i] = (struct stretch){list_part(list, begin, first, both),
                                            repeats_first ? PENALTY_REPEATED : 0, !repeats_first};
        stretches[2 * i + 1] =
            (struct stretch){list_part(list, begin, both, row->history_len), PENALTY_REPEATED, 1};
    }
}

static void file_stretch(struct penalties *penalties, struct stretch stretch)
{
    struct penalties filed = *penalties;
    uint64_t limit = penalties->row->limit;
    for (uint32_t i = 0; i < stretch.list.len; i++) {
        uint64_t id = stretch_id(&stretch, i);
        if (id < limit)
            file_penalty(filed.entries, filed.tiles, filed.end++, (uint32_t)id | stretch.repeated,
                         stretch.count);
    }
    penalties->end = filed.end;
}

static void file_tallied(struct penalties *penalties,
                         const struct stretch stretches[MOST_STRETCHES], uint32_t *tallies)
{
    struct penalty *entries = penalties->entries;
    uint64_t limit = penalties->row->limit;
    uint32_t end = penalties->end;
    memset(tallies, 0, limit * sizeof *tallies);
    for (size_t s = 0; s < MOST_STRETCHES; s++) {
        const struct stretch stretch = stretches[s];
        for (uint32_t i = 0; i < stretch.list.len; i++) {
            uint64_t id = stretch_id(&stretch, i);
            /* Ids that are not counted come first, so a plain store will do for them. */
            if (id < limit)
                tallies[id] =
                    stretch.count ? (tallies[id] | stretch.repeated) + 1 : PENALTY_REPEATED;
        }
    }
    for (uint32_t id = 0; id < limit; id++) {
        entries[end].what = id;
        end += tallies[id] != 0;
    }
    for (uint32_t at = penalties->end; at < end; at++) {
        uint32_t tally = tallies[entries[at].what];
        file_penalty(entries, penalties->tiles, at, entries[at].what | (tally & PENALTY_REPEATED),
                     tally & ~PENALTY_REPEATED);
    }
    penalties->end = end;
}

/* An entry makes sure that its token is adjusted, and the row holds the amounts. */
static void file_terms(struct penalties *penalties)
{
    const struct row *row = penalties->row;
    for (uint32_t word = 0; word < mask_words(row->limit); word++) {
        for (uint32_t bits = row->termed[word]; bits; bits &= bits - 1) {
            uint32_t id = word * 32 + (uint32_t)__builtin_ctz(bits);
            bool raised = !(float_from_bits(row->terms[id].bias) <= 0);
            file_penalty(penalties->entries, penalties->tiles, penalties->end++,
                         id | (raised ? PENALTY_RAISED : 0), 0);
        }
    }
}

bool penalties_load(struct penalties *penalties, const struct row *row, uint32_t *scratch)
{
    penalties->row = row;
    penalties->end = 1;
    penalties->slots = 0;
    memset(penalties->tiles, 0, tiles_in(row->limit) * sizeof *penalties->tiles);
    if (!load_biases(penalties, scratch))
        return false;
    if (row->termed)
        file_terms(penalties);
    struct stretch stretches[MOST_STRETCHES];
    history_split(row, stretches);
    uint32_t seen = row->history_len - min_u32(row->repetition_from, row->count_from);
    if (seen > row->limit / TALLIED_SHARE)
        file_tallied(penalties, stretches, scratch);
    else
        for (size_t s = 0; s < MOST_STRETCHES; s++)
            file_stretch(penalties, stretches[s]);
    return true;
}

/* All that happens to one id. */
struct token_change {
    float bias;
    uint32_t count;
    uint32_t what;
};

static inline void change_add(struct token_change *change, const struct penalties *penalties,
                              uint32_t at)
{
    const struct penalty *penalty = &penalties->entries[at];
    if (at < penalties->bias_end)
        change->bias = float_from_bits(penalty->amount);
    else
        change->count += penalty->amount;
    change->what |= penalty->what;
}

static inline float change_apply(struct token_change change, const struct penalties *penalties,
                                 float logit)
{
    if (logit == -INFINITY)
        return logit;
    return row_adjust_token(penalties->row, change.what & PENALTY_ID_MASK, logit, change.bias,
                            change.what & PENALTY_REPEATED, change.count);
}

static void apply_chain(const struct penalties *penalties, uint32_t first, float *x)
{
    struct token_change changes[TILE];
    uint8_t places[TILE] = {0}; /* 1 + where each lane's change is */
    uint8_t distinct = 0;
    for (uint32_t at = first; at; at = penalties->entries[at].next) {
        uint8_t *place = &places[penalties->entries[at].what % TILE];
        if (!*place) {
            changes[distinct++] = (struct token_change){0, 0, 0};
            *place = distinct;
        }
        change_add(&changes[*place - 1], penalties, at);
    }
    for (uint32_t i = 0; i < distinct; i++) {
        float *logit = &x[changes[i].what % TILE];
        *logit = change_apply(changes[i], penalties, *logit);
    }
}

const float *penalties_tile(const struct view *view, uint32_t tile)
{
    struct penalties *penalties = view->penalties;
    struct penalised_tile *state = &penalties->tiles[tile];
    if (state->slot)
        return penalties->values + (size_t)(state->slot - 1) * TILE;
    float *x = penalties->values + (size_t)penalties->slots * TILE;
    state->slot = ++penalties->slots;
    view->ops->read(view, tile, x);
    apply_chain(penalties, state->first, x);
    return x;
}

/* The two ways to mend a tile's maximum. Each returns false if it is now NaN or +inf. */
static bool mend_by_rewriting(struct view *view, uint32_t tile)
{
    if (view->penalties->tiles[tile].slot || view->maxima[tile] == -INFINITY)
        return true;
    view->maxima[tile] = view->ops->top(penalties_tile(view, tile), TILE);
    return view->maxima[tile] < INFINITY;
}

/* For a token that was below its tile's maximum, and so can only raise it. */
static bool mend_by_token(struct view *view, uint32_t id, float logit)
{
    const struct penalties *penalties = view->penalties;
    if (!view_allows(view, id))
        return true;
    struct token_change change = {0, 0, 0};
    for (uint32_t at = penalties->tiles[id / TILE].first; at; at = penalties->entries[at].next)
        if ((penalties->entries[at].what & PENALTY_ID_MASK) == id)
            change_add(&change, penalties, at);
    float value = change_apply(change, penalties, logit);
    if (value > view->maxima[id / TILE])
        view->maxima[id / TILE] = value;
    return value < INFINITY;
}

bool penalties_attach(struct penalties *penalties, struct view *view)
{
    bool penalties_lower = row_penalties_lower(penalties->row);
    const struct row raising = row_raising(penalties->row);
    view->penalties = penalties;
    const struct penalties filed = *penalties;
    const struct view loaded = *view;
    for (uint32_t at = 1; at < filed.end; at++) {
        uint32_t id = filed.entries[at].what & PENALTY_ID_MASK;
        float logit = logit_at(loaded.data, loaded.type, id);
        float maximum = loaded.maxima[id / TILE];
        bool may_rise =
            !penalties_lower &&
            (at < filed.bias_end || raised(&raising, logit, raising.history_len) > maximum);
        /* A token that neither was nor can become its tile's best leaves the maximum alone. */
        if (may_rise || logit >= maximum || filed.entries[at].what & PENALTY_RAISED) {
            if (!mend_by_rewriting(view, id / TILE))
                return false;
        } else if (at < filed.bias_end &&
                   logit + float_from_bits(filed.entries[at].amount) > maximum) {
            if (!mend_by_token(view, id, logit))
                return false;
        }
    }
    view->best = view->ops->top(view->maxima, view->tiles);
    return true;
}
