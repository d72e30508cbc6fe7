/* Finds each tile's maximum. Every row needs this pass, and it is the only read of most tiles, so
 * the inside of a plain row has a loop of its own. */
#ifndef LPSD_CUDA_TILE_MAX_CUH
#define LPSD_CUDA_TILE_MAX_CUH

#include "kernels/cuda/device/sweep.cuh"

/* Loads of 16 bytes that a thread keeps in flight. The tiles that a warp so loads are a "run". */
constexpr uint32_t RUN_VECTORS = 4;
template <bool WIDE> constexpr uint32_t RUN_TILES = WIDE ? RUN_VECTORS / 2 : RUN_VECTORS;

/* Tiles [begin, end). */
struct Span {
    uint32_t begin, end;
};

/* The whole runs that need no checks of bounds, and nothing but a mask. */
template <bool WIDE> static INLINE Span inside_find()
{
    const View &view = shared().pass.view;
    uint32_t begin = view.skew > 0;
    uint32_t end = (view.limit + view.skew) / STEP;
    if (reader_make().special || view.tile_steps > 1 || end < begin)
        return {0, 0};
    return {begin, end - (end - begin) % RUN_TILES<WIDE>};
}

template <bool WIDE>
static INLINE void run_fetch(Fetched *fetched, const Reader &reader, int32_t first)
{
    const uint4 *vectors = group_address<WIDE>(reader, first);
    UNROLL
    for (uint32_t i = 0; i < RUN_TILES<WIDE>; i++) {
        const uint4 *own = vectors + i * WARP * (WIDE ? 2 : 1);
        fetched[i] = {{own[0], WIDE ? own[1] : uint4{}}, {UINT8_MAX, UINT8_MAX}};
    }
    if (!reader.mask)
        return;
    const uint8_t *bytes = bits_address(reader.mask, first);
    UNROLL
    for (uint32_t i = 0; i < RUN_TILES<WIDE>; i++)
        fetched[i].mask = {bytes[i * WARP], first & 7 ? bytes[i * WARP + 1] : 0U};
}

template <bool WIDE> static INLINE Span inside_tile_max()
{
    const Span inside = inside_find<WIDE>();
    constexpr uint32_t TILES = RUN_TILES<WIDE>;
    const Reader reader = reader_make();
    const Tiling tiling;
    uint32_t best = LEVEL_BANNED;
    for (uint32_t run = inside.begin + cluster_thread() / WARP * TILES; run < inside.end;
         run += cluster_threads() / WARP * TILES) {
        int32_t first = (int32_t)(run * STEP + tiling.lane_offset);
        Fetched fetched[TILES];
        run_fetch<WIDE>(fetched, reader, first);
        uint32_t own = 0;
        UNROLL
        for (uint32_t i = 0; i < TILES; i++) {
            float values[GROUP];
            group_widen<WIDE>(values, reader, fetched[i]);
            group_allow(values, bits_decode(fetched[i].mask, first));
            uint32_t level = warp_max(value_level(group_max(values)));
            best = larger(best, level);
            own = lane() == i ? level : own;
        }
        if (lane() < TILES)
            leader().tile_max[run + lane()] = own;
    }
    if (lane() == 0 && best > LEVEL_BANNED)
        atomicMax(&leader().best, best);
    return inside;
}

/* Visits the tiles that the loop above leaves out. */
struct MaxFinder {
    using Total = uint32_t;
    Span inside;

    INLINE bool wants(uint32_t tile)
    {
        return tile < inside.begin || tile >= inside.end;
    }

    INLINE void visit(const float *values, int32_t, Total &level)
    {
        level = larger(level, value_level(group_max(values)));
    }

    INLINE void finish(uint32_t tile, Total level)
    {
        level = warp_max(level);
        if (lane() == 0) {
            leader().tile_max[tile] = level;
            atomicMax(&leader().best, level);
        }
    }
};

NOINLINE void pass_tile_max()
{
    bool wide = shared().pass.view.type == LPSD_F32;
    MaxFinder finder = {wide ? inside_tile_max<true>() : inside_tile_max<false>()};
    sweep_view<2>(finder);
}

#endif
