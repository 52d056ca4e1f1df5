// The steps between filters that treat each element, or each pixel, alone. A work-item owns RUN elements.
// All arrays are dense. The last of a pixel's channels is alpha.

inline sum_t convert(sum_t value, sum_t other) { return value; }
inline sum_t absolute(sum_t value, sum_t other) { return fabs(value); }
inline sum_t add(sum_t value, sum_t other) { return value + other; }
inline sum_t magnitude(sum_t value, sum_t other) { return hypot(value, other); }

kernel void combine(const global input_t *x, long x_offset, const global input_t *other, long other_offset,
                    global output_t *y, long y_offset, long size) {
    const long first = get_global_id(0) * RUN, end = min(first + RUN, size);
    for (long i = first; i < end; i++)
        store(COMBINE(load1(x + x_offset + i), load1(other + other_offset + i)), y + y_offset + i);
}

inline sum_t premultiply(sum_t colour, sum_t alpha, sum_t unit) { return colour * (alpha / unit); }
inline sum_t unpremultiply(sum_t colour, sum_t alpha, sum_t unit) { return alpha == 0 ? 0 : colour / alpha * unit; }

// Here a work-item owns RUN pixels.
kernel void weigh(const global input_t *x, long x_offset, global output_t *y, long y_offset, long pixels,
                  sum_t unit) {
    const long first = get_global_id(0) * RUN, end = min(first + RUN, pixels);
    for (long pixel = first; pixel < end; pixel++) {
        const global input_t *from = x + x_offset + pixel * CHANNELS;
        global output_t *to = y + y_offset + pixel * CHANNELS;
        const sum_t alpha = load1(from + CHANNELS - 1);
        for (int c = 0; c < CHANNELS - 1; c++) store(WEIGH(load1(from + c), alpha, unit), to + c);
        store(alpha, to + CHANNELS - 1);
    }
}
