// The products of tensor_cores.cl by mma.sync. They have ended when they return, so nothing need be awaited.
//
// Expects mma_operands, the unit's product for the data's type. Floats are rounded to TF32.

#include "stages.cl"

#define IS_ASYNCHRONOUS 0
#define STAGE_ALIGNMENT 128
#define BLOCK_PITCH FRAGMENT_M

inline void publish_stage() {}
inline void await_products(bool leaves_last_running) {}

// The first row and column of this work-item's warp, within the tile.
inline uint warp_row() { return THREAD / WARP / (TILE_N / WARP_N) * BLOCKS * FRAGMENT_M; }
inline uint warp_column() { return THREAD / WARP % (TILE_N / WARP_N) * WARP_N; }

// One substep of the 16 rows from `first` on: a fragment of A, or two of B. They differ in the order of their words.
inline void load_rows(uint *to, const local uint *memory, uint at, const Side side, bool is_a, uint first, uint substep) {
    const uint lane = LANE_INDEX;
    const bool has_a_order = is_a != side.is_transposed;
    const uint line = has_a_order ? a_load_row(lane) : b_load_row(lane), chunk = has_a_order ? a_load_chunk(lane) : b_load_chunk(lane);
    if (!side.is_transposed) {
        load_fragment(to, LOCAL_ADDRESS(memory) + at + first * line_pitch(side) + offset_of(side, line, substep * 32 + chunk * 16));
    } else if (ITEM_BYTES == 2) {
        load_fragment_transposed(to, LOCAL_ADDRESS(memory) + at + substep * 16 * line_pitch(side) + offset_of(side, line, first * 2 + chunk * 16));
    } else {  // ldmatrix transposes only halves
        UNROLL for (uint i = 0; i < 4; i++) {
            const uint row = first + acc_row(lane, acc_index(is_a ? i % 2 : i / 2, 0)), k = operand_word(lane) + 4 * (is_a ? i / 2 : i % 2);
            to[i] = memory[(at + substep * 8 * line_pitch(side) + offset_of(side, k, row * 4)) / 4];
        }
    }
    if (ITEM_BYTES == 4) UNROLL for (uint i = 0; i < 4; i++) to[i] = round_to_tf32(as_float(to[i]));
}

inline void start_products(float (*acc)[ACCS], const local uint *memory, uint stage) {
    UNROLL for (uint substep = 0; substep < SUBSTEPS; substep++) {
        uint a[BLOCKS][4], b[WARP_N / 16][4];
        UNROLL for (int i = 0; i < BLOCKS; i++) load_rows(a[i], memory, stage, SIDE_A, true, warp_row() + 16 * i, substep);
        UNROLL for (int j = 0; j < WARP_N / 16; j++) load_rows(b[j], memory, stage + B_AT, SIDE_B, false, warp_column() + 16 * j, substep);
        UNROLL for (int i = 0; i < BLOCKS; i++)
            UNROLL for (int j = 0; j < WARP_N / FRAGMENT_N; j++)
                mma_operands(acc[i] + j * FRAGMENT_ACCS, a[i], b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
    }
}
