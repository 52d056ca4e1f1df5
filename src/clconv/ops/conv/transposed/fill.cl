// The epilogue alone, for the outputs of a transposed convolution that no input reaches.
// A work-item owns RUN channels of `count` pixels. `reached` has a flag for each phase of each axis, the depth's first.

#include "../epilogue.cl"

#define CHANNELS (GROUPS * OUT_C)
#define RUNS ((CHANNELS + RUN - 1) / RUN)

kernel __attribute__((vec_type_hint(acc8)))
void fill(CONV_PARAMETERS, const global uchar *reached, int phases_d, int phases_h, int phases_w, int count) {
    const ConvArgs args = CONV_ARGS;
    const global uchar *rows = reached + phases_d, *columns = rows + phases_h;
    const int first = get_global_id(0) % RUNS * RUN;
    const pixel_t start = get_global_id(0) / RUNS * count;
    for (pixel_t index = start; index < min(start + count, args.pixels); index++) {
        const Pixel pixel = locate(args, index);
        const bool has_plane = !IS_VOLUME || reached[(uint)pixel.d % phases_d];
        if (has_plane && rows[(uint)pixel.h % phases_h] && columns[(uint)pixel.w % phases_w]) continue;
        const Place at = place_of(args, pixel);
        for (int c = first; c < first + RUN; c += 8) emit8(args, at, c, bias8(args, c), CHANNELS % 8 ? CHANNELS - c : 8);
    }
}
