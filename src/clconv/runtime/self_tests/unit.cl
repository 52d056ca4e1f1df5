// Each sub-group multiplies one block of A by one of B on a matrix unit, from local memory as main_loop.cl does, and
// compares its accumulators with plain sums. Row 1 of A holds subnormal numbers, which some units flush to zero.
//
// Expects the unit's file in front, and TILE_K.

#define ROWS 16

inline float a_at(uint row, uint k) { return ((row * 7 + k * k * 3) % 23 - 11.0f) * (row == 1 ? 0x1p-20f : 1); }
inline float b_at(uint column, uint k) { return (column * column * 5 + k * 11) % 19 - 9.0f; }

#ifndef MATRIX_KERNEL
#define MATRIX_KERNEL UNIT_KERNEL
#endif

kernel MATRIX_KERNEL __attribute__((reqd_work_group_size(THREADS, 1, 1))) void test(global int *verdicts) {
    local uint4 a_tile[ROWS * CHUNKS] __attribute__((aligned(128))), b_tile[ROWS * CHUNKS] __attribute__((aligned(128)));
    for (uint i = get_local_id(0); i < ROWS * TILE_K; i += THREADS) {
        const uint row = i / TILE_K, k = i % TILE_K, at = chunk_at(row, k / 8, ROWS) * 8 + k % 8;
        vstore_half(a_at(row, k), at, (local half *)a_tile);
        vstore_half(b_at(row, k), at, (local half *)b_tile);
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    float acc[UNIT_ACCS] = {0};
    for (uint chunk = 0; chunk < CHUNKS; chunk += LOAD_K / 8) {
        uint a[A_WORDS], b[B_WORDS];
        load_a(a, a_tile, ROWS, 0, chunk);
        load_b(b, b_tile, ROWS, 0, chunk);
        for (uint part = 0; part < LOAD_K / UNIT_K; part++) multiply(acc, a, b, part);
    }

    bool is_right = true;
    for (uint i = 0; i < UNIT_ACCS; i++) {
        const uint row = unit_row(UNIT_LANE, i / UNIT_COLUMNS), column = UNIT_LANE % LANES_ACROSS * UNIT_COLUMNS + i % UNIT_COLUMNS;
        float sum = 0, magnitudes = 0;
        for (uint k = 0; k < TILE_K; k++) {
            sum += a_at(row, k) * b_at(column, k);
            magnitudes += fabs(a_at(row, k) * b_at(column, k));
        }
        is_right &= fabs(acc[i] - sum) <= 1e-5f * magnitudes;
    }
    verdicts[get_local_id(0)] = is_right;
}
