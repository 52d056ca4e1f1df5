// Linear filters whose every bit is SciPy's: float64 arithmetic, in the order of the loops of its ni_filters.c.
//
// `pad` widens the input to float64 and extends it by the border mode. The other kernels read only that copy, so they
// need no border cases, and the output may be the input. An array has three outer axes and rows of `width` elements.
// The copy's rows lie `pitch` apart, and whole blocks may be read beyond the end of each.
//
// Expects elements.py's definitions, the MODE_ and FORM_ numbers, TRUNCATES, and a work-item's share: ROWS rows of
// SPAN elements, which it takes in blocks of BLOCK vectors.

#pragma OPENCL FP_CONTRACT OFF

#define EACH_VECTOR(v) UNROLL for (int v = 0; v < BLOCK; v++)

// The index that `position` reads along an axis, or -1 for the fill value.
inline long source_of(long position, long length, int mode) {
    if (position >= 0 && position < length) return position;
    if (mode == MODE_constant) return -1;
    if (mode == MODE_nearest) return position < 0 ? 0 : length - 1;
    const long period = mode == MODE_wrap ? length : mode == MODE_reflect ? 2 * length : max(2 * length - 2, 1L);
    const long phase = (position % period + period) % period;
    return phase < length ? phase : period - phase - (mode == MODE_reflect);
}

// Stores the first `count` lanes, or all if there are fewer. SciPy truncates an integer result.
inline void emit(vec value, global output_t *y, long count) {
    if (TRUNCATES) value = trunc(value);
    if (count >= LANES) {
        store(value, y);
    } else {
        output_t lanes[LANES];
        store_in(private, value, lanes);
        for (int i = 0; i < count; i++) y[i] = lanes[i];
    }
}

// A row has `length` pixels of `step` elements. `before_` counts each axis's padding in front, and `padded_` all of it.
kernel void pad(const global input_t *x, long x_offset, global acc_t *padded, long pitch, long step, int mode,
                acc_t fill, long size_a, long size_b, long size_c, long length, long before_a, long before_b,
                long before_c, long before_x, long padded_a, long padded_b, long padded_c, long padded_x) {
    const long width = padded_x * step, spans = (width + SPAN - 1) / SPAN, item = get_global_id(0);
    const long first = item % spans * SPAN, end = min(first + SPAN, width);
    const long inside = before_x * step, outside = inside + length * step;
    const long first_row = item / spans * ROWS, end_row = min(first_row + ROWS, padded_a * padded_b * padded_c);
    for (long row = first_row; row < end_row; row++) {
        const long a = source_of(row / padded_c / padded_b - before_a, size_a, mode);
        const long b = source_of(row / padded_c % padded_b - before_b, size_b, mode);
        const long c = source_of(row % padded_c - before_c, size_c, mode);
        global acc_t *to = padded + row * pitch;
        if (a < 0 || b < 0 || c < 0) {
            for (long i = first; i < end; i++) to[i] = fill;
            continue;
        }
        const global input_t *from = x + x_offset + ((a * size_b + b) * size_c + c) * length * step;
        for (long i = first; i < end;) {
            if (i >= inside && i + LANES <= min(end, outside)) {
                for (; i + LANES <= min(end, outside); i += LANES) put(load(from + (i - inside)), to + i);
            } else {
                const long pixel = source_of(i / step - before_x, length, mode);
                to[i] = pixel < 0 ? fill : load1(from + pixel * step + i % step);
                i++;
            }
        }
    }
}

// Adds up `terms` products. `offsets` count from a window's first element. In the paired forms, each term after the
// first also reads the element opposite its own: at `opposite - offset`.
kernel void correlate(const global acc_t *padded, global output_t *y, long y_offset, const global long *offsets,
                      const global acc_t *weights, int terms, int form, long opposite, long pitch, long rows,
                      long size_b, long size_c, long padded_b, long padded_c, long width) {
    const long spans = (width + SPAN - 1) / SPAN, item = get_global_id(0);
    const long first = item % spans * SPAN, end = min(first + SPAN, width);
    const long first_row = item / spans * ROWS, end_row = min(first_row + ROWS, rows);
    for (long row = first_row; row < end_row; row++) {
        const long a = row / size_c / size_b, b = row / size_c % size_b, c = row % size_c;
        const global acc_t *line = padded + ((a * padded_b + b) * padded_c + c) * pitch;
        for (long i = first; i < end; i += BLOCK * LANES) {
            vec acc[BLOCK];
            EACH_VECTOR(v) acc[v] = get(line + i + offsets[0] + v * LANES) * weights[0];
            if (form == FORM_symmetric) {
                for (int t = 1; t < terms; t++) {
                    const global acc_t *p = line + i + offsets[t], *q = line + i + opposite - offsets[t];
                    EACH_VECTOR(v) acc[v] += (get(p + v * LANES) + get(q + v * LANES)) * weights[t];
                }
            } else if (form == FORM_antisymmetric) {
                for (int t = 1; t < terms; t++) {
                    const global acc_t *p = line + i + offsets[t], *q = line + i + opposite - offsets[t];
                    EACH_VECTOR(v) acc[v] += (get(p + v * LANES) - get(q + v * LANES)) * weights[t];
                }
            } else {
                // A dense sum starts from +0, so it never gives -0.
                if (form == FORM_dense) EACH_VECTOR(v) acc[v] = acc[v] == 0 ? (vec)0 : acc[v];
                for (int t = 1; t < terms; t++) {
                    const global acc_t *p = line + i + offsets[t];
                    EACH_VECTOR(v) acc[v] += get(p + v * LANES) * weights[t];
                }
            }
            EACH_VECTOR(v) emit(acc[v], y + y_offset + row * width + i + v * LANES, width - i - v * LANES);
        }
    }
}

// The mean of `size` neighbours from a running sum, along `length` elements. A work-item takes one block of the
// `width` adjacent lines in one of `planes`. The strides are those of the padded copy.
kernel void running_mean(const global acc_t *padded, global output_t *y, long y_offset, long size, long planes,
                         long length, long width, long plane_stride, long stride) {
    const long blocks = (width + BLOCK * LANES - 1) / (BLOCK * LANES), item = get_global_id(0);
    const long plane = item / blocks, first = item % blocks * BLOCK * LANES;
    if (plane >= planes) return;
    const global acc_t *oldest = padded + plane * plane_stride + first, *next = oldest;
    global output_t *to = y + y_offset + plane * length * width + first;
    vec acc[BLOCK];
    EACH_VECTOR(v) acc[v] = 0;
    for (long i = 0; i < size; i++, next += stride) EACH_VECTOR(v) acc[v] += get(next + v * LANES);
    for (long i = 1;; i++, oldest += stride, next += stride, to += width) {
        EACH_VECTOR(v) emit(acc[v] / (acc_t)size, to + v * LANES, width - first - v * LANES);
        if (i == length) break;
        EACH_VECTOR(v) acc[v] += get(next + v * LANES) - get(oldest + v * LANES);
    }
}
