// Depthwise layers and small convolution groups, without local memory.
//
// A work-item owns WIDTH neighbouring output channels of ROWS x COLUMNS pixels of a plane, and reads each input that they
// need once. Neighbouring work-items own neighbouring channels, and then neighbouring pixels, whose inputs overlap in the
// cache. At stride 1 a work-item's pixels lie a dilation apart, so that they still share their inputs.
//
// Expects WIDTH, ROWS and COLUMNS; READ, the input channels in one load; vector_t, read_t, OF_WIDTH and OF_READ for
// those two widths; IS_LANEWISE, whether each output channel reads its own input channel; task_t,
// UNROLL_LINES and REGISTER_FILE.

#include "../../epilogue.cl"
#include "spacing.cl"

#define GAP_H (STRIDE_H == 1 ? DILATION_H : 1)
#define GAP_W (STRIDE_W == 1 ? DILATION_W : 1)
#define LINES ((ROWS - 1) * STRIDE_H + TAPS_H)
#define SPAN ((COLUMNS - 1) * STRIDE_W + TAPS_W)
#define CHANNELS (GROUPS * OUT_C)
#define VECTORS ((CHANNELS + WIDTH - 1) / WIDTH)
#define INPUTS (IS_LANEWISE ? 1 : READ)  // input channels that each output takes from one read

// Halves are widened outside the condition, so that all the loads of a line can be in flight at once.
inline read_t read_if(bool exists, const global data_t *from, const ConvArgs args, int count) {
    if (X_LANES >= READ && (!IS_LANEWISE || CHANNELS % WIDTH == 0))
        return OF_READ(FROM_RAW)(exists ? OF_READ(LOAD_RAW)(from) : (OF_READ(raw))0);
    return exists ? OF_READ(get_some)(from, args.x_c, X_LANES, count) : (read_t)0;
}

// Lanewise, each output channel reads its own input channel. Otherwise all of a vector lies in one group.
inline void add_line(vector_t (*acc)[COLUMNS], const global data_t *line, const ConvArgs args, bool has_line, int left,
                     int count, const global vector_t *weights, int i) {
    union { read_t whole; acc_t parts[READ]; } inputs[SPAN];
    UNROLL for (int j = 0; j < SPAN; j++)
        inputs[j].whole = read_if(has_line && (uint)(left + j * DILATION_W) < (uint)args.in_w,
                                  bytes_on(line, j * DILATION_W * IN_BYTES(args.x_w)), args, count);
    UNROLL for (int row = 0; row < ROWS; row++) {
        const int r = i - row * STRIDE_H;
        if (ROWS > 1 && (r < 0 || r >= TAPS_H)) continue;
        UNROLL for (int s = 0; s < TAPS_W; s++)
            UNROLL for (int c = 0; c < INPUTS; c++) {
                const vector_t weight = weights[((c * TAP_LINES + r) * TAPS_W + s) * VECTORS];
                UNROLL for (int column = 0; column < COLUMNS; column++)
                    acc[row][column] += weight * INPUT(inputs[column * STRIDE_W + s], c);
            }
    }
}

kernel REGISTER_FILE
void conv(CONV_PARAMETERS, const global vector_t *restrict weights, long tasks, int tiles_h, int tiles_w,
          uint tiles_h_magic, uint tiles_h_shift, uint tiles_w_magic, uint tiles_w_shift) {
    const ConvArgs args = CONV_ARGS;
    if (get_global_id(0) >= tasks) return;
    const task_t task = get_global_id(0);
    const int vector = task % VECTORS, channel = vector * WIDTH;
    const pixel_t tile = task / VECTORS, strip = quotient(tile, tiles_w, tiles_w_magic, tiles_w_shift);
    const pixel_t plane = quotient(strip, tiles_h, tiles_h_magic, tiles_h_shift);
    const uint down = strip - plane * tiles_h, across = tile - strip * tiles_w;
    const int top = spaced_start(down, ROWS, GAP_H), left = spaced_start(across, COLUMNS, GAP_W);
    const Pixel pixel = in_plane(args, plane, top, left);
    const int count = CHANNELS % WIDTH ? CHANNELS - channel : WIDTH;

    vector_t acc[ROWS][COLUMNS];
    const vector_t offset = OF_WIDTH(bias)(args, channel);
    UNROLL for (int row = 0; row < ROWS; row++)
        UNROLL for (int column = 0; column < COLUMNS; column++) acc[row][column] = offset;

    const int first_d = pixel.d * STRIDE_D - args.pad_front;
    const int first_h = top * STRIDE_H - args.pad_top, first_w = left * STRIDE_W - args.pad_left;
    const global data_t *corner = bytes_on(
        args.x, pixel.n * IN_BYTES(args.x_n) + first_d * IN_BYTES(args.x_d) + first_h * IN_BYTES(args.x_h)
                 + first_w * IN_BYTES(args.x_w) + (IS_LANEWISE ? channel : channel / OUT_C * IN_C) * IN_BYTES(args.x_c));
    weights += vector;
    ROLLED for (int c = 0; c < IN_C; c += INPUTS, weights += INPUTS * TAP_LINES * TAPS_W * VECTORS)
        ROLLED for (int q = 0; q < TAPS_D; q++) {
            const global data_t *line = bytes_on(corner, c * IN_BYTES(args.x_c) + q * DILATION_D * IN_BYTES(args.x_d));
            const uint height = (uint)(first_d + q * DILATION_D) < (uint)args.in_d ? args.in_h : 0;
            UNROLL_LINES for (int i = 0; i < LINES; i++, line = bytes_on(line, DILATION_H * IN_BYTES(args.x_h)))
                add_line(acc, line, args, (uint)(first_h + i * DILATION_H) < height, first_w,
                         IS_LANEWISE ? count : READ, weights + q * TAPS_H * TAPS_W * VECTORS, i);
        }

    // No store or branch stands between the residual's loads, so that they are in flight together.
    const Place first = place_of(args, pixel);
    UNROLL for (int row = 0; HAS_RESIDUAL && row < ROWS; row++)
        UNROLL for (int column = 0; column < COLUMNS; column++) {
            const Place at = moved(args, first, min(row * GAP_H, args.out_h - 1 - top), min(column * GAP_W, args.out_w - 1 - left));
            acc[row][column] += OF_WIDTH(residual)(args, at, channel, count);
        }
    UNROLL for (int row = 0; row < ROWS; row++)
        UNROLL for (int column = 0; column < COLUMNS; column++)
            if (top + row * GAP_H < args.out_h && left + column * GAP_W < args.out_w)
                OF_WIDTH(emit_summed)(args, moved(args, first, row * GAP_H, column * GAP_W), channel, acc[row][column], count);
}
