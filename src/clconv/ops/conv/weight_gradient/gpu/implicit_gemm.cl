// The weight gradient as an implicit GEMM by plain multiply-adds, in OpenCL C 1.2.
//
//     columns (r, s, c)  [ x[window + tap] ]  times  [ gradient ]  channels k,      summed over the pixels
//
// A work-group owns TILE_M columns by TILE_N channels, for one split of the pixels. A work-item owns OWN x OWN of those
// accumulators, as 4 x 4 blocks spread over the tile. Local memory is double-buffered: while STEP pixels are multiplied
// from it, the next are being loaded.
//
// Expects the sizes named above, THREADS, UNROLL_STEP and REGISTER_FILE, and for the two operands the channels in one
// load (X_WIDTH, Y_WIDTH), its function (GET_X, GET_Y) and its type (x_run, y_run).

#include "../../im2col.cl"
#include "split_k.cl"

#define COLUMNS (TAP_LINES * TAPS_W * IN_C)
#define COLUMN_TILES ((COLUMNS + TILE_M - 1) / TILE_M)
#define CHANNEL_TILES ((OUT_C + TILE_N - 1) / TILE_N)
#define TILES (COLUMN_TILES * CHANNEL_TILES * GROUPS)
#define ACROSS (TILE_M / OWN)
#define DOWN (TILE_N / OWN)
#define LOADERS (THREADS / STEP)  // work-items for each pixel of a step
#define X_PASSES (TILE_M / X_WIDTH / LOADERS)
#define Y_PASSES (TILE_N / Y_WIDTH / LOADERS)

// Slots run over [tile][channel][four columns].
inline Entry entry_at(slot_t slot, int i) {
    const uint tile = slot / (TILE_M / 4 * TILE_N), within = slot % (TILE_M / 4 * TILE_N);
    const uint column = tile % COLUMN_TILES * TILE_M + within % (TILE_M / 4) * 4 + i;
    const Entry e = {tile / (COLUMN_TILES * CHANNEL_TILES), tile / COLUMN_TILES % CHANNEL_TILES * TILE_N + within / (TILE_M / 4),
                     column % IN_C, column / IN_C / TAPS_W, column / IN_C % TAPS_W};
    return e;
}

kernel REGISTER_FILE __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void sum_pixels(SPLIT_PARAMETERS) {
    local acc4 inputs[2][STEP][TILE_M / 4 + 1], gradients[2][STEP][TILE_N / 4 + 1];  // skewed against bank conflicts
    const ConvArgs args = CONV_ARGS;
    const uint tile = get_group_id(0) % TILES, split = get_group_id(0) / TILES, group = tile / (COLUMN_TILES * CHANNEL_TILES);
    const uint thread = get_local_id(0), across = thread % ACROSS, down = thread / ACROSS;
    const pixel_t steps = (args.pixels + STEP - 1) / STEP;
    const pixel_t first = first_step(split, split_k, steps), last = first_step(split + 1, split_k, steps);

    // Neighbouring work-items load neighbours in memory: channels, or else pixels.
    const uint row = Y_CONTIGUOUS ? thread / LOADERS : thread % STEP, loader = Y_CONTIGUOUS ? thread % LOADERS : thread / STEP;
    const uint k = tile / COLUMN_TILES % CHANNEL_TILES * TILE_N + loader * Y_WIDTH;
    const global data_t *channels = args.x + group * IN_C * args.x_c;
    Tap taps[X_PASSES];
    UNROLL for (int i = 0; i < X_PASSES; i++)
        taps[i] = tap_at(args, tile % COLUMN_TILES * TILE_M + (loader + i * LOADERS) * X_WIDTH, TAPS_W, TILE_M);

    acc4 acc[OWN][OWN / 4];
    UNROLL for (int n = 0; n < OWN; n++) UNROLL for (int m = 0; m < OWN / 4; m++) acc[n][m] = 0;
    x_run next_x[X_PASSES];
    y_run next_y[Y_PASSES];
#define FETCH(step) {                                                                                    \
        const WindowOrigin window = window_at(args, (step) * STEP + row);                                \
        const bool is_pixel = (step) * STEP + row < args.pixels;                                         \
        UNROLL for (int i = 0; i < X_PASSES; i++)                                                        \
            next_x[i] = is_pixel & is_inside(args, window, taps[i])                                      \
                ? GET_X(bytes_on(channels, window.offset + taps[i].offset), 1, X_WIDTH) : (x_run)0;      \
        const global data_t *from = place(args, (step) * STEP + row).y + (group * OUT_C + k) * args.y_c; \
        UNROLL for (int i = 0; i < Y_PASSES; i++)                                                        \
            next_y[i] = is_pixel && (OUT_C % TILE_N == 0 || k + i * LOADERS * Y_WIDTH < OUT_C)           \
                ? GET_Y(from + i * LOADERS * Y_WIDTH * args.y_c, 1, Y_WIDTH) : (y_run)0;                 \
    }
    FETCH(first)
    ROLLED for (pixel_t step = first; step < last; step++) {
        const int side = step & 1;
        UNROLL for (int i = 0; i < X_PASSES; i++) ((local x_run *)inputs[side][row])[loader + i * LOADERS] = next_x[i];
        UNROLL for (int i = 0; i < Y_PASSES; i++) ((local y_run *)gradients[side][row])[loader + i * LOADERS] = next_y[i];
        FETCH(min(step + 1, last - 1))  // ahead of the barrier, or a compiler moves the loads to their use
        barrier(CLK_LOCAL_MEM_FENCE);

        UNROLL_STEP for (int p = 0; p < STEP; p++) {
            acc4 a[OWN / 4];
            UNROLL for (int m = 0; m < OWN / 4; m++) a[m] = inputs[side][p][m * ACROSS + across];
            UNROLL for (int n = 0; n < OWN; n += 4) {
                const acc4 b = gradients[side][p][n / 4 * DOWN + down];
                UNROLL for (int m = 0; m < OWN / 4; m++) {
                    acc[n][m] += b.x * a[m];
                    acc[n + 1][m] += b.y * a[m];
                    acc[n + 2][m] += b.z * a[m];
                    acc[n + 3][m] += b.w * a[m];
                }
            }
        }
    }

    UNROLL for (int n = 0; n < OWN; n++)
        UNROLL for (int m = 0; m < OWN / 4; m++) {
            const uint within = ((n / 4 * DOWN + down) * 4 + n % 4) * (TILE_M / 4) + m * ACROSS + across;
            partials[split * slots + (ulong)tile * (TILE_M / 4 * TILE_N) + within] = acc[n][m];
        }
}
