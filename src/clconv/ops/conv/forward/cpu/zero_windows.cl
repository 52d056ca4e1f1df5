// Finds the outputs of a tile whose windows hold only zeros. Winograd's transforms mix a whole tile, so such an output
// would get its neighbours' rounding errors if it were not set to zero.

#pragma once
#include "tiles.cl"

// For each plane of a tile, bit `i * TILE_W + j` is for row i and column j.
typedef struct { ulong planes[TILE_D]; } Zeros;

// Whether any channel of a pixel is other than zero. On most data the first vector settles it.
inline bool is_occupied(const Window window, int plane, int row, int column) {
    const global acc_t *pixel = pixel_in(window, plane, row, column);
    if (window.channels < LANES) {
        ROLLED for (int c = 0; c < window.channels; c++)
            if (pixel[c] != 0) return true;
        return false;
    }
    ROLLED for (int next = 0; next < window.channels; next += LANES)
        if (any(read_vector(pixel + min(next, window.channels - LANES)) != 0)) return true;
    return false;
}

// Along one axis, the windows of this many neighbouring outputs overlap. SHARED is the middle of that overlap.
#define SHARING(AXIS) CEIL_DIV(TAPS_##AXIS, STRIDE_##AXIS)
#define SHARED(first, AXIS) (((first + min(first + SHARING(AXIS), TILE_##AXIS) - 1) * STRIDE_##AXIS + TAPS_##AXIS - 1) / 2)

// Every window holds one pixel of a sparse lattice. Where all of those are occupied, no other need be read.
inline bool is_lattice_occupied(const Window window) {
    ROLLED for (int q = 0; q < TILE_D; q += SHARING(D))
        ROLLED for (int i = 0; i < TILE_H; i += SHARING(H))
            ROLLED for (int j = 0; j < TILE_W; j += SHARING(W))
                if (!is_occupied(window, SHARED(q, D), SHARED(i, H), SHARED(j, W))) return false;
    return true;
}

inline void find_zero_windows(const Window window, Zeros *zeros) {
    UNROLL for (int d = 0; d < TILE_D; d++) zeros->planes[d] = 0;
    if (is_lattice_occupied(window)) return;

    ROLLED for (int d = 0; d < TILE_D; d++) zeros->planes[d] = (1UL << TILE_H * TILE_W) - 1;
    ROLLED for (int q = 0; q < REACH_D; q++) {
        ulong reached = 0;  // the outputs of a plane whose windows would hold something of this one
        ROLLED for (int r = 0; r < REACH_H; r++) {
            ulong columns = 0, outputs = 0;
            ROLLED for (int s = 0; s < REACH_W; s++) columns |= (ulong)is_occupied(window, q, r, s) << s;
            UNROLL for (int j = 0; j < TILE_W; j++) outputs |= (ulong)((columns >> j * STRIDE_W & (1UL << TAPS_W) - 1) != 0) << j;
            UNROLL for (int i = 0; i < TILE_H; i++) reached |= (uint)(r - i * STRIDE_H) < TAPS_H ? outputs << i * TILE_W : 0;
        }
        UNROLL for (int d = 0; d < TILE_D; d++) zeros->planes[d] &= (uint)(q - d * STRIDE_D) < TAPS_D ? ~reached : ~0UL;
    }
}
