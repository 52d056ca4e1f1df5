// Copies the input to channels-last, with each group's channels padded with zeros to whole 16-byte chunks.
// A work-item owns one chunk. A work-group owns SPAN chunks of neighbouring pixels,
// which suits reads along either axis.
//
// Expects THREADS, pixel_t, and bits_t, an integer type of the elements' size.

#define PER_CHUNK (16 / (int)sizeof(bits_t))

kernel void reorder(const global bits_t *x, long x_offset, long x_n, long x_c, long x_h, long x_w,
                  global uint4 *y, long y_offset, int batch, int height, int width, int groups, int channels, int span) {
    const uint per_group = (channels + PER_CHUNK - 1) / PER_CHUNK, chunks = per_group * groups;
    const uint spans = (chunks + span - 1) / span, thread = get_local_id(0), block = get_group_id(0);
    const uint chunk = block % spans * span + thread % span;
    const pixel_t pixel = (pixel_t)(block / spans) * (THREADS / span) + thread / span, line = pixel / width;
    if (chunk >= chunks || line >= (pixel_t)batch * height) return;

    const int first = chunk % per_group * PER_CHUNK;
    x += x_offset + (long)(line / height) * x_n + (long)(line % height) * x_h + (long)(pixel % width) * x_w
         + (chunk / per_group * channels + first) * x_c;
    union { bits_t values[PER_CHUNK]; uint4 whole; } copied;
    _Pragma("unroll") for (int i = 0; i < PER_CHUNK; i++) copied.values[i] = first + i < channels ? x[i * x_c] : 0;
    y[(long)pixel * chunks + chunk] = copied.whole;
}
