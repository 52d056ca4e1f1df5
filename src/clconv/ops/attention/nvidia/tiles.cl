// How attention's kernels on tensor cores move a head's matrices: in through tiles in local memory, and out from
// accumulators.
//
// A tile has a constant number of `rows`, and is cut into panels of 64 columns. A panel's rows are 128 bytes with the
// 128-byte swizzle, which suits both ldmatrix and wgmma. Rows past the matrix's last are zero, and so are columns up to
// the next multiple of 16.
//
// Expects THREADS, a matrix unit's file and params.cl; and pack_pair and unpack_pair, between two floats and a word of
// the data's type.

#pragma once
#include "../../common/matrix/quads.cl"
#include "../../common/unroll.cl"

// The products take 16 columns of a tile at a time, or give 16.
#define KEY_BLOCKS ((HEAD_SIZE + 15) / 16)
#define VALUE_BLOCKS ((VALUE_SIZE + 15) / 16)
#define PANEL_BYTES(rows) ((rows) * 128)
#define TILE_BYTES(rows, blocks) (((blocks) + 3) / 4 * PANEL_BYTES(rows))
#define ROWS_PER_PASS (THREADS / 8)
// A lane has a share of two rows of its warp's accumulators, and the four lanes of a quad have all of them.
#define ROW_OF(i) ((i) / 2 % 2)
#define EACH_ROW UNROLL for (int row = 0; row < 2; row++)

// Where a chunk of eight columns lies in a tile.
inline uint chunk_offset(int rows, uint row, uint chunk) { return chunk / 8 * PANEL_BYTES(rows) + row * 128 + (chunk % 8 ^ row % 8) * 16; }

// Starts to copy the tile from row `first` on, of a matrix that has `length` rows of `size` elements.
inline void fetch_tile(local_address_t to, int rows, const global data_t *matrix, int row_step, int size, int first, int length) {
    const uint row = get_local_id(0) / 8, chunk = get_local_id(0) % 8;
    const global data_t *from = matrix + (long)(first + (int)row) * row_step + chunk * 8;
    const int rows_left = length - first - (int)row, padded = (size + 15) / 16 * 16;
    to += chunk_offset(rows, row, chunk);
    UNROLL for (int pass = 0; pass * ROWS_PER_PASS < rows; pass++, from += (long)ROWS_PER_PASS * row_step)
        UNROLL for (int panel = 0; panel * 64 < padded; panel++) {
            const uint column = panel * 64 + chunk * 8;
            const bool is_in_tile = (pass + 1) * ROWS_PER_PASS <= rows || pass * ROWS_PER_PASS + row < rows;
            copy_async(to + panel * PANEL_BYTES(rows) + pass * ROWS_PER_PASS * 128, from + panel * 64,
                       pass * ROWS_PER_PASS < rows_left && column < size, is_in_tile && column < padded);
        }
}

inline float from_quad(float value, uint mask) { return as_float(shuffle_xor(as_uint(value), mask)); }

inline float sum_in_quad(float value) {
    value += from_quad(value, 1);
    return value + from_quad(value, 2);
}

// Rounds accumulators to fragments of A. Two neighbouring blocks of them lie as one such fragment does.
inline void round_to_fragments(uint *words, const float *acc, int count) {
    UNROLL for (int i = 0; i < count / 2; i++) words[i] = opaque(pack_pair((float2)(acc[2 * i], acc[2 * i + 1])));
}

// Stores the quad's first or second row of `size` accumulators times a factor, 16 bytes at a time.
inline void store_row(global data_t *first, const float *acc, int row, int size, float factor, bool exists) {
    const uint lane = get_local_id(0) % WARP;
    global uint4 *to = (global uint4 *)first + lane % 4;
    UNROLL for (int chunk = 0; chunk < size / 8; chunk += 4) {
        uint words[4] = {0, 0, 0, 0};
        UNROLL for (int i = 0; i < 4 && chunk + i < size / 8; i++)
            words[i] = pack_pair(factor * vload2(0, acc + (chunk + i) * FRAGMENT_ACCS + acc_index(row, 0)));
        const uint4 own = transposed_in_quad(vload4(0, words));
        if (exists && chunk + lane % 4 < size / 8) to[chunk] = own;
    }
}

#if HAS_BIAS
// An element of the bias, or zero. The load is predicated, so that all of a tile's can be in flight at once.
inline float bias_if(bool exists, const global bias_t *from) {
    const uint bits = load_bits_if(exists, from, sizeof(bias_t));
    return HAS_FLOAT_BIAS ? as_float(bits) : unpack_pair(bits).x;
}
#endif
