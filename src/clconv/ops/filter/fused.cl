// Both passes in one kernel. A group sums ROWS rows downwards into local memory, HALO elements wider on each
// side than its SPAN. Then each work-item filters runs of RUN elements across.

// Four floats of padding after each run keep neighbouring work-items on different banks.
#define SLOT(i) ((i) + (i) / RUN * 4)
#define PITCH SLOT(THREADS * ELEMENTS)

inline void get_quad(const local float4 *line, int i, float *values) {
    const float4 v = line[SLOT(i) / 4];
    values[i] = v.x, values[i + 1] = v.y, values[i + 2] = v.z, values[i + 3] = v.w;
}

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void fused(PLANE_PARAMETERS, const Taps taps, uint fill_word) {
    local float4 lines[ROWS][PITCH / 4];
    const Plane p = PLANE;
    const Tile t = tile_of(p, SPAN);
    const uint thread = get_local_id(0);

    uint rows[LOADED][WORDS];
    float loaded[LOADED * ELEMENTS], down[ROWS * ELEMENTS];
    load_rows(p, fill_word, t.plane, t.top, t.left - HALO + (int)thread * ELEMENTS, rows);
    UNROLL for (int i = 0; i < ROWS - 1; i++) unpack_row(rows[i], loaded + i * ELEMENTS);
    UNROLL for (int k = 0; k <= 2 * Y_RADIUS; k++) {
        unpack_row(rows[k + ROWS - 1], loaded + (k + ROWS - 1) * ELEMENTS);
        add_tap(p.y, Y_RADIUS, Y_SURE, k, taps.y[k], loaded + k * ELEMENTS, down, ROWS * ELEMENTS);
    }
    UNROLL for (int o = 0; o < ROWS; o++) {
        local float *to = (local float *)lines[o] + SLOT(thread * ELEMENTS);
        const float *from = down + o * ELEMENTS;
        if (ELEMENTS == 1) *to = from[0];
        if (ELEMENTS == 2) *(local float2 *)to = (float2)(from[0], from[1]);
        UNROLL for (int e = 0; e + 3 < ELEMENTS; e += 4)
            *(local float4 *)(to + e) = (float4)(from[e], from[e + 1], from[e + 2], from[e + 3]);
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    ROLLED for (uint task = thread; task < ROWS * (SPAN / RUN); task += THREADS) {
        const int row = task / (SPAN / RUN), run = task % (SPAN / RUN);
        const index_t y = t.top + row, element = t.left + run * RUN;
        if (y >= p.y.length || element >= p.x.length * CHANNELS) continue;
        const local float4 *line = lines[row] + run * (RUN / 4 + 1);
        float values[RUN + 2 * HALO], sums[RUN], divisors[RUN];
        UNROLL for (int i = (HALO - REACH) / 4 * 4; i < HALO - REACH + RUN; i += 4) get_quad(line, i, values);
        UNROLL for (int k = 0; k <= 2 * X_RADIUS; k++) {
            // Each quad is read when a tap first needs it, so that few are held at once.
            const int first = HALO - REACH + k * CHANNELS, last = first + RUN - 1;
            if (k && last % 4 < CHANNELS) get_quad(line, last / 4 * 4, values);
            add_tap(p.x, X_RADIUS, X_SURE, k, taps.x[k], values + first, sums, RUN);
        }
        const bool is_edge = loses_taps(p, y, 1, element, RUN);
        if (is_edge) find_divisors(p, element, RUN, divisors);
        store_sums(p, t.plane, y, element, sums, RUN, is_edge, divisors);
    }
}
