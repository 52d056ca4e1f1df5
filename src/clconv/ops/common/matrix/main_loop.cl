// The main loop of a matrix product in float16 or bfloat16, on any unit that keeps the contract of unit.cl.
//
// A work-group owns TILE_M x TILE_N accumulators, and each sub-group WARP_M x WARP_N of them. Local memory is
// double-buffered and filled through registers, so it needs no asynchronous copy and one barrier for each step:
//
//     global --fetch--> registers --stage--> local --load_a, load_b--> fragments --multiply--> accumulators
//              step + 1              step                  step
//
// The kernel supplies `struct Operands` and `fetch`, which reads chunks of eight halves. It reads them along K or, for a
// transposed operand, along M or N, and `stage` then transposes them in registers.
//
// B's columns are permuted in local memory, so that a lane's accumulators are runs of RUN neighbouring columns, which
// go to memory in one store.
//
// Expects a unit's file in front, and from `Loop.source`: TILE_M, TILE_N, TILE_K, WARP_M, WARP_N and THREADS; RUN, run_t
// and OF_RUN(name), a function of that width; and A_IS_TRANSPOSED, A_PASSES and their like for B.

#pragma once
#include "../unroll.cl"

#define BLOCKS_M (WARP_M / UNIT_M)
#define BLOCKS_N (WARP_N / UNIT_N)
#define OWN_ROWS (BLOCKS_M * UNIT_ROWS)
#define OWN_RUNS (BLOCKS_N * UNIT_COLUMNS / RUN)
#define BUFFER_CHUNKS ((TILE_M + TILE_N) * CHUNKS)
#define THREAD ((uint)get_local_id(0))

#ifndef MATRIX_KERNEL
#define MATRIX_KERNEL UNIT_KERNEL
#endif
#define LOOP_KERNEL kernel MATRIX_KERNEL __attribute__((reqd_work_group_size(THREADS, 1, 1)))
// Only a kernel may declare local memory.
#define DECLARE_BUFFERS(name) local uint4 name[2 * BUFFER_CHUNKS] __attribute__((aligned(128)))

typedef float Accumulators[BLOCKS_M][BLOCKS_N][UNIT_ACCS];

// How an operand's tile is fetched. A work-item fetches one chunk in each pass. All the fields are constants.
typedef struct { uint rows, passes; bool is_transposed, is_permuted; } Side;
#define SIDE_A ((Side){TILE_M, A_PASSES, A_IS_TRANSPOSED, false})
#define SIDE_B ((Side){TILE_N, B_PASSES, B_IS_TRANSPOSED, true})

// The column of B that a row of local memory holds, and the other way round.
inline uint column_in_row(uint row) {
    const uint own = row / UNIT_N * UNIT_COLUMNS + row % UNIT_COLUMNS, across = row % UNIT_N / UNIT_COLUMNS;
    return (own / RUN * LANES_ACROSS + across) * RUN + own % RUN;
}
inline uint row_of_column(uint column) {
    const uint own = column / (RUN * LANES_ACROSS) * RUN + column % RUN, across = column / RUN % LANES_ACROSS;
    return own / UNIT_COLUMNS * UNIT_N + across * UNIT_COLUMNS + own % UNIT_COLUMNS;
}

// Transposed, this many neighbouring work-items fetch neighbouring chunks, so that together they read a cache line.
inline uint neighbours(const Side side) { return min(side.rows & -side.rows, 64u) / 8; }

// They would then store to rows that lie eight apart, in the same banks. So a transposed A's rows are permuted as well.
inline uint local_row_of_a(uint row) {
    const uint count = neighbours(SIDE_A), within = row % (8 * count);
    return row - within + within % 8 * count + within / 8;
}
inline uint a_in_local_row(uint row) {
    const uint count = neighbours(SIDE_A), within = row % (8 * count);
    return A_IS_TRANSPOSED ? row - within + within % count * 8 + within / count : row;
}

// A work-item's chunks lie in several rows at one place of K or, transposed, in eight rows at neighbouring places.
inline uint first_row(const Side side, uint pass) {
    if (!side.is_transposed) return THREAD / CHUNKS + pass * (THREADS / CHUNKS);
    return (THREAD / (neighbours(side) * TILE_K / side.passes) * neighbours(side) + THREAD % neighbours(side)) * 8;
}

// Whether the work-item has a chunk in this pass, and where in the tile its first element lies.
inline bool has_chunk(const Side side, uint pass) {
    const bool all_have = (side.is_transposed ? side.passes : pass + 1) * THREADS <= side.rows * CHUNKS;
    return all_have || first_row(side, pass) < side.rows;
}
inline uint chunk_row(const Side side, uint pass) {
    if (side.is_transposed || !side.is_permuted) return first_row(side, pass);
    // The permutation repeats, so where it can, a later pass lies at a constant distance from the first.
    if (THREADS / CHUNKS % (RUN * LANES_ACROSS) == 0) return column_in_row(first_row(side, 0)) + pass * (THREADS / CHUNKS);
    return column_in_row(first_row(side, pass));
}
inline uint chunk_k(const Side side, uint pass) {
    return side.is_transposed ? THREAD / neighbours(side) % (TILE_K / side.passes) * side.passes + pass : THREAD % CHUNKS * 8;
}

// Reads the work-item's chunks of one step into a[A_PASSES] and b[B_PASSES]. Whatever lies past K must be zero.
typedef struct Operands Operands;
inline void fetch(uint4 *a, uint4 *b, const Operands *operands, uint step);

// Half number i of two chunks, as one word.
inline uint paired(uint4 low, uint4 high, uint i) {
    const uint lows[4] = {low.x, low.y, low.z, low.w}, highs[4] = {high.x, high.y, high.z, high.w};
    return i % 2 ? lows[i / 2] >> 16 | highs[i / 2] & 0xFFFF0000 : lows[i / 2] & 0xFFFF | highs[i / 2] << 16;
}

inline void stage(local uint4 *tile, const uint4 *chunks, const Side side) {
    if (!side.is_transposed) {
        UNROLL for (uint pass = 0; pass < side.passes; pass++)
            if (has_chunk(side, pass))
                tile[chunk_at(first_row(side, 0), THREAD % CHUNKS, side.rows) + chunk_at(pass * (THREADS / CHUNKS), 0, side.rows)] = chunks[pass];
    } else if (has_chunk(side, 0)) {
        UNROLL for (uint i = 0; i < 8; i++) {
            const uint row = first_row(side, 0) + i, k = chunk_k(side, 0);
            local uint4 *chunk = tile + chunk_at(side.is_permuted ? row_of_column(row) : local_row_of_a(row), k / 8, side.rows);
            uint words[4];
            UNROLL for (uint pass = 0; pass < side.passes; pass += 2) words[pass / 2] = paired(chunks[pass], chunks[pass + 1], i);
            if (side.passes == 2) ((local uint *)chunk)[k % 8 / 2] = words[0];
            else if (side.passes == 4) ((local uint2 *)chunk)[k % 8 / 4] = vload2(0, words);
            else *chunk = vload4(0, words);
        }
    }
}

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
    return a_in_local_row(warp_row() + row / UNIT_ROWS * UNIT_M + unit_row(UNIT_LANE, row % UNIT_ROWS));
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
