// The ring buffer in local memory through which a work-group reads the keys and values of one head.
//
// Stage t holds tile t of the keys and tile t - 1 of the values, since step t of the main loop multiplies by those. A tile
// is TILE_KEYS rows, cut into panels of 64 columns. A panel's rows are 128 bytes with the 128-byte swizzle, which suits
// both ldmatrix and wgmma. Rows past the last key are zero, and so are columns up to the next multiple of 16.
//
// Expects THREADS, TILE_KEYS and STAGES, a matrix unit's file, and params.cl.

#pragma once
#include "../../common/unroll.cl"

// The products take 16 columns of the keys at a time, and give 16 of the output.
#define KEY_BLOCKS ((HEAD_SIZE + 15) / 16)
#define VALUE_BLOCKS ((VALUE_SIZE + 15) / 16)
#define PANEL_BYTES (TILE_KEYS * 128)
#define VALUES_AT ((KEY_BLOCKS + 3) / 4 * PANEL_BYTES)
#define STAGE_BYTES (VALUES_AT + (VALUE_BLOCKS + 3) / 4 * PANEL_BYTES)
#define ROWS_PER_PASS (THREADS / 8)

// Where a chunk of eight columns lies in a tile.
inline uint chunk_offset(uint row, uint chunk) { return chunk / 8 * PANEL_BYTES + row * 128 + (chunk % 8 ^ row % 8) * 16; }

inline void fetch_tile(local_address_t to, const global data_t *matrix, int row_step, int size, int first, int keys) {
    const uint row = get_local_id(0) / 8, chunk = get_local_id(0) % 8;
    const global data_t *from = matrix + (long)(first + (int)row) * row_step + chunk * 8;
    const int rows_left = keys - first - (int)row, padded = (size + 15) / 16 * 16;
    to += chunk_offset(row, chunk);
    UNROLL for (int pass = 0; pass * ROWS_PER_PASS < TILE_KEYS; pass++, from += (long)ROWS_PER_PASS * row_step)
        UNROLL for (int panel = 0; panel * 64 < padded; panel++) {
            const uint column = panel * 64 + chunk * 8;
            const bool is_in_tile = (pass + 1) * ROWS_PER_PASS <= TILE_KEYS || pass * ROWS_PER_PASS + row < TILE_KEYS;
            copy_async(to + panel * PANEL_BYTES + pass * ROWS_PER_PASS * 128, from + panel * 64,
                       pass * ROWS_PER_PASS < rows_left && column < size, is_in_tile && column < padded);
        }
}

// Starts to fill stage `step`, as one group of copies. That is empty past the last stage.
inline void fetch_stage(local_address_t to, const Head *head, int step, int steps) {
    if (step < steps) fetch_tile(to, head->k, head->k_row, HEAD_SIZE, step * TILE_KEYS, head->keys);
    if (step > 0 && step <= steps) fetch_tile(to + VALUES_AT, head->v, head->v_row, VALUE_SIZE, (step - 1) * TILE_KEYS, head->keys);
    commit_copies();
}
