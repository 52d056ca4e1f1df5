// What the CPU's and the GPU's dense filter share. An output tile is HEIGHT rows of as many whole pixels as fit in
// WIDTH elements. The weights are cut into slabs, small enough that a tile and its halo fit a staging buffer. A slab
// lists only its non-zero weights, as terms: each an offset into that buffer, and one weight or a column of them.
//
// Expects elements.py's definitions, HEIGHT, WIDTH, and the staging buffer's row PITCH and size STAGED.

#pragma once

#define Y 3
#define X 4
#define DENSE_PARAMETERS                                                                       \
    const global input_t *restrict input, long input_offset, global output_t *restrict output, \
    long output_offset, const global Axis *restrict axes, int channels, acc_t fill,            \
    const global Slab *restrict slabs, int slab_count, const global int *restrict offsets,     \
    const global acc_t *restrict weights, const global uint *restrict marks, int has_marks

// With `has_marks`, only the tiles that have a mark are computed. The FFT leaves those that it cannot vouch for.
#define IS_SKIPPED(number) (has_marks && !marks[number])

typedef struct {
    index_t length, outputs, input_stride, output_stride, before, after;
    index_t border;  // where, behind all the axes, the sources of the outer positions start
} Axis;

// A rectangle of one plane of weights.
typedef struct {
    int start[5];  // its first weight's distance from the output, along each axis
    int rows, pixels;
    int first_term, first_single, end_term, first_weight;
} Slab;

typedef struct {
    index_t at[5];
    int rows, elements;  // those that lie in the array
    index_t output;
} Tile;

// The index of the element that position i reads under the border mode, or -1 for the fill value.
inline index_t source(const global Axis *axes, int axis, index_t i) {
    const Axis a = axes[axis];
    const global index_t *border = (const global index_t *)axes + a.border;
    if (i < 0) return border[i + a.before + 1];
    return i < a.length ? i : border[a.before + 1 + min(i - a.length, a.after)];
}

inline Tile tile_at(const global Axis *axes, int channels, index_t number) {
    Tile t;
    t.output = 0;
    UNROLL for (int axis = X; axis >= 0; axis--) {
        const index_t step = axis == X ? WIDTH / channels : axis == Y ? HEIGHT : 1;
        const index_t count = (axes[axis].outputs + step - 1) / step;
        t.at[axis] = number % count * step;
        t.output += t.at[axis] * axes[axis].output_stride;
        number /= count;
    }
    t.rows = min((index_t)HEIGHT, axes[Y].outputs - t.at[Y]);
    t.elements = min((index_t)(WIDTH / channels), axes[X].outputs - t.at[X]) * channels;
    return t;
}

// Finds the offset of the plane under a slab. False if it is all fill.
inline bool find_plane(const global Axis *axes, const Tile t, const global Slab *slab, index_t *offset) {
    bool found = true;
    *offset = 0;
    UNROLL for (int axis = 0; axis < Y; axis++) {
        const index_t from = source(axes, axis, t.at[axis] + slab->start[axis]);
        found &= from >= 0;
        *offset += from * axes[axis].input_stride;
    }
    return found;
}

// The offset in a row of element i, counted from the pixel `first`. Negative for the fill.
inline index_t column_source(const global Axis *axes, int channels, index_t first, int i) {
    const index_t at = first * channels + i;
    if (at >= 0 && at < axes[X].length * channels) return at;
    return source(axes, X, first + i / channels) * channels + i % channels;
}

