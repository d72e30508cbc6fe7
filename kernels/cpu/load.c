#include "kernels/cpu/load.h"

#include "kernels/cpu/shortlist.h"
#include "kernels/cpu/tile.h"

/* A mask is dense if it allows this share of a sample of its words, in a row this long. */
#define DENSE_SHARE 0.4F
#define SAMPLED_WORDS 8
#define LOOSE_LENGTH (32 * TILE)

/* How many of the best tokens a dense mask may ban before the maxima are taken again, masked. */
#define LOOSE_TRIES 16

static lpsd_status load_view(struct view *view, const void *data, uint32_t type, uint32_t len,
                             bool probs, const uint32_t *mask)
{
    view->data = data;
    view->type = type;
    view->len = len;
    view->tiles = tiles_in(len);
    view->whole_tiles = len / TILE;
    view->zero_bans = probs;
    view->mask = mask;
    view->ids = NULL;
    view->penalties = NULL;
    view->allowed_share = 1;
    if (!view->ops->tile_max(view))
        return LPSD_ROW_BAD_VALUE;
    return view->best == -INFINITY ? LPSD_ROW_EMPTY : LPSD_ROW_OK;
}

static lpsd_status load_row(struct cpu_worker *worker, const struct row *row, uint32_t len,
                            const uint32_t *mask)
{
    return load_view(&worker->row, row->logits, row->type, len, row->probs, mask);
}

/* Lets the first `count` of worker->sparse_values stand for the row. */
static lpsd_status load_sparse(struct cpu_worker *worker, const struct row *row, uint32_t count)
{
    lpsd_status status =
        load_view(&worker->row, worker->sparse_values, LPSD_F32, count, row->probs, NULL);
    worker->row.ids = worker->sparse_ids;
    return status;
}

/* The share of tokens that a sample of the mask allows, or 0 if one of its words allows none. */
static float sampled_share(const uint32_t *mask, uint32_t len)
{
    uint32_t allowed = 0;
    for (uint32_t i = 0; i < SAMPLED_WORDS; i++) {
        uint32_t word = mask[i * (len / 32 / SAMPLED_WORDS)];
        if (word == 0)
            return 0;
        allowed += (uint32_t)__builtin_popcount(word);
    }
    return (float)allowed / (32 * SAMPLED_WORDS);
}

/* Under a dense mask it is cheaper to take the maxima of all tokens, as upper bounds, and to mask
 * only the tiles that matter. False if the mask is not dense, or bans a bad value or too many of
 * the best. */
static bool load_loosely(struct cpu_worker *worker, const struct row *row, const uint32_t *mask)
{
    struct view *view = &worker->row;
    float share = row->limit >= LOOSE_LENGTH ? sampled_share(mask, row->limit) : 0;
    if (share < DENSE_SHARE || load_row(worker, row, row->limit, NULL) != LPSD_ROW_OK)
        return false;
    view->mask = mask;
    view->allowed_share = share;
    /* Every weight depends on the best value, so the best maxima are mended until one stands. */
    for (int tries = 0; tries < LOOSE_TRIES && view->best > -INFINITY; tries++) {
        float buffer[TILE];
        view_live_tiles(view, view->best, worker->indices);
        uint32_t tile = worker->indices[0];
        float top = view->ops->top(view_tile(view, tile, buffer), TILE);
        if (!(top < view->best))
            return true;
        view->maxima[tile] = top;
        view->best = view->ops->top(view->maxima, view->tiles);
    }
    return false;
}

ALWAYS_INLINE void fetch_logits(const void *logits, uint32_t type, const uint32_t *ids,
                                uint32_t count, float *values)
{
    for (size_t i = 0; i < count; i++)
        values[i] = logit_at(logits, type, ids[i]);
}

static lpsd_status load_under_mask(struct cpu_worker *worker, const struct row *row,
                                   const uint32_t *mask, bool whole)
{
    if (!mask || whole)
        return load_row(worker, row, row->limit, mask);
    if (load_loosely(worker, row, mask))
        return LPSD_ROW_OK;
    /* Under a sparse mask it is cheaper to fetch the allowed tokens than their tiles. */
    uint32_t *ids = worker->sparse_ids;
    uint32_t count = worker->ops->list(mask, row->limit, row->limit / SPARSE_SHARE, ids);
    if (count == TOO_MANY)
        return load_row(worker, row, row->limit, mask);
    if (row->type == LPSD_F32) /* the usual type gets a loop with no branch on the type */
        fetch_logits(row->logits, LPSD_F32, ids, count, worker->sparse_values);
    else
        fetch_logits(row->logits, row->type, ids, count, worker->sparse_values);
    return load_sparse(worker, row, count);
}

