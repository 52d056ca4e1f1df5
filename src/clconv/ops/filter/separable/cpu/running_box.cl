// An integer box filter for CPUs, whose cost does not depend on its size. Integers can be subtracted exactly, so
// each column keeps a running sum down the band, and a window is the difference of two prefix sums along the row. A
// strip is a whole row. A scratch slot holds the divisors, the columns' sums with their borders, and the prefix
// sums; `lead` zeros precede each of the last two.
//
// Expects strips.cl's macros, and WRAPPING(a, sign, b), which adds or subtracts with defined overflow.

#include "strips.cl"

#define RUN 4

// Adds the row at `position` to the columns' sums, or takes it out.
inline void add_row(const Plane p, const Task t, index_t position, bool adds, global acc_t *acc) {
    const index_t y = source(p.y, position);
    const global input_t *row = t.input + y * p.input_row;
    int i = 0;
    if (y < 0) {
        if (p.fill != 0) for (; i < t.elements; i++) acc[i] += adds ? p.fill : -p.fill;
        return;
    }
    for (; i + RUN * LANES <= t.elements; i += RUN * LANES)
        UNROLL for (int at = i, v = 0; v < RUN; v++, at += LANES)
            put(adds ? get(acc + at) + load(row + at) : get(acc + at) - load(row + at), acc + at);
    ROLLED for (; i < t.elements; i++) acc[i] += adds ? load1(row + i) : -load1(row + i);
}

inline void copy_border(const Plane p, const global acc_t *acc, const global index_t *sources, int pixels,
                        global acc_t *to) {
    ROLLED for (int c = 0; c < p.channels; c++)
        ROLLED for (int i = 0; i < pixels; i++)
            to[i * p.channels + c] = sources[i] < 0 ? p.fill * p.y.taps : acc[sources[i] * p.channels + c];
}

// Prefix sums along a row, for each channel. `period` pixels fill whole vectors, so each prefix is the one `period`
// pixels back plus the last `period` pixels, and no lanes need shuffling.
inline void sum_prefixes(const Plane p, const global acc_t *line, int count, int period, global acc_t *prefixes) {
    const int distance = period * p.channels;
    vec latest = 0;
    for (int i = 0; i < count; i += RUN * LANES) {
        vec recent[RUN];
        UNROLL for (int v = 0; v < RUN; v++) recent[v] = get(line + i + v * LANES);
        ROLLED for (int back = p.channels; back < distance; back += p.channels)
            UNROLL for (int v = 0; v < RUN; v++) recent[v] += get(line + i + v * LANES - back);
        UNROLL for (int v = 0; v < RUN; v++) {
            global acc_t *to = prefixes + i + v * LANES;
            latest = WRAPPING(distance == LANES ? latest : get(to - distance), +, recent[v]);
            put(latest, to);
        }
    }
}

CPU_KERNEL void running_box_strips(PLANE_PARAMETERS, STRIP_PARAMETERS, int period, int lead, int line_pitch) {
    const Plane p = PLANE;
    global acc_t *divisors = scratch + get_global_id(0) * slot, *line = divisors + pitch + lead;
    global acc_t *prefixes = line + line_pitch + lead, *acc = line + p.x.before * p.channels;
    const int halo = (p.x.taps - 1) * p.channels;
    for (long number = get_global_id(0); number < task_count(p, band, strip); number += get_global_size(0)) {
        const Task t = task_at(p, band, strip, number);
        const Columns columns = columns_of(p, t, divisors, pitch);
        fill_line(line - lead, 2 * (lead + line_pitch), 0);
        // Each row completes the window of output row y.
        for (index_t y = t.top - p.y.taps + 1; y < t.bottom; y++) {
            if (y > t.top) add_row(p, t, y - p.y.before - 1, false, acc);
            add_row(p, t, y - p.y.before + p.y.taps - 1, true, acc);
            if (y < t.top) continue;
            copy_border(p, acc, p.x.border + 1, p.x.before, line);
            copy_border(p, acc, p.x.border + p.x.before + 1, p.x.taps - 1 - p.x.before, acc + t.elements);
            sum_prefixes(p, line, t.elements + halo, period, prefixes);
            global output_t *const output = t.output + y * p.output_row;
            const bool row_is_inner = !in_margin(p.y, y, y + 1);
            for (int i = 0; i < t.elements; i += RUN * LANES) {
                fetch_soon(t.input + (y - p.y.before + p.y.taps) * p.input_row + i, RUN * LANES);
                fetch_soon(t.input + (y - p.y.before) * p.input_row + i, RUN * LANES);
                vec windows[RUN];
                UNROLL for (int v = 0; v < RUN; v++) {
                    const global acc_t *first = prefixes + i + v * LANES;
                    windows[v] = WRAPPING(get(first + halo), -, get(first - p.channels));
                }
                if (row_is_inner && i >= columns.first && i + RUN * LANES <= columns.end) {
                    UNROLL for (int v = 0; v < RUN; v++) store(inner_mean(p, windows[v]), output + i + v * LANES);
                } else {
                    vec spilled[RUN];
                    UNROLL for (int v = 0; v < RUN; v++) spilled[v] = windows[v];
                    store_edge(p, t, columns, y, i, spilled, RUN);
                }
            }
        }
    }
}
