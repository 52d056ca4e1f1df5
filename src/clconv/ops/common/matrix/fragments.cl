// Which lane of a warp holds which element of a matrix unit's operands and accumulators. A lane's share is a fragment.
// The layouts are those of the PTX manual, "Matrix Fragments for mma.m16n8k16". Each of wgmma's four warps holds its
// 16 rows in the same way, one block of 16 x 8 after the other.
//
//     accumulators, 16 x 8      columns 0 1   2 3   4 5   6 7
//     row 0                        lane 0     1     2     3        as accumulators 0 and 1
//     row 1                             4     5     6     7
//     ...
//     rows 8 to 15                 the same lanes again            as accumulators 2 and 3
//
// Operands are 32-bit words of neighbours along K, and a row of A or a column of B has eight. A lane holds words
// `operand_word` and `operand_word + 4` of its accumulators' two rows of A, and of one column of B.

#pragma once

#define WARP 32
#define WARPGROUP 128
#define FRAGMENT_M 16
#define FRAGMENT_N 8
#define FRAGMENT_ACCS 4

// Where a lane's i-th accumulator lies in its block.
inline uint acc_row(uint lane, uint i) { return lane / 4 + i / 2 * 8; }
inline uint acc_column(uint lane, uint i) { return lane % 4 * 2 + i % 2; }

// The other way round: the accumulator in the lane's first or second row, and first or second column.
inline uint acc_index(uint row, uint column) { return row * 2 + column; }

inline uint operand_word(uint lane) { return lane % 4; }

// A lane's columns are pairs that lie a block apart. So that it owns `run` neighbouring channels instead, B is packed
// with its columns permuted, `run / 2` blocks at a time. These give the channel that a column then stands for, the
// column for a channel, and the first channel of a lane.
inline uint permuted_column(uint column, uint run) { return column % 8 / 2 * run + column / 8 * 2 + column % 2; }
inline uint column_for(uint channel, uint run) { return channel % run / 2 * 8 + channel / run * 2 + channel % 2; }
inline uint run_start(uint lane, uint run) { return lane % 4 * run; }

// `load_fragment` reads 16 rows of two 16-byte chunks, and each lane gives the address of one chunk. The rows are M
// for a fragment of A, and N for two fragments of B.
inline uint a_load_row(uint lane) { return lane % 16; }
inline uint a_load_chunk(uint lane) { return lane / 16; }
inline uint b_load_row(uint lane) { return lane / 16 * 8 + lane % 8; }
inline uint b_load_chunk(uint lane) { return lane / 8 % 2; }

// For `load_fragment_transposed` the rows are K, which swaps the two patterns.
#define transposed_a_load_row b_load_row
#define transposed_a_load_chunk b_load_chunk
#define transposed_b_load_row a_load_row
#define transposed_b_load_chunk a_load_chunk

// `fence_accumulators` for each of a lane's BLOCKS arrays of them.
#define FENCE_BLOCKS(acc) UNROLL for (int block = 0; block < BLOCKS; block++) fence_accumulators(acc[block], sizeof(acc[0]) / 4)
