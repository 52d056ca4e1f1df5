// Batched GEMM on NVIDIA's tensor cores, y = a b, from operands that may each have either axis contiguous.
//
// Both arrive through a cp.async pipeline of STAGES stages, AHEAD of which are in flight: all, if they hold the whole of K.
// They stay as they lie in memory, since ldmatrix and wgmma can transpose. A warp owns BLOCKS x 16 rows by WARP_N
// columns of the tile.
//
// Expects mma.cl or wgmma.cl of this folder in front; pack_pair, which turns two floats into a raw2; and piece_t, the
// integer type of one store.

// Words from one row of a warp's block to the next, on its way out: 128 bytes, skewed against bank conflicts.
#define OUTPUT_PITCH 36
#define OUTPUT_WORDS (THREADS / WARP * FRAGMENT_M * OUTPUT_PITCH)
#define PIECE ((int)sizeof(piece_t) / ITEM_BYTES)
#define RING_WORDS (STAGES * STAGE_BYTES / 4)

#if IS_SPLIT
// The four lanes that share a row fill a whole sector with floats.
inline void store_block(const float *acc, const Tile *tile, int top, int left, local uint *memory) {
    UNROLL for (int i = 0; i < ACCS; i += 2)
        store_run2(vload2(0, acc + i), tile, top + acc_row(LANE_INDEX, i % 4), left + i / 4 * FRAGMENT_N + acc_column(LANE_INDEX, 0));
}
#else
// A lane's own columns are too few for a store. So the warp passes 128 bytes of each row at a time through local memory,
// and its lanes then store neighbouring pieces.
inline void store_block(const float *acc, const Tile *tile, int top, int left, local uint *memory) {
    local uint *rows = memory + THREAD / WARP * FRAGMENT_M * OUTPUT_PITCH;
    const int width = min(WARP_N, 128 / ITEM_BYTES), pieces = width / PIECE, lanes_across = min(pieces, WARP);
    const int row = LANE_INDEX / lanes_across, piece = LANE_INDEX % lanes_across;
    const long y_n = OUTPUT_LANES > 1 ? 1 : tile->y_n;
    UNROLL for (int first = 0; first < WARP_N; first += width) {
        sync_warp();
        UNROLL for (int i = 0; i < width / 2; i += 2)
            ((local raw2 *)(rows + acc_row(LANE_INDEX, i % 4) * OUTPUT_PITCH))[i / 4 * 4 + acc_column(LANE_INDEX, 0) / 2] =
                pack_pair(vload2(0, acc + first / 2 + i));
        sync_warp();
        const int column = left + first + piece * PIECE;
        global data_t *to = tile->y + (top + row) * tile->y_m + column * y_n;
        _Pragma("unroll 4") for (int down = 0; down < FRAGMENT_M; down += WARP / lanes_across, to += WARP / lanes_across * tile->y_m)
            UNROLL for (int along = 0; along < pieces; along += WARP)
                if (top + row + down < tile->rows && column + along * PIECE < tile->columns)
                    *(global piece_t *)(to + along * PIECE * y_n) = ((const local piece_t *)(rows + (row + down) * OUTPUT_PITCH))[piece + along];
    }
}
#endif

kernel MATRIX_KERNEL __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void multiply_tiles(TILE_PARAMETERS) {
    local uint memory[RING_WORDS > OUTPUT_WORDS ? RING_WORDS : OUTPUT_WORDS] __attribute__((aligned(STAGE_ALIGNMENT)));
    const Tile tile = OWN_TILE;
    const int steps = (tile.gemm_k + TILE_K - 1) / TILE_K;
#define FETCH(step, at) {                                                                             \
        if ((step) < steps) {                                                                         \
            fetch(memory, at, SIDE_A, tile.a, a_m, a_k, tile.rows, tile.gemm_k, (step) * TILE_K);     \
            fetch(memory, (at) + B_AT, SIDE_B, tile.b, b_n, b_k, tile.columns, tile.gemm_k, (step) * TILE_K); \
        }                                                                                             \
        commit_copies();                                                                              \
    }
    ROLLED for (int step = 0; step < AHEAD; step++) FETCH(step, step * STAGE_BYTES)

    float acc[BLOCKS][ACCS];
    UNROLL for (int block = 0; block < BLOCKS; block++)
        UNROLL for (int i = 0; i < ACCS; i++) acc[block][i] = 0;
    uint stage = 0, filling = AHEAD * STAGE_BYTES;
    int step = 0;
    FENCE_BLOCKS(acc);
    ROLLED do {
        AWAIT_COPIES(AHEAD - 1);
        publish_stage();
        barrier(CLK_LOCAL_MEM_FENCE);
        if (!IS_ASYNCHRONOUS) FETCH(AHEAD < STAGES ? step + AHEAD : steps, filling)
        start_products(acc, memory, stage);
        if (IS_ASYNCHRONOUS) FETCH(AHEAD < STAGES ? step + AHEAD : steps, filling)
        await_products(STAGES - AHEAD != 1);
        stage = stage == (STAGES - 1) * STAGE_BYTES ? 0 : stage + STAGE_BYTES;
        filling = filling == (STAGES - 1) * STAGE_BYTES ? 0 : filling + STAGE_BYTES;
    } while (STAGES > 1 && ++step < steps);
    await_products(false);
    FENCE_BLOCKS(acc);

    barrier(CLK_LOCAL_MEM_FENCE);  // the stores reuse the stages
    UNROLL for (int block = 0; block < BLOCKS; block++)
        store_block(acc[block], &tile, warp_row() + block * BLOCK_PITCH, warp_column(), memory);
}
