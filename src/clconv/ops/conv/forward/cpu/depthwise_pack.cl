// Packs weights as [bundle][piece][tap][input channel of a group][lane]. A work-item owns one vector.

#include "../../packing.cl"

kernel void pack(global acc_t *packed, WEIGHT_PARAMETERS, long tasks, int lanes, int bundle) {
    const Weights weights = WEIGHTS;
    const long task = get_global_id(0);
    if (task >= tasks) return;
    const int depth = taps_h * taps_w * in_c, pieces = (out_c + lanes - 1) / lanes;
    const int c = task % in_c, tap = task % depth / in_c, piece = task / depth % pieces, first = task / depth / pieces * bundle;
    for (int lane = 0; lane < lanes; lane++) {
        const int k = piece * lanes + lane, group = k / out_c < bundle ? first + k / out_c : groups;
        packed[task * lanes + lane] = weight_at(weights, group, k % out_c, c, tap / taps_w, tap % taps_w);
    }
}
