// The first and last touch of a warp's BLOCKS x 16 rows of a tile from gemm.cl.
// `row` and `column` are the lane's first, within the tile; its blocks lie BLOCK_PITCH rows apart.

#include "gemm.cl"

#define MERGE_PARAMETERS global float4 *partials, global uint *arrivals
#define QUADS (SUMS / 4)

inline void start_tile(float (*sums)[SUMS], const Frame f, Tile tile, int row, int column) {
    UNROLL for (int block = 0; block < BLOCKS; block++) {
        UNROLL for (int i = 0; i < SUMS; i++) sums[block][i] = 0;
        UNROLL for (int lower = 0; lower < 2; lower++) {
            const pixel_t pixel = min(tile.row + row + block * BLOCK_PITCH + lower * 8, f.pixels - 1);
            if (tile.split == 0)
                start_row(sums[block], lower, f, place(f, pixel), tile.group, tile.column_tile * TILE_N + column);
        }
    }
}

// The warps that own the same outputs each leave their sums in memory. The last to arrive adds them all, always in the
// same order, and it alone returns true. No warp waits for another. The count of arrivals wraps to zero by itself.
inline bool merge_splits(float (*sums)[SUMS], Tile tile, MERGE_PARAMETERS) {
    const uint warp = get_global_id(0) / 32, lane = get_local_id(0) % 32;
    partials += warp * SPLITS * (BLOCKS * QUADS * 32) + lane;
    UNROLL for (int block = 0; block < BLOCKS; block++)
        UNROLL for (int i = 0; i < QUADS; i++)
            partials[((tile.split * BLOCKS + block) * QUADS + i) * 32] = vload4(i, sums[block]);
    uint earlier = 0;
    asm volatile("bar.warp.sync -1;" ::: "memory");
    if (lane == 0)
        asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                     : "=r"(earlier) : "l"(arrivals + warp), "r"(SPLITS - 1) : "memory");
    asm volatile("bar.warp.sync -1;" ::: "memory");
    asm volatile("shfl.sync.idx.b32 %0, %0, 0, 31, -1;" : "+r"(earlier) :: "memory");
    if (earlier != SPLITS - 1) return false;

    UNROLL for (int block = 0; block < BLOCKS; block++)
        UNROLL for (int i = 0; i < SUMS; i++) sums[block][i] = 0;
    UNROLL_MERGE for (uint split = 0; split < SPLITS; split++, partials += BLOCKS * QUADS * 32)
        UNROLL for (int block = 0; block < BLOCKS; block++)
            UNROLL for (int i = 0; i < QUADS; i++)
                vstore4(vload4(i, sums[block]) + partials[(block * QUADS + i) * 32], i, sums[block]);
    return true;
}

inline void finish_tile(float (*sums)[SUMS], const Frame f, Tile tile, int row, int column, MERGE_PARAMETERS) {
    // A warp whose rows all lie past the last pixel has nothing to merge.
    if (IS_SPLIT && (tile.row + row / 8 * 8 >= f.pixels || !merge_splits(sums, tile, partials, arrivals))) return;
    column += tile.column_tile * TILE_N;
    UNROLL for (int block = 0; block < BLOCKS; block++)
        UNROLL for (int lower = 0; lower < 2; lower++) {
            const pixel_t pixel = tile.row + row + block * BLOCK_PITCH + lower * 8;
            if (pixel < f.pixels) finish_row(sums[block], lower, f, place(f, pixel), tile.group, column);
        }
}
