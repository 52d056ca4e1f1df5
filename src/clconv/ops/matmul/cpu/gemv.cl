// Products of a vector and a matrix on a CPU: y = a b, where a and y have one row. Each element of b is used once, so it
// is read where it lies, LINES of its contiguous lines at a time. A block is some of the columns of y.
//
// Expects the definitions of `Operands.recipe`, where B_ORDER is CONTIGUOUS or TRANSPOSED, and SLICE: the steps along K
// that are summed apart, which keeps the rounding error of a long sum small.

#include "operands.cl"
#include "../../common/cpu/packing.cl"

#define LINES 4
#define EACH_LINE UNROLL for (int i = 0; i < LINES; i++)

// For a row-major b: sums[n] += the rows from `b` on, each times its factor.
inline void add_rows(global acc_t *sums, const global acc_t *factors, const global data_t *b, long b_k, int rows, int columns) {
    vector scales[LINES];
    EACH_LINE if (i < rows) scales[i] = factors[i];
    int n = 0;
    ROLLED for (; n + LANES <= columns; n += LANES) {
        vector sum = read_vector(sums + n);
        EACH_LINE if (i < rows) sum += scales[i] * WIDE(load)(b + i * b_k + n);
        write_vector(sum, sums + n);
    }
    ROLLED for (; n < columns; n++) EACH_LINE if (i < rows) sums[n] += factors[i] * load(b + i * b_k + n);
}

// For a column-major b: sums[i] += the dot product of `factors` and column i. The last column stands in for missing ones.
inline void add_dot_products(global acc_t *sums, const global acc_t *factors, const global data_t *b, long b_n, int steps, int columns) {
    const global data_t *lines[LINES];
    vector acc[LINES];
    acc_t totals[LINES];
    EACH_LINE lines[i] = b + min(i, columns - 1) * b_n, acc[i] = 0;
    int k = 0;
    ROLLED for (; k + LANES <= steps; k += LANES) EACH_LINE acc[i] += read_vector(factors + k) * WIDE(load)(lines[i] + k);
    EACH_LINE totals[i] = WIDE(total)(acc[i]);
    ROLLED for (; k < steps; k++) EACH_LINE totals[i] += factors[k] * load(lines[i] + k);
    EACH_LINE sums[i] += totals[i];
}

// `block_columns` is a multiple of LANES.
WORKER matmul(MATMUL_PARAMETERS, WORKER_MEMORY, long blocks, int block_columns) {
    const long all_columns = IS_SWAPPED ? gemm_m : gemm_n, across = CEIL_DIV(all_columns, block_columns);
    global acc_t *const factors = OWN_SLAB, *const totals = factors + SLICE, *const sums = totals + block_columns;
    FOR_EACH_BLOCK(index) {
        const StackOffsets offsets = stack_offsets(index / across, stack, axes);
        const long left = index % across * block_columns;
        const int columns = min(all_columns - left, (long)block_columns);
        Operands at = OPERANDS_AT(offsets);
        move_to(&at, 0, left);
        clear_vectors(totals, columns);
        ROLLED for (long k = 0; k < gemm_k; k += SLICE) {
            const int steps = min(gemm_k - k, (long)SLICE);
            const global data_t *slice = at.b + k * at.b_k;
            pack(factors, 0, at.a + k * at.a_k, 0, at.a_k, 1, steps, A_ORDER);
            if (B_ORDER == TRANSPOSED) {
                ROLLED for (int n = 0; n < columns; n += LINES) add_dot_products(totals + n, factors, slice + n * at.b_n, at.b_n, steps, columns - n);
                continue;
            }
            clear_vectors(sums, columns);
            int step = 0;
            ROLLED for (; step + LINES <= steps; step += LINES) add_rows(sums, factors + step, slice + step * at.b_k, at.b_k, LINES, columns);
            ROLLED for (; step < steps; step++) add_rows(sums, factors + step, slice + step * at.b_k, at.b_k, 1, columns);
            ROLLED for (int n = 0; n < columns; n += LANES) write_vector(read_vector(totals + n) + read_vector(sums + n), totals + n);
        }
        unpack(at.y, 0, at.y_n, totals, 0, 1, columns, Y_ORDER);
    }
}
