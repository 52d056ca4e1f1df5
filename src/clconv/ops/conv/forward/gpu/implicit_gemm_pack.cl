// Packs weights as [group][column tile][depth][column]. A work-item owns one depth of one tile.

#include "../../packing.cl"

kernel void pack(global acc_t *packed, WEIGHT_PARAMETERS, long tasks, int columns, int depth) {
    const Weights weights = WEIGHTS;
    const long task = get_global_id(0);
    if (task >= tasks) return;
    const int tiles = (out_c + columns - 1) / columns, tile = task / depth;
    const int c = task % depth % in_c, tap = task % depth / in_c;
    for (int i = 0; i < columns; i++)
        packed[task * columns + i] =
            weight_at(weights, tile / tiles, tile % tiles * columns + i, c, tap / taps_w, tap % taps_w);
}
