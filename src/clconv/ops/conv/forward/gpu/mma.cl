// The implicit GEMM of gemm.cl by mma.sync, for Ampere and later, within 48 KB of local memory.
//
// A work-group owns one tile, and a warp BLOCKS x 16 rows by WARP_N columns of it. Operands arrive through a
// multi-stage cp.async pipeline, with STAGES - 1 stages always in flight. A stage holds 64 bytes of K for each row and
// column, swizzled against bank conflicts.
//
// Expects STAGES, and the macros of tensor_tiles.cl and prologue.cl.

#include "tensor_tiles.cl"
#include "prologue.cl"

#define STEPS ((GEMM_K + TILE_K - 1) / TILE_K)
#define ROWS_PER_PASS (THREADS / 4)
#define ROW_PASSES (TILE_M / ROWS_PER_PASS)
#define WEIGHT_CHUNKS (TILE_N * 4)
#define STAGE_BYTES ((TILE_M + TILE_N) * 64)

inline uint swizzled(int row, int chunk) { return row * 64 + (chunk ^ row >> 1 & 3) * 16; }

kernel MATRIX_KERNEL __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void conv(CONV_PARAMETERS, REDUCTION_PARAMETERS, const global uint4 *weights PROLOGUE_PARAMETERS) {
    local uchar stages[STAGES * STAGE_BYTES] __attribute__((aligned(128)));
    const local_address_t base = LOCAL_ADDRESS(stages);
    const ConvArgs args = CONV_ARGS;
    const Tile tile = tile_at(args, get_group_id(0));
    const int thread = get_local_id(0), lane = thread % WARP, warp = thread / WARP;
    const int first = first_step(tile.split, STEPS), last = first_step(tile.split + 1, STEPS);
    const int warp_row = warp / (TILE_N / WARP_N) * BLOCKS * FRAGMENT_M, warp_column = warp % (TILE_N / WARP_N) * WARP_N;

    const global data_t *channels = args.x + tile.group * GATHERED_C;
    WindowOrigin windows[ROW_PASSES];
    UNROLL for (int i = 0; i < ROW_PASSES; i++) windows[i] = row_at(args, tile.row + thread / 4 + i * ROWS_PER_PASS);
    const int rows = (int)min(args.pixels - tile.row, (pixel_t)TILE_M) - thread / 4;
    weights += (long)(tile.group * COLUMN_TILES + tile.column_tile) * STEPS * WEIGHT_CHUNKS + thread;
    const local_address_t row_slot = base + swizzled(thread / 4, thread % 4), weight_slot = base + TILE_M * 64 + thread * 16;

#define FETCH(step, stage) {                                                                                            \
        if ((step) < last) {                                                                                            \
            const Tap tap = column_at(args, (step) * TILE_K + thread % 4 * PER_CHUNK);                                  \
            UNROLL for (int i = 0; i < ROW_PASSES; i++)                                                                 \
                copy_async(row_slot + (stage) + i * ROWS_PER_PASS * 64,                                                 \
                           bytes_on(channels, windows[i].offset + tap.offset),                                          \
                           i * ROWS_PER_PASS < rows & is_inside(args, windows[i], tap), true);                          \
            UNROLL for (int i = 0; i < WEIGHT_CHUNKS; i += THREADS)                                                     \
                if (i + THREADS <= WEIGHT_CHUNKS || i + thread < WEIGHT_CHUNKS)                                         \
                    copy_async(weight_slot + (stage) + i * 16, weights + (step) * WEIGHT_CHUNKS + i, true, true);       \
        }                                                                                                               \
        commit_copies();                                                                                                \
    }
    UNROLL for (int ahead = 0; ahead < STAGES - 1; ahead++) FETCH(first + ahead, ahead * STAGE_BYTES)

    float acc[BLOCKS][ACCS];
    start_tile(acc, args, tile, warp_row, warp_column);
    const local_address_t a_at = base + swizzled(warp_row + a_load_row(lane), a_load_chunk(lane));
    const local_address_t b_at = base + swizzled(TILE_M + warp_column + b_load_row(lane), b_load_chunk(lane));
    const Prologue prologue = PROLOGUE;
    RowImages images[BLOCKS];
    UNROLL for (int i = 0; i < BLOCKS; i++) images[i] = row_images(args, tile.row + warp_row + i * FRAGMENT_M, lane);

    uint stage = 0, spent = (STAGES - 1) * STAGE_BYTES;
    ROLLED for (int step = first; step < last; step++) {
        AWAIT_COPIES(STAGES - 2);
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL for (int k = 0; k < 2; k++) {
            uint a[BLOCKS][4 * PARTS], b[WARP_N / 16][4];
            UNROLL for (int i = 0; i < BLOCKS; i++) load_fragment(a[i], (a_at ^ k * 32) + stage + i * 16 * 64);
            UNROLL for (int j = 0; j < WARP_N / 16; j++) load_fragment(b[j], (b_at ^ k * 32) + stage + j * 16 * 64);
            if (k == 0) FETCH(step + STAGES - 1, spent)
            UNROLL for (int i = 0; i < BLOCKS; i++) {
                apply_prologue(a[i], prologue, images[i], step * TILE_K + k * 2 * PER_CHUNK, lane);
                prepare_fragment(a[i]);
                UNROLL for (int j = 0; j < WARP_N / FRAGMENT_N; j++)
                    multiply_block(acc[i] + j * FRAGMENT_ACCS, a[i], b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1], 0);
            }
        }
        spent = stage;
        stage = stage == (STAGES - 1) * STAGE_BYTES ? 0 : stage + STAGE_BYTES;
    }
    finish_tile(acc, args, tile, warp_row, warp_column, partials, arrivals);
}
