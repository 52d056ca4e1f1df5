// One stage of a transform on a GPU. A work-group loads one tile into local memory, transforms it, and stores it.
// Neighbouring work-items take neighbouring lanes if those lie closer in memory than neighbouring elements do.

#include "stage.cl"

// The lane and the element of the i-th access, of `lanes` times `elements`.
inline int2 access_of(int i, bool is_across, int lanes, int elements) {
    const int inner = is_across ? lanes : elements, outer = quotient(i, 1.0f / inner);
    return is_across ? (int2)(i - outer * inner, outer) : (int2)(outer, i - outer * inner);
}

inline Complex loaded(const Stage s, const global acc_t *x, int position, acc_t sign) {
    const acc2 given = element(s, x, position);
    return complex_of(given.x, given.y * sign);
}

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void fft(PARAMETERS) {
    local Complex z[SLOT(CAPACITY)];
    const Tile tile = locate(s, axes, get_group_id(0));
    const Axis along = axes[0];
    const int positions = s.length * s.hop;

    const bool loads_across = abs(along.x + along.j * s.x_step) < abs(s.hop * s.x_step);
    for (int i = get_local_id(0); i < tile.lanes * s.length; i += THREADS) {
        const int2 at = access_of(i, loads_across, tile.lanes, s.length);
        const int position = tile.j + at.x * (int)along.j + at.y * s.hop;
        const global acc_t *start = x + x_offset + tile.x + at.x * along.x;
        Complex v = loaded(s, start, position, sign);
        if (s.x_is_half) v = real_butterfly(v, loaded(s, start, s.length - position, sign), roots[s.length + position]);
        if (s.window_step && position < s.x_reals) {
            const global acc_t *weight = window + window_offset + position * s.window_step;
            v = complex_of(v.re * weight[0], v.im * weight[s.window_part]);
        }
        if (s.has_before) v = times(v, complex_of(before[position], before[positions + position]));
        z[SLOT(at.x * s.length + at.y)] = v;
    }

    transform(z, tile.lanes, s.length, s.radices, roots);

    const bool stores_across = abs(along.y) < abs(s.y_step);
    for (int i = get_local_id(0); i < tile.lanes * s.outputs; i += THREADS) {
        const int2 at = access_of(i, stores_across, tile.lanes, s.outputs);
        const int position = tile.j + at.x * (int)along.j + at.y * s.hop;
        Complex v = result(s, z, at.x * s.length, at.y, roots, order);
        if (s.has_after) v = times(v, complex_of(after[position], after[positions + position]));
        global acc_t *to = y + y_offset + tile.y + at.x * along.y + at.y * s.y_step;
        if (position < s.y_reals) to[0] = v.re * real_scale;
        if (position < s.y_imaginaries) to[s.y_part] = v.im * imaginary_scale;
    }
}
