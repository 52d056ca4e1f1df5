// Max pooling that records the argmax of each window, as the number of a tap, and its gradient. The gradient gathers
// from the windows that a pixel won, so it needs no atomics. A work-item owns TASK_CHANNELS channels of RUN pixels
// along a row, and takes them WIDTH channels at a time.
//
// Expects the definitions of `vector_source`, and the window's geometry and the types from `max_pool_recipe`.

#include "../common/unroll.cl"

#define PARAMETERS(LARGE, SMALL)                                                                   \
    LARGE global data_t *x, long x_offset, long x_n, long x_c, long x_d, long x_h, long x_w,       \
    SMALL global data_t *y, long y_offset, long y_n, long y_c, long y_d, long y_h, long y_w,       \
    SMALL global tap_t *taps, long taps_offset, int batch, int in_d, int in_h, int in_w, int out_d, int out_h, int out_w

// An image has one plane, as a constant.
#define IN_D (IS_VOLUME ? in_d : 1)
#define OUT_D (IS_VOLUME ? out_d : 1)

typedef struct { long n; int c, d, h, w; } Point;

inline Point task_at(task_t index, uint depth, uint height, uint width) {
    const task_t runs = (width + RUN - 1) / RUN, run = index / (CHANNELS / TASK_CHANNELS), line = run / runs, plane = line / height;
    const Point at = {plane / depth, index % (CHANNELS / TASK_CHANNELS) * TASK_CHANNELS,
                      plane % depth, line % height, (run - line * runs) * RUN};
    return at;
}

// As in PyTorch, the first of equal values wins, and the last NaN.
KERNEL void pool(PARAMETERS(const, )) {
    const Point at = task_at(get_global_id(0), OUT_D, out_h, out_w);
    if (at.n >= batch) return;
    x += x_offset + at.n * x_n, y += y_offset + at.n * y_n + at.d * y_d + at.h * y_h;
    taps += taps_offset + ((at.n * OUT_D + at.d) * out_h + at.h) * out_w * CHANNELS;
    for (int w = at.w; w < min(at.w + RUN, out_w); w++)
        for (int c = at.c; c < at.c + TASK_CHANNELS; c += WIDTH) {
            vector_t best = -INFINITY;
            mask_t winner = -1;
            UNROLL_WINDOW for (int q = 0; q < WINDOW_D; q++)
                UNROLL_WINDOW for (int r = 0; r < WINDOW_H; r++)
                    UNROLL_WINDOW for (int s = 0; s < WINDOW_W; s++) {
                        const int plane = at.d * STRIDE_D - PAD_D + q * DILATION_D;
                        const int row = at.h * STRIDE_H - PAD_H + r * DILATION_H, column = w * STRIDE_W - PAD_W + s * DILATION_W;
                        if ((uint)plane >= (uint)IN_D || (uint)row >= (uint)in_h || (uint)column >= (uint)in_w) continue;
                        const vector_t value = GET(x + c * x_c + plane * x_d + row * x_h + column * x_w, x_c, X_LANES);
                        const mask_t wins = (value > best) | (value != value) | (winner < 0);
                        best = wins ? value : best;
                        winner = wins ? (mask_t)((q * WINDOW_H + r) * WINDOW_W + s) : winner;
                    }
            PUT(best, y + c * y_c + w * y_w, y_c, Y_LANES);
            *(global taps_t *)(taps + (long)w * CHANNELS + c) = TO_TAPS(winner);
        }
}

// Along one axis, the window `back` places before the last one that starts by `padded`, and its tap there.
typedef struct { uint window, tap; bool exists; } Meeting;

inline Meeting meeting(uint padded, int back, uint windows, uint size, uint stride, uint dilation) {
    const uint window = padded / stride - back, distance = padded - window * stride;
    const Meeting found = {window, distance / dilation, window < windows && distance % dilation == 0 && distance / dilation < size};
    return found;
}

// Here `y` is the gradient of the output, and `x` that of the input.
KERNEL void route(PARAMETERS(, const)) {
    const Point at = task_at(get_global_id(0), IN_D, in_h, in_w);
    if (at.n >= batch) return;
    x += x_offset + at.n * x_n + at.d * x_d + at.h * x_h, y += y_offset + at.n * y_n;
    taps += taps_offset + at.n * OUT_D * out_h * out_w * CHANNELS;
    for (int w = at.w; w < min(at.w + RUN, in_w); w++)
        for (int c = at.c; c < at.c + TASK_CHANNELS; c += WIDTH) {
            vector_t total = 0;
            // The windows that span this pixel, from the last one back.
            UNROLL_WINDOW for (int k = 0; k <= (WINDOW_D - 1) * DILATION_D / STRIDE_D; k++)
                UNROLL_WINDOW for (int i = 0; i <= (WINDOW_H - 1) * DILATION_H / STRIDE_H; i++)
                    UNROLL_WINDOW for (int j = 0; j <= (WINDOW_W - 1) * DILATION_W / STRIDE_W; j++) {
                        const Meeting plane = meeting(at.d + PAD_D, k, OUT_D, WINDOW_D, STRIDE_D, DILATION_D);
                        const Meeting row = meeting(at.h + PAD_H, i, out_h, WINDOW_H, STRIDE_H, DILATION_H);
                        const Meeting column = meeting(w + PAD_W, j, out_w, WINDOW_W, STRIDE_W, DILATION_W);
                        if (!plane.exists || !row.exists || !column.exists) continue;
                        const long pixel = ((long)plane.window * out_h + row.window) * out_w + column.window;
                        const mask_t winner = TO_MASK(*(const global taps_t *)(taps + pixel * CHANNELS + c));
                        const vector_t gradient = GET(y + c * y_c + plane.window * y_d + row.window * y_h + column.window * y_w, y_c, Y_LANES);
                        total += winner == (mask_t)((plane.tap * WINDOW_H + row.tap) * WINDOW_W + column.tap) ? gradient : (vector_t)0;
                    }
            PUT(total, x + c * x_c + w * x_w, x_c, X_LANES);
        }
}
