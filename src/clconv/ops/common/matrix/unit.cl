// The contract between main_loop.cl and a matrix unit's file, and what follows from it for every unit.
//
// A sub-group multiplies a block of A (UNIT_M rows) by a block of B (UNIT_N columns), in 16 bits with float32 sums.
// Both lie in local memory with K contiguous, so B's columns are stored as rows, and in chunks of eight halves.
// A lane's share of a block is a fragment. Its accumulators are UNIT_ROWS rows of UNIT_COLUMNS neighbouring columns,
// and the first of those columns is `lane % LANES_ACROSS * UNIT_COLUMNS`.
//
// A unit's file defines:
//     LANES, UNIT_M, UNIT_N, UNIT_K, UNIT_COLUMNS    the shape of its instruction
//     LOAD_K, A_WORDS, B_WORDS                       the K that one load covers, and the words that a lane then holds
//     UNIT_KERNEL                                    what a kernel adds to its attributes
//     chunk_at(row, chunk, rows)                     where a chunk lies, in a tile of so many rows
//     load_a, load_b(to, tile, rows, first, chunk)   the fragment of the block that starts at row `first` and `chunk`
//     multiply(acc, a, b, part)                      one instruction, on the part-th UNIT_K of the fragments
//     unit_row(lane, i)                              the row of a lane's i-th UNIT_COLUMNS accumulators
//
// Expects TILE_K, the halves in a row: 32 or 64. They are float16, unless IS_BFLOAT16 is defined.

#pragma once

#define CHUNKS (TILE_K / 8)
#define UNIT_ACCS (UNIT_M * UNIT_N / LANES)
#define UNIT_ROWS (UNIT_ACCS / UNIT_COLUMNS)
#define LANES_ACROSS (UNIT_N / UNIT_COLUMNS)
#define UNIT_LANE ((uint)get_local_id(0) % LANES)

// The usual `chunk_at`: rows follow each other, and their chunks are swizzled, so that the same chunk of eight
// neighbouring rows lies in eight different groups of banks.
inline uint swizzled_chunk(uint row, uint chunk) { return row * CHUNKS + (chunk ^ row / (8 / CHUNKS) % CHUNKS); }

// A lane's chunk of the block that starts at row `first`. That is a multiple of eight, and so leaves the swizzle alone.
inline const local uint4 *in_block(const local uint4 *tile, uint first, uint row, uint chunk) {
    return tile + first * CHUNKS + swizzled_chunk(row, chunk);
}
