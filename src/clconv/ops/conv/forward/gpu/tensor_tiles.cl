// The prologue, split-K reduction and epilogue for a warp's BLOCKS x 16 rows of a tile from gemm.cl. `warp_row` and
// `warp_column` are the warp's first, within the tile; its blocks lie BLOCK_PITCH rows apart.
//
// Expects BLOCKS, BLOCK_PITCH and UNROLL_REDUCTION, and the macros of gemm.cl and tensor_cores.cl.

#pragma once
#include "gemm.cl"
#include "tensor_cores.cl"

#define REDUCTION_PARAMETERS global float4 *partials, global uint *arrivals
#define QUADS (ACCS / 4)

inline void start_tile(float (*acc)[ACCS], const ConvArgs args, Tile tile, int warp_row, int warp_column) {
    const uint lane = get_local_id(0) % WARP;
    const int column = tile.column_tile * TILE_N + warp_column + run_start(lane, RUN);
    UNROLL for (int block = 0; block < BLOCKS; block++) {
        UNROLL for (int i = 0; i < ACCS; i++) acc[block][i] = 0;
        UNROLL for (int lower = 0; lower < 2; lower++) {
            const pixel_t pixel = min(tile.row + warp_row + block * BLOCK_PITCH + acc_row(lane, acc_index(lower, 0)), args.pixels - 1);
            if (tile.split == 0) start_row(acc[block], lower, args, place(args, pixel), tile.group, column);
        }
    }
}

// The split-K reduction, without a second launch. The warps that own the same outputs each store their accumulators.
// The last to arrive adds them all, always in the same order, and it alone returns true. No warp waits for another.
inline bool reduce_partials(float (*acc)[ACCS], Tile tile, REDUCTION_PARAMETERS) {
    const uint warp = get_global_id(0) / WARP, lane = get_local_id(0) % WARP;
    partials += warp * SPLIT_K * (BLOCKS * QUADS * WARP) + lane;
    UNROLL for (int block = 0; block < BLOCKS; block++)
        UNROLL for (int i = 0; i < QUADS; i++)
            partials[((tile.split * BLOCKS + block) * QUADS + i) * WARP] = vload4(i, acc[block]);
    if (!arrives_last(arrivals + warp, SPLIT_K)) return false;

    UNROLL for (int block = 0; block < BLOCKS; block++)
        UNROLL for (int i = 0; i < ACCS; i++) acc[block][i] = 0;
    UNROLL_REDUCTION for (uint split = 0; split < SPLIT_K; split++, partials += BLOCKS * QUADS * WARP)
        UNROLL for (int block = 0; block < BLOCKS; block++)
            UNROLL for (int i = 0; i < QUADS; i++)
                vstore4(vload4(i, acc[block]) + partials[(block * QUADS + i) * WARP], i, acc[block]);
    return true;
}

inline void finish_tile(float (*acc)[ACCS], const ConvArgs args, Tile tile, int warp_row, int warp_column, REDUCTION_PARAMETERS) {
    // A warp whose rows all lie past the last pixel has nothing to reduce.
    if (IS_SPLIT && (tile.row + warp_row >= args.pixels || !reduce_partials(acc, tile, partials, arrivals))) return;
    const uint lane = get_local_id(0) % WARP;
    const int column = tile.column_tile * TILE_N + warp_column + run_start(lane, RUN);
    UNROLL for (int block = 0; block < BLOCKS; block++)
        UNROLL for (int lower = 0; lower < 2; lower++) {
            const pixel_t pixel = tile.row + warp_row + block * BLOCK_PITCH + acc_row(lane, acc_index(lower, 0));
            if (pixel < args.pixels) finish_row(acc[block], lower, args, place(args, pixel), tile.group, column);
        }
}
