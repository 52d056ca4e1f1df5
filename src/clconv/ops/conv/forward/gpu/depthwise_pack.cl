// Packs weights as [c][r][s][output channel], with `pitch` places for the channels. A work-item owns one weight.

#include "../../packing.cl"

kernel void pack(global acc_t *packed, WEIGHT_PARAMETERS, long tasks, int pitch) {
    const Weights weights = WEIGHTS;
    const long task = get_global_id(0);
    if (task >= tasks) return;
    const int channel = task % pitch, tap = task / pitch;
    packed[task] = weight_at(weights, channel / out_c, channel % out_c, tap / taps_w / tap_lines, tap / taps_w % tap_lines,
                             tap % taps_w);
}
