// The general kernels, which take their footprint as data, in any number of axes. `pad` first writes the input's keys
// with all their borders. A window is then a list of offsets into that array.
//
// Rows are cut into pieces. SPREAD work-items share a piece, and each takes RUN vectors at a time. A GPU's piece is one
// such step. The padded array ends with room for a step, since lanes beyond a row's end read on.
//
// Expects keys.cl's macros, KERNEL (the kernels' attributes), SPREAD, RUN and PIECE, and OUTPUT if the output's
// elements are not of the keys' size.

#pragma once
#include "keys.cl"

#define APART (SPREAD * KEYS)
// `axes` lists those that stack rows, outermost first. Then comes the rows' own.
#define ROW_PARAMETERS const global Axis *restrict axes, int outer_axes, int channels, index_t rows, index_t pieces

// Finds the work-item's row and its part of it, from `first` up to `end`. Returns from the kernel if it has none.
#define OWN_PIECE(line)                                                           \
    if (get_global_id(0) / SPREAD >= (size_t)rows * pieces) return;               \
    const index_t piece = get_global_id(0) / SPREAD, row = piece / pieces;        \
    const index_t start = (piece - row * pieces) * PIECE, end = min(start + PIECE, line); \
    const index_t first = start + (int)(get_global_id(0) % SPREAD)

KERNEL pad(const global key *restrict input, long input_offset, global key *restrict padded, const Coding coding,
           ROW_PARAMETERS) {
    const Axis x = axes[outer_axes];
    const index_t line = (x.length + x.size - 1) * channels;
    OWN_PIECE(line);
    index_t from = 0, rest = row, stride = x.length * channels;
    bool is_fill = false;
    for (int axis = outer_axes - 1; axis >= 0; axis--) {
        const Axis a = axes[axis];
        const index_t length = a.length + a.size - 1, found = source(a, rest % length - a.before);
        is_fill |= found < 0;
        from += found * stride;
        stride *= a.length;
        rest /= length;
    }
    if (is_fill) from = -1;
    input += input_offset;
    padded += row * line;
#if KEYS > 1
    stage_row(input, from, x, channels, first - x.before * channels, end - first, padded + first, coding);
#else
    for (index_t i = first; i < end; i += SPREAD)
        padded[i] = key_at(input, from, column_source(x, channels, i - x.before * channels), coding);
#endif
}

// The offset in the padded array of the first window of an output row.
inline index_t padded_row(const global Axis *axes, int outer_axes, int channels, index_t row) {
    index_t offset = 0, stride = (axes[outer_axes].length + axes[outer_axes].size - 1) * channels;
    for (int axis = outer_axes - 1; axis >= 0; axis--) {
        offset += row % axes[axis].length * stride;
        row /= axes[axis].length;
        stride *= axes[axis].length + axes[axis].size - 1;
    }
    return offset;
}

#ifndef OUTPUT
#define OUTPUT key
#endif
#define WINDOW_PARAMETERS \
    const global key *restrict padded, global OUTPUT *restrict output, long output_offset, const Coding coding, \
    ROW_PARAMETERS, const global index_t *restrict offsets, int taps

// Starts a loop over the work-item's steps. Those of `padded` and `output` are at element `i`.
#define FOR_EACH_STEP(i)                                        \
    const index_t line = axes[outer_axes].length * channels;    \
    OWN_PIECE(line);                                            \
    padded += padded_row(axes, outer_axes, channels, row);      \
    output += output_offset + row * line;                       \
    for (index_t i = first; i < end; i += RUN * APART)
#define EACH(v) UNROLL for (int v = 0; v < RUN; v++)
#define WRITE_STEP(i, results) EACH(v) write_result(results[v], output + i + v * APART, end - i - v * APART, coding)
