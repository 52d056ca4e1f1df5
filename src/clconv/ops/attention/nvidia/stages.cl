// The ring buffer in local memory through which a work-group reads the keys and values of one head.
//
// Stage t holds tile t of the keys and tile t - 1 of the values, since step t of the main loop multiplies by those.
//
// Expects TILE_KEYS, the rows of a tile, and STAGES.

#pragma once
#include "tiles.cl"

#define VALUES_AT TILE_BYTES(TILE_KEYS, KEY_BLOCKS)
#define STAGE_BYTES (VALUES_AT + TILE_BYTES(TILE_KEYS, VALUE_BLOCKS))

// Starts to fill stage `step`, as one group of copies. That is empty past the last stage.
inline void fetch_stage(local_address_t to, const Head *head, int step, int steps) {
    if (step < steps) fetch_tile(to, TILE_KEYS, head->k, head->k_row, HEAD_SIZE, step * TILE_KEYS, head->keys);
    if (step > 0 && step <= steps) fetch_tile(to + VALUES_AT, TILE_KEYS, head->v, head->v_row, VALUE_SIZE, (step - 1) * TILE_KEYS, head->keys);
    commit_copies();
}
