// Batched GEMM on a CPU, y = a b, packed and blocked for the caches. A block of y goes through these loops:
//
//     for each slice of up to SLICE steps along K        pack that slice of b's columns, which stays in L2
//         for each band of BAND rows                     pack that slice of a's rows
//             for each tile of ROWS rows                 which stays in L1
//                 for each panel of PANEL_WIDTH columns  the microkernel
//
// Adding slice by slice also keeps the rounding error of a long sum small.
//
// Expects the definitions of `Operands.recipe` and `RegisterBlock.source`, SLICE and BAND.

#include "operands.cl"
#include "../../common/cpu/microkernel.cl"
#include "../../common/cpu/packing.cl"

// An odd number of vectors, so that a tile's rows fall into different sets of L1.
#define A_PITCH (SLICE + LANES)
#define TILE (ROWS * VECTORS)
// Where b is row-major, so many of its rows are packed for all panels before the next, which reads them in order.
#define PACKED_ROWS 8

typedef struct { Operands at; int rows, columns; } Block;

inline void pack_panels(const Block *block, global acc_t *to, long k, int steps) {
    const int most = B_ORDER == CONTIGUOUS ? PACKED_ROWS : SLICE;
    ROLLED for (int step = 0; step < steps; step += most)
        ROLLED for (int column = 0; column < block->columns; column += PANEL_WIDTH) {
            const global data_t *from = block->at.b + (k + step) * block->at.b_k + column * block->at.b_n;
            global acc_t *lines = to + column * steps + step * PANEL_WIDTH;
            const int count = min(steps - step, most), width = block->columns - column;
            if (width >= PANEL_WIDTH) {
                pack(lines, PANEL_WIDTH, from, block->at.b_k, block->at.b_n, count, PANEL_WIDTH, B_ORDER);
            } else {
                clear_vectors(lines, count * PANEL_WIDTH);
                pack(lines, PANEL_WIDTH, from, block->at.b_k, block->at.b_n, count, width, B_ORDER);
            }
        }
}

// Stores what exists of a tile. `spare` has room for one.
inline void store_tile(const Block *block, vector acc[ROWS][VECTORS], global vector *spare, int row, int column) {
    global data_t *y = block->at.y + row * block->at.y_m + column * block->at.y_n;
    const int rows = block->rows - row, columns = block->columns - column;
    if (Y_ORDER == CONTIGUOUS && columns >= PANEL_WIDTH) {
        EACH_ACC(ROWS, VECTORS) if (r < rows) WIDE(store)(acc[r][v], y + r * block->at.y_m + v * LANES);
        return;
    }
    EACH_ACC(ROWS, VECTORS) spare[r * VECTORS + v] = acc[r][v];
    unpack(y, block->at.y_m, block->at.y_n, (global acc_t *)spare, PANEL_WIDTH, min(rows, ROWS), min(columns, PANEL_WIDTH), Y_ORDER);
}

// `sums` holds the block's partial sums between slices, tile after tile. It needs only one tile if there is one slice.
inline void multiply_block(const Block *block, int slice, global acc_t *band, global acc_t *panels, global vector *sums) {
    ROLLED for (long k = 0; k < block->at.gemm_k; k += slice) {
        const int steps = min(block->at.gemm_k - k, (long)slice);
        pack_panels(block, panels, k, steps);
        global vector *tile = sums;
        ROLLED for (int top = 0; top < block->rows; top += BAND) {
            const global data_t *a = block->at.a + top * block->at.a_m + k * block->at.a_k;
            const int rows = min(block->rows - top, BAND);
            pack(band, A_PITCH, a, block->at.a_m, block->at.a_k, rows, steps, A_ORDER);
            ROLLED for (int r = rows; r % ROWS; r++) clear_vectors(band + r * A_PITCH, steps);
            Upcoming next = upcoming(a + BAND * block->at.a_m, block->at.a_m, block->at.a_k, min(block->rows - top - BAND, BAND), steps, A_ORDER);
            ROLLED for (int row = 0; row < rows; row += ROWS)
                ROLLED for (int column = 0; column < block->columns; column += PANEL_WIDTH) {
                    fetch_runs(&next, A_ORDER == TRANSPOSED ? 4 : 1);
                    if (Y_ORDER == CONTIGUOUS && k + steps == block->at.gemm_k)
                        UNROLL for (int r = 0; r < ROWS; r++) UNROLL for (int i = 0; i < PANEL_WIDTH; i += LINE)
                            fetch_soon(block->at.y + (top + row + r) * block->at.y_m + column + i);
                    vector acc[ROWS][VECTORS];
                    multiply(acc, ROWS, VECTORS, band + row * A_PITCH, A_PITCH, 1, (global vector *)(panels + column * steps), steps);
                    if (k) EACH_ACC(ROWS, VECTORS) acc[r][v] += tile[r * VECTORS + v];
                    if (k + steps == block->at.gemm_k) store_tile(block, acc, tile, top + row, column);
                    else EACH_ACC(ROWS, VECTORS) tile[r * VECTORS + v] = acc[r][v];
                    if (block->at.gemm_k > slice) tile += TILE;
                }
        }
    }
}

// `block_columns` is a multiple of PANEL_WIDTH, and `block_rows` of ROWS.
WORKER matmul(MATMUL_PARAMETERS, WORKER_MEMORY, long blocks, int block_rows, int block_columns, int slice) {
    const long rows = IS_SWAPPED ? gemm_n : gemm_m, columns = IS_SWAPPED ? gemm_m : gemm_n;
    const long across = CEIL_DIV(columns, block_columns), down = CEIL_DIV(rows, block_rows);
    global acc_t *const band = OWN_SLAB, *const panels = band + BAND * A_PITCH;
    FOR_EACH_BLOCK(index) {
        const StackOffsets offsets = stack_offsets(index / across / down, stack, axes);
        const long left = index % across * block_columns, top = index / across % down * block_rows;
        Block block = {OPERANDS_AT(offsets), min(rows - top, (long)block_rows), min(columns - left, (long)block_columns)};
        move_to(&block.at, top, left);
        multiply_block(&block, slice, band, panels, (global vector *)(panels + slice * block_columns));
    }
}
