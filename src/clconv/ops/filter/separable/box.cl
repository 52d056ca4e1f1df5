// One axis of a box filter of any size, by the block decomposition of van Herk, Gil and Werman. A work-item owns a
// block of RUN outputs along that axis. Each of their windows is a suffix of the first block, a core that all share,
// and a prefix of the last block. Unlike a running sum this never subtracts, so a NaN or an outlier stays in its own
// windows. A long core is found recursively, as a box that is RUN times shorter over the sums of whole blocks.
//
// Expects plane.cl's macros.

#include "plane.cl"

#define RUN 8

typedef struct {
    Axis axis;
    const global input_t *input;
    global output_t *output;
    index_t input_step, output_step;
    index_t block, row;  // the row matters only across
    bool exists;
} Line;

// Neighbouring work-items take neighbouring elements. `stride` outputs lie between the starts of two blocks.
inline Line line_of(const Plane p, int is_across, index_t blocks, int stride) {
    const index_t task = get_global_id(0), inner = is_across ? p.channels : p.x.length * p.channels;
    const index_t element = task % inner, outer = task / inner / blocks;
    const index_t y = is_across ? outer % p.y.length : 0, plane = is_across ? outer / p.y.length : outer;
    Line l;
    if (is_across) l.axis = p.x;
    else l.axis = p.y;
    l.block = task / inner % blocks;
    l.row = y;
    l.exists = plane < p.planes;
    l.input_step = is_across ? p.channels : p.input_row;
    l.output_step = is_across ? p.channels : p.output_row;
    l.input = p.input + plane * p.input_plane + y * p.input_row + element;
    l.output = p.output + plane * p.output_plane + y * p.output_row + element + l.block * stride * l.output_step;
    return l;
}

inline acc_t value_at(const Plane p, const Line l, index_t position) {
    const index_t from = source(l.axis, position);
    return from < 0 ? p.fill : load1(l.input + from * l.input_step);
}

inline void load_block(const Plane p, const Line l, index_t first, acc_t values[RUN]) {
    if (first >= 0 && first + RUN <= l.axis.length) {
        UNROLL for (int i = 0; i < RUN; i++) values[i] = load1(l.input + (first + i) * l.input_step);
    } else {
        UNROLL for (int i = 0; i < RUN; i++) values[i] = value_at(p, l, first + i);
    }
}

// Output n is the sum of block n + 1, counted from the first position of the first window.
kernel void block_sums(PLANE_PARAMETERS, int is_across, long blocks) {
    const Plane p = PLANE;
    const Line l = line_of(p, is_across, blocks, 1);
    if (!l.exists) return;
    acc_t values[RUN], sum = 0;
    load_block(p, l, (l.block + 1) * RUN - l.axis.before, values);
    UNROLL for (int i = 0; i < RUN; i++) sum += values[i];
    store(sum, l.output);
}

// `cores` holds, for each work-item, the sum of `core_blocks` whole blocks behind its first.
kernel void windows(PLANE_PARAMETERS, int is_across, long outputs, const global acc_t *cores, int core_blocks) {
    const Plane p = PLANE;
    const Line l = line_of(p, is_across, (outputs + RUN - 1) / RUN, RUN);
    if (!l.exists) return;
    const index_t position = l.block * RUN, first = position - l.axis.before;
    acc_t acc[RUN], last[RUN];
    if (l.axis.taps >= RUN) {
        load_block(p, l, first, acc);
        load_block(p, l, first + l.axis.taps - 1, last);
        acc_t core = core_blocks ? cores[get_global_id(0)] : 0;
        for (int k = (core_blocks + 1) * RUN; k < l.axis.taps; k++) core += value_at(p, l, first + k);
        UNROLL for (int o = RUN - 2; o >= 0; o--) acc[o] += acc[o + 1];
        UNROLL for (int o = 0; o < RUN; o++) {
            if (o) core += last[o];
            acc[o] += core;
        }
    } else {
        load_block(p, l, first, acc);
        UNROLL for (int o = 0; o < RUN; o++) last[o] = acc[o];
        for (int k = 1; k < l.axis.taps; k++) {
            UNROLL for (int o = 0; o < RUN - 1; o++) last[o] = last[o + 1];
            last[RUN - 1] = value_at(p, l, first + k + RUN - 1);
            UNROLL for (int o = 0; o < RUN; o++) acc[o] += last[o];
        }
    }
    const bool loses_taps = in_margin(l.axis, position, position + RUN) || (is_across && in_margin(p.y, l.row, l.row + 1));
    if (!loses_taps && position + RUN <= outputs) {
        UNROLL for (int o = 0; o < RUN; o++) store(inner_mean(p, acc[o]), l.output + o * l.output_step);
    } else {
        const acc_t other = is_across ? divisor(p.y, l.row) : 1;
        UNROLL for (int o = 0; o < RUN; o++)
            if (position + o < outputs)
                store(mean(acc[o], other * divisor(l.axis, position + o)), l.output + o * l.output_step);
    }
}
