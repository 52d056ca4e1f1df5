// A separable filter for CPUs, with a line buffer: each row is filtered across into a ring buffer of rows, and the
// ring is filtered downwards, ROWS output rows at a time. A scratch slot holds the divisors, the ring and one
// converted row.
//
// Expects strips.cl's macros, SHIFT and LONG_SUMS.

#include "strips.cl"

#define ACROSS 12
#define ROWS 4
#define DOWN 3
// With LONG_SUMS, accumulators start afresh after this many taps, so that rounding errors do not pile up.
#define SEGMENT 64

// Two taps, `period` apart. The second's values lie SHIFT whole vectors on, so that most loads serve both.
inline void add_pair(vec acc[ACROSS], const global acc_t *from, const global acc_t *tap, int period) {
    const acc_t first = tap[0], second = tap[period];
    UNROLL for (int v = 0; v < ACROSS + SHIFT; v++) {
        const vec value = get(from + v * LANES);
        if (v < ACROSS) acc[v] += first * value;
        if (v >= SHIFT) acc[v - SHIFT] += second * value;
    }
}

inline void across(const Plane p, const global acc_t *taps, int period, const global acc_t *line, int count,
                   global acc_t *to, const global input_t *next_row) {
    for (int i = 0; i < count; i += ACROSS * LANES) {
        fetch_soon(next_row + i, ACROSS * LANES);
        const global acc_t *from = line + i;
        int k = 0;
        do {
            const int first = k, end = LONG_SUMS ? min(k + SEGMENT + 1, p.x.taps) : p.x.taps;
            vec acc[ACROSS];
            UNROLL for (int v = 0; v < ACROSS; v++) acc[v] = taps[k] * get(from + v * LANES);
            k++, from += p.channels;
            ROLLED for (; k + 2 * period <= end; k += period, from += SHIFT * LANES)
                ROLLED for (int left = period; left; left--, k++, from += p.channels) add_pair(acc, from, taps + k, period);
            ROLLED for (; k < end; k++, from += p.channels)
                UNROLL for (int v = 0; v < ACROSS; v++) acc[v] += taps[k] * get(from + v * LANES);
            UNROLL for (int v = 0; v < ACROSS; v++) {
                global acc_t *sum = to + i + v * LANES;
                put(LONG_SUMS && first ? acc[v] + get(sum) : acc[v], sum);
            }
        } while (LONG_SUMS && k < p.x.taps);
    }
}

// Adds one row of the ring to the outputs from `first` to `last`. Output 0 takes it with the tap at `tap`.
inline void add_row(vec acc[ROWS][DOWN], const global acc_t *row, const global acc_t *tap, int first, int last) {
    vec values[DOWN];
    UNROLL for (int v = 0; v < DOWN; v++) values[v] = get(row + v * LANES);
    UNROLL for (int o = 0; o < ROWS; o++)
        if (o >= first && o <= last) UNROLL for (int v = 0; v < DOWN; v++) acc[o][v] += tap[-o] * values[v];
}

// Finishes ROWS rows of DOWN vectors, from row y and element i on. `row` is the ring's row under the first tap.
inline void down(const Plane p, const Task t, const Columns columns, const global acc_t *taps, index_t y, int i,
                 const global acc_t *ring, int pitch, int ring_size, int row) {
    global output_t *const output = t.output + y * p.output_row + i;
    vec acc[ROWS][DOWN], earlier[ROWS][DOWN];
    UNROLL for (int o = 0; o < ROWS; o++) {
        fetch_soon(output + (o + ROWS) * p.output_row, DOWN * LANES);
        UNROLL for (int v = 0; v < DOWN; v++) acc[o][v] = earlier[o][v] = 0;
    }
#define ADD_ROW(k, first, last) {                              \
        add_row(acc, ring + i + row, taps + (k), first, last); \
        row = row + pitch == ring_size ? 0 : row + pitch; }
    if (p.y.taps >= ROWS - 1) {
        UNROLL for (int k = 0; k < ROWS - 1; k++) ADD_ROW(k, 0, k)
        ROLLED for (int k = ROWS - 1; k < p.y.taps; k++) {
            ADD_ROW(k, 0, ROWS - 1)
            if (LONG_SUMS && k % SEGMENT == 0)
                UNROLL for (int o = 0; o < ROWS; o++)
                    UNROLL for (int v = 0; v < DOWN; v++) earlier[o][v] += acc[o][v], acc[o][v] = 0;
        }
        UNROLL for (int k = 0; k < ROWS - 1; k++) ADD_ROW(p.y.taps + k, k + 1, ROWS - 1)
    } else if (p.y.taps == 2) {
        UNROLL for (int k = 0; k <= ROWS; k++) ADD_ROW(k, k - 1, k)
    } else {
        UNROLL for (int k = 0; k < ROWS; k++) ADD_ROW(k, k, k)
    }
    if (LONG_SUMS)
        UNROLL for (int o = 0; o < ROWS; o++) UNROLL for (int v = 0; v < DOWN; v++) acc[o][v] += earlier[o][v];

    if (y + ROWS <= t.bottom && !in_margin(p.y, y, y + ROWS) && i >= columns.first && i + DOWN * LANES <= columns.end) {
        UNROLL for (int o = 0; o < ROWS; o++)
            UNROLL for (int v = 0; v < DOWN; v++) store(inner_mean(p, acc[o][v]), output + o * p.output_row + v * LANES);
    } else {
        vec spilled[ROWS][DOWN];
        UNROLL for (int o = 0; o < ROWS; o++) UNROLL for (int v = 0; v < DOWN; v++) spilled[o][v] = acc[o][v];
        ROLLED for (int o = 0; o < ROWS && y + o < t.bottom; o++) store_edge(p, t, columns, y + o, i, spilled[o], DOWN);
    }
}

CPU_KERNEL void fused_strips(PLANE_PARAMETERS, STRIP_PARAMETERS, const global acc_t *restrict y_weights,
                                const global acc_t *restrict x_weights, int period) {
    const Plane p = PLANE;
    const int ring_rows = p.y.taps + ROWS - 1, ring_size = ring_rows * pitch;
    global acc_t *divisors = scratch + get_global_id(0) * slot, *ring = divisors + pitch, *line = ring + ring_size;
    const bool filters_across = p.x.taps > 1 || x_weights[0] != 1;
    // Stale bits in the padding could be denormals, which are slow.
    fill_line(ring, slot - pitch, 0);
    for (long number = get_global_id(0); number < task_count(p, band, strip); number += get_global_size(0)) {
        const Task t = task_at(p, band, strip, number);
        const Columns columns = columns_of(p, t, divisors, pitch);
        index_t next = t.top - p.y.before;
        int oldest = 0;
        for (index_t y = t.top; y < t.bottom; y += ROWS) {
            for (; next < y - p.y.before + ring_rows; next++) {
                if (next < t.bottom - p.y.before + p.y.taps - 1) {
                    load_line(p, t, next, filters_across ? line : ring + oldest);
                    if (filters_across)
                        across(p, x_weights, period, line, t.elements, ring + oldest, row_start(p, t, next + 1));
                }
                oldest = oldest + pitch == ring_size ? 0 : oldest + pitch;
            }
            for (int i = 0; i < t.elements; i += DOWN * LANES)
                down(p, t, columns, y_weights, y, i, ring, pitch, ring_size, oldest);
        }
    }
}
