// Packs weights as [group][tile][tap run][input channel][tap of the run][column]. A work-item owns one weight.

#include "../../packing.cl"

kernel void pack(global float *packed, WEIGHT_PARAMETERS, long tasks, int columns, int row_taps, int channels) {
    const Weights weights = WEIGHTS;
    const long task = get_global_id(0);
    if (task >= tasks) return;
    const int tiles = (out_c + columns - 1) / columns, padded_k = taps_h * taps_w * channels;
    const int tile = task / columns / padded_k, position = task / columns % padded_k;
    const int c = position / row_taps % channels, tap = position / row_taps / channels * row_taps + position % row_taps;
    packed[task] = weight_at(weights, tile / tiles, tile % tiles * columns + task % columns, c, tap / taps_w, tap % taps_w);
}
