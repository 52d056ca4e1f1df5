// The matrix product of gemm.cl by mma.sync, for Ampere and later, within 48 KB of local memory.
//
// A group owns one tile, and a warp BLOCKS x 16 rows by WARP_N columns of it. A stage holds 64 bytes of depth for
// each row and column, swizzled against bank conflicts; STAGES - 1 of them are always on their way.

#define STEPS ((DEPTH + STEP_DEPTH - 1) / STEP_DEPTH)
#define ROWS_PER_PASS (THREADS / 4)
#define ROW_PASSES (TILE_M / ROWS_PER_PASS)
#define WEIGHT_CHUNKS (TILE_N * 4)
#define STAGE_BYTES ((TILE_M + TILE_N) * 64)

inline uint swizzled(int row, int chunk) { return row * 64 + (chunk ^ row >> 1 & 3) * 16; }

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void conv(CONV_PARAMETERS, MERGE_PARAMETERS, const global uint4 *weights) {
    local uchar stages[STAGES * STAGE_BYTES] __attribute__((aligned(128)));
    const uint base = (uint)(size_t)stages;
    const Frame f = FRAME;
    const Tile tile = tile_at(f, get_group_id(0));
    const int thread = get_local_id(0), lane = thread % 32, warp = thread / 32;
    const int first = first_step(tile.split, STEPS), last = first_step(tile.split + 1, STEPS);
    const int warp_row = warp / (TILE_N / WARP_N) * BLOCKS * 16, warp_column = warp % (TILE_N / WARP_N) * WARP_N;

    const global data_t *channels = f.x + tile.group * GATHERED_C;
    Window windows[ROW_PASSES];
    UNROLL for (int i = 0; i < ROW_PASSES; i++) windows[i] = window_at(f, tile.row + thread / 4 + i * ROWS_PER_PASS);
    weights += (long)(tile.group * COLUMN_TILES + tile.column_tile) * STEPS * WEIGHT_CHUNKS + thread;
    const uint row_slot = base + swizzled(thread / 4, thread % 4), weight_slot = base + TILE_M * 64 + thread * 16;

#define FETCH(step, stage) {                                                                             \
        if ((step) < last) {                                                                             \
            const Tap tap = tap_at(f, (step) * STEP_DEPTH + thread % 4 * PER_CHUNK);                     \
            UNROLL for (int i = 0; i < ROW_PASSES; i++)                                                  \
                copy_async(row_slot + (stage) + i * ROWS_PER_PASS * 64,                                \
                           bytes_on(channels, windows[i].offset + tap.offset), is_inside(f, windows[i], tap)); \
            UNROLL for (int i = 0; i < WEIGHT_CHUNKS; i += THREADS)                                      \
                if (i + THREADS <= WEIGHT_CHUNKS || i + thread < WEIGHT_CHUNKS)                          \
                    copy_async(weight_slot + (stage) + i * 16, weights + (step) * WEIGHT_CHUNKS + i, true); \
        }                                                                                                \
        asm volatile("cp.async.commit_group;" ::: "memory");                                             \
    }
    UNROLL for (int ahead = 0; ahead < STAGES - 1; ahead++) FETCH(first + ahead, ahead * STAGE_BYTES)

    float sums[BLOCKS][SUMS];
    start_tile(sums, f, tile, warp_row + lane / 4, warp_column + lane % 4 * RUN);
    const uint a_at = base + swizzled(warp_row + lane % 16, lane / 16);
    const uint b_at = base + swizzled(TILE_M + warp_column + lane / 16 * 8 + lane % 8, lane / 8 % 2);

    uint stage = 0, spent = (STAGES - 1) * STAGE_BYTES;
    ROLLED for (int step = first; step < last; step++) {
        asm volatile("cp.async.wait_group %0;" :: "n"(STAGES - 2) : "memory");
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL for (int k = 0; k < 2; k++) {
            uint a[BLOCKS][4 * PARTS], b[WARP_N / 16][4];
            UNROLL for (int i = 0; i < BLOCKS; i++) load_fragment(a[i], (a_at ^ k * 32) + stage + i * 16 * 64);
            UNROLL for (int j = 0; j < WARP_N / 16; j++) load_fragment(b[j], (b_at ^ k * 32) + stage + j * 16 * 64);
            if (k == 0) FETCH(step + STAGES - 1, spent)
            UNROLL for (int i = 0; i < BLOCKS; i++) {
                prepare_fragment(a[i]);
                UNROLL for (int j = 0; j < WARP_N / 8; j++)
                    multiply_block(sums[i] + j * 4, a[i], b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1], 0);
            }
        }
        spent = stage;
        stage = stage == (STAGES - 1) * STAGE_BYTES ? 0 : stage + STAGE_BYTES;
    }
    finish_tile(sums, f, tile, warp_row + lane / 4, warp_column + lane % 4 * RUN, partials, arrivals);
}
