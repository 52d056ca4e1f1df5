// What the CPU's weight-gradient kernels share. A task sums some of the weights over one split of the pixels (split-K),
// in its worker's slab, with a vector of output channels in each register. Where there are several splits,
// `reduce_split_k` then adds them in order.
//
// Expects ACROSS_GROUPS: whether a vector holds one channel of each of several convolution groups.

#pragma once
#include "../../forward/cpu/boxes.cl"
#include "../result.cl"

#define CHANNEL_VECTORS CEIL_DIV(VECTOR_AXIS, LANES)
#define VECTOR_GROUPS (ACROSS_GROUPS ? 1 : GROUPS)
#define VECTOR_AXIS (ACROSS_GROUPS ? GROUPS : OUT_C)
#define SPLIT_VECTORS ((long)VECTOR_GROUPS * CHANNEL_VECTORS * IN_C * TAP_LINES * TAPS_W)

#define TASK_PARAMETERS \
    CONV_PARAMETERS, WORKER_PARAMETERS, RESULT_PARAMETERS, global vector *partials, uint split_k, BOX_PARAMETERS, uint boxes
#define FOR_EACH_BOX(index, split) \
    for (uint index = (ulong)boxes * (split) / split_k; index < (ulong)boxes * ((split) + 1) / split_k; index++)

// `e.k` is the first channel of the vector.
inline void deliver_vector(const Result to, const Entry e, vector acc) {
    acc_t values[LANES];
    write_vector(acc, values);
    if (MERGED_GROUPS == 1 && !ACROSS_GROUPS && e.k + LANES <= OUT_C) {
        global result_t *first = address_of(to, e);
        UNROLL for (int i = 0; i < LANES; i++) put_result(values[i], first + i * to.k);
        return;
    }
    ROLLED for (int i = 0; i < LANES; i++) {
        const Entry own = {ACROSS_GROUPS ? e.k + i : e.group, ACROSS_GROUPS ? 0 : e.k + i, e.c, e.r, e.s};
        deliver(to, own, values[i]);
    }
}

// Stores a finished vector: among the split's partial sums or, if there is one split and `partials` is null, in the
// result.
inline void hand_over(const Result to, global vector *partials, const Entry e, vector acc) {
    if (partials) partials[((((long)e.group * CHANNEL_VECTORS + e.k / LANES) * TAP_LINES + e.r) * TAPS_W + e.s) * IN_C + e.c] = acc;
    else deliver_vector(to, e, acc);
}
#define OWN_PARTIALS(split) (split_k > 1 ? partials + (split) * SPLIT_VECTORS : 0)

// With ACROSS_GROUPS, hands over `count` groups from the `first` on, whose `totals` are [vector][tap].
inline void hand_over_groups(const Result to, global vector *partials, int first, int count, const global vector *totals) {
    ROLLED for (int c = 0; c < count; c += LANES)
        ROLLED for (int tap = 0; tap < TAP_LINES * TAPS_W; tap++, totals++) {
            const Entry e = {0, first + c, 0, tap / TAPS_W, tap % TAPS_W};
            hand_over(to, partials, e, *totals);
        }
}

// A work-item owns one vector of channels.
WORKER reduce_split_k(RESULT_PARAMETERS, const global vector *partials, uint split_k) {
    const Result result = RESULT;
    const uint group = get_global_id(0) / CHANNEL_VECTORS, k = get_global_id(0) % CHANNEL_VECTORS * LANES;
    partials += get_global_id(0) * (long)IN_C * TAP_LINES * TAPS_W;
    ROLLED for (uint tap = 0; tap < TAP_LINES * TAPS_W; tap++)
        ROLLED for (uint c = 0; c < IN_C; c++, partials++) {
            vector acc = *partials;
            ROLLED for (uint split = 1; split < split_k; split++) acc += partials[split * SPLIT_VECTORS];
            const Entry e = {group, k, c, tap / TAPS_W, tap % TAPS_W};
            deliver_vector(result, e, acc);
        }
}

// The gradient's channels from `channel` on, of which only `count` exist.
inline vector gradient_at(const ConvArgs args, const global data_t *pixel, int channel, int count) {
    return WIDE(get_some)(pixel + channel * args.y_c, args.y_c, Y_LANES, VECTOR_AXIS % LANES ? count : LANES);
}
