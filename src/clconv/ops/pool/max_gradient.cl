// Max pooling that records the argmax of each window, as the number of a tap, and its gradient. The gradient gathers
// from the windows that a pixel won, so it needs no atomics. A work-item owns TASK_CHANNELS channels of RUN pixels
// along a row, and takes them WIDTH channels at a time.
//
// Expects the definitions of `vector_source`, and the window's geometry and the types from `max_pool_recipe`.

#include "../common/unroll.cl"

#define PARAMETERS(LARGE, SMALL)                                                         \
    LARGE global data_t *x, long x_offset, long x_n, long x_c, long x_h, long x_w,       \
    SMALL global data_t *y, long y_offset, long y_n, long y_c, long y_h, long y_w,       \
    SMALL global tap_t *taps, long taps_offset, int batch, int in_h, int in_w, int out_h, int out_w

typedef struct { long n; int c, h, w; } Point;

inline Point task_at(task_t index, uint height, uint width) {
    const task_t runs = (width + RUN - 1) / RUN, run = index / (CHANNELS / TASK_CHANNELS), line = run / runs;
    const Point at = {line / height, index % (CHANNELS / TASK_CHANNELS) * TASK_CHANNELS,
                      line % height, (run - line * runs) * RUN};
    return at;
}

// As in PyTorch, the first of equal values wins, and the last NaN.
KERNEL void pool(PARAMETERS(const, )) {
    const Point at = task_at(get_global_id(0), out_h, out_w);
    if (at.n >= batch) return;
    x += x_offset + at.n * x_n, y += y_offset + at.n * y_n + at.h * y_h;
    taps += taps_offset + (at.n * out_h + at.h) * out_w * CHANNELS;
    for (int w = at.w; w < min(at.w + RUN, out_w); w++)
        for (int c = at.c; c < at.c + TASK_CHANNELS; c += WIDTH) {
            vector_t best = -INFINITY;
            mask_t winner = -1;
            UNROLL_WINDOW for (int r = 0; r < WINDOW_H; r++)
                UNROLL_WINDOW for (int s = 0; s < WINDOW_W; s++) {
                    const int row = at.h * STRIDE_H - PAD_TOP + r * DILATION_H, column = w * STRIDE_W - PAD_LEFT + s * DILATION_W;
                    if ((uint)row >= (uint)in_h || (uint)column >= (uint)in_w) continue;
                    const vector_t value = GET(x + c * x_c + row * x_h + column * x_w, x_c, X_LANES);
                    const mask_t wins = (value > best) | (value != value) | (winner < 0);
                    best = wins ? value : best;
                    winner = wins ? (mask_t)(r * WINDOW_W + s) : winner;
                }
            PUT(best, y + c * y_c + w * y_w, y_c, Y_LANES);
            *(global taps_t *)(taps + (long)w * CHANNELS + c) = TO_TAPS(winner);
        }
}

// Here `y` is the gradient of the output, and `x` that of the input.
KERNEL void route(PARAMETERS(, const)) {
    const Point at = task_at(get_global_id(0), in_h, in_w);
    if (at.n >= batch) return;
    x += x_offset + at.n * x_n + at.h * x_h, y += y_offset + at.n * y_n;
    taps += taps_offset + at.n * out_h * out_w * CHANNELS;
    for (int w = at.w; w < min(at.w + RUN, in_w); w++)
        for (int c = at.c; c < at.c + TASK_CHANNELS; c += WIDTH) {
            vector_t total = 0;
            // The windows that span this pixel, from the last one back.
            UNROLL_WINDOW for (int i = 0; i <= (WINDOW_H - 1) * DILATION_H / STRIDE_H; i++)
                UNROLL_WINDOW for (int j = 0; j <= (WINDOW_W - 1) * DILATION_W / STRIDE_W; j++) {
                    const uint row = (uint)(at.h + PAD_TOP) / STRIDE_H - i, down = at.h + PAD_TOP - row * STRIDE_H;
                    const uint column = (uint)(w + PAD_LEFT) / STRIDE_W - j, along = w + PAD_LEFT - column * STRIDE_W;
                    if (row >= (uint)out_h || down % DILATION_H || down / DILATION_H >= WINDOW_H) continue;
                    if (column >= (uint)out_w || along % DILATION_W || along / DILATION_W >= WINDOW_W) continue;
                    const mask_t winner = TO_MASK(*(const global taps_t *)(taps + ((long)row * out_w + column) * CHANNELS + c));
                    const vector_t gradient = GET(y + c * y_c + row * y_h + column * y_w, y_c, Y_LANES);
                    total += winner == (mask_t)(down / DILATION_H * WINDOW_W + along / DILATION_W) ? gradient : (vector_t)0;
                }
            PUT(total, x + c * x_c + w * x_w, x_c, X_LANES);
        }
}
