// One stage of a transform on a CPU. A tile's FFTs are the lanes of its vectors, so the passes need no shuffles. Where
// each FFT is contiguous in memory, squares of WIDTH by WIDTH numbers are transposed in registers.
//
// Expects KERNEL, and load_vector(p) and store_vector(v, p) for lanes_t.

#include "stage.cl"

// Each round deals the even numbers to the first half of the rows, and the odd ones to the second.
inline void transpose(lanes_t *rows) {
    UNROLL for (int round = 1; round < WIDTH; round *= 2) {
        lanes_t dealt[WIDTH];
        UNROLL for (int i = 0; i < WIDTH / 2; i++) {
            dealt[i] = (lanes_t)(rows[2 * i].even, rows[2 * i + 1].even);
            dealt[i + WIDTH / 2] = (lanes_t)(rows[2 * i].odd, rows[2 * i + 1].odd);
        }
        UNROLL for (int i = 0; i < WIDTH; i++) rows[i] = dealt[i];
    }
}

// The first `count` lanes, which lie `step` apart. The others are zero, or copies for a step of 0.
inline lanes_t load_lanes(const global acc_t *from, long step, int count) {
    if (count == 0) return (lanes_t)0;
    if (step == 0) return (lanes_t)*from;
    if (step == 1 && count == WIDTH) return load_vector(from);
    acc_t lanes[WIDTH] = {0};
    ROLLED for (int lane = 0; lane < count; lane++) lanes[lane] = from[lane * step];
    return load_vector(lanes);
}

inline void store_lanes(lanes_t v, global acc_t *to, long step, int count) {
    if (step == 1 && count == WIDTH) {
        store_vector(v, to);
        return;
    }
    acc_t lanes[WIDTH];
    store_vector(v, lanes);
    ROLLED for (int lane = 0; lane < count; lane++) to[lane * step] = lanes[lane];
}

// How many of a tile's lanes have a position below `limit`, if the first has `position`.
inline int lanes_below(int limit, int position, const Tile tile, const Axis along) {
    return along.j ? clamp(limit - position, 0, tile.lanes) : position < limit ? tile.lanes : 0;
}

inline Complex factors_at(const global acc_t *table, const Stage s, int position, const Tile tile, const Axis along) {
    return complex_of(
        load_lanes(table + position, along.j, tile.lanes), load_lanes(table + s.length * s.hop + position, along.j, tile.lanes));
}

// Loads the first elements by squares, if each FFT is contiguous, and returns their number. The last square steps back.
inline int load_squares(local Complex *z, const Stage s, const global acc_t *x, const Tile tile, const Axis along) {
    const bool is_real = s.x_imaginaries == 0;
    const int each = is_real ? WIDTH : WIDTH / 2, count = min(is_real ? s.x_reals : s.x_imaginaries, s.length);
    const bool is_contiguous = is_real ? s.x_step == 1 : s.x_step == 2 && s.x_part == 1;
    if (!is_contiguous || s.hop > 1 || count < each) return 0;
    ROLLED for (int next = 0; next < count; next += each) {
        const int t = min(next, count - each);
        lanes_t rows[WIDTH];
        UNROLL for (int lane = 0; lane < WIDTH; lane++)
            rows[lane] = load_vector(x + min(lane, tile.lanes - 1) * along.x + t * s.x_step);
        transpose(rows);
        if (is_real) {
            UNROLL for (int i = 0; i < WIDTH; i++) z[t + i] = complex_of(rows[i], (lanes_t)0);
        } else {
            UNROLL for (int i = 0; i < WIDTH / 2; i++) z[t + i] = complex_of(rows[2 * i], rows[2 * i + 1]);
        }
    }
    return count;
}

inline void load_tile(local Complex *z, const Stage s, const global acc_t *x, const Tile tile, const Axis along) {
    const long lane_step = along.x + along.j * s.x_step;
    const bool mirrors = s.mirror && !s.x_is_half, is_interleaved = lane_step == 2 && s.x_part == 1;
    ROLLED for (int t = mirrors ? 0 : load_squares(z, s, x, tile, along); t < s.length; t++) {
        const int position = tile.j + t * s.hop, imaginaries = lanes_below(s.x_imaginaries, position, tile, along);
        const global acc_t *from = x + position * s.x_step;
        if (mirrors) {
            acc_t re[WIDTH] = {0}, im[WIDTH] = {0};
            ROLLED for (int lane = 0; lane < tile.lanes; lane++) {
                const acc2 given = element(s, x + lane * along.x, position + lane * along.j);
                re[lane] = given.x;
                im[lane] = given.y;
            }
            z[t] = complex_of(load_vector(re), load_vector(im));
        } else if (is_interleaved && imaginaries == WIDTH) {
            const lanes_t low = load_vector(from), high = load_vector(from + WIDTH);
            z[t] = complex_of((lanes_t)(low.even, high.even), (lanes_t)(low.odd, high.odd));
        } else {
            z[t].re = load_lanes(from, lane_step, lanes_below(s.x_reals, position, tile, along));
            z[t].im = load_lanes(from + s.x_part, lane_step, imaginaries);
        }
    }
}

