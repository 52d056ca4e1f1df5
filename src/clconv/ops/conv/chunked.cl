// Copies an operand to channels-last, in whole 16-byte chunks. Each pixel of the copy holds TAPS taps of a line, each of
// CHANNELS channels, and then zeros. A work-item owns one chunk. A work-group owns SPAN chunks of PIXELS neighbouring
// pixels, which suits reads along either axis.
//
// Expects those, GROUPS, STRIDE, DILATION, IS_VOLUME, pixel_t, offset_t, and bits_t, an integer of the elements' size.

#define PER_CHUNK (16 / (int)sizeof(bits_t))
#define PER_GROUP ((TAPS * CHANNELS + PER_CHUNK - 1) / PER_CHUNK)
#define CHUNKS (PER_GROUP * GROUPS)
#define SPANS ((CHUNKS + SPAN - 1) / SPAN)

kernel void reorder(const global bits_t *restrict x, long x_offset, long x_n, long x_c, long x_d, long x_h, long x_w,
                    global uint4 *y, long y_offset, int batch, int depth, int height, int in_w, int out_w, int pad_left) {
    const uint thread = get_local_id(0), block = get_group_id(0), chunk = block % SPANS * SPAN + thread % SPAN;
    const pixel_t pixel = (pixel_t)(block / SPANS) * PIXELS + thread / SPAN, line = pixel / out_w, plane = line / height;
    const pixel_t image = IS_VOLUME ? plane / depth : plane;
    if (chunk >= CHUNKS || image >= batch) return;

    const int left = (int)(pixel - line * out_w) * STRIDE - pad_left;
    x += x_offset + (long)image * x_n + (IS_VOLUME ? (long)(plane - image * depth) * x_d : 0)
         + (long)(line - plane * height) * x_h + chunk / PER_GROUP * CHANNELS * x_c;
    union { bits_t values[PER_CHUNK]; uint4 whole; } copied;
    _Pragma("unroll") for (uint i = 0; i < PER_CHUNK; i++) {
        const uint along = chunk % PER_GROUP * PER_CHUNK + i;
        const int w = left + along / CHANNELS * DILATION, c = along % CHANNELS;
        copied.values[i] = along < TAPS * CHANNELS && (uint)w < (uint)in_w ? x[w * (offset_t)x_w + c * (offset_t)x_c] : 0;
    }
    y[(long)pixel * CHUNKS + chunk] = copied.whole;
}
