// How Hopper's wgmma reads the tiles of tiles.cl, and how a kernel waits for it.

#pragma once
#include "tiles.cl"

// Waits until only the last `running` products are left. The `count` accumulators of the one before may then be used.
#define AWAIT_PRODUCTS(running, acc, count) WGMMA_WAIT(running); fence_accumulators(acc, count)

// Makes a work-item's finished copies visible to wgmma.
inline void publish_stage() { fence_async_proxy(); }

// The descriptor of a tile whose columns are summed over, and what moves it on to the k-th block of 16 of them.
inline ulong for_dot_products(local_address_t tile) { return opaque_descriptor(matrix_descriptor(tile, 16)); }
#define COLUMN_BLOCK(rows, k) ((k) / 4 * (PANEL_BYTES(rows) / 16) + (k) % 4 * 2)

// The same where its rows are summed over.
inline ulong for_weighted_rows(local_address_t tile, int rows) { return opaque_descriptor(matrix_descriptor(tile, PANEL_BYTES(rows))); }
#define ROW_BLOCK(k) ((k) * 128)
