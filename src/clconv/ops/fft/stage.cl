// The arguments of one stage of a transform (see stages.py), and the loads that both kinds of device share.
//
// A work-group takes a *tile* of FFTs at a time, which are neighbours along the first row of `axes`. Each is a *lane*.
// Element t of an FFT has the *position* j + t * hop in its transform.

#pragma once
#include "passes.cl"

// One of the loops around the FFTs: its length, and its steps through x, y and j.
typedef struct { long length, x, y, j; } Axis;

typedef struct {
    // The steps from one position of x to the next, from one element of y to the next, and from a real part to the
    // imaginary one.
    long x_step, x_part, y_step, y_part;
    long tiles;
    ulong radices;
    int length, hop, axes, tile_lanes;
    // The elements that each FFT writes: its length, or for the form "half" up to twice that.
    int outputs;
    // Parts from these positions on are read as zero, or are not written.
    int x_reals, x_imaginaries, y_reals, y_imaginaries;
    // For a hermitian x, the length of its transform, and otherwise 0.
    int mirror;
    // Whether x and y have the form "half".
    int x_is_half, y_is_half;
    // Steps as those of x. Without a window the first is 0.
    int window_step, window_part;
    int has_before, has_after;
} Stage;

// `sign` multiplies the imaginary parts that are read, and the two scales the parts that are written.
#define PARAMETERS                                                                                                  \
    const global acc_t *restrict x, long x_offset, global acc_t *restrict y, long y_offset,                         \
    const global acc_t *restrict window, long window_offset, const global acc_t *restrict before,                   \
    const global acc_t *restrict after, const global acc2 *restrict roots, const global int *restrict order,        \
    const global Axis *restrict axes, const Stage s, acc_t sign, acc_t real_scale, acc_t imaginary_scale

// Where a tile's first lane lies, and its number of lanes.
typedef struct { long x, y; int j, lanes; } Tile;

inline Tile locate(const Stage s, const global Axis *axes, long index) {
    const long across = (axes[0].length + s.tile_lanes - 1) / s.tile_lanes, first = index % across * s.tile_lanes;
    Tile tile = {first * axes[0].x, first * axes[0].y, first * axes[0].j, min(axes[0].length - first, (long)s.tile_lanes)};
    index /= across;
    ROLLED for (int axis = 1; axis < s.axes; axis++) {
        const long place = index % axes[axis].length;
        tile.x += place * axes[axis].x;
        tile.y += place * axes[axis].y;
        tile.j += place * axes[axis].j;
        index /= axes[axis].length;
    }
    return tile;
}

// One position of the transform that starts at x. A hermitian array is real at 0 and in the middle.
inline acc2 element(const Stage s, const global acc_t *x, int position) {
    const bool is_mirrored = s.mirror && 2 * position > s.mirror;
    const int from = is_mirrored ? s.mirror - position : position;
    const bool is_real = from >= s.x_imaginaries || (s.mirror && (from == 0 || 2 * from == s.mirror));
    if (from < 0 || from >= s.x_reals) return (acc2)0;
    const acc_t im = is_real ? 0 : x[from * s.x_step + s.x_part];
    return (acc2)(x[from * s.x_step], is_mirrored ? -im : im);
}

// Element t of the FFT that starts at z[first], once it is transformed.
inline Complex result(const Stage s, const local Complex *z, int first, int t, const global acc2 *roots, const global int *order) {
    if (!s.y_is_half) return z[SLOT(first + order[t])];
    const int k = min(t, 2 * s.length - t), own = order[k == s.length ? 0 : k], opposite = order[k ? s.length - k : 0];
    const Complex v = real_butterfly(z[SLOT(first + own)], z[SLOT(first + opposite)], roots[s.length + k]);
    return complex_of(v.re, t > k ? -v.im : v.im);
}
