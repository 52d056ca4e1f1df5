// One axis of a filter of any width, for GPUs. A work-item owns RUN outputs along that axis, and slides a
// window of registers over the input, RUN taps at a time.
//
// Expects plane.cl's macros, THREADS, and STAGED, the accumulators that fit in `across`'s local memory.

#include "../plane.cl"

// Odd, so that the work-items of `across` read different banks of local memory.
#define RUN 15

// `window` holds the RUN - 1 values from before, then RUN new ones. Moves it on afterwards.
inline void add_taps(acc_t acc[RUN], acc_t window[2 * RUN - 1], const global acc_t *taps, int count) {
    // Each run of taps is summed apart, so that rounding does not pile up.
    acc_t partial[RUN];
    UNROLL for (int o = 0; o < RUN; o++) partial[o] = taps[0] * window[o];
    UNROLL for (int k = 1; k < RUN; k++) {
        if (k >= count) continue;
        const acc_t tap = taps[k];
        UNROLL for (int o = 0; o < RUN; o++) partial[o] += tap * window[k + o];
    }
    UNROLL for (int o = 0; o < RUN; o++) acc[o] += partial[o];
    UNROLL for (int i = 0; i < RUN - 1; i++) window[i] = window[RUN + i];
}

// Reads the first `wanted` of `count` rows of a column.
inline void load_column(const Plane p, const global input_t *column, index_t top, int count, int wanted, acc_t *to) {
    if (top >= 0 && top + count <= p.y.length) {
        UNROLL for (int i = 0; i < count; i++) to[i] = i < wanted ? load1(column + (top + i) * p.input_row) : 0;
    } else {
        UNROLL for (int i = 0; i < count; i++) {
            const index_t row = source(p.y, top + i);
            to[i] = row < 0 ? p.fill : load1(column + row * p.input_row);
        }
    }
}

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void down(PLANE_PARAMETERS, const global acc_t *restrict taps) {
    const Plane p = PLANE;
    const index_t line = p.x.length * p.channels, runs = (p.y.length + RUN - 1) / RUN, task = get_global_id(0);
    const index_t element = task % line, top = task / line % runs * RUN, plane = task / line / runs;
    if (plane >= p.planes) return;
    const global input_t *column = p.input + plane * p.input_plane + element;
    acc_t acc[RUN] = {0}, window[2 * RUN - 1];
    load_column(p, column, top - p.y.before, RUN - 1, RUN - 1, window);
    ROLLED for (int k = 0; k < p.y.taps; k += RUN) {
        load_column(p, column, top - p.y.before + k + RUN - 1, RUN, p.y.taps - k, window + RUN - 1);
        add_taps(acc, window, taps + k, p.y.taps - k);
    }
    global output_t *to = p.output + plane * p.output_plane + top * p.output_row + element;
    if (top + RUN <= p.y.length && !in_margin(p.y, top, top + RUN)) {
        UNROLL for (int o = 0; o < RUN; o++) store(inner_mean(p, acc[o]), to + o * p.output_row);
    } else {
        UNROLL for (int o = 0; o < RUN; o++)
            if (top + o < p.y.length) store(mean(acc[o], divisor(p.y, top + o)), to + o * p.output_row);
    }
}

// A work-group owns `runs` runs of pixels in each of `rows` rows. It applies the taps `segment` at a time, and
// stages the pixels with that much halo in local memory.
kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void across(PLANE_PARAMETERS, const global acc_t *restrict taps, int rows, int runs, int segment) {
    local acc_t staged[STAGED];
    const Plane p = PLANE;
    const int span = runs * RUN, pitch = (span + segment) * p.channels;
    const int row_threads = THREADS / rows, thread = get_local_id(0) % row_threads;
    const index_t spans = (p.x.length + span - 1) / span, group = get_group_id(0), left = group % spans * span;
    const index_t row = group / spans * rows + get_local_id(0) / row_threads;
    const index_t y = row % p.y.length, plane = row / p.y.length, length = p.x.length * p.channels;
    const bool has_row = plane < p.planes, has_run = has_row && thread < runs * p.channels;
    local acc_t *line = staged + get_local_id(0) / row_threads * pitch;
    local acc_t *mine = line + thread / p.channels * RUN * p.channels + thread % p.channels;
    const global input_t *from = p.input + plane * p.input_plane + y * p.input_row;

    acc_t acc[RUN] = {0}, window[2 * RUN - 1];
    ROLLED for (int done = 0; done < p.x.taps; done += segment) {
        const int taps_now = min(segment, p.x.taps - done);
        const int wanted = has_row ? (span + taps_now - 1) * p.channels : 0;
        const index_t first = left - p.x.before + done, start = first * p.channels;
        // Clamped loads need no branch, so several are in flight at once. The border is corrected afterwards.
        _Pragma("unroll 8") for (int i = thread; i < wanted; i += row_threads)
            line[i] = load1(from + clamp(start + i, (index_t)0, length - 1));
        if (start < 0 || start + wanted > length) ROLLED for (int i = thread; i < wanted; i += row_threads) {
            if (start + i >= 0 && start + i < length) continue;
            const index_t x = source(p.x, first + i / p.channels);
            line[i] = x < 0 ? p.fill : load1(from + x * p.channels + i % p.channels);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        if (has_run) {
            UNROLL for (int i = 0; i < RUN - 1; i++) window[i] = mine[i * p.channels];
            ROLLED for (int k = 0; k < taps_now; k += RUN) {
                UNROLL for (int i = RUN - 1; i < 2 * RUN - 1; i++) window[i] = mine[(k + i) * p.channels];
                add_taps(acc, window, taps + done + k, taps_now - k);
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    // The results go back through local memory, so that the stores are coalesced.
    if (has_run) UNROLL for (int o = 0; o < RUN; o++) mine[o * p.channels] = acc[o];
    barrier(CLK_LOCAL_MEM_FENCE);
    const int outputs = has_row ? min((index_t)span, p.x.length - left) * p.channels : 0;
    global output_t *to = p.output + plane * p.output_plane + y * p.output_row + left * p.channels;
    // The outputs between these two have all their taps.
    const index_t inner = in_margin(p.y, y, y + 1) ? outputs : (p.x.head - left) * p.channels;
    const index_t inner_end = (p.x.length - p.x.tail - left) * p.channels;
    for (int i = thread; i < outputs; i += row_threads) {
        if (i >= inner && i < inner_end) store(inner_mean(p, line[i]), to + i);
        else store(mean(line[i], divisor(p.y, y) * divisor(p.x, left + i / p.channels)), to + i);
    }
}
