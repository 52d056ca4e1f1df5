// The dense filter for CPUs. A work-item owns a tile. For each slab it converts the input into the staging buffer
// once, and then applies the slab's terms to RUN vectors of accumulators at a time. Expects dense.cl's macros and
// CPU_KERNEL.

#include "dense.cl"

#define RUN 8

inline void stage_row(const global Axis *axes, int channels, acc_t fill, const global input_t *row, index_t first,
                      int count, acc_t *to) {
    const index_t start = first * channels, line = axes[X].length * channels;
    const int inner = clamp(-start, (index_t)0, (index_t)count), inner_end = clamp(line - start, (index_t)0, (index_t)count);
    const int whole_end = inner_end - inner >= LANES ? inner_end : inner;
    for (int i = inner; i < whole_end; i += LANES) {
        const int at = min(i, whole_end - LANES);
        put(load(row + start + at), to + at);
    }
    ROLLED for (int i = inner ? 0 : whole_end; i < count; i = i + 1 == inner ? whole_end : i + 1) {
        const index_t from = column_source(axes, channels, first, i);
        to[i] = from < 0 ? fill : load1(row + from);
    }
}

CPU_KERNEL void dense(DENSE_PARAMETERS) {
    acc_t staged[STAGED] __attribute__((aligned(64))), totals[HEIGHT * WIDTH] __attribute__((aligned(64)));
    if (IS_SKIPPED(get_global_id(0))) return;
    const Tile t = tile_at(axes, channels, get_global_id(0));
    if (!slab_count) for (int i = 0; i < HEIGHT * WIDTH; i += LANES) put((vec)0, totals + i);
    // Stale bits beyond a short row could be denormals, which are slow.
    if (t.elements < WIDTH) for (int i = 0; i < STAGED; i += LANES) put((vec)0, staged + i);
    for (const global Slab *slab = slabs; slab < slabs + slab_count; slab++) {
        index_t plane;
        const bool has_plane = find_plane(axes, t, slab, &plane);
        const int count = t.elements + (slab->pixels - 1) * channels;
        for (int r = 0; r < t.rows + slab->rows - 1; r++) {
            const index_t y = source(axes, Y, t.at[Y] + slab->start[Y] + r);
            if (has_plane && y >= 0) {
                const global input_t *row = input + input_offset + plane + y * axes[Y].input_stride;
                stage_row(axes, channels, fill, row, t.at[X] + slab->start[X], count, staged + r * PITCH);
            } else {
                for (int i = 0; i < PITCH; i += LANES) put((vec)fill, staged + r * PITCH + i);
            }
        }
        for (int r = 0; r < t.rows; r++)
            for (int i = 0; i < t.elements; i += RUN * LANES) {
                vec acc[RUN];
                UNROLL for (int v = 0; v < RUN; v++) acc[v] = 0;
                ROLLED for (int term = slab->first_term; term < slab->end_term; term++) {
                    const acc_t *from = staged + r * PITCH + i + offsets[term];
                    UNROLL for (int v = 0; v < RUN; v++) acc[v] += weights[term] * get(from + v * LANES);
                }
                acc_t *total = totals + r * WIDTH + i;
                UNROLL for (int v = 0; v < RUN; v++)
                    put(slab == slabs ? acc[v] : acc[v] + get(total + v * LANES), total + v * LANES);
            }
    }
    for (int r = 0; r < t.rows; r++) {
        global output_t *to = output + output_offset + t.output + r * axes[Y].output_stride;
        int i = 0;
        for (; i + LANES <= t.elements; i += LANES) store(get(totals + r * WIDTH + i), to + i);
        if (i == t.elements) continue;
        output_t last[LANES];
        store_in(private, get(totals + r * WIDTH + i), last);
        ROLLED for (int j = 0; j < t.elements - i; j++) to[i + j] = last[j];
    }
}
