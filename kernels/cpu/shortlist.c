#include "kernels/cpu/shortlist.h"

#include "kernels/cpu/raiser.h"
#include "kernels/cpu/search.h"
#include "kernels/filters.h"

#define MOST_LISTED 1024
#define TABLE_SIZE 4096
/* Ids are screened by their tiles' maxima this many at a time, before any logit is fetched. */
#define SCREENED_TOGETHER 128

struct shortlist {
    float *values;
    uint32_t *ids;
    uint32_t len;
    uint32_t room;
    float threshold;
    uint32_t ties_end; /* from this id on, tokens that equal the threshold may be unlisted */
    float lowest;      /* no penalty raises a lower value to the threshold */
};

/* Sets a token's value, keeping the list in id order. False if there is no room. */
static bool shortlist_put(struct shortlist *list, uint32_t id, float value)
{
    uint32_t at = ids_below(list->ids, list->len, id);
    if (at == list->len || list->ids[at] != id) {
        if (list->len == list->room)
            return false;
        size_t after = list->len++ - at;
        memmove(list->values + at + 1, list->values + at, after * sizeof *list->values);
        memmove(list->ids + at + 1, list->ids + at, after * sizeof *list->ids);
    }
    list->values[at] = value;
    list->ids[at] = id;
    return true;
}

/* Of the biases from `from` up to `to`, keeps those whose tile reaches the threshold or may come
 * to. Returns how many, or TOO_MANY if one is bad. */
ALWAYS_INLINE uint32_t biases_near(const struct row *row, uint32_t from, uint32_t to,
                                   const float *maxima, float threshold, uint32_t *seen,
                                   struct token_bias *near)
{
    uint32_t count = 0;
    for (uint32_t i = from; i < to; i++) {
        struct token_bias bias;
        if (!bias_read(row, i, seen, &bias))
            return TOO_MANY;
        if (bias.id >= row->limit)
            continue;
        float maximum = maxima[bias.id / TILE];
        near[count] = bias;
        count += (uint32_t)(maximum >= threshold) | (uint32_t)(maximum + bias.value >= threshold);
    }
    return count;
}

static bool add_biases(struct shortlist *list, const struct row *row, const struct view *view,
                       uint32_t *seen)
{
    /* The usual types get a loop with no branch on the type. */
    struct row usual = *row;
    usual.bias_ids.type = LPSD_I32;
    usual.bias_values.type = LPSD_F32;
    bool is_usual = row->bias_ids.type == LPSD_I32 && row->bias_values.type == LPSD_F32;
    struct token_bias near[SCREENED_TOGETHER] = {0};
    for (uint32_t from = 0; from < row->bias_ids.len; from += SCREENED_TOGETHER) {
        uint32_t to = min_u32(from + SCREENED_TOGETHER, row->bias_ids.len);
        uint32_t count = is_usual
                             ? biases_near(&usual, from, to, view->maxima, list->lowest, seen, near)
                             : biases_near(row, from, to, view->maxima, list->lowest, seen, near);
        if (count == TOO_MANY)
            return false;
        for (uint32_t i = 0; i < count; i++) {
            uint32_t id = near[i].id;
            float logit = logit_at(row->logits, row->type, id);
            float value = logit + near[i].value;
            if ((logit >= list->threshold || value >= list->lowest) && view_allows(view, id) &&
                !shortlist_put(list, id, value))
                return false;
        }
    }
    return true;
}

/* Lists the history's tokens that penalties could raise to the threshold. `seen` marks the ids that
 * have been considered, the biased ones first. */
static bool add_raised(struct shortlist *list, const struct raiser *raiser, const struct view *view,
                       uint32_t *seen)
{
    struct stretch stretches[MOST_STRETCHES];
    history_split(&raiser->row, stretches);
    uint32_t near[SCREENED_TOGETHER];
    for (size_t s = 0; s < MOST_STRETCHES; s++) {
        const struct stretch stretch = stretches[s];
        for (uint32_t i = 0; i < stretch.list.len;) {
            uint32_t count = 0;
            for (uint32_t end = min_u32(i + SCREENED_TOGETHER, stretch.list.len); i < end; i++) {
                uint64_t id = stretch_id(&stretch, i);
                near[count] = (uint32_t)id;
                if (id < view->len)
                    count += view->maxima[id / TILE] >= list->lowest;
            }
            while (count-- > 0) {
                uint32_t id = near[count];
                float logit = logit_at(view->data, view->type, id);
                if (!(logit >= list->lowest) || seen[id / 32] >> id % 32 & 1)
                    continue;
                seen[id / 32] |= 1U << id % 32;
                if (raiser_bound(raiser, id, logit) >= list->threshold && view_allows(view, id) &&
                    !shortlist_put(list, id, logit))
                    return false;
            }
        }
    }
    return true;
}

/* The first index from `from` on whose id may be in the table. Most ids are not. */
static inline uint32_t next_suspect(struct id_list ids, uint32_t from, const uint16_t *table)
{
    if (ids.type != LPSD_I32)
        return from;
    const uint32_t *id = (const uint32_t *)ids.row + ids.start;
#pragma GCC unroll 4
    for (; from + 1 < ids.len; from++)
        if (__builtin_expect(table[id[from] % TABLE_SIZE], 0))
            break;
    return from;
}

