// Implicit GEMM: convolution as a matrix product whose left side, the im2col matrix, is gathered and never stored.
//
//                     K: (q, r, s, c)             columns: output channels of one group
//     rows: pixels  [ x[window + tap] ]  times  [ packed weights ]
//
// The output is cut into tiles of TILE_M rows and TILE_N columns, and the main loop takes K in steps of TILE_K. With
// IS_SPLIT (split-K), the launch's second axis also cuts K into SPLIT_K parts, called splits.
//
// Expects TILE_M, TILE_N, TILE_K, IS_SPLIT and THREADS, from `Tiling.launch`.

#pragma once
#include "../../im2col.cl"

#define GEMM_K (TAP_LINES * TAPS_W * GATHERED_C)
#define COLUMN_TILES ((OUT_C + TILE_N - 1) / TILE_N)
#define SPLIT_K (IS_SPLIT ? (uint)get_num_groups(1) : 1)

typedef struct { pixel_t row; int column_tile, group, split; } Tile;

// The tile with this index. Tiles that read the same pixels are consecutive, so that they share them in the cache.
inline Tile tile_at(const ConvArgs args, pixel_t index) {
    const pixel_t row = index / (COLUMN_TILES * GROUPS) * TILE_M;
    const Tile tile = {args.backwards ? (args.pixels - 1) / TILE_M * TILE_M - row : row, index % COLUMN_TILES,
                       index / COLUMN_TILES % GROUPS, IS_SPLIT ? (int)get_group_id(1) : 0};
    return tile;
}

// The first step of a split, when the splits share `steps` as evenly as they can.
inline int first_step(uint split, uint steps) { return steps / SPLIT_K * split + min(split, steps % SPLIT_K); }

// Rows past the last repeat it: their accumulators are never stored. A kernel whose loads bypass the L1 cache must not
// fetch them, since the L2 cache serves requests for one address in turn.
inline WindowOrigin row_at(const ConvArgs args, pixel_t index) { return window_at(args, min(index, args.pixels - 1)); }
inline Tap column_at(const ConvArgs args, uint k) { return tap_at(args, k, TAPS_W, TILE_K); }

// Where a split leaves its partial sums for split_k_reduction.cl: [split][pixel][group][column].
inline global acc_t *partial_sums(global acc_t *partials, const ConvArgs args, Tile tile, pixel_t pixel, int column) {
    return partials + ((tile.split * (long)args.pixels + pixel) * GROUPS + tile.group) * (COLUMN_TILES * TILE_N) + column;
}
