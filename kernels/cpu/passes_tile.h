/* Reads a view's tiles as floats, whatever their type and mask. Part of passes.c. */
#ifndef LPSD_CPU_PASSES_TILE_H
#define LPSD_CPU_PASSES_TILE_H

#include "kernels/cpu/tile.h"
#include "kernels/cpu/vec/vec.h"

/* How a view's values are stored. A pass is compiled once for each layout of logits. */
struct tile_layout {
    lpsd_type type;
    bool masked;
    bool zero_bans;
};

#define BY_MASK(pass, view, type, ...)                                               \
    ((view)->mask ? pass(view, (struct tile_layout){type, true, false}, __VA_ARGS__) \
                  : pass(view, (struct tile_layout){type, false, false}, __VA_ARGS__))
#define BY_LAYOUT(pass, view, ...)                                           \
    ((view)->zero_bans          ? pass(view, layout_of(view), __VA_ARGS__)   \
     : (view)->type == LPSD_F32 ? BY_MASK(pass, view, LPSD_F32, __VA_ARGS__) \
     : (view)->type == LPSD_F16 ? BY_MASK(pass, view, LPSD_F16, __VA_ARGS__) \
                                : BY_MASK(pass, view, LPSD_BF16, __VA_ARGS__))

static inline struct tile_layout layout_of(const struct view *view)
{
    return (struct tile_layout){view->type, view->mask != NULL, view->zero_bans};
}

/* A whole tile where it lies. */
struct tile {
    const char *data;
    const uint32_t *mask;
    struct tile_layout layout;
};

SPECIALISED struct tile tile_at(const struct view *view, struct tile_layout layout, size_t index)
{
    return (struct tile){(const char *)view->data + index * TILE * lpsd_type_size(layout.type),
                         layout.masked ? view->mask + index * TILE_WORDS : NULL, layout};
}

SPECIALISED struct tile tile_of_floats(const float *x)
{
    return (struct tile){(const char *)x, NULL, {LPSD_F32, false, false}};
}

/* The rest of a tile, from the 32 tokens of one mask word on. */
SPECIALISED struct tile tile_from_word(struct tile tile, size_t word)
{
    return (struct tile){tile.data + word * 32 * lpsd_type_size(tile.layout.type),
                         tile.layout.masked ? tile.mask + word : NULL, tile.layout};
}

/* Zero becomes -inf, and a negative probability NaN. */
static inline vec vec_from_probs(vec x)
{
    vec other = vec_select_ge(x, vec_splat(0), vec_splat(-INFINITY), vec_splat(NAN));
    return vec_select_ge(x, vec_splat(FLT_TRUE_MIN), x, other);
}

SPECIALISED vec tile_vec(struct tile tile, int at)
{
    vec x = tile.layout.type == LPSD_F32   ? vec_load((const float *)tile.data + at)
            : tile.layout.type == LPSD_F16 ? vec_load_f16((const uint16_t *)tile.data + at)
                                           : vec_load_bf16((const uint16_t *)tile.data + at);
    if (tile.layout.zero_bans)
        x = vec_from_probs(x);
    return tile.layout.masked ? vec_allow(x, tile.mask + at / 32, at % 32) : x;
}

SPECIALISED bool layout_is_plain(struct tile_layout layout)
{
    return !layout.masked && !layout.zero_bans;
}

/* tile_vec for a sum, to which the order of the values means nothing. A pair of bf16 is then one
 * float as it lies, once its low half is cleared, and another once shifted. */
SPECIALISED vec tile_vec_unordered(struct tile tile, int at)
{
    if (tile.layout.type != LPSD_BF16 || !layout_is_plain(tile.layout))
        return tile_vec(tile, at);
    ivec pairs = vec_bits(vec_load((const uint16_t *)tile.data + (at & ~LANES)));
    return vec_from_bits(at & LANES ? pairs & 0xFFFF0000U : pairs << 16);
}

SPECIALISED bool tile_banned(struct tile tile)
{
    return tile.layout.masked && (tile.mask[0] | tile.mask[1] | tile.mask[2] | tile.mask[3]) == 0;
}

SPECIALISED void read_whole(const struct view *view, struct tile_layout layout, uint32_t index,
                            float *out)
{
    struct tile tile = tile_at(view, layout, index);
    UNROLLED
    for (int at = 0; at < TILE; at += LANES)
        vec_store(out + at, tile_vec(tile, at));
}

/* The last tile may end early, and so may its mask. */
static inline void read_partial(const struct view *view, uint32_t index, float *out)
{
    uint32_t len = view_tile_len(view, index);
    size_t size = lpsd_type_size(view->type);
    float data[TILE + LANES];
    uint32_t mask[TILE_WORDS] = {0};
    memcpy(data, (const char *)view->data + (size_t)index * TILE * size, len * size);
    vec_store((char *)data + len * size, vec_splat(0));
    for (uint32_t word = 0; word * 32 < len; word++) {
        uint32_t inside = len - word * 32 >= 32 ? ~0U : (1U << len % 32) - 1;
        mask[word] = inside & (view->mask ? view->mask[index * TILE_WORDS + word] : ~0U);
    }
    struct tile tile = {(const char *)data, mask, {view->type, true, view->zero_bans}};
    UNROLLED
    for (int at = 0; at < TILE; at += LANES)
        vec_store(out + at, vec_splat(-INFINITY));
    for (int at = 0; at < (int)len; at += LANES)
        vec_store(out + at, tile_vec(tile, at));
}

static inline void view_read(const struct view *view, uint32_t index, float *out)
{
    if (index < view->whole_tiles)
        BY_LAYOUT(read_whole, view, index, out);
    else
        read_partial(view, index, out);
}

#endif
