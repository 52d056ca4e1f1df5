// The implicit GEMM of gemm.cl by plain multiply-adds, in OpenCL C 1.2.
//
// A work-group owns one tile, and a work-item OWN_M x OWN_N of its accumulators, as in outer_products.cl. Local memory
// is double-buffered: while one step is multiplied from it, the next is prefetched into registers.
//
// Expects OWN_M and OWN_N; GATHER_WIDTH, the channels in one load, with gathered_t, GATHER and SCATTER of that width;
// BLOCK_STEPS, the steps in one block of a long sum, or 0; UNROLL_STEP and REGISTER_FILE.

#include "../../../common/outer_products.cl"
#include "gemm.cl"

#define STEPS ((GEMM_K + TILE_K - 1) / TILE_K)
#define ACROSS (TILE_N / OWN_N)
#define OWN_QUADS (OWN_N / 4)
#define DOWN (TILE_M / OWN_M)
#define PITCH (TILE_M + 4)                   // skewed against bank conflicts
#define CHUNKS (TILE_K / GATHER_WIDTH)       // loads in one row of a step
#define ROWS_PER_PASS (THREADS / CHUNKS)
#define ROW_PASSES (TILE_M / ROWS_PER_PASS)
#define WEIGHT_QUADS (TILE_K * TILE_N / 4)
#define WEIGHT_PASSES ((WEIGHT_QUADS + THREADS - 1) / THREADS)

kernel REGISTER_FILE __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void conv(CONV_PARAMETERS, global acc_t *partials, const global acc4 *weights) {
    local acc4 pixels[2][TILE_K * PITCH / 4];
    local acc4 filters[2][WEIGHT_QUADS];
    const ConvArgs args = CONV_ARGS;
    const Tile tile = tile_at(args, get_group_id(0));
    const int thread = get_local_id(0), across = thread % ACROSS, down = thread / ACROSS;
    const int first = first_step(tile.split, STEPS), last = first_step(tile.split + 1, STEPS);

    // Neighbouring work-items load neighbours in memory: channels, or else pixels.
    const int chunk = X_CONTIGUOUS ? thread % CHUNKS : thread / ROWS_PER_PASS;
    const int row = X_CONTIGUOUS ? thread / CHUNKS : thread % ROWS_PER_PASS;
    const global data_t *channels = args.x + tile.group * IN_C * args.x_c;
    WindowOrigin windows[ROW_PASSES];
    UNROLL for (int i = 0; i < ROW_PASSES; i++) windows[i] = row_at(args, tile.row + row + i * ROWS_PER_PASS);
    weights += (long)(tile.group * COLUMN_TILES + tile.column_tile) * STEPS * WEIGHT_QUADS + thread;

    acc4 acc[OWN_M * OWN_QUADS], totals[OWN_M * OWN_QUADS];
    UNROLL for (int i = 0; i < OWN_M * OWN_QUADS; i++) acc[i] = totals[i] = 0;

    gathered_t next_pixels[ROW_PASSES];
    acc4 next_filters[WEIGHT_PASSES];
#define FETCH(step) {                                                                                          \
        const Tap tap = column_at(args, (step) * TILE_K + chunk * GATHER_WIDTH);                               \
        UNROLL for (int i = 0; i < ROW_PASSES; i++)                                                            \
            next_pixels[i] = is_inside(args, windows[i], tap)                                                  \
                ? GATHER(bytes_on(channels, windows[i].offset + tap.offset), 1, GATHER_WIDTH) : (gathered_t)0; \
        UNROLL for (int i = 0; i < WEIGHT_PASSES; i++)                                                         \
            if (WEIGHT_QUADS % THREADS == 0 || thread + i * THREADS < WEIGHT_QUADS)                            \
                next_filters[i] = weights[(long)(step) * WEIGHT_QUADS + i * THREADS];                          \
    }
    FETCH(first)
    ROLLED for (int step = first; step < last; step++) {
        const int side = step & 1;
        UNROLL for (int i = 0; i < ROW_PASSES; i++)
            SCATTER(next_pixels[i], (local acc_t *)pixels[side] + chunk * GATHER_WIDTH * PITCH + row + i * ROWS_PER_PASS, PITCH);
        UNROLL for (int i = 0; i < WEIGHT_PASSES; i++)
            if (WEIGHT_QUADS % THREADS == 0 || thread + i * THREADS < WEIGHT_QUADS)
                filters[side][thread + i * THREADS] = next_filters[i];
        FETCH(min(step + 1, last - 1))  // ahead of the barrier, or a compiler moves the loads to their use
        barrier(CLK_LOCAL_MEM_FENCE);

        add_outer_products(acc, (Share){pixels[side] + down, OWN_M, DOWN, PITCH / 4}, (Share){filters[side] + across, OWN_N, ACROSS, TILE_N / 4});
        // A long sum goes in blocks, which keeps its rounding error from growing with it.
        if (BLOCK_STEPS && step % max(BLOCK_STEPS, 1) == 0)
            UNROLL for (int i = 0; i < OWN_M * OWN_QUADS; i++) {
                totals[i] += acc[i];
                acc[i] = 0;
            }
    }

    const int first_column = tile.column_tile * TILE_N + across * 4, first_channel = tile.group * OUT_C;
    UNROLL for (int n = 0; n < OWN_QUADS; n++) {
        const acc4 offset = IS_SPLIT ? (acc4)0 : bias4(args, first_channel + first_column + n * ACROSS * 4);
        UNROLL for (int m = 0; m < OWN_M; m++) acc[m * OWN_QUADS + n] += BLOCK_STEPS ? totals[m * OWN_QUADS + n] + offset : offset;
    }
    UNROLL for (int m = 0; m < OWN_M; m++) {
        const pixel_t pixel = tile.row + own_place(down, DOWN, m);
        if (pixel >= args.pixels) continue;
        const Place at = place(args, pixel);
        UNROLL for (int n = 0; n < OWN_QUADS; n++) {
            const int column = first_column + n * ACROSS * 4;
            if (IS_SPLIT)
                *(global acc4 *)partial_sums(partials, args, tile, pixel, column) = acc[m * OWN_QUADS + n];
            else if (OUT_C % TILE_N == 0 || column < OUT_C)
                emit4(args, at, first_channel + column, acc[m * OWN_QUADS + n], OUT_C % 4 ? OUT_C - column : 4);
        }
    }
}
