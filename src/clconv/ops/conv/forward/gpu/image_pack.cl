// Packs weights into an image whose texels hold four output channels. A work-item owns one texel.
//
//     x = input channel,  y = [group][tile][tap][own slice]
//     x = tap,            y = slice                             where the layer is depthwise

#include "../../packing.cl"

kernel void pack(write_only image2d_t packed, WEIGHT_PARAMETERS, long tasks, int width, int own, int is_depthwise) {
    const Weights weights = WEIGHTS;
    const long task = get_global_id(0);
    if (task >= tasks) return;
    const int x = task % width, y = task / width, taps = taps_h * taps_w;
    const int tiles = (out_c + 4 * own - 1) / (4 * own), tile = y / own / taps;
    const int tap = is_depthwise ? x : y / own % taps, first = (tile % tiles * own + y % own) * 4;
    float texel[4];
    for (int i = 0; i < 4; i++)
        texel[i] = is_depthwise ? weight_at(weights, 4 * y + i, 0, 0, tap / taps_w, tap % taps_w)
                                : weight_at(weights, tile / tiles, first + i, x, tap / taps_w, tap % taps_w);
    write_imagef(packed, (int2)(x, y), vload4(0, texel));
}
