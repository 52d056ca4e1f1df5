// The stages in local memory through which tensor_cores.cl reads its operands.
//
// A stage holds TILE_K of A and then of B, each as lines along its contiguous axis. Lines longer than 128 bytes are cut
// into panels. Their 16-byte chunks are swizzled, which keeps ldmatrix from bank conflicts and is the form that wgmma
// takes. Whatever lies outside a matrix is zero.
//
// Expects a matrix unit's file in front; the constants of tiles.cl; ITEM_BYTES, THREADS, BLOCKS and WARP_N; and SIDE_A
// and SIDE_B, each a `Side`.

#pragma once
#include "../../common/unroll.cl"
#include "tiles.cl"

#define THREAD ((uint)get_local_id(0))
#define LANE_INDEX (THREAD % WARP)
#define ACCS (WARP_N / FRAGMENT_N * FRAGMENT_ACCS)
#define B_AT (TILE_M * TILE_K * ITEM_BYTES)
#define STAGE_BYTES (B_AT + TILE_N * TILE_K * ITEM_BYTES)
// The products in a step, each of 32 bytes of K.
#define SUBSTEPS (TILE_K * ITEM_BYTES / 32)
// A work-item starts this many copies or pairs of loads together.
#define BURST 16

// How an operand is fetched, in constants: its rows in the tile (B's columns), whether its lines run across K, and the
// bytes that one access may take.
typedef struct { uint rows, is_transposed, access_bytes; } Side;

inline uint line_count(const Side side) { return side.is_transposed ? TILE_K : side.rows; }
inline uint line_bytes(const Side side) { return (side.is_transposed ? side.rows : TILE_K) * ITEM_BYTES; }
inline uint line_pitch(const Side side) { return min(line_bytes(side), 128u); }

// Where a byte of a line lies. The swizzle repeats every eight lines.
inline uint offset_of(const Side side, uint line, uint byte) {
    const uint pitch = line_pitch(side);
    return (byte / pitch * line_count(side) + line) * pitch + (byte % pitch ^ line * pitch / 128 % (pitch / 16) * 16);
}

// Starts to fetch one step of an operand to byte `at` of `memory`. Neighbouring work-items take neighbouring pieces of a
// line. cp.async needs four aligned bytes, so lone halves pass through registers, two to a word.
inline void fetch(local uint *memory, uint at, const Side side, const global data_t *matrix, long row_step, long k_step,
                  int rows, int gemm_k, int first_k) {
    const uint piece_bytes = max(side.access_bytes, 4u), pieces = line_bytes(side) / piece_bytes;
    const uint lines_per_pass = THREADS / pieces, passes = line_count(side) / lines_per_pass;
    const uint line = THREAD / pieces, byte = THREAD % pieces * piece_bytes;
    const long line_step = side.is_transposed ? k_step : row_step;
    const long step = side.access_bytes > ITEM_BYTES ? 1 : side.is_transposed ? row_step : k_step;
    const int elements_left = (side.is_transposed ? rows : gemm_k - first_k) - (int)(byte / ITEM_BYTES);
    int lines_left = elements_left > 0 ? (side.is_transposed ? gemm_k - first_k : rows) - (int)line : 0;
    const global data_t *from = matrix + first_k * k_step + line * line_step + byte / ITEM_BYTES * step;

    const uint burst = min(passes, (uint)BURST);
    ROLLED for (uint done = 0; done < passes; done += burst, lines_left -= burst * lines_per_pass) {
        uint words[BURST], offsets[BURST];
        UNROLL for (uint pass = 0; pass < burst; pass++, from += lines_per_pass * line_step) {
            const uint later = pass * lines_per_pass;
            const bool exists = (int)later < lines_left;
            offsets[pass] = at + offset_of(side, line + later % 8, byte) + (done * lines_per_pass + later / 8 * 8) * line_pitch(side);
            if (side.access_bytes == 16) copy_async(LOCAL_ADDRESS(memory) + offsets[pass], from, exists, true);
            else if (side.access_bytes >= 4) copy_words_async(LOCAL_ADDRESS(memory) + offsets[pass], from, exists, side.access_bytes);
            else words[pass] = load_bits_if(exists, from, 2) | load_bits_if(exists & elements_left > 1, from + step, 2) << 16;
        }
        if (side.access_bytes < 4) UNROLL for (uint pass = 0; pass < burst; pass++) memory[offsets[pass] / 4] = words[pass];
    }
}
