// Batched GEMM, y = a b, blocked in registers and without local memory. A work-item owns ROWS rows of y: on a CPU
// all of their columns, WIDTH at a time, and on a GPU just WIDTH of them.
//
// Expects the definitions of `vector_source`, ROWS, WIDTH, IS_CPU, KERNEL, vector_t with its GET and PUT, and
// RIGHT_LANES and OUTPUT_LANES, the elements that one access to b and to y may move.

#include "params.cl"

#define EACH_ROW _Pragma("unroll") for (int r = 0; r < ROWS; r++)
#define BLOCK 256  // long sums go in blocks, which keeps their rounding error small

inline void add_products(vector_t *totals, const global data_t **rows, long a_k, const global data_t *b, long b_k,
                         long b_n, long gemm_k, int count) {
    for (long first = 0; first < gemm_k; first += BLOCK) {
        vector_t acc[ROWS];
        EACH_ROW acc[r] = 0;
        for (long k = first; k < min(first + BLOCK, gemm_k); k++) {
            const vector_t factors = GET(b + k * b_k, b_n, RIGHT_LANES, count);
            EACH_ROW acc[r] += load(rows[r] + k * a_k) * factors;
        }
        EACH_ROW totals[r] += acc[r];
    }
}

KERNEL void multiply(MATMUL_PARAMETERS) {
    const long task = get_global_id(0);
    if (task >= tasks) return;
    const long across = IS_CPU ? 1 : (gemm_n + WIDTH - 1) / WIDTH, down = (gemm_m + ROWS - 1) / ROWS;
    const long left = task % across * WIDTH, top = task / across % down * ROWS;
    const StackOffsets offsets = stack_offsets(task / (across * down), stack, axes);
    a_offset += offsets.a, b_offset += offsets.b, y_offset += offsets.y;
    const global data_t *rows[ROWS];
    EACH_ROW rows[r] = a + a_offset + min(top + r, gemm_m - 1) * a_m;
    for (long column = left; column < (IS_CPU ? gemm_n : left + 1); column += WIDTH) {
        const int count = min(gemm_n - column, (long)WIDTH);
        vector_t totals[ROWS];
        EACH_ROW totals[r] = 0;
        if (count == WIDTH) add_products(totals, rows, a_k, b + b_offset + column * b_n, b_k, b_n, gemm_k, WIDTH);
        else add_products(totals, rows, a_k, b + b_offset + column * b_n, b_k, b_n, gemm_k, count);
        EACH_ROW if (top + r < gemm_m)
            PUT(totals[r], y + y_offset + (top + r) * y_m + column * y_n, y_n, OUTPUT_LANES, count);
    }
}
