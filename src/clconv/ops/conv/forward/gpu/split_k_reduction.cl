// Adds the parts of a split depth, always in the same order, and applies the epilogue.
// A work-item owns four channels of one pixel.

#include "../../params.cl"

#define QUADS ((OUT_C + 3) / 4)

kernel void merge(CONV_PARAMETERS, const global sum4 *partials, int splits, int pitch) {
    const Frame f = FRAME;
    const pixel_t pixel = get_global_id(0) / (QUADS * GROUPS);
    const int group = get_global_id(0) / QUADS % GROUPS, column = get_global_id(0) % QUADS * 4;
    if (pixel >= f.pixels) return;
    const long plane = (long)f.pixels * GROUPS * pitch / 4;
    partials += (((long)pixel * GROUPS + group) * pitch + column) / 4;
    sum4 sums = bias4(f, group * OUT_C + column);
    _Pragma("unroll 4") for (int split = 0; split < splits; split++) sums += partials[split * plane];
    emit4(f, place(f, pixel), group * OUT_C + column, sums, OUT_C - column);
}
