// The launches before and after the plain convolution, whose channels run over (row phase, column phase, k).
// A work-item owns RUN weights, or RUN pixels.

kernel void merge_weights(const global data_t *w, long w_offset, long w_c, long w_k, long w_r, long w_s, global data_t *merged,
                          long merged_offset, int taps_h, int taps_w, int first_r, int first_s) {
    const long count = (long)MERGED_C * taps_h * taps_w * IN_C, start = get_global_id(0) * RUN;
    for (long index = start; index < min(start + RUN, count); index++) {
        const uint c = index % IN_C, place = index / IN_C, channel = place / taps_w / taps_h, phase = channel / OUT_C;
        const int r = first_r + phase / STRIDE_W - place / taps_w % taps_h * STRIDE_H;
        const int s = first_s + phase % STRIDE_W - place % taps_w * STRIDE_W;
        const bool exists = phase < STRIDE_H * STRIDE_W && (uint)r < TAPS_H && (uint)s < TAPS_W;
        store(exists ? load(w + w_offset + c * w_c + channel % OUT_C * w_k + r * w_r + s * w_s) : 0, merged + index);
    }
}

kernel __attribute__((vec_type_hint(sum4)))
void place_phases(CONV_PARAMETERS, const global data_t *phases, long phases_offset) {
    const Frame f = FRAME;
    const uint height = (f.out_h + STRIDE_H - 1) / STRIDE_H, width = (f.out_w + STRIDE_W - 1) / STRIDE_W;
    const pixel_t start = get_global_id(0) * RUN;
    for (pixel_t index = start; index < min(start + RUN, f.pixels); index++) {
        const Pixel pixel = locate(f, index);
        const uint h = pixel.h, w = pixel.w;
        const global data_t *from = phases + (((long)pixel.n * height + h / STRIDE_H) * width + w / STRIDE_W) * MERGED_C
                                    + (h % STRIDE_H * STRIDE_W + w % STRIDE_W) * OUT_C;
        const Place at = place_at(f, pixel.n, h, w);
        UNROLL for (int k = 0; k < OUT_C; k += 4)
            emit4(f, at, k, get_some4(from + k, 1, OUT_C % 4 ? 1 : 4, OUT_C - k) + bias4(f, k), OUT_C - k);
    }
}
