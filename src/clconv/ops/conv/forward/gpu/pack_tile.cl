// Packs all the 16-bit weights of one column tile into local memory, in the order of tensor_pack.cl. Where weights change
// between runs, that spares a launch. A work-item moves 8 x 8 of them at a time, in 16-byte chunks.
//
// Expects the macros of schedule.cl, PACKS_WEIGHTS, SHARED_TAPS and WEIGHT_STAGES; and COLUMNS_ADJOIN, whether neighbours
// in memory are output channels, as for an input gradient, or else input channels.

#pragma once
#include "../../../common/matrix/fragments.cl"
#include "../../packing.cl"
#include "schedule.cl"

#if PACKS_WEIGHTS
#define COLUMN_CHUNKS (TILE_N / 8)

// Column `i` of eight rows of eight.
inline uint4 column_of(const uint (*rows)[4], int i) {
    uint words[4];
    UNROLL for (int j = 0; j < 4; j++) {
        const uint low = rows[2 * j][i / 2], high = rows[2 * j + 1][i / 2];
        words[j] = i % 2 ? low >> 16 | high & 0xFFFF0000 : low & 0xFFFF | high << 16;
    }
    return vload4(0, words);
}

inline void pack_tile(local uint4 *stages, const Weights weights, Tile tile, uint thread, uint threads) {
    _Pragma("unroll 2") for (uint task = thread; task < WEIGHT_STAGES * 8 * COLUMN_CHUNKS; task += threads) {
        // Eight neighbouring work-items read whole sectors, and write to all the banks.
        const uint step = task / (8 * COLUMN_CHUNKS), eighth = task % (8 * COLUMN_CHUNKS) / 8;
        const uint chunk = COLUMNS_ADJOIN ? eighth / (COLUMN_CHUNKS / 4) * 2 + task / 4 % 2 : task % 8;
        const uint run = COLUMNS_ADJOIN ? eighth % (COLUMN_CHUNKS / 4) * 4 + task % 4 : eighth;

        const uint along_k = step * TILE_K + chunk * 8, line = step / SHARED_TAPS / CHANNEL_BLOCKS;
        const uint tap = SHARED_TAPS > 1 ? line * TAPS_W + step % TAPS_W : along_k / GATHERED_C;
        const uint c = SHARED_TAPS > 1 ? step / TAPS_W % CHANNEL_BLOCKS * TILE_K + chunk * 8 : along_k % GATHERED_C;
        const uint k = tile.column_tile * TILE_N + run * 8;
        const bool exists = chunk * 8 < TILE_K && tap < TAP_LINES * TAPS_W && c < GATHERED_C && k < OUT_C;
        const global data_t *from = weight_address(weights, tile.group, k, c, tap / TAPS_W, tap % TAPS_W);
        uint rows[8][4];
        UNROLL for (int i = 0; i < 8; i++)
            vstore4(load_chunk_if(exists, from + i * (COLUMNS_ADJOIN ? weights.w_c : weights.w_k)), 0, rows[i]);
        UNROLL for (int i = 0; i < 8; i++) {
            const uint row = run / 4 * 32 + column_for(run % 4 * 8 + i, 8);
            stages[(step * TILE_N + row) * 8 + (chunk ^ row % 8)] = COLUMNS_ADJOIN ? column_of(rows, i) : vload4(0, rows[i]);
        }
    }
}
#endif
