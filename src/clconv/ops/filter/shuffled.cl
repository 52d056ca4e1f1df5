// Both passes in registers. A work-item sums its elements downwards, and takes its neighbours' sums by
// shuffles. The MARGIN work-items at each end of a sub-group only lend theirs. A group owns ROWS rows of SPAN
// elements, which its sub-groups share out, whatever their size.

#define MARGIN ((REACH + ELEMENTS - 1) / ELEMENTS)

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) SUB_GROUP_ATTRIBUTE
void shuffled(PLANE_PARAMETERS, const Taps taps, uint fill_word) {
    const Plane p = PLANE;
    const Tile t = tile_of(p, SPAN);
    const int lane = LANE, piece = (SUB_GROUP_SIZE - 2 * MARGIN) * ELEMENTS;
    const index_t end = min(t.left + SPAN, p.x.length * CHANNELS);
    ROLLED for (index_t left = t.left + SUB_GROUP * piece; left < end; left += SUB_GROUPS * piece) {
        const index_t element = left + (lane - MARGIN) * ELEMENTS;
        const bool writes = element >= left && element < min(left + piece, end);
        const bool is_edge = writes && loses_taps(p, t.top, ROWS, element, ELEMENTS);
        uint rows[LOADED][WORDS];
        float loaded[LOADED][ELEMENTS], divisors[ELEMENTS];
        load_rows(p, fill_word, t.plane, t.top, element, rows);
        if (is_edge) find_divisors(p, element, ELEMENTS, divisors);
        UNROLL for (int i = 0; i < 2 * Y_RADIUS; i++) unpack_row(rows[i], loaded[i]);
        UNROLL for (int row = 0; row < ROWS; row++) {
            float values[ELEMENTS + 2 * REACH], sums[ELEMENTS], *own = values + REACH;
            unpack_row(rows[row + 2 * Y_RADIUS], loaded[row + 2 * Y_RADIUS]);
            UNROLL for (int k = 0; k <= 2 * Y_RADIUS; k++)
                add_tap(p.y, Y_RADIUS, Y_SURE, k, taps.y[k], loaded[row + k], own, ELEMENTS);
            UNROLL for (int i = 0; i < REACH; i++) {
                own[-1 - i] = from_below(own[ELEMENTS - 1 - i % ELEMENTS], 1 + i / ELEMENTS);
                own[ELEMENTS + i] = from_above(own[i % ELEMENTS], 1 + i / ELEMENTS);
            }
            UNROLL for (int k = 0; k <= 2 * X_RADIUS; k++)
                add_tap(p.x, X_RADIUS, X_SURE, k, taps.x[k], values + k * CHANNELS, sums, ELEMENTS);
            if (writes && t.top + row < p.y.length)
                store_sums(p, t.plane, t.top + row, element, sums, ELEMENTS, is_edge, divisors);
        }
    }
}
