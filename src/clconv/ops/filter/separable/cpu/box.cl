// A box filter for CPUs. Unless it is EXACT, in integers, it never subtracts, so a NaN or an outlier stays in its
// own windows.
//
// Across, it builds a radix-4 pyramid: level n holds sums of 4^n pixels, and a window is a few terms from those
// levels. Sums of bytes are kept in 16 bits where they fit, so that a vector holds twice as many. Down, it follows
// van Herk, Gil and Werman: rows come in blocks as tall as the box, and a window is a suffix of one block plus a
// prefix of the next.
//
// A scratch slot holds the divisors, the prefix, a ring buffer of one block with a row of zeros, and the levels.
// Expects strips.cl's macros and EXACT.

#include "strips.cl"

#define RUN 6

inline void widen(const global kept_t *level, int count, int step, global kept_t *next) {
    for (int i = 0; i < count; i += 2 * LANES)
        UNROLL for (int v = 0; v < 2; v++) {
            const global kept_t *from = level + i + v * LANES;
            put((get(from) + get(from + step)) + (get(from + 2 * step) + get(from + 3 * step)), next + i + v * LANES);
        }
}

inline void sum_suffixes(global kept_t *ring, int rows, int pitch, int count) {
    for (int k = rows - 2; k > 0; k--) {
        global kept_t *row = ring + k * pitch;
        for (int i = 0; i < count; i += RUN * LANES)
            UNROLL for (int v = 0; v < RUN; v++)
                put(get(row + i + v * LANES) + get(row + pitch + i + v * LANES), row + i + v * LANES);
    }
}

CPU_KERNEL void box_strips(PLANE_PARAMETERS, STRIP_PARAMETERS, int level_count, int level_pitch,
                           const global int *restrict terms, int term_count) {
    const Plane p = PLANE;
    global acc_t *divisors = scratch + get_global_id(0) * slot, *prefix = divisors + pitch;
    global kept_t *ring = (global kept_t *)(prefix + pitch), *levels = ring + (p.y.taps + 1) * pitch;
    fill_kept(levels, level_count * level_pitch, 0);
    for (long number = get_global_id(0); number < task_count(p, band, strip); number += get_global_size(0)) {
        const Task t = task_at(p, band, strip, number);
        const Columns columns = columns_of(p, t, divisors, pitch);
        fill_line(prefix, pitch, 0);
        fill_kept(ring, (p.y.taps + 1) * pitch, 0);
        int k = 0;
        // Each row completes the window of output row y.
        for (index_t y = t.top - p.y.taps + 1; y < t.bottom; y++) {
            load_line(p, t, y - p.y.before + p.y.taps - 1, levels);
            for (int n = 1, span = 1; n < level_count; n++, span *= 4) {
                const int count = (t.pixels + p.x.taps - 4 * span) * p.channels;
                widen(levels + (n - 1) * level_pitch, count, span * p.channels, levels + n * level_pitch);
            }
            global kept_t *row = ring + k * pitch;
            global output_t *const output = t.output + y * p.output_row;
            const bool row_is_inner = !in_margin(p.y, y, y + 1);
            for (int i = 0; i < t.elements; i += RUN * LANES) {
                fetch_soon(row_start(p, t, y - p.y.before + p.y.taps) + i, RUN * LANES);
                fetch_soon(output + p.output_row + i, RUN * LANES);
                kept across[RUN];
                UNROLL for (int v = 0; v < RUN; v++) across[v] = get(levels + terms[0] + i + v * LANES);
                ROLLED for (int term = 1; term < term_count; term++)
                    UNROLL for (int v = 0; v < RUN; v++) across[v] += get(levels + terms[term] + i + v * LANES);
                vec acc[RUN];
                UNROLL for (int v = 0; v < RUN; v++) {
                    const int at = i + v * LANES;
                    // Integers can be subtracted exactly, so with EXACT `prefix` is a running sum of the whole
                    // window.
                    const vec total = get(prefix + at) + as_acc(EXACT ? across[v] - get(row + at) : across[v]);
                    put(total, prefix + at);
                    put(across[v], row + at);
                    acc[v] = EXACT ? total : total + as_acc(get(row + pitch + at));
                }
                if (y < t.top) continue;
                if (row_is_inner && i >= columns.first && i + RUN * LANES <= columns.end) {
                    UNROLL for (int v = 0; v < RUN; v++) store(inner_mean(p, acc[v]), output + i + v * LANES);
                } else {
                    vec spilled[RUN];
                    UNROLL for (int v = 0; v < RUN; v++) spilled[v] = acc[v];
                    store_edge(p, t, columns, y, i, spilled, RUN);
                }
            }
            if (++k < p.y.taps) continue;
            k = 0;
            if (!EXACT) {
                sum_suffixes(ring, p.y.taps, pitch, t.elements);
                fill_line(prefix, t.elements, 0);
            }
        }
    }
}
