// How a work-group brings the operands of a matrix unit into local memory, through registers, in chunks of eight halves.
// It reads them along K or, for a transposed operand, along M or N, and `stage` then transposes them in registers.
//
// A permuted operand is a B whose columns are so ordered that a lane's accumulators are runs of RUN neighbouring ones.
//
// Expects a unit's file in front; THREADS and RUN.

#pragma once
#include "../unroll.cl"

#define THREAD ((uint)get_local_id(0))

#ifndef MATRIX_KERNEL
#define MATRIX_KERNEL UNIT_KERNEL
#endif
#define LOOP_KERNEL kernel MATRIX_KERNEL __attribute__((reqd_work_group_size(THREADS, 1, 1)))

// How an operand's tile is fetched. A work-item fetches one chunk in each pass. All the fields are constants.
typedef struct { uint rows, passes; bool is_transposed, is_permuted; } Side;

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
inline uint local_row_of_a(const Side side, uint row) {
    const uint count = neighbours(side), within = row % (8 * count);
    return row - within + within % 8 * count + within / 8;
}
inline uint a_in_local_row(const Side side, uint row) {
    const uint count = neighbours(side), within = row % (8 * count);
    return side.is_transposed ? row - within + within % count * 8 + within / count : row;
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
            local uint4 *chunk = tile + chunk_at(side.is_permuted ? row_of_column(row) : local_row_of_a(side, row), k / 8, side.rows);
            uint words[4];
            UNROLL for (uint pass = 0; pass < side.passes; pass += 2) words[pass / 2] = paired(chunks[pass], chunks[pass + 1], i);
            if (side.passes == 2) ((local uint *)chunk)[k % 8 / 2] = words[0];
            else if (side.passes == 4) ((local uint2 *)chunk)[k % 8 / 4] = vload2(0, words);
            else *chunk = vload4(0, words);
        }
    }
}
