// The main loop of a matrix product in float16 or bfloat16, on any unit that keeps the contract of unit.cl.
//
// A work-group owns TILE_M x TILE_N accumulators, and each sub-group WARP_M x WARP_N of them. Local memory is
// double-buffered and filled through registers, so it needs no asynchronous copy and one barrier for each step:
//
//     global --fetch--> registers --stage--> local --load_a, load_b--> fragments --multiply--> accumulators
//              step + 1              step                  step
//
// The kernel supplies `struct Operands` and `fetch`, which reads the chunks of staging.cl. B is permuted, so that a run
// of a lane's accumulators goes to memory in one store.
//
// Expects a unit's file in front, and from `Loop.source`: TILE_M, TILE_N, TILE_K, WARP_M, WARP_N and THREADS; RUN, run_t
// and OF_RUN(name), a function of that width; and A_IS_TRANSPOSED, A_PASSES and their like for B.

#pragma once
#include "staging.cl"

#define BLOCKS_M (WARP_M / UNIT_M)
#define BLOCKS_N (WARP_N / UNIT_N)
#define OWN_ROWS (BLOCKS_M * UNIT_ROWS)
#define OWN_RUNS (BLOCKS_N * UNIT_COLUMNS / RUN)
#define BUFFER_CHUNKS ((TILE_M + TILE_N) * CHUNKS)

// Only a kernel may declare local memory.
#define DECLARE_BUFFERS(name) local uint4 name[2 * BUFFER_CHUNKS] __attribute__((aligned(128)))

typedef float Accumulators[BLOCKS_M][BLOCKS_N][UNIT_ACCS];

#define SIDE_A ((Side){TILE_M, A_PASSES, A_IS_TRANSPOSED, false})
#define SIDE_B ((Side){TILE_N, B_PASSES, B_IS_TRANSPOSED, true})

// Reads the work-item's chunks of one step into a[A_PASSES] and b[B_PASSES]. Whatever lies past K must be zero.
typedef struct Operands Operands;
inline void fetch(uint4 *a, uint4 *b, const Operands *operands, uint step);

// The first row and column of this work-item's sub-group, within the tile.
inline uint warp_row() { return THREAD / LANES / (TILE_N / WARP_N) * WARP_M; }
inline uint warp_column() { return THREAD / LANES % (TILE_N / WARP_N) * WARP_N; }

inline void multiply_buffer(Accumulators acc, const local uint4 *buffer) {
    // Unrolled over many short loads, compilers hoist more of them than there are registers.
    UNROLL_LOADS for (uint chunk = 0; chunk < CHUNKS; chunk += LOAD_K / 8) {
        uint a[BLOCKS_M][A_WORDS];
        UNROLL for (uint i = 0; i < BLOCKS_M; i++) load_a(a[i], buffer, TILE_M, warp_row() + i * UNIT_M, chunk);
        UNROLL for (uint j = 0; j < BLOCKS_N; j++) {
            uint b[B_WORDS];
            load_b(b, buffer + TILE_M * CHUNKS, TILE_N, warp_column() + j * UNIT_N, chunk);
            UNROLL for (uint part = 0; part < LOAD_K / UNIT_K; part++)
                UNROLL for (uint i = 0; i < BLOCKS_M; i++) multiply(acc[i][j], a[i], b, part);
        }
    }
}

// Adds the products of the steps from `first` up to `last`. There must be at least one. Staging in the midst of the
// multiplications, with the fetch two steps ahead, is no faster on an H100.
inline void main_loop(Accumulators acc, local uint4 *buffers, const Operands *operands, uint first, uint last) {
    uint4 a[A_PASSES], b[B_PASSES];
    fetch(a, b, operands, first);
    ROLLED for (uint step = first; step < last; step++) {
        local uint4 *buffer = buffers + step % 2 * BUFFER_CHUNKS;
        stage(buffer, a, SIDE_A);
        stage(buffer + TILE_M * CHUNKS, b, SIDE_B);
        if (step + 1 < last) fetch(a, b, operands, step + 1);  // ahead of the barrier, or a compiler delays the loads
        barrier(CLK_LOCAL_MEM_FENCE);
        multiply_buffer(acc, buffer);
    }
}

// The work-item's accumulators, seen as OWN_ROWS rows of OWN_RUNS runs: where each lies in the tile, and its values.
inline uint own_row(uint row) {
    return a_in_local_row(SIDE_A, warp_row() + row / UNIT_ROWS * UNIT_M + unit_row(UNIT_LANE, row % UNIT_ROWS));
}
inline uint own_column(uint run) { return warp_column() + (run * LANES_ACROSS + UNIT_LANE % LANES_ACROSS) * RUN; }

typedef union { run_t whole; float values[RUN]; } Run;
#define ACC_OF_RUN(row, run, i) \
    acc[(row) / UNIT_ROWS][((run) * RUN + (i)) / UNIT_COLUMNS][(row) % UNIT_ROWS * UNIT_COLUMNS + (i) % UNIT_COLUMNS]

inline run_t get_run(Accumulators acc, uint row, uint run) {
    Run found;
    UNROLL for (uint i = 0; i < RUN; i++) found.values[i] = ACC_OF_RUN(row, run, i);
    return found.whole;
}
inline void set_run(Accumulators acc, uint row, uint run, run_t value) {
    const Run given = {value};
    UNROLL for (uint i = 0; i < RUN; i++) ACC_OF_RUN(row, run, i) = given.values[i];
}
inline void clear(Accumulators acc) {
    UNROLL for (uint row = 0; row < OWN_ROWS; row++)
        UNROLL for (uint run = 0; run < OWN_RUNS; run++) set_run(acc, row, run, 0);
}
