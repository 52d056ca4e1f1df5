// The implicit GEMM of gemm.cl by mma.sync, for layers so small that their time is latency and not throughput.
//
// Tiles are small, so that every multiprocessor gets one. The warps of a work-group all own the same tile and each takes
// a slice of K (sliced-K), so no operand is shared: fragments go straight from the cache to the registers, with no
// barrier, and PREFETCH steps are always in flight. The slices are added through local memory, in a fixed order.
//
// A step is 64 bytes of K, of which each lane of a quad loads 16. That permutes K within the step, alike for both
// operands, so the sums stay the same.
//
// Expects PREFETCH, and the macros of gemm.cl and tensor_cores.cl.

#include "gemm.cl"
#include "tensor_cores.cl"

#define STEPS ((GEMM_K + TILE_K - 1) / TILE_K)
#define SLICES (THREADS / WARP)
#define ROUNDS ((STEPS + SLICES * PREFETCH - 1) / (SLICES * PREFETCH))
#define BLOCKS (TILE_M / FRAGMENT_M)
#define COLUMN_BLOCKS (TILE_N / FRAGMENT_N)
#define PITCH (TILE_N + 8)  // skewed against bank conflicts
#define QUADS (TILE_N / 4)
#define OUTPUT_PASSES ((TILE_M * QUADS + THREADS - 1) / THREADS)

// One lane's operands for one step: a chunk of each of its rows, and of each of its columns.
typedef struct { uint4 rows[2 * BLOCKS], columns[COLUMN_BLOCKS]; } Step;

inline void fetch(Step *to, const ConvArgs args, const global data_t *channels, const WindowOrigin *windows, int rows,
                  const global uint4 *weights, uint step) {
    const Tap tap = tap_at(args, step * TILE_K + operand_word(get_local_id(0)) * PER_CHUNK, TAPS_W, SLICES * PREFETCH * TILE_K);
    UNROLL for (int j = 0; j < COLUMN_BLOCKS; j++)
        to->columns[j] = load_chunk_if(STEPS % (SLICES * PREFETCH) == 0 || step < STEPS, weights + (step * COLUMN_BLOCKS + j) * WARP);
    UNROLL for (int i = 0; i < 2 * BLOCKS; i++)
        to->rows[i] = load_chunk_if(i * 8 < rows & is_inside(args, windows[i], tap), bytes_on(channels, windows[i].offset + tap.offset));
}

inline void multiply(float (*acc)[ACCS], const Step *step) {
    UNROLL for (int k = 0; k < 2; k++)
        UNROLL for (int block = 0; block < BLOCKS; block++) {
            const uint2 upper = k ? step->rows[2 * block].hi : step->rows[2 * block].lo;
            const uint2 lower = k ? step->rows[2 * block + 1].hi : step->rows[2 * block + 1].lo;
            uint a[4 * PARTS] = {upper.x, lower.x, upper.y, lower.y};
            prepare_fragment(a);
            UNROLL for (int j = 0; j < COLUMN_BLOCKS; j++) {
                const uint2 b = k ? step->columns[j].hi : step->columns[j].lo;
                multiply_block(acc[block] + j * FRAGMENT_ACCS, a, b.x, b.y, 0);
            }
        }
}

kernel MATRIX_KERNEL __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void conv(CONV_PARAMETERS, const global uint4 *weights) {
    local float4 partials[SLICES][TILE_M][PITCH / 4];
    const ConvArgs args = CONV_ARGS;
    const Tile tile = tile_at(args, get_group_id(0));
    const uint thread = get_local_id(0), lane = thread % WARP, slice = thread / WARP;
    const int rows = min(args.pixels - tile.row, (pixel_t)TILE_M);

    const global data_t *channels = args.x + tile.group * GATHERED_C;
    WindowOrigin windows[2 * BLOCKS];
    UNROLL for (int i = 0; i < 2 * BLOCKS; i++) windows[i] = row_at(args, tile.row + i * 8 + acc_row(lane, 0));
    weights += (long)(tile.group * COLUMN_TILES + tile.column_tile) * STEPS * COLUMN_BLOCKS * WARP + lane;
    Step steps[PREFETCH];
#define FETCH(round, i) \
    fetch(steps + (i), args, channels, windows, rows - acc_row(lane, 0), weights, ((round) * PREFETCH + (i)) * SLICES + slice)
    UNROLL for (int i = 0; i < PREFETCH; i++) FETCH(0, i);

    // In the end a work-item owns four channels of a pixel in each pass. Their bias and residual arrive meanwhile.
    const int column = tile.column_tile * TILE_N + thread % QUADS * 4, channel = tile.group * OUT_C + column;
    const int count = OUT_C % 4 ? OUT_C - column : 4;
#define OWN_ROW(pass) ((pass) * (THREADS / QUADS) + thread / QUADS)
#define EXISTS(pass) (OWN_ROW(pass) < rows && (OUT_C % TILE_N == 0 || column < OUT_C))
    const float4 offset = bias4(args, channel);
    float4 residuals[OUTPUT_PASSES];
    UNROLL for (int pass = 0; pass < OUTPUT_PASSES; pass++)
        residuals[pass] = HAS_RESIDUAL && EXISTS(pass) ? residual4(args, place(args, tile.row + OWN_ROW(pass)), channel, count) : (float4)0;

    float acc[BLOCKS][ACCS] = {0};
    ROLLED for (uint round = 1; round < ROUNDS; round++)
        UNROLL for (int i = 0; i < PREFETCH; i++) {
            multiply(acc, steps + i);
            FETCH(round, i);
        }
    UNROLL for (int i = 0; i < PREFETCH; i++) multiply(acc, steps + i);

    UNROLL for (int block = 0; block < BLOCKS; block++)
        UNROLL for (int i = 0; i < ACCS; i += 2) {
            local float2 *line = (local float2 *)partials[slice][block * FRAGMENT_M + acc_row(lane, i % FRAGMENT_ACCS)];
            line[(i / FRAGMENT_ACCS * FRAGMENT_N + acc_column(lane, 0)) / 2] = (float2)(acc[block][i], acc[block][i + 1]);
        }
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (int pass = 0; pass < OUTPUT_PASSES; pass++) {
        if (!EXISTS(pass)) continue;
        float4 sum = HAS_RESIDUAL ? offset + residuals[pass] : offset;
        UNROLL for (int i = 0; i < SLICES; i++) sum += partials[i][OWN_ROW(pass)][thread % QUADS];
        emit_summed4(args, place(args, tile.row + OWN_ROW(pass)), channel, sum, count);
    }
}
