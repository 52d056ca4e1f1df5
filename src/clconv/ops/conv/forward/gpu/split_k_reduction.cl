// The split-K reduction as a launch of its own: adds the splits' partial sums, and applies the epilogue. The order
// is fixed, so the result is deterministic. A work-item owns four channels of one pixel.

#include "../../epilogue.cl"

#define QUADS ((OUT_C + 3) / 4)

kernel void reduce_split_k(CONV_PARAMETERS, const global acc4 *partials, int split_k, int pitch) {
    const ConvArgs args = CONV_ARGS;
    const pixel_t pixel = get_global_id(0) / (QUADS * GROUPS);
    const int group = get_global_id(0) / QUADS % GROUPS, column = get_global_id(0) % QUADS * 4;
    if (pixel >= args.pixels) return;
    const long plane = (long)args.pixels * GROUPS * pitch / 4;
    partials += (((long)pixel * GROUPS + group) * pitch + column) / 4;
    acc4 acc = bias4(args, group * OUT_C + column);
    _Pragma("unroll 4") for (int split = 0; split < split_k; split++) acc += partials[split * plane];
    emit4(args, place(args, pixel), group * OUT_C + column, acc, OUT_C - column);
}
