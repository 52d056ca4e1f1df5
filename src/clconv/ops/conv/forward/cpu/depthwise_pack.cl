// Packs weights as [set of merged groups][piece][tap][input channel of a group][lane]. A work-item owns one vector.

#include "../../packing.cl"

kernel void pack(global acc_t *packed, WEIGHT_PARAMETERS, long tasks, int lanes, int merged_groups) {
    const Weights weights = WEIGHTS;
    const long task = get_global_id(0);
    if (task >= tasks) return;
    const int gemm_k = tap_lines * taps_w * in_c, pieces = (out_c + lanes - 1) / lanes;
    const int c = task % in_c, tap = task % gemm_k / in_c, piece = task / gemm_k % pieces, first = task / gemm_k / pieces * merged_groups;
    for (int lane = 0; lane < lanes; lane++) {
        const int k = piece * lanes + lane, group = k / out_c < merged_groups ? first + k / out_c : groups;
        packed[task * lanes + lane] = weight_at(weights, group, k % out_c, c, tap / taps_w, tap % taps_w);
    }
}