static void add_penalties(struct shortlist *list, const struct row *row)
{
    /* An open hash table, in which each listed id has 1 + its index. */
    uint16_t table[TABLE_SIZE] = {0};
    uint32_t tallies[MOST_LISTED];
    const uint32_t *ids = list->ids;
    for (uint32_t at = 0; at < list->len; at++) {
        uint32_t slot = ids[at] % TABLE_SIZE;
        while (table[slot])
            slot = (slot + 1) % TABLE_SIZE;
        table[slot] = (uint16_t)(at + 1);
        tallies[at] = 0;
    }
    struct stretch stretches[MOST_STRETCHES];
    history_split(row, stretches);
    for (size_t s = 0; s < MOST_STRETCHES; s++) {
        const struct stretch stretch = stretches[s];
        for (uint32_t i = 0; i < stretch.list.len; i++) {
            i = next_suspect(stretch.list, i, table);
            uint64_t id = stretch_id(&stretch, i);
            for (uint64_t slot = id % TABLE_SIZE; table[slot]; slot = (slot + 1) % TABLE_SIZE) {
                uint32_t at = table[slot] - 1U;
                if (ids[at] == id) {
                    tallies[at] = (tallies[at] | stretch.repeated) + stretch.count;
                    break;
                }
            }
        }
    }
    for (uint32_t at = 0; at < list->len; at++)
        if (tallies[at] && list->values[at] != -INFINITY)
            list->values[at] = row_adjust(row, list->values[at], 0, tallies[at] & PENALTY_REPEATED,
                                          tallies[at] & ~PENALTY_REPEATED);
}

/* Lists the plain tokens from the threshold up. False if there is no room. If far more than `tried`
 * tiles reach it, they tie with it, and only the first ties are listed. */
static bool add_plain(struct shortlist *list, struct cpu_worker *worker, uint32_t tried)
{
    const struct view *view = &worker->row;
    uint32_t *tiles = worker->indices;
    uint32_t live = view_live_tiles(view, list->threshold, tiles);
    float rest = list->threshold;
    uint32_t len = 0;
    list->ties_end = view->len;
    if (live > 3 * tried) {
        for (; live > 1 && len < tried; live--, tiles++)
            len += view->ops->gather(view, tiles, 1, rest, worker->values + len, worker->ids + len);
        list->ties_end = *tiles * TILE;
        rest = float_above(rest);
        uint32_t above = 0;
        for (uint32_t i = 0; i < live; i++) {
            tiles[above] = tiles[i];
            above += view->maxima[tiles[i]] >= rest;
        }
        live = above;
    }
    len += view->ops->gather(view, tiles, live, rest, worker->values + len, worker->ids + len);
    if (len > list->room)
        return false;
    list->len = len;
    memcpy(list->values, worker->values, len * sizeof *list->values);
    memcpy(list->ids, worker->ids, len * sizeof *list->ids);
    return true;
}

/* Whether `k` of the adjusted list rank before every unlisted token, or there is none. */
static bool shortlist_suffices(const struct shortlist *list, const struct view *view, uint32_t k)
{
    uint32_t ahead = view->ops->count(list->values, list->len, list->threshold);
    if (list->ties_end == view->len)
        return list->threshold == LOWEST_VALUE || ahead >= k;
    for (uint32_t at = 0; at < list->len; at++)
        ahead -= list->ids[at] >= list->ties_end && list->values[at] == list->threshold;
    return ahead >= k;
}

uint32_t shortlist_make(struct cpu_worker *worker, const struct task *task, const struct row *row)
{
    const struct filter_plan plan = filter_plan_of(row);
    if (needs_whole_row(task, row, &plan))
        return TOO_MANY;
    const struct view *view = &worker->row;
    struct shortlist list = {.values = worker->sparse_values,
                             .ids = worker->sparse_ids,
                             .room = min_u32(MOST_LISTED, row->limit / SPARSE_SHARE)};
    bool raises = !row_penalties_lower(row);
    struct raiser raiser;
    if (raises)
        raiser_make(&raiser, row);
    uint32_t *seen = worker->indices;
    /* The spare tokens make up for those that penalties push out. */
    for (uint32_t tried = plan.top_k + plan.top_k / 8 + 2; tried <= view->tiles / 2; tried *= 4) {
        list.threshold =
            search_threshold(view->ops, view->maxima, view->tiles, tried, worker->work);
        list.lowest = raises ? raiser_lowest(&raiser, list.threshold) : list.threshold;
        if (!add_plain(&list, worker, tried))
            break;
        if (raises || row->bias_ids.len > 0)
            memset(seen, 0, mask_words(row->vocab) * sizeof *seen);
        if (!add_biases(&list, row, view, seen) ||
            (raises && !add_raised(&list, &raiser, view, seen)))
            break;
        add_penalties(&list, row);
        span_pad(list.values, list.len);
        if (shortlist_suffices(&list, view, plan.top_k))
            return list.len;
    }
    return TOO_MANY;
}
