// Which tile of which product a work-group owns, and how it stores its results.
//
// With IS_SPLIT (split-K), the launch's second axis cuts K into splits. Each leaves its sums in `partials`, as
// [split][product][row][column] with rows padded to eight columns, for split_k_reduction.cl.
//
// Expects the definitions of `vector_source`; TILE_M, TILE_N and TILE_K; IS_SPLIT; and OUTPUT_LANES, the elements that
// one access to y may move, which divides N.

#pragma once
#include "../params.cl"

#define TILE_PARAMETERS MATMUL_PARAMETERS, global acc_t *partials

// The matrices start at the tile's first row and column, and at its split's first place of K.
typedef struct {
    const global data_t *a, *b;
    global data_t *y;
    global acc_t *partials;
    long y_m, y_n, partials_m;
    int rows, columns, gemm_k;
} Tile;

inline Tile own_tile(TILE_PARAMETERS) {
    const uint across = (gemm_n + TILE_N - 1) / TILE_N, down = (gemm_m + TILE_M - 1) / TILE_M, task = get_group_id(0);
    const long left = (long)(task % across) * TILE_N, top = (long)(task / across % down) * TILE_M, pitch = (gemm_n + 7) & -8;
    const uint product = task / across / down, split = IS_SPLIT ? get_group_id(1) : 0, splits = IS_SPLIT ? get_num_groups(1) : 1;
    const uint steps = (gemm_k + TILE_K - 1) / TILE_K, share = steps / splits, longer = steps % splits;
    const long first = (long)(share * split + min(split, longer)) * TILE_K;
    const StackOffsets offsets = stack_offsets(product, stack, axes);
    const Tile tile = {
        a + a_offset + offsets.a + top * a_m + first * a_k, b + b_offset + offsets.b + left * b_n + first * b_k,
        y + y_offset + offsets.y + top * y_m + left * y_n,
        partials + (((long)split * ((uint)tasks / across / down) + product) * gemm_m + top) * pitch + left, y_m, y_n, pitch,
        min(gemm_m - top, (long)TILE_M), min(gemm_n - left, (long)TILE_N), min(gemm_k - first, (long)(share + (split < longer)) * TILE_K),
    };
    return tile;
}
#define OWN_TILE own_tile(a, a_offset, a_m, a_k, b, b_offset, b_k, b_n, y, y_offset, y_m, y_n, gemm_m, gemm_k, gemm_n, tasks, stack, axes, partials)

// Stores the part of a run of N neighbouring columns that exists. It starts at a multiple of N.
#define DEFINE_STORE_RUN(N)                                                                          \
    inline void store_run##N(acc##N sums, const Tile *tile, int row, int column) {                   \
        if (row >= tile->rows || column >= tile->columns) return;                                    \
        if (IS_SPLIT) *(global acc##N *)(tile->partials + row * tile->partials_m + column) = sums;   \
        else put_some##N(sums, tile->y + row * tile->y_m + column * (OUTPUT_LANES > 1 ? 1 : tile->y_n), \
                         OUTPUT_LANES > 1 ? 1 : tile->y_n, OUTPUT_LANES, OUTPUT_LANES >= N ? N : tile->columns - column); \
    }
DEFINE_STORE_RUN(1)
DEFINE_STORE_RUN(2)
DEFINE_STORE_RUN(4)
DEFINE_STORE_RUN(8)
