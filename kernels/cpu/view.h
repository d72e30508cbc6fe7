/* A sequence of values in id order, cut into tiles: a row as its masks and penalties leave it, or
 * a list of the tokens that are still in the running. Every pass reads through a view. */
#ifndef LPSD_CPU_VIEW_H
#define LPSD_CPU_VIEW_H

#include "kernels/race.h"

#define ALWAYS_INLINE static inline __attribute__((always_inline))

#define TILE 128
#define TILE_WORDS (TILE / 32)
#define LOWEST_VALUE (-FLT_MAX)

/* A "span" is an array of floats whose length is padded with -inf to a multiple of this. */
#define SPAN_ALIGN 32

/* What listing a mask gives if the mask is not sparse. */
#define TOO_MANY UINT32_MAX

/* A search sorts a span this short, and partitions a longer one. */
#define MOST_SORTED 64

/* weigh_roughly takes tiles whose tokens weigh at most 2^-ROUGH_BITS_BELOW of the best. The
 * temperature and best * scale must be within ROUGH_REACH of 0, or rounding would break its bounds.
 */
#define ROUGH_BITS_BELOW 10
#define ROUGH_REACH 1024

/* For a tile's rough weight r:  r <= exact weight <= r + r / ROUGH_SHARE + 2 * ROUGH_MARGIN. */
#define ROUGH_SHARE 60
#define ROUGH_MARGIN 4096U

struct cpu_ops;
struct penalties;

/* How some values lie about a pivot. */
struct split {
    float pivot;
    uint32_t greater;
    uint32_t equal;
    uint32_t lesser; /* counting only those that were asked for */
};

/* A token of a view. The index is the view's length if there is none. */
struct winner {
    uint32_t index;
    float value;
};

struct view {
    const struct cpu_ops *ops;
    const void *data;
    uint32_t type;
    uint32_t len;
    uint32_t tiles;
    uint32_t whole_tiles;        /* those that can be read to their end */
    bool zero_bans;              /* the data is probabilities, as the caller wrote them */
    const uint32_t *mask;        /* or NULL */
    const uint32_t *ids;         /* NULL where an index is an id */
    struct penalties *penalties; /* or NULL */

    /* A trimmed view hides the values below `threshold`, and those equal to it from `ties_end` on.
     */
    bool trimmed;
    float threshold;
    uint32_t ties_end;

    /* Under a dense mask the maxima are taken over banned tokens too. Such a maximum is "loose":
     * only an upper bound. About this share of them are exact. The share is estimated, so under a
     * mask even 1 does not prove that none is loose. */
    float allowed_share;
    float best;     /* never loose */
    float *maxima;  /* a span of each tile's greatest value */
    uint64_t *sums; /* each tile's weight, once weighed */
};

/* The passes over memory, compiled once for each instruction set. */
struct cpu_ops {
    const char *name;

    /* Fills maxima and best, ignoring penalties. False if an allowed value is NaN or +inf. */
    bool (*tile_max)(struct view *view);
    /* One tile, ignoring penalties, with -inf for each banned token. */
    void (*read)(const struct view *view, uint32_t tile, float *out);
    /* Fills the sums of the named tiles and returns their total. */
    uint64_t (*weigh)(const struct view *view, const uint32_t *tiles, uint32_t count,
                      const struct weigher *weigher);
    /* The same for light tiles of logits, but each sum is only a rough weight. */
    uint64_t (*weigh_roughly)(const struct view *view, const uint32_t *tiles, uint32_t count,
                              const struct weigher *weigher);
    /* Lists the named tiles' values from `threshold` up, with their ids, and returns how many. The
     * output may be the view's own list. */
    uint32_t (*gather)(const struct view *view, const uint32_t *tiles, uint32_t count,
                       float threshold, float *values, uint32_t *ids);
    /* Counts the named tiles' values about a pivot. The lesser from `low` up go to a span. */
    struct split (*split)(const struct view *view, const uint32_t *tiles, uint32_t count, float low,
                          float pivot, float *out);
    /* The winner of the race. The last three are scratch, with room for TILE more than the groups.
     */
    struct winner (*race)(const struct view *view, const struct race *race, float *noises,
                          float *bounds, uint32_t *tiles);

