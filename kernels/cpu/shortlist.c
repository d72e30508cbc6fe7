#include "kernels/cpu/shortlist.h"

#include "kernels/cpu/search.h"

#define MOST_LISTED 1024
#define TABLE_SIZE 4096
#define BIAS_BATCH 128

struct shortlist {
    float *values;
    uint32_t *ids;
    uint32_t len;
    uint32_t room;
    float floor;
};

static uint32_t tokens_needed(const struct row *row)
{
    return row_greedy(row) ? 1 : row->top_k;
}

/* The spare ones make up for those that penalties push out. */
static uint32_t tokens_tried(const struct row *row)
{
    return tokens_needed(row) + tokens_needed(row) / 8 + 2;
}

bool shortlist_suits(const struct row *row)
{
    bool needs_whole_weight = !row_greedy(row) && row->top_p < 1 && row->order == LPSD_ORDER_JOINT;
    bool needs_whole_row = row->logprobs >= 0 && row->logprobs_mode == LPSD_LOGPROBS_SCALED;
    return tokens_needed(row) > 0 && tokens_tried(row) <= row->limit / TILE / 2 &&
           row_penalties_lower(row) && !needs_whole_weight && !needs_whole_row;
}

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

/* Of the biases from `from` up to `to`, keeps those whose tile reaches the floor or may come to.
 * Returns how many, or TOO_MANY if one is bad. */
ALWAYS_INLINE uint32_t biases_near(const struct row *row, uint32_t from, uint32_t to,
                                   const float *maxima, float floor, uint32_t *seen,
                                   struct bias *near)
{
    uint32_t count = 0;
    for (uint32_t i = from; i < to; i++) {
        struct bias bias;
        if (!bias_read(row, i, seen, &bias))
            return TOO_MANY;
        if (bias.id >= row->limit)
            continue;
        float maximum = maxima[bias.id / TILE];
        near[count] = bias;
        count += (uint32_t)(maximum >= floor) | (uint32_t)(maximum + bias.value >= floor);
    }
    return count;
}

static bool add_biases(struct shortlist *list, const struct row *row, const struct view *view,
                       uint32_t *seen)
{
    /* The usual types earn a loop without the choice of type. */
    struct row usual = *row;
    usual.bias_ids.type = LPSD_I32;
    usual.bias_values.type = LPSD_F32;
    bool is_usual = row->bias_ids.type == LPSD_I32 && row->bias_values.type == LPSD_F32;
    struct bias near[BIAS_BATCH] = {0};
    bias_begin(row, seen);
    for (uint32_t from = 0; from < row->bias_ids.len; from += BIAS_BATCH) {
        uint32_t to = min_u32(from + BIAS_BATCH, row->bias_ids.len);
        uint32_t count = is_usual
                             ? biases_near(&usual, from, to, view->maxima, list->floor, seen, near)
                             : biases_near(row, from, to, view->maxima, list->floor, seen, near);
        if (count == TOO_MANY)
            return false;
        for (uint32_t i = 0; i < count; i++) {
            uint32_t id = near[i].id;
            float logit = logit_at(row->logits, row->type, id);
            float value = logit + near[i].value;
            bool allowed = !view->mask || view->mask[id / 32] >> id % 32 & 1;
            if ((logit >= list->floor || value >= list->floor) && allowed &&
                !shortlist_put(list, id, value))
                return false;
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
            list->values[at] = row_adjust(row, list->values[at], 0, tallies[at] & EDIT_REPEATED,
                                          tallies[at] & ~EDIT_REPEATED);
}

uint32_t shortlist_make(struct cpu_worker *worker, const struct row *row)
{
    const struct view *view = &worker->row;
    const struct cpu_path *path = worker->path;
    struct shortlist list = {worker->sparse_values, worker->sparse_ids, 0,
                             min_u32(MOST_LISTED, row->limit / SPARSE_SHARE), 0};
    for (uint32_t tried = tokens_tried(row); tried <= view->tiles / 2; tried *= 4) {
        list.floor = search_floor(path, view->maxima, view->tiles, tried, worker->work);
        uint32_t live = view_live_tiles(view, list.floor, worker->indices);
        list.len =
            path->gather(view, worker->indices, live, list.floor, worker->values, worker->ids);
        if (list.len > list.room)
            break;
        memcpy(list.values, worker->values, list.len * sizeof *list.values);
        memcpy(list.ids, worker->ids, list.len * sizeof *list.ids);
        if (!add_biases(&list, row, view, worker->indices))
            break;
        add_penalties(&list, row);
        span_pad(list.values, list.len);
        /* No token outside the list can have reached the floor. */
        if (list.floor == LOWEST_VALUE ||
            path->count(list.values, list.len, list.floor) >= tokens_needed(row))
            return list.len;
    }
    return TOO_MANY;
}
