// The launches before and after the plain convolution, whose channels run over (the phase of each axis, k).
// A work-item owns RUN weights, or RUN pixels.
//
// Expects RUN, RESTORES_ZEROS, and MERGED_C, the plain convolution's output channels.

#include "../epilogue.cl"

kernel void merge_weights(const global data_t *w, long w_offset, long w_c, long w_k, long w_q, long w_r, long w_s,
                          global data_t *merged, long merged_offset, int taps_d, int taps_h, int taps_w,
                          int first_q, int first_r, int first_s) {
    const long count = (long)MERGED_C * taps_d * taps_h * taps_w * IN_C, start = get_global_id(0) * RUN;
    for (long index = start; index < min(start + RUN, count); index++) {
        const uint c = index % IN_C, place = index / IN_C, plane = place / taps_w / taps_h;
        const uint channel = IS_VOLUME ? plane / taps_d : plane, phase = channel / OUT_C;
        const int q = first_q + phase / (STRIDE_H * STRIDE_W) - (plane - channel * taps_d) * STRIDE_D;
        const int r = first_r + phase / STRIDE_W % STRIDE_H - place / taps_w % taps_h * STRIDE_H;
        const int s = first_s + phase % STRIDE_W - place % taps_w * STRIDE_W;
        const bool exists = phase < STRIDE_D * STRIDE_H * STRIDE_W && (uint)q < TAPS_D && (uint)r < TAPS_H && (uint)s < TAPS_W;
        store(exists ? load(w + w_offset + c * w_c + channel % OUT_C * w_k + q * w_q + r * w_r + s * w_s) : 0, merged + index);
    }
}

// Along one axis, the first and the last input that reach an output, which counts from before the crop.
inline int2 reaching(long output, int taps, uint stride, uint length) {
    return (int2)((uint)max(output - taps + stride, 0L) / stride, min((uint)output / stride, length - 1));
}

// Whether all the inputs that reach an output are zero.
inline bool is_zero_window(const ConvArgs args, int n, long d, long h, long w) {
    if (d < 0 || h < 0 || w < 0) return true;
    const int2 planes = IS_VOLUME ? reaching(d, TAPS_D, STRIDE_D, args.in_d) : (int2)0;
    const int2 rows = reaching(h, TAPS_H, STRIDE_H, args.in_h), columns = reaching(w, TAPS_W, STRIDE_W, args.in_w);
    for (int p = planes.x; p <= planes.y; p++)
        ROLLED for (int i = rows.x; i <= rows.y; i++)
            ROLLED for (int j = columns.x; j <= columns.y; j++)
                ROLLED for (int c = 0; c < IN_C; c += 4) {
                    const global data_t *x = args.x + n * args.x_n + p * args.x_d + i * args.x_h + j * args.x_w + c * args.x_c;
                    if (any(get_some4(x, args.x_c, X_LANES, IN_C % 4 ? IN_C - c : 4) != 0)) return false;
                }
    return true;
}

// With RESTORES_ZEROS, the plain convolution gives an exact zero only where its own window holds only zeros, and
// that window is wider than some phases' own.
kernel __attribute__((vec_type_hint(acc4)))
void place_phases(CONV_PARAMETERS, const global data_t *phases, long phases_offset, long crop_front, long crop_top, long crop_left) {
    const ConvArgs args = CONV_ARGS;
    const uint depth = (args.out_d + STRIDE_D - 1) / STRIDE_D;
    const uint height = (args.out_h + STRIDE_H - 1) / STRIDE_H, width = (args.out_w + STRIDE_W - 1) / STRIDE_W;
    const pixel_t start = get_global_id(0) * RUN;
    for (pixel_t index = start; index < min(start + RUN, args.pixels); index++) {
        const Pixel pixel = locate(args, index);
        const uint d = pixel.d, h = pixel.h, w = pixel.w;
        const long plane = (long)pixel.n * depth + d / STRIDE_D;
        const global data_t *from = phases + ((plane * height + h / STRIDE_H) * width + w / STRIDE_W) * MERGED_C
                                    + ((d % STRIDE_D * STRIDE_H + h % STRIDE_H) * STRIDE_W + w % STRIDE_W) * OUT_C;
        const Place at = place_of(args, pixel);
        acc4 acc[(OUT_C + 3) / 4];
        int4 is_nonzero = 0;
        UNROLL for (int k = 0; k < OUT_C; k += 4) {
            acc[k / 4] = get_some4(from + k, 1, OUT_C % 4 ? 1 : 4, OUT_C - k);
            is_nonzero |= convert_int4(acc[k / 4] != 0);
        }
        const bool is_noise = RESTORES_ZEROS && any(is_nonzero)
                              && is_zero_window(args, pixel.n, IS_VOLUME ? d + crop_front : 0, h + crop_top, w + crop_left);
        UNROLL for (int k = 0; k < OUT_C; k += 4) emit4(args, at, k, (is_noise ? (acc4)0 : acc[k / 4]) + bias4(args, k), OUT_C - k);
    }
}
