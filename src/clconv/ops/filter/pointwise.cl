// The element-wise steps between filters. All arrays are dense, and the last of a pixel's channels is alpha. Each of
// a work-group's THREADS work-items takes RUN vectors.
//
// Expects elements.py's definitions, CHANNELS, LANE_NUMBERS (the vector 0, 1, ...), and COMBINE and WEIGH, which
// each name one of the functions below.

#define FOR_EACH_VECTOR(i, size) \
    const long first = (get_group_id(0) * RUN * THREADS + get_local_id(0)) * LANES; \
    for (long i = first, end = min(first + RUN * THREADS * LANES, size); i < end; i += THREADS * LANES)

inline vec convert(vec value, vec other) { return value; }
inline vec absolute(vec value, vec other) { return fabs(value); }
inline vec add(vec value, vec other) { return value + other; }
inline vec magnitude(vec value, vec other) { return hypot(value, other); }

kernel void combine(const global input_t *x, long x_offset, const global input_t *other, long other_offset,
                    global output_t *y, long y_offset, long size) {
    FOR_EACH_VECTOR(i, size) store(COMBINE(load(x + x_offset + i), load(other + other_offset + i)), y + y_offset + i);
}

inline vec premultiply(vec colour, acc_t alpha, acc_t inverse_unit) { return colour * (alpha * inverse_unit); }
inline vec unpremultiply(vec colour, acc_t alpha, acc_t inverse_unit) {
    return alpha == 0 ? (vec)0 : colour / (alpha * inverse_unit);
}

// Applies WEIGH to the colour channels, and copies alpha. A vector is one element, or one whole pixel.
kernel void weigh(const global input_t *restrict x, long x_offset, global output_t *restrict y, long y_offset,
                  long size, acc_t inverse_unit) {
    FOR_EACH_VECTOR(i, size) {
        const int behind = LANES > 1 ? LANES - 1 : CHANNELS - 1 - (ulong)i % CHANNELS;
        const vec value = load(x + x_offset + i);
        const acc_t alpha = load1(x + x_offset + i + behind);
        store(LANE_NUMBERS == (vec)behind ? value : WEIGH(value, alpha, inverse_unit), y + y_offset + i);
    }
}
