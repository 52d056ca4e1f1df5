// Batched GEMM in 16 bits, y = a b, on the shared main loop. A work-group owns one tile of one product.
//
// Expects the definitions of `vector_source`, and main_loop.cl in front; A_IS_WIDE and B_IS_WIDE, whether an operand's
// chunks are whole, contiguous and aligned; OUTPUT_LANES, the elements that one access to y may move; and
// HAS_WHOLE_RUNS, whether N is a multiple of eight.

#include "params.cl"

// One operand, from the tile's first row on. B's rows are the columns of b.
typedef struct { const global data_t *first; long row_step, k_step; uint rows; } Panel;
struct Operands { Panel a, b; uint gemm_k; };

// Rows past the last are zero too, though their accumulators are never stored.
inline uint4 chunk_of(const Panel panel, const Side side, bool is_wide, uint pass, uint step, uint gemm_k) {
    const uint row = chunk_row(side, pass), k = step * TILE_K + chunk_k(side, pass);
    if (!(has_chunk(side, pass) & row < panel.rows & k < gemm_k)) return 0;
    if (is_wide) return *(const global uint4 *)(panel.first + (side.is_transposed ? k * panel.k_step + row : row * panel.row_step + k));

    const global ushort *from = (const global ushort *)panel.first + row * panel.row_step + k * panel.k_step;
    const uint count = side.is_transposed ? panel.rows - row : gemm_k - k;
    uint words[4] = {0};
    UNROLL for (uint i = 0; i < 8; i++, from += side.is_transposed ? panel.row_step : panel.k_step)
        if (i < count) words[i / 2] |= (uint)*from << i % 2 * 16;
    return vload4(0, words);
}

inline void fetch(uint4 *a, uint4 *b, const Operands *from, uint step) {
    UNROLL for (uint pass = 0; pass < A_PASSES; pass++) a[pass] = chunk_of(from->a, SIDE_A, A_IS_WIDE, pass, step, from->gemm_k);
    UNROLL for (uint pass = 0; pass < B_PASSES; pass++) b[pass] = chunk_of(from->b, SIDE_B, B_IS_WIDE, pass, step, from->gemm_k);
}

LOOP_KERNEL void multiply_tiles(MATMUL_PARAMETERS) {
    DECLARE_BUFFERS(buffers);
    const uint across = (gemm_n + TILE_N - 1) / TILE_N, down = (gemm_m + TILE_M - 1) / TILE_M, task = get_group_id(0);
    const long left = (long)(task % across) * TILE_N, top = (long)(task / across % down) * TILE_M;
    const uint rows = min(gemm_m - top, (long)TILE_M), columns = min(gemm_n - left, (long)TILE_N);
    const StackOffsets offsets = stack_offsets(task / across / down, stack, axes);
    const Operands operands = {{a + a_offset + offsets.a + top * a_m, a_m, a_k, rows},
                               {b + b_offset + offsets.b + left * b_n, b_n, b_k, columns}, gemm_k};

    Accumulators acc;
    clear(acc);
    main_loop(acc, buffers, &operands, 0, (gemm_k + TILE_K - 1) / TILE_K);

    y += y_offset + offsets.y + top * y_m + left * y_n;
    UNROLL for (uint row = 0; row < OWN_ROWS; row++)
        UNROLL for (uint run = 0; run < OWN_RUNS; run++)
            if (own_row(row) < rows && own_column(run) < columns)
                OF_RUN(put_some)(get_run(acc, row, run), y + own_row(row) * y_m + own_column(run) * y_n, y_n, OUTPUT_LANES,
                                 HAS_WHOLE_RUNS ? RUN : columns - own_column(run));
}
