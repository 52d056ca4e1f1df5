// The weight gradient of a depthwise layer, where each channel has a filter of its own.
//
// A work-item owns four channels and ROWS lines of their taps, in one plane of the filter, for one split of the pixels:
// it takes every `split_k`-th run of RUN pixels along a line, whose windows overlap in its registers.
//
// Expects ROWS, RUN and REGISTER_FILE.

#include "split_k.cl"

#define QUADS ((GROUPS + 3) / 4)
#define ROW_SETS (TAP_LINES / ROWS)
#define SPAN ((RUN - 1) * STRIDE_W + (TAPS_W - 1) * DILATION_W + 1)

// Slots run over [r][s][four channels].
inline Entry entry_at(slot_t slot, int i) {
    const uint tap = slot / QUADS;
    const Entry e = {slot % QUADS * 4 + i, 0, 0, tap / TAPS_W, tap % TAPS_W};
    return e;
}

// Converting outside the condition lets all of a run's loads be under way at once.
inline acc4 quad_if(bool is_present, const global data_t *p, long step, int lanes, int count) {
    if (lanes < 4 || GROUPS % 4) return is_present ? get_some4(p, step, lanes, count) : (acc4)0;
    raw4 raw = 0;
    if (is_present) raw = LOAD_RAW4(p);
    return FROM_RAW4(raw);
}

kernel REGISTER_FILE void sum_pixels(SPLIT_PARAMETERS) {
    const ConvArgs args = CONV_ARGS;
    const uint quad = get_global_id(0) % QUADS, top = get_global_id(0) / QUADS % ROW_SETS * ROWS;
    const uint split = get_global_id(0) / (QUADS * ROW_SETS), runs = (args.out_w + RUN - 1) / RUN;
    if (split >= split_k) return;
    const int q = TAPS_D > 1 ? top / TAPS_H : 0, first_r = top - q * TAPS_H;
    const int count = GROUPS % 4 ? GROUPS - quad * 4 : 4;
    const global data_t *inputs = args.x + quad * 4 * args.x_c;

    acc4 acc[ROWS][TAPS_W];
    UNROLL for (int r = 0; r < ROWS; r++) UNROLL for (int s = 0; s < TAPS_W; s++) acc[r][s] = 0;
    ROLLED for (pixel_t index = split; index < (pixel_t)args.batch * args.out_d * args.out_h * runs; index += split_k) {
        const pixel_t line = index / runs;
        const int w = (index - line * runs) * RUN;
        const Pixel pixel = in_line(args, line, w);
        const int plane = pixel.d * STRIDE_D + q * DILATION_D - args.pad_front;
        const uint height = (uint)plane < (uint)args.in_d ? args.in_h : 0;
        const global data_t *from = place_of(args, pixel).y + quad * 4 * args.y_c;
        acc4 gradients[RUN];
        UNROLL for (int i = 0; i < RUN; i++) gradients[i] = quad_if(w + i < args.out_w, from + i * args.y_w, args.y_c, Y_LANES, count);
        // Columns beyond the last window stay unread: a NaN there must not meet a zero.
        const int left = w * STRIDE_W - args.pad_left;
        const uint width = max(min(args.in_w, (args.out_w - 1) * STRIDE_W + (TAPS_W - 1) * DILATION_W + 1 - args.pad_left), 0);
        UNROLL for (int r = 0; r < ROWS; r++) {
            const int row = pixel.h * STRIDE_H + (first_r + r) * DILATION_H - args.pad_top;
            const global data_t *start = bytes_on(inputs, pixel.n * IN_BYTES(args.x_n) + plane * IN_BYTES(args.x_d)
                                                          + row * IN_BYTES(args.x_h) + left * IN_BYTES(args.x_w));
            acc4 values[SPAN];
            UNROLL for (int j = 0; j < SPAN; j++)
                values[j] = quad_if((uint)row < height & (uint)(left + j) < width, bytes_on(start, j * IN_BYTES(args.x_w)),
                                    args.x_c, X_LANES, count);
            UNROLL for (int i = 0; i < RUN; i++)
                UNROLL for (int s = 0; s < TAPS_W; s++) acc[r][s] += gradients[i] * values[i * STRIDE_W + s * DILATION_W];
        }
    }
    UNROLL for (int r = 0; r < ROWS; r++)
        UNROLL for (int s = 0; s < TAPS_W; s++) partials[split * slots + ((top + r) * TAPS_W + s) * (long)QUADS + quad] = acc[r][s];
}
