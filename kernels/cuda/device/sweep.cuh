/* Deals a view's tiles out to the cluster's warps, and shows them to a visitor, which has:
 *   wants(tile)                 asked once for each, by one lane
 *   visit(values, first, total) for each group, with the lane's Total for the tile
 *   finish(tile, total)         called by the whole warp */
#ifndef LPSD_CUDA_SWEEP_CUH
#define LPSD_CUDA_SWEEP_CUH

#include "kernels/cuda/device/reader.cuh"

struct Tiling {
    uint32_t count = shared().pass.view.tiles;
    uint32_t size = shared().pass.view.tile_steps * STEP;
    uint32_t lane_offset = lane() * GROUP - shared().pass.view.skew;

    /* The id at which this lane's group begins, in the step `at` tokens into a tile. */
    INLINE int32_t first(uint32_t tile, uint32_t at) const
    {
        return (int32_t)(tile * size + at + lane_offset);
    }
};

/* Tiles past the row's end stand for none, and load nothing. The first is a real one. */
template <uint32_t DEPTH, bool WIDE, class Visitor>
static INLINE void tiles_visit(Visitor &visitor, const Reader &reader, const Tiling &tiling,
                               const uint32_t *tiles)
{
    typename Visitor::Total totals[DEPTH] = {};
    uint32_t at = 0;
    NO_UNROLL
    do {
        Fetched fetched[DEPTH];
        UNROLL
        for (uint32_t i = 0; i < DEPTH; i++)
            fetched[i] = group_fetch<WIDE>(reader, tiling.first(tiles[i], at));
        UNROLL
        for (uint32_t i = 0; i < DEPTH; i++) {
            float values[GROUP];
            int32_t first = tiling.first(tiles[i], at);
            group_decode<WIDE>(values, reader, fetched[i], first);
            visitor.visit(values, first, totals[i]);
        }
        at += STEP;
    } while (at < tiling.size);
    UNROLL
    for (uint32_t i = 0; i < DEPTH; i++)
        if (tiles[i] < tiling.count)
            visitor.finish(tiles[i], totals[i]);
}

template <uint32_t DEPTH, bool WIDE, class Visitor> static INLINE void sweep(Visitor &visitor)
{
    const Reader reader = reader_make();
    const Tiling tiling;
    const uint32_t warps = cluster_threads() / WARP;
    for (uint32_t base = cluster_thread() / WARP; base < tiling.count; base += warps * WARP) {
        uint32_t own = base + lane() * warps;
        uint32_t wanted = __ballot_sync(ALL_LANES, own < tiling.count && visitor.wants(own));
        while (wanted) {
            uint32_t tiles[DEPTH];
            UNROLL
            for (uint32_t i = 0; i < DEPTH; i++, wanted &= wanted - 1)
                tiles[i] = wanted ? base + lowest_bit(wanted) * warps : tiling.count;
            tiles_visit<DEPTH, WIDE>(visitor, reader, tiling, tiles);
        }
    }
}

/* Each thread keeps up to VECTORS loads of 16 bytes in flight, and at least one group. */
template <uint32_t VECTORS, class Visitor> static INLINE void sweep_view(Visitor &visitor)
{
    if (shared().pass.view.type == LPSD_F32)
        sweep<(VECTORS + 1) / 2, true>(visitor);
    else
        sweep<VECTORS, false>(visitor);
}

#endif
