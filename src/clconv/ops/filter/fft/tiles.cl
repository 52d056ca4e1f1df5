// How the kernels see the arrays and their tiles. `geometry.py` fills these structs, and explains the terms.
//
// Expects `types_source`.

#pragma once

typedef struct { index_t z, y, x; } Point;

typedef struct {
    index_t length, window, before, input_stride, output_stride, weight_stride;
    index_t border;  // where the sources of its outer positions start in `borders`, or -1 if those hold the fill
} Axis;

typedef struct {
    Axis z, y, x;
    Point size;            // the lengths of a transform
    index_t is_folded;     // whether a tile is one run along x, laid out in rows
    index_t weight_part;   // from a weight's real part to its imaginary one, or 0
} Geometry;

typedef struct {
    index_t input, output;  // the offsets of its item of the batch
    index_t item, spectrum;
    Point origin, inputs, outputs;
} Tile;

// The index of the element at an extended position, or -1 for the fill.
inline index_t source(const Axis axis, const global index_t *borders, index_t position) {
    const index_t i = position - axis.before;
    if (i >= 0 && i < axis.length) return i;
    return axis.border < 0 ? -1 : borders[axis.border + (i < 0 ? position : position - axis.length)];
}

// One row of the extended input.
typedef struct { const global input_t *start; bool is_fill; } Row;

inline Row row_at(const Geometry g, const global index_t *borders, const global input_t *item, index_t z, index_t y) {
    const index_t plane = source(g.z, borders, z), line = source(g.y, borders, y);
    const Row row = {item + plane * g.z.input_stride + line * g.y.input_stride, plane < 0 || line < 0};
    return row;
}

inline acc_t element_at(const Axis x, const global index_t *borders, acc_t fill, const Row row, index_t position) {
    const index_t i = source(x, borders, position);
    return row.is_fill || i < 0 ? fill : load1(row.start + i * x.input_stride);
}

// `count` elements of a row from `position` on, in a vector whose other lanes are zero.
inline vec vector_at(const Axis x, const global index_t *borders, acc_t fill, const Row row, index_t position, index_t count) {
    const index_t first = position - x.before;
    acc_t lanes[LANES];
    if (count <= 0) return (vec)0;
    if (count >= LANES && !row.is_fill && first >= 0 && first + LANES <= x.length) {
        if (x.input_stride == 1) return load(row.start + first);
        UNROLL for (int i = 0; i < LANES; i++) lanes[i] = load1(row.start + (first + i) * x.input_stride);
        return get(lanes);
    }
    if (count >= LANES && (row.is_fill || (x.border < 0 && (first + LANES <= 0 || first >= x.length)))) return (vec)fill;
    ROLLED for (int i = 0; i < LANES; i++) lanes[i] = i < count ? element_at(x, borders, fill, row, position + i) : 0;
    return get(lanes);
}