// Turns a tile of the form "half" into the input of the complex FFT. Its last element, which is real, is not in z.
inline void from_half(local Complex *z, const Stage s, lanes_t last, const global acc2 *roots) {
    z[0] = real_butterfly(complex_of(z[0].re, (lanes_t)0), complex_of(last, (lanes_t)0), roots[s.length]);
    ROLLED for (int t = 1; 2 * t <= s.length; t++) {
        const Complex own = z[t], opposite = z[s.length - t];
        z[t] = real_butterfly(own, opposite, roots[s.length + t]);
        z[s.length - t] = real_butterfly(opposite, own, roots[2 * s.length - t]);
    }
}

// `parts` holds the real and the imaginary part of one element.
inline void store_element(const lanes_t *parts, const Stage s, global acc_t *to, int position, const Tile tile, const Axis along) {
    const int imaginaries = lanes_below(s.y_imaginaries, position, tile, along);
    if (along.y == 2 && s.y_part == 1 && imaginaries == WIDTH) {
        lanes_t low, high;
        low.even = parts[0].lo, low.odd = parts[1].lo, high.even = parts[0].hi, high.odd = parts[1].hi;
        store_vector(low, to);
        store_vector(high, to + WIDTH);
    } else {
        store_lanes(parts[0], to, along.y, lanes_below(s.y_reals, position, tile, along));
        store_lanes(parts[1], to + s.y_part, along.y, imaginaries);
    }
}

// A work-item takes `each` tiles.
KERNEL void fft(PARAMETERS, long each) {
    local Complex z[CAPACITY];
    const Axis along = axes[0];
    // The elements that are stored by squares. With a hop, a step of 2 means a first stage, which writes them all.
    const int whole = s.y_step != 2 || s.y_part != 1 ? 0 : s.hop > 1 ? s.outputs : min(s.outputs, s.y_imaginaries);
    const int squared = whole < WIDTH / 2 ? 0 : whole;
    const long end = min((long)(get_global_id(0) + 1) * each, s.tiles);
    ROLLED for (long index = get_global_id(0) * each; index < end; index++) {
        const Tile tile = locate(s, axes, index);
        const global acc_t *from = x + x_offset + tile.x;
        load_tile(z, s, from, tile, along);
        ROLLED for (int t = 0; t < s.length && (sign < 0 || s.window_step || s.has_before); t++) {
            const int position = tile.j + t * s.hop;
            Complex v = complex_of(z[t].re, z[t].im * sign);
            if (s.window_step) {
                const global acc_t *weight = window + window_offset + position * s.window_step;
                const int count = lanes_below(s.x_reals, position, tile, along);
                v.re *= load_lanes(weight, along.j, count);
                v.im *= load_lanes(weight + s.window_part, along.j, count);
            }
            z[t] = s.has_before ? times(v, factors_at(before, s, position, tile, along)) : v;
        }
        if (s.x_is_half)
            from_half(z, s, load_lanes(from + s.length * s.x_step, along.x, lanes_below(s.x_reals, s.length, tile, along)), roots);

        transform(z, 1, s.length, s.radices, roots);

        global acc_t *to = y + y_offset + tile.y;
        ROLLED for (int next = 0; next < s.outputs;) {
            const bool is_square = next < squared;
            const int count = is_square ? WIDTH / 2 : 1, t = is_square ? min(next, squared - count) : next;
            lanes_t rows[WIDTH];
            ROLLED for (int i = 0; i < count; i++) {
                Complex v = result(s, z, 0, t + i, roots, order);
                if (s.has_after) v = times(v, factors_at(after, s, tile.j + (t + i) * s.hop, tile, along));
                rows[2 * i] = v.re * real_scale;
                rows[2 * i + 1] = v.im * imaginary_scale;
            }
            if (is_square) {
                transpose(rows);
                UNROLL for (int lane = 0; lane < WIDTH; lane++)
                    if (lane < tile.lanes) store_vector(rows[lane], to + lane * along.y + 2 * t);
            } else store_element(rows, s, to + t * s.y_step, tile.j + t * s.hop, tile, along);
            next = t + count;
        }
    }
}
