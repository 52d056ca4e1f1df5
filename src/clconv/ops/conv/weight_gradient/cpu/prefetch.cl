// Prefetches what the next box reads, a little at a time while this one is multiplied. Its rows are too many and too
// short for the hardware's prefetcher.
//
// Expects FETCHES_AHEAD.

#pragma once
#include "../../forward/cpu/stage.cl"

// A walk through a block of an operand. Each of its rows is `runs` runs of `run` adjacent values, which lie `step` apart.
typedef struct {
    const global data_t *plane, *row;
    long plane_pitch, row_pitch, step;
    int planes_left, rows_left, rows, runs, run, at;
    int each;  // the runs that one call of `walk_on` takes
} Walk;

// A walk that ends after so many `calls`. The block's size is that of `block`, whose position plays no part.
inline Walk walk_over(const global data_t *corner, long plane_pitch, long row_pitch, long column_pitch, const Box block,
                      int channels, int calls) {
    const bool is_dense = column_pitch == channels;
    const int runs = is_dense ? CEIL_DIV((long)block.columns * channels, LINE) : block.columns;
    const Walk walk = {corner, corner, plane_pitch, row_pitch, is_dense ? LINE : column_pitch, block.planes, block.rows, block.rows,
                       runs, is_dense ? 1 : channels, 0, CEIL_DIV((long)block.planes * block.rows * runs, calls)};
    return walk;
}

inline void walk_on(Walk *walk) {
    ROLLED for (int i = 0; i < walk->each && walk->planes_left > 0; i++) {
        fetch_run(walk->row + walk->at * walk->step, walk->run);
        if (++walk->at < walk->runs) continue;
        walk->at = 0, walk->row += walk->row_pitch;
        if (--walk->rows_left > 0) continue;
        walk->rows_left = walk->rows, walk->row = walk->plane += walk->plane_pitch, walk->planes_left--;
    }
}

typedef struct { Walk input, gradient; } Ahead;

// `outputs` are `spacing` apart along each axis, as are those of a tile with dilation.
inline Ahead ahead_of(const ConvArgs args, const Region window, const Box outputs, int3 spacing, int channel, int channels, int calls) {
    const Box inputs = {0, 0, 0, 0, 1, window.planes, window.rows, window.columns};
    const Ahead ahead = {
        walk_over(corner_of(args, window), PLANE_AT(1L) * args.x_d, ROW_AT(1L) * args.x_h, COLUMN_AT(1L) * args.x_w, inputs,
                  window.channels, calls),
        walk_over(place_in(args, outputs, 0, 0, 0, 0).y + channel, spacing.s0 * args.y_d, spacing.s1 * args.y_h, spacing.s2 * args.y_w,
                  outputs, channels, calls)};
    return ahead;
}

inline void fetch_some(Ahead *ahead) {
    if (FETCHES_AHEAD && X_CONTIGUOUS) walk_on(&ahead->input);
    if (FETCHES_AHEAD && Y_CONTIGUOUS) walk_on(&ahead->gradient);
}