const uint32_t *load_mask(struct cpu_worker *worker, const struct row *row)
{
    if (!row->mask || !row->grammar_mask)
        return row->mask ? row->mask : row->grammar_mask;
    for (uint32_t word = 0, words = mask_words(row->limit); word < words; word++)
        worker->mask[word] = row->mask[word] & row->grammar_mask[word];
    return worker->mask;
}

static const uint32_t *mask_with_stop_ids(struct cpu_worker *worker, const struct row *row)
{
    const uint32_t *mask = load_mask(worker, row);
    uint32_t *own = worker->mask;
    size_t bytes = mask_words(row->limit) * sizeof *mask;
    if (row->mask || row->grammar_mask)
        memmove(own, mask, bytes);
    else
        memset(own, 0xFF, bytes);
    for (uint32_t i = 0; i < row->stop_ids.len; i++) {
        uint64_t id = (uint64_t)list_id(&row->stop_ids, i);
        if (id < row->limit)
            own[id / 32] &= ~(1U << id % 32);
    }
    return own;
}

/* Penalties are filed by tile, so they need the `whole` row. */
static lpsd_status load_allowed(struct cpu_worker *worker, const struct row *row, bool whole)
{
    if (row->stop_ids.len > 0) {
        lpsd_status status = load_under_mask(worker, row, mask_with_stop_ids(worker, row), whole);
        if (status != LPSD_ROW_EMPTY)
            return status;
    }
    return load_under_mask(worker, row, load_mask(worker, row), whole);
}

lpsd_status load_adjusted(struct cpu_worker *worker, const struct task *task, const struct row *row)
{
    bool penalised = row_has_penalties(row);
    lpsd_status status =
        row->grammar_failed ? LPSD_ROW_CONSTRAINT_FAILED : load_allowed(worker, row, penalised);
    if (!penalised)
        return status;
    if (status == LPSD_ROW_OK) {
        uint32_t count = shortlist_make(worker, task, row);
        if (count != TOO_MANY)
            return load_sparse(worker, row, count);
    }
    if (!penalties_load(&worker->penalties, row, worker->indices))
        return LPSD_ROW_BAD_PARAM;
    if (status != LPSD_ROW_OK)
        return status;
    if (!penalties_attach(&worker->penalties, &worker->row))
        return LPSD_ROW_BAD_VALUE;
    return worker->row.best == -INFINITY ? LPSD_ROW_EMPTY : LPSD_ROW_OK;
}

lpsd_status load_masked(struct cpu_worker *worker, const struct row *row)
{
    return row_has_penalties(row) ? load_allowed(worker, row, false) : LPSD_ROW_OK;
}

lpsd_status load_raw(struct cpu_worker *worker, const struct row *row)
{
    const struct view *view = &worker->row;
    if (!view->penalties && !view->mask && !view->ids && view->len == row->valid_vocab)
        return LPSD_ROW_OK;
    lpsd_status status = load_row(worker, row, row->valid_vocab, NULL);
    if (status != LPSD_ROW_BAD_VALUE)
        return status;

    /* The row did not fail, so its bad values lie at banned tokens, where they count as -inf. */
    memset(worker->mask, 0, (size_t)view->tiles * TILE_WORDS * sizeof *worker->mask);
    for (uint32_t tile = 0; tile < view->tiles; tile++) {
        float buffer[TILE];
        const float *x = view_tile(view, tile, buffer);
        for (uint32_t at = 0; at < TILE; at++)
            worker->mask[tile * TILE_WORDS + at / 32] |= (uint32_t)(x[at] < INFINITY) << at % 32;
    }
    return load_row(worker, row, row->valid_vocab, worker->mask);
}

bool load_draft(struct cpu_worker *worker, const lpsd_array *probs, uint64_t index)
{
    const void *data = array_row(probs, index);
    return load_view(&worker->draft, data, probs->type, probs->cols, true, NULL) == LPSD_ROW_OK;
}
