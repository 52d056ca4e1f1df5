// All the phases of a strided depthwise layer's transposed convolution in one launch, without local memory.
//
// A cell is the STRIDE_H x STRIDE_W outputs from where one input's first tap lands. A work-item owns WIDTH neighbouring
// channels of ROWS x COLUMNS cells, and reads each input that reaches them once. `args.pad_top` and `args.pad_left` are
// what is cropped from the result.
//
// Expects WIDTH, which divides GROUPS; ROWS and COLUMNS; vector_t and OF_WIDTH for that width; task_t and REGISTER_FILE.

#include "../epilogue.cl"

#define VECTORS (GROUPS / WIDTH)
#define HEIGHT (ROWS * STRIDE_H)
#define LENGTH (COLUMNS * STRIDE_W)
// The inputs before a cell's own that reach it.
#define BACK_H ((TAPS_H - 1) / STRIDE_H)
#define BACK_W ((TAPS_W - 1) / STRIDE_W)

// Adds what one line of inputs gives. It is that of the work-item's cells in row `i`, which may be negative.
inline void add_line(vector_t (*acc)[LENGTH], const ConvArgs args, const global data_t *image, int top, int left, int i,
                     const global vector_t *weights) {
    const int h = clamp(top + i, 0, args.in_h - 1);
    vector_t inputs[BACK_W + COLUMNS];
    UNROLL for (int j = -BACK_W; j < COLUMNS; j++) {
        const int w = clamp(left + j, 0, args.in_w - 1);
        const vector_t read = OF_WIDTH(get)(bytes_on(image, h * IN_BYTES(args.x_h) + w * IN_BYTES(args.x_w)), args.x_c, X_LANES);
        inputs[BACK_W + j] = (h == top + i) & (w == left + j) ? read : (vector_t)0;
    }
    UNROLL for (int r = 0; r < TAPS_H; r++)
        UNROLL for (int s = 0; s < TAPS_W; s++)
            UNROLL for (int j = -BACK_W; j < COLUMNS; j++) {
                const int row = i * STRIDE_H + r, column = j * STRIDE_W + s;
                if (row >= 0 && row < HEIGHT && column >= 0 && column < LENGTH)
                    acc[row][column] += weights[(r * TAPS_W + s) * VECTORS] * inputs[BACK_W + j];
            }
}

kernel REGISTER_FILE void conv(CONV_PARAMETERS, const global vector_t *restrict weights, long tasks, int tiles_h, int tiles_w) {
    const ConvArgs args = CONV_ARGS;
    if (get_global_id(0) >= tasks) return;
    const task_t task = get_global_id(0), tile = task / VECTORS, strip = tile / tiles_w, n = strip / tiles_h;
    const int vector = task % VECTORS, channel = vector * WIDTH;
    const int top = (strip - n * tiles_h) * ROWS + args.pad_top / STRIDE_H;
    const int left = (tile - strip * tiles_w) * COLUMNS + args.pad_left / STRIDE_W;

    vector_t acc[HEIGHT][LENGTH];
    const vector_t offset = OF_WIDTH(bias)(args, channel);
    UNROLL for (int row = 0; row < HEIGHT; row++)
        UNROLL for (int column = 0; column < LENGTH; column++) acc[row][column] = offset;
    const global data_t *image = args.x + (long)n * args.x_n + channel * args.x_c;
    UNROLL for (int i = -BACK_H; i < ROWS; i++) add_line(acc, args, image, top, left, i, weights + vector);

    const int first_h = top * STRIDE_H - args.pad_top, first_w = left * STRIDE_W - args.pad_left;
    const Place first = place_at(args, n, first_h, first_w);
    UNROLL for (int row = 0; row < HEIGHT; row++)
        UNROLL for (int column = 0; column < LENGTH; column++)
            if ((uint)(first_h + row) < (uint)args.out_h && (uint)(first_w + column) < (uint)args.out_w)
                OF_WIDTH(emit)(args, moved(args, first, row, column), channel, acc[row][column], WIDTH);
}
