// Packs weights as [group][column tile][K][column]. A work-item owns one position along K of one tile.

#include "../../packing.cl"

kernel void pack(global acc_t *packed, WEIGHT_PARAMETERS, long tasks, int columns, int padded_k) {
    const Weights weights = WEIGHTS;
    const long task = get_global_id(0);
    if (task >= tasks) return;
    const int tiles = (out_c + columns - 1) / columns, tile = task / padded_k;
    const int c = task % padded_k % in_c, tap = task % padded_k / in_c;
    for (int i = 0; i < columns; i++)
        packed[task * columns + i] =
            weight_at(weights, tile / tiles, tile % tiles * columns + i, c, tap / taps_w, tap % taps_w);
}
