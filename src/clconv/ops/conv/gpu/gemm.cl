// Convolution as a matrix product whose left side is gathered from the input, never stored.
//
//                     depth: (r, s, c)            columns: output channels of one group
//     rows: pixels  [ x[window + tap] ]  times  [ packed weights ]
//
// The work is cut into tiles of TILE_M rows and TILE_N columns. With IS_SPLIT, the launch's second axis also cuts the
// depth into parts.

#pragma once
#include "../frame.cl"

#define DEPTH (TAPS_H * TAPS_W * GATHERED_C)
#define COLUMN_TILES ((OUT_C + TILE_N - 1) / TILE_N)
#define SPLITS (IS_SPLIT ? (uint)get_num_groups(1) : 1)

typedef struct { pixel_t row; int column_tile, group, split; } Tile;

// Tiles that read the same pixels are neighbours, so that they meet in the cache.
inline Tile tile_at(const Frame f, pixel_t index) {
    const pixel_t row = index / (COLUMN_TILES * GROUPS) * TILE_M;
    const Tile tile = {f.backwards ? (f.pixels - 1) / TILE_M * TILE_M - row : row, index % COLUMN_TILES,
                       index / COLUMN_TILES % GROUPS, IS_SPLIT ? (int)get_group_id(1) : 0};
    return tile;
}

inline int first_step(uint split, uint steps) { return steps / SPLITS * split + min(split, steps % SPLITS); }

// An output pixel's window in the input, and one place in every window. Offsets are in bytes.
typedef struct { offset_t offset; int h, w; } Window;
typedef struct { offset_t offset; int r, s; bool exists; } Tap;

// Rows past the last repeat it: their sums are never stored.
inline Window window_at(const Frame f, pixel_t index) {
    index = min(index, f.pixels - 1);
    Window window = {(offset_t)index * IN_BYTES(f.x_w), 0, 0};
    if (INPUT_IS_MATRIX) return window;
    const Pixel pixel = locate(f, index);
    window.h = pixel.h * STRIDE_H - f.pad_top;
    window.w = pixel.w * STRIDE_W - f.pad_left;
    window.offset = pixel.n * IN_BYTES(f.x_n) + window.h * IN_BYTES(f.x_h) + window.w * IN_BYTES(f.x_w);
    return window;
}

inline Tap tap_at(const Frame f, uint depth) {
    const uint position = depth / GATHERED_C;
    Tap tap = {0, TAPS_H > 1 ? position / TAPS_W : 0, position % TAPS_W, DEPTH % STEP_DEPTH == 0 || depth < DEPTH};
    tap.offset = tap.r * DILATION_H * IN_BYTES(f.x_h) + tap.s * DILATION_W * IN_BYTES(f.x_w)
                 + (int)(depth % GATHERED_C) * IN_BYTES(f.x_c);
    return tap;
}

inline bool is_inside(const Frame f, Window window, Tap tap) {
    return tap.exists && (!IS_PADDED || ((uint)(window.h + tap.r * DILATION_H) < (uint)f.in_h
                                         && (uint)(window.w + tap.s * DILATION_W) < (uint)f.in_w));
}
