// Combines two dense arrays element by element. Each of a work-group's THREADS work-items takes RUN vectors of LANES.
//
// Expects element_t, COMBINED(a, b, type), and the type, load and store of a vector (`many`) and of an element (`one`).

kernel void combine(const global element_t *a, long a_offset, const global element_t *b, long b_offset,
                    global element_t *y, long y_offset, long size) {
    const long first = (get_group_id(0) * RUN * THREADS + get_local_id(0)) * LANES;
    const long end = min(first + RUN * THREADS * LANES, size);
    a += a_offset, b += b_offset, y += y_offset;
    long i = first;
    for (; i + LANES <= end; i += THREADS * LANES) store_many(COMBINED(load_many(a + i), load_many(b + i), many), y + i);
    for (; i < end; i++) store_one(COMBINED(load_one(a + i), load_one(b + i), one), y + i);
}
