#include "kernels/cpu/edits.h"

#define EDIT_ID_MASK (LPSD_MAX_VOCAB - 1U)

/* A history longer than the vocabulary divided by this is first reduced to a count for each id. */
#define TALLIED_SHARE 32

static inline void file_edit(struct edit *entries, struct edited_tile *tiles, uint32_t at,
                             uint32_t what, uint32_t amount)
{
    struct edited_tile *tile = &tiles[(what & EDIT_ID_MASK) / TILE];
    entries[at] = (struct edit){tile->first, what, amount};
    tile->first = at;
}

static bool load_biases(struct edits *edits, uint32_t *seen)
{
    const struct row row = *edits->row;
    struct edits filed = *edits;
    bias_begin(&row, seen);
    for (uint32_t i = 0; i < row.bias_ids.len; i++) {
        struct bias bias;
        if (!bias_read(&row, i, seen, &bias))
            return false;
        if (bias.id < row.limit)
            file_edit(filed.entries, filed.tiles, filed.end++, bias.id, float_bits(bias.value));
    }
    edits->end = edits->bias_end = filed.end;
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
                                            repeats_first ? EDIT_REPEATED : 0, !repeats_first};
        stretches[2 * i + 1] =
            (struct stretch){list_part(list, begin, both, row->history_len), EDIT_REPEATED, 1};
    }
}

static void file_stretch(struct edits *edits, struct stretch stretch)
{
    struct edits filed = *edits;
    uint64_t limit = edits->row->limit;
    for (uint32_t i = 0; i < stretch.list.len; i++) {
        uint64_t id = stretch_id(&stretch, i);
        if (id < limit)
            file_edit(filed.entries, filed.tiles, filed.end++, (uint32_t)id | stretch.repeated,
                      stretch.count);
    }
    edits->end = filed.end;
}

static void file_tallied(struct edits *edits, const struct stretch stretches[MOST_STRETCHES],
                         uint32_t *tallies)
{
    struct edit *entries = edits->entries;
    uint64_t limit = edits->row->limit;
    uint32_t end = edits->end;
    memset(tallies, 0, limit * sizeof *tallies);
    for (size_t s = 0; s < MOST_STRETCHES; s++) {
        const struct stretch stretch = stretches[s];
        for (uint32_t i = 0; i < stretch.list.len; i++) {
            uint64_t id = stretch_id(&stretch, i);
            /* Ids that are not counted come first, so a plain store will do for them. */
            if (id < limit)
                tallies[id] = stretch.count ? (tallies[id] | stretch.repeated) + 1 : EDIT_REPEATED;
        }
    }
    for (uint32_t id = 0; id < limit; id++) {
        entries[end].what = id;
        end += tallies[id] != 0;
    }
    for (uint32_t at = edits->end; at < end; at++) {
        uint32_t tally = tallies[entries[at].what];
        file_edit(entries, edits->tiles, at, entries[at].what | (tally & EDIT_REPEATED),
                  tally & ~EDIT_REPEATED);
    }
    edits->end = end;
}

bool edits_load(struct edits *edits, const struct row *row, uint32_t *scratch)
{
    edits->row = row;
    edits->end = 1;
    edits->slots = 0;
    memset(edits->tiles, 0, tiles_in(row->limit) * sizeof *edits->tiles);
    if (!load_biases(edits, scratch))
        return false;
    struct stretch stretches[MOST_STRETCHES];
    history_split(row, stretches);
    uint32_t seen = row->history_len - min_u32(row->repetition_from, row->count_from);
    if (seen > row->limit / TALLIED_SHARE)
        file_tallied(edits, stretches, scratch);
    else
        for (size_t s = 0; s < MOST_STRETCHES; s++)
            file_stretch(edits, stretches[s]);
    return true;
}

/* All that happens to one id. */
struct change {
    float bias;
    uint32_t count;
    uint32_t what;
};

static inline void change_add(struct change *change, const struct edits *edits, uint32_t at)
{
    const struct edit *edit = &edits->entries[at];
    if (at < edits->bias_end)
        change->bias = float_from_bits(edit->amount);
    else
        change->count += edit->amount;
    change->what |= edit->what;
}

static inline float change_apply(struct change change, const struct edits *edits, float logit)
{
    if (logit == -INFINITY)
        return logit;
    return row_adjust(edits->row, logit, change.bias, change.what & EDIT_REPEATED, change.count);
}

static void apply_chain(const struct edits *edits, uint32_t first, float *x)
{
    struct change changes[TILE];
    uint8_t places[TILE] = {0}; /* 1 + where each lane's change is */
    uint8_t distinct = 0;
    for (uint32_t at = first; at; at = edits->entries[at].next) {
        uint8_t *place = &places[edits->entries[at].what % TILE];
        if (!*place) {
            changes[distinct++] = (struct change){0, 0, 0};
            *place = distinct;
        }
        change_add(&changes[*place - 1], edits, at);
    }
    for (uint32_t i = 0; i < distinct; i++) {
        float *logit = &x[changes[i].what % TILE];
        *logit = change_apply(changes[i], edits, *logit);
    }
}

const float *edits_tile(const struct view *view, uint32_t tile)
{
    struct edits *edits = view->edits;
    struct edited_tile *state = &edits->tiles[tile];
    if (state->slot)
        return edits->values + (size_t)(state->slot - 1) * TILE;
    float *x = edits->values + (size_t)edits->slots * TILE;
    state->slot = ++edits->slots;
    view->path->read(view, tile, x);
    apply_chain(edits, state->first, x);
    return x;
}

/* The two ways to mend a tile's maximum. Each returns false if it is now NaN or +inf. */
static bool mend_by_rewriting(struct view *view, uint32_t tile)
{
    if (view->edits->tiles[tile].slot || view->maxima[tile] == -INFINITY)
        return true;
    view->maxima[tile] = view->path->top(edits_tile(view, tile), TILE);
    return view->maxima[tile] < INFINITY;
}

/* For a token that was below its tile's maximum, and so can only raise it. */
static bool mend_by_token(struct view *view, uint32_t id, float logit)
{
    const struct edits *edits = view->edits;
    if (view->mask && !(view->mask[id / 32] >> id % 32 & 1))
        return true;
    struct change change = {0, 0, 0};
    for (uint32_t at = edits->tiles[id / TILE].first; at; at = edits->entries[at].next)
        if ((edits->entries[at].what & EDIT_ID_MASK) == id)
            change_add(&change, edits, at);
    float value = change_apply(change, edits, logit);
    if (value > view->maxima[id / TILE])
        view->maxima[id / TILE] = value;
    return value < INFINITY;
}

bool edits_attach(struct edits *edits, struct view *view)
{
    bool penalties_lower = row_penalties_lower(edits->row);
    view->edits = edits;
    const struct edits filed = *edits;
    const struct view scanned = *view;
    for (uint32_t at = 1; at < filed.end; at++) {
        uint32_t id = filed.entries[at].what & EDIT_ID_MASK;
        float logit = logit_at(scanned.data, scanned.type, id);
        float maximum = scanned.maxima[id / TILE];
        /* A token that neither was nor can become its tile's best leaves the maximum alone. */
        if (!penalties_lower || logit >= maximum) {
            if (!mend_by_rewriting(view, id / TILE))
                return false;
        } else if (at < filed.bias_end &&
                   logit + float_from_bits(filed.entries[at].amount) > maximum) {
            if (!mend_by_token(view, id, logit))
                return false;
        }
    }
    view->best = view->path->top(view->maxima, view->tiles);
    return true;
}
