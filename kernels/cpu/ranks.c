#include "kernels/cpu/ranks.h"

#include "kernels/cpu/tile.h"

/* Up to this many tokens are ranked sooner by a vector pass for each. */
#define RANKED_ALONE 16

/* The range of the tokens' values is cut into this many even buckets. */
#define BUCKETS 8192

/* Shell sort, since qsort may allocate. */
void rank_keys_sort(uint64_t *keys, uint32_t count)
{
    static const uint32_t gaps[] = {301, 132, 57, 23, 10, 4, 1};
    for (size_t g = 0; g < sizeof gaps / sizeof gaps[0]; g++) {
        for (uint32_t i = gaps[g]; i < count; i++) {
            uint64_t key = keys[i];
            uint32_t at = i;
            for (; at >= gaps[g] && keys[at - gaps[g]] < key; at -= gaps[g])
                keys[at] = keys[at - gaps[g]];
            keys[at] = key;
        }
    }
}

static uint32_t rank_alone(struct cpu_worker *worker, const struct view *view, uint64_t key)
{
    float value = rank_key_value(key);
    uint32_t index = rank_key_index(key);
    uint32_t rank = 1;
    uint32_t own = index / TILE;
    uint32_t live = view_live_tiles(view, value, worker->indices);
    for (uint32_t i = 0; i < live; i++) {
        uint32_t tile = worker->indices[i];
        float buffer[TILE];
        const float *x = view_tile(view, tile, buffer);
        rank += view->ops->count(x, TILE, tile < own ? value : float_above(value));
        for (uint32_t at = 0; tile == own && at < index % TILE; at++)
            rank += x[at] == value;
    }
    return rank;
}

/* Sorted keys, with an index that tells where the search for a value may start. */
struct ladder {
    uint64_t keys[2 * LPSD_MAX_LOGPROBS]; /* descending, and then zeros */
    uint16_t starts[BUCKETS];             /* how many keys lie in higher buckets */
    uint32_t reach;                       /* a power of two above the most keys in a bucket */
    float high;
    float scale;
};

/* Never rises with the value, whatever the rounding, and is in range for any. */
static inline uint32_t bucket_of(const struct ladder *ladder, float value)
{
    float depth = (ladder->high - value) * ladder->scale;
    depth = depth > 0 ? depth : 0;
    return (uint32_t)(int32_t)(depth < BUCKETS - 1 ? depth : BUCKETS - 1);
}

static void ladder_make(struct ladder *ladder, const uint64_t *keys, uint32_t count)
{
    memset(ladder, 0, sizeof *ladder);
    rank_keys_sort(memcpy(ladder->keys, keys, count * sizeof *keys), count);
    ladder->high = rank_key_value(ladder->keys[0]);
    ladder->scale =
        BUCKETS * 0.5F / (ladder->high / 2 - rank_key_value(ladder->keys[count - 1]) / 2 + 1e-30F);
    ladder->reach = 1;
    for (uint32_t bucket = 0, at = 0; bucket < BUCKETS; bucket++) {
        ladder->starts[bucket] = (uint16_t)at;
        while (at < count && bucket_of(ladder, rank_key_value(ladder->keys[at])) == bucket)
            at++;
        while (ladder->reach <= at - ladder->starts[bucket])
            ladder->reach *= 2;
    }
}

/* For each token from index `first` on, how many of the ladder's keys are at least its own. The
 * binary searches advance together and without branches, so that none waits for another. */
static void ladder_places(const struct ladder *ladder, const float *values, uint32_t first,
                          uint32_t len, uint32_t *places)
{
    uint64_t keys[TILE];
    for (uint32_t i = 0; i < len; i++) {
        keys[i] = rank_key(values[i], first + i);
        places[i] = ladder->starts[bucket_of(ladder, values[i])];
    }
    for (uint32_t step = ladder->reach / 2; step > 0; step /= 2)
        for (uint32_t i = 0; i < len; i++)
            places[i] += step & -(uint32_t)(ladder->keys[places[i] + step - 1] >= keys[i]);
}

static void ranks_in_one_pass(struct cpu_worker *worker, const struct view *view,
                              const uint64_t *keys, uint32_t count, uint32_t *ranks)
{
    struct ladder ladder;
    ladder_make(&ladder, keys, count);
    /* before[p] first counts the tokens that rank between the ladder's keys p - 1 and p. The
     * running sum then makes it all that rank before key p. */
    uint32_t before[LPSD_MAX_LOGPROBS + 1] = {0};
    uint32_t live = view_live_tiles(view, rank_key_value(ladder.keys[count - 1]), worker->indices);
    for (uint32_t i = 0; i < live; i++) {
        uint32_t tile = worker->indices[i];
        float buffer[TILE];
        uint32_t places[TILE];
        ladder_places(&ladder, view_tile(view, tile, buffer), tile * TILE, TILE, places);
        for (uint32_t at = 0; at < TILE; at++)
            before[places[at]]++;
    }
    for (uint32_t place = 1; place < count; place++)
        before[place] += before[place - 1];
    for (uint32_t i = 0; i < count; i++) {
        float value = rank_key_value(keys[i]);
        uint32_t place;
        ladder_places(&ladder, &value, rank_key_index(keys[i]), 1, &place);
        ranks[i] = 1 + before[place - 1];
    }
}

void ranks_find(struct cpu_worker *worker, const struct view *view, const uint64_t *keys,
                uint32_t count, uint32_t *ranks)
{
    if (count > RANKED_ALONE)
        ranks_in_one_pass(worker, view, keys, count, ranks);
    else
        for (uint32_t i = 0; i < count; i++)
            ranks[i] = rank_alone(worker, view, keys[i]);
}
