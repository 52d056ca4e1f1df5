// What every kernel that packs weights shares. Sizes are arguments, so that one program serves all layers.
//
//     kernel void pack(global acc_t *packed, WEIGHT_PARAMETERS, ...) {
//         const Weights weights = WEIGHTS;
//         ... = weight_at(weights, group, k, c, r, s);
//
// `r` counts the filter's `tap_lines` through all its planes, each of which has `taps_h` of them.

#pragma once

#define WEIGHT_PARAMETERS                                                                              \
    const global data_t *w, long w_offset, long w_g, long w_k, long w_c, long w_q, long w_r, long w_s, \
    int groups, int out_c, int in_c, int tap_lines, int taps_h, int taps_w

typedef struct {
    const global data_t *w;
    long w_g, w_k, w_c, w_q, w_r, w_s;
    int groups, out_c, in_c, tap_lines, taps_h, taps_w;
} Weights;

#define WEIGHTS {w + w_offset, w_g, w_k, w_c, w_q, w_r, w_s, groups, out_c, in_c, tap_lines, taps_h, taps_w}

inline const global data_t *weight_address(const Weights t, int group, int k, int c, int r, int s) {
    const int plane = r < t.taps_h ? 0 : r / t.taps_h;
    return t.w + group * t.w_g + k * t.w_k + c * t.w_c + plane * t.w_q + (r - plane * t.taps_h) * t.w_r + s * t.w_s;
}

// Zero beyond the last of any index, which pads the packed tiles.
inline acc_t weight_at(const Weights t, int group, int k, int c, int r, int s) {
    if (group >= t.groups || k >= t.out_c || c >= t.in_c || r >= t.tap_lines || s >= t.taps_w) return 0;
    return load(weight_address(t, group, k, c, r, s));
}