    /* Of a span. top gives NaN if it holds one. */
    float (*top)(const float *x, uint32_t len);
    uint32_t (*count)(const float *x, uint32_t len, float threshold);
    uint64_t (*mass)(const float *x, uint32_t len, const struct weigher *weigher, float threshold);
    /* Copies the values in [low, high] to a span, which may be x, and returns how many. */
    uint32_t (*pick)(const float *x, uint32_t len, float low, float high, float *out);
    /* As pick, but lists their indices. */
    uint32_t (*locate)(const float *x, uint32_t len, float low, float high, uint32_t *indices);
    /* Copies to `out`, which may be x, with -inf for the values below `threshold`. */
    void (*strike)(const float *x, uint32_t len, float threshold, float *out);
    /* Copies at most MOST_SORTED values to another span, in descending order. */
    void (*sort)(const float *x, uint32_t len, float *out);
    /* Of at most a tile. */
    void (*weights)(const float *x, uint32_t len, const struct weigher *weigher, uint64_t *out);

    /* Lists the ids below `len` that a sparse mask allows, writing at most `most` + 2. */
    uint32_t (*list)(const uint32_t *mask, uint32_t len, uint32_t most, uint32_t *ids);
    /* Writes `bits` over each of `len` logits whose bit in `mask` is 0. */
    void (*ban)(void *logits, uint32_t type, uint32_t len, const uint32_t *mask, uint32_t bits);
};

extern const struct cpu_ops cpu_ops_scalar, cpu_ops_avx2, cpu_ops_avx512, cpu_ops_neon;

static inline uint32_t tiles_in(uint32_t len)
{
    return (len + TILE - 1) / TILE;
}

static inline void span_pad(float *x, uint32_t len)
{
    float *end = x + len;
#pragma GCC unroll 32
    for (size_t i = 0; i < SPAN_ALIGN; i++)
        end[i] = -INFINITY;
}

static inline float float_above(float value)
{
    return float_from_key(float_key(value) + 1);
}

static inline float float_below(float value)
{
    return float_from_key(float_key(value) - 1);
}

static inline uint32_t view_tile_len(const struct view *view, uint32_t tile)
{
    return min_u32(TILE, view->len - tile * TILE);
}

static inline uint32_t view_id(const struct view *view, uint32_t index)
{
    return view->ids ? view->ids[index] : index;
}

static inline bool view_allows(const struct view *view, uint32_t index)
{
    return !view->mask || view->mask[index / 32] >> index % 32 & 1;
}

/* Hides more of a view, and never less. The maxima stay as they are. */
static inline void view_trim(struct view *view, float threshold, uint32_t ties_end)
{
    if (view->trimmed && (threshold < view->threshold ||
                          (threshold == view->threshold && ties_end > view->ties_end)))
        return;
    view->trimmed = true;
    view->threshold = threshold;
    view->ties_end = ties_end;
}

/* How many of some ascending ids lie below `id`. */
static inline uint32_t ids_below(const uint32_t *ids, uint32_t len, int64_t id)
{
    uint32_t low = 0;
    while (low < len) {
        uint32_t middle = low + (len - low) / 2;
        if (ids[middle] < id)
            low = middle + 1;
        else
            len = middle;
    }
    return low;
}

/* Where a view holds an id, or view->len. */
static inline uint32_t view_index(const struct view *view, int64_t id)
{
    if (!view->ids)
        return id >= 0 && id < view->len ? (uint32_t)id : view->len;
    uint32_t at = ids_below(view->ids, view->len, id);
    return at < view->len && view->ids[at] == id ? at : view->len;
}

/* The index of the first entry whose running sum exceeds `*target`, which then becomes the rest
 * within that entry. Returns `count` if there is none. */
static inline uint32_t walk_sums(const uint64_t *sums, uint32_t count, uint64_t *target)
{
    enum {
        STRIDE = 16
    };
    uint64_t rest = *target;
    uint32_t at = 0;
    for (; at + STRIDE <= count; at += STRIDE) {
        uint64_t group = 0;
        for (uint32_t i = 0; i < STRIDE; i++)
            group += sums[(size_t)at + i];
        if (rest < group)
            break;
        rest -= group;
    }
    for (; at < count && rest >= sums[at]; at++)
        rest -= sums[at];
    *target = rest;
    return at;
}

/* Lists the tiles that hold a value from `threshold` up. */
static inline uint32_t view_live_tiles(const struct view *view, float threshold, uint32_t *tiles)
{
    /* A row that changed under us may have a best of -inf, which the span's padding reaches. */
    threshold = threshold > LOWEST_VALUE ? threshold : LOWEST_VALUE;
    uint32_t count = view->ops->locate(view->maxima, view->tiles, threshold, FLT_MAX, tiles);
    /* Loose maxima were taken without the mask, whose words would now miss the cache one by one. */
    for (uint32_t i = 0; view->allowed_share < 1 && view->mask && i < count; i++)
        __builtin_prefetch(view->mask + (size_t)tiles[i] * TILE_WORDS);
    return count;
}

#endif
